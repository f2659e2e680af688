"""A Jackal-sized robot on four skid-steered wheels, and a BARN course for it, as SDF."""

from itertools import pairwise, product
from xml.etree import ElementTree

from benchmarks.gazebo.world import CONTACT, TRUTH, WORLD
from benchmarks.navigation.barn import JACKAL, ROOM

WHEEL_RADIUS_M, WHEELBASE_M, TRACK_M = 0.098, 0.262, 0.376
SKID = 1.5  # the controller takes the track to be this much wider, since the wheels slide in a turn
LIDAR_XYZ = (JACKAL["sim_lidar.x_m"], 0.0, 0.3)

# The chassis is the whole footprint, so its one sensor feels every contact, and never the floor.
ROBOT = """<model name="jackal"><pose>{x} {y} 0.002 0 0 {yaw}</pose>
  <link name="chassis">
    <inertial><pose>0 0 0.13 0 0 0</pose><mass>16.5</mass>
      <inertia><ixx>0.31</ixx><iyy>0.39</iyy><izz>0.45</izz></inertia></inertial>
    <collision name="body"><pose>0 0 0.157 0 0 0</pose>
      <geometry><box><size>{length_m} {width_m} 0.184</size></box></geometry></collision>
    {contact}
    <sensor name="lidar" type="gpu_lidar"><pose>{lidar} 0 0 0</pose>
      <always_on>true</always_on><update_rate>10</update_rate><topic>scan</topic>
      <lidar>
        <scan><horizontal><samples>720</samples>
          <min_angle>-2.356194</min_angle><max_angle>2.356194</max_angle></horizontal></scan>
        <range><min>0.1</min><max>30</max></range>
        <noise><type>gaussian</type><mean>0</mean><stddev>0.01</stddev></noise>
      </lidar>
    </sensor>
  </link>
  {wheels}
  <plugin filename="gz-sim-diff-drive-system" name="gz::sim::systems::DiffDrive">
    <left_joint>front_left_axle</left_joint><left_joint>rear_left_axle</left_joint>
    <right_joint>front_right_axle</right_joint><right_joint>rear_right_axle</right_joint>
    <wheel_separation>{track_m}</wheel_separation><wheel_radius>{radius_m}</wheel_radius>
    <max_linear_acceleration>{accel}</max_linear_acceleration>
    <min_linear_acceleration>-{accel}</min_linear_acceleration>
    <max_angular_acceleration>{turn_accel}</max_angular_acceleration>
    <min_angular_acceleration>-{turn_accel}</min_angular_acceleration>
    <topic>cmd_vel</topic><odom_topic>odom</odom_topic>
    <odom_publish_frequency>20</odom_publish_frequency>
  </plugin>
  {truth}
</model>"""

WHEEL = """<link name="{name}"><pose>{x} {y} {radius_m} -1.570796 0 0</pose>
  <inertial><mass>0.48</mass>
    <inertia><ixx>0.0013</ixx><iyy>0.0013</iyy><izz>0.0024</izz></inertia></inertial>
  <collision name="tyre">
    <geometry><cylinder><radius>{radius_m}</radius><length>0.04</length></cylinder></geometry>
    <surface><friction><ode>
      <mu>1</mu><mu2>1</mu2><fdir1>0 0 1</fdir1><slip1>0.005</slip1><slip2>0.005</slip2>
    </ode></friction></surface>
  </collision>
</link>
<joint name="{name}_axle" type="revolute"><parent>chassis</parent><child>{name}</child>
  <axis><xyz>0 0 1</xyz></axis>
</joint>"""

SOLID = """<collision name="{name}"><pose>{x} {y} 0.5 0 0 0</pose><geometry>{shape}</geometry>
</collision><visual name="{name}_seen"><pose>{x} {y} 0.5 0 0 0</pose><geometry>{shape}</geometry>
</visual>"""


def write_course(path, posts, radius_m, start):
    root = ElementTree.fromstring(WORLD)
    root.find("world").extend(
        map(ElementTree.fromstring, [_course(posts, radius_m), _robot(start)])
    )
    ElementTree.ElementTree(root).write(path)


def _course(posts, radius_m):
    cylinder = f"<cylinder><radius>{radius_m}</radius><length>1</length></cylinder>"
    solids = [
        SOLID.format(name=f"cylinder_{i}", x=x, y=y, shape=cylinder)
        for i, (x, y) in enumerate(posts)
    ]
    centre_line = ROOM.buffer(0.1, join_style="mitre").exterior.coords
    for i, ((x0, y0), (x1, y1)) in enumerate(pairwise(centre_line)):
        box = f"<box><size>{abs(x1 - x0) + 0.2} {abs(y1 - y0) + 0.2} 1</size></box>"
        solids.append(SOLID.format(name=f"wall_{i}", x=(x0 + x1) / 2, y=(y0 + y1) / 2, shape=box))
    return f'<model name="barn"><static>1</static><link name="all">{"".join(solids)}</link></model>'


def _robot(start):
    ends = {"front": WHEELBASE_M / 2, "rear": -WHEELBASE_M / 2}
    sides = {"left": TRACK_M / 2, "right": -TRACK_M / 2}
    wheels = [
        WHEEL.format(name=f"{end}_{side}", x=ends[end], y=sides[side], radius_m=WHEEL_RADIUS_M)
        for end, side in product(ends, sides)
    ]
    return ROBOT.format(
        **dict(zip(("x", "y", "yaw"), start, strict=True)),
        length_m=2 * JACKAL["robot.footprint"][0],
        width_m=2 * JACKAL["robot.footprint"][1],
        contact=CONTACT.format(name="body"),
        lidar=" ".join(map(str, LIDAR_XYZ)),
        wheels="".join(wheels),
        track_m=TRACK_M * SKID,
        radius_m=WHEEL_RADIUS_M,
        accel=JACKAL["robot.max_accel_mps2"],
        turn_accel=JACKAL["robot.max_turn_accel_radps2"],
        truth=TRUTH,
    )
