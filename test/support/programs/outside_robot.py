"""A mock of a real robot: wall time, best-effort sensors, and a base with no command timeout.

    outside_robot.py NAMESPACE Twist|TwistStamped [slam] [short] [askew]

It prints each command that it gets. A line of JSON on stdin changes `switches`. With `slam` it
also mocks another SLAM package, publishing `map` and `map → odom`. With `short` it has a
TurtleBot 3's lidar, starts in a long corridor, and has latched `bumper` as pressed. With `askew`
its lidar faces left, which tf does not say, and stamps the end of a reversed sweep.
"""

import sys
import time
from dataclasses import replace

import numpy as np
import rclpy
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import OccupancyGrid, Odometry
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from sensor_msgs.msg import BatteryState, LaserScan, Temperature
from std_msgs.msg import Bool
from std_srvs.srv import Trigger
from tf2_msgs.msg import TFMessage

from qualia_core.geometry.grid import UNKNOWN
from qualia_core.geometry.pose import Pose2, Velocity
from qualia_core.sensors.readings import Transform
from qualia_core.settings.robot import Disturbances
from qualia_core.settings.simulation import SimLidar
from qualia_ros import convert, topics
from qualia_sim.buildings import generate
from qualia_sim.world import TICK_NS, World, warm_up
from support.floor_plans import floor
from support.programs.json_lines import report, spin

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class Robot:
    def __init__(self, node, twist, kinds):
        self.switches = {"scan": True, "hazard": False, "teleop": None, "battery": 0.9}
        self._plan, self._slam, options = generate(1), "slam" in kinds, {}
        if "short" in kinds:
            self._plan = floor(60, 1.5)
            lidar = SimLidar(range_min_m=0.12, range_max_m=3.5, rate_hz=5, miss="zero")
            options = {"start": Pose2(10, 0.75), "lidar": lidar}
        if "askew" in kinds:
            self._plan = floor(6, 5)
            lidar = SimLidar(yaw_deg=90, sweep="reversed", stamp="end")
            options = {"start": Pose2(2, 2), "lidar": lidar}
        self._world = World(self._plan, 1, Disturbances(holds_command=True), **options)
        self._map_cells = np.full_like(self._plan.cells, UNKNOWN)

        publisher, sensor = node.create_publisher, qos_profile_sensor_data
        self._scans = publisher(LaserScan, "scan", sensor)
        self._odometry = publisher(Odometry, "odom", sensor)
        self._hazards = publisher(Bool, "hazard", 1)
        self._bumpers = {
            "bumper": publisher(Bool, "bumper", LATCHED),
            "bump": publisher(Bool, "bumper", 1),
        }
        self._cliff = None
        self._battery = publisher(BatteryState, "battery_state", sensor)
        self._temperature = publisher(Temperature, "temperature", sensor)
        self._goals = publisher(PoseStamped, "goal_pose", 1)
        self._teleop = publisher(topics.interface(topics.TWIST), "cmd_vel_teleop", 1)
        self._tf = publisher(TFMessage, "tf", 10)
        self._maps = publisher(OccupancyGrid, "map", LATCHED)
        self._stop = node.create_client(Trigger, "stop")
        self._static, mount = publisher(TFMessage, "tf_static", LATCHED), self._world.mount
        mount = replace(mount, rotation=(0, 0, 0, 1)) if "askew" in kinds else mount
        self._static.publish(convert.transforms([mount]))
        self._bumpers["bumper"].publish(Bool(data="short" in kinds))
        command_type = topics.interface(f"geometry_msgs/msg/{twist}")
        node.create_subscription(command_type, "cmd_vel", self._on_command, 10)
        self._due_ns = time.monotonic_ns()
        node.create_timer(TICK_NS / 1e9, self._on_timer)

    def _on_timer(self):
        """Catch up on the ticks that a late timer skipped: a robot's clock loses no time."""
        while time.monotonic_ns() - self._due_ns > TICK_NS // 2:
            self._due_ns += TICK_NS
            self._tick()

    def _on_command(self, message):
        world = self._world
        world.command(velocity := convert.velocity_from(message))
        fields = {"velocity": velocity, "distance_m": world.distance_m, "hits": world.collisions}
        if hasattr(message, "header"):
            fields["stamp_age_s"] = (world.now_ns - convert.stamp_ns(message.header.stamp)) / 1e9
        report(**fields)

    def _publish_slam(self, wheels):
        plan, cells, truth = self._plan, self._map_cells, self._world.truth
        edge = Transform.planar(wheels.stamp_ns, "map", "odom", truth @ wheels.pose.inverse())
        self._tf.publish(convert.transforms([edge]))
        if wheels.stamp_ns % (20 * TICK_NS) == 0:
            rows, columns = np.indices(cells.shape).reshape(2, -1)
            near = np.hypot(*(plan.centres(rows, columns) - truth[:2]).T) < 3
            cells.flat[near] = plan.cells.flat[near]
            grid = replace(plan, cells=cells)
            self._maps.publish(convert.occupancy_grid(wheels.stamp_ns, "map", grid))

    def _apply_one_shot_switches(self):
        switches = self.switches
        for name, publisher in self._bumpers.items():
            if name in switches:
                publisher.publish(Bool(data=switches.pop(name)))
        if "cliff" in switches and not self._cliff:  # a second node, which streams to `bumper`
            self._cliff = rclpy.create_node("cliff").create_publisher(Bool, "bumper", 1)
        if switches.pop("true_mount", None):
            self._static.publish(convert.transforms([self._world.mount]))
        if switches.pop("stop", None):
            self._stop.call_async(Trigger.Request())
        if spot := switches.pop("kidnap", None):
            self._world.truth = Pose2(**spot)
        if spot := switches.pop("goal", None):
            pose = convert.pose(Pose2(**spot))
            self._goals.publish(PoseStamped(header=convert.header(0, "map"), pose=pose))

    def _tick(self):
        self._apply_one_shot_switches()
        switches, (wheels, *scan) = self.switches, self._world.step()
        if speed := switches.pop("twist", None):
            wheels = replace(wheels, velocity=Velocity(speed, 0))
        self._odometry.publish(convert.odometry(wheels))
        if switches["hazard"] is not None:
            self._hazards.publish(Bool(data=switches["hazard"]))
        if self._cliff:
            self._cliff.publish(Bool(data=switches["cliff"]))
        if scan and switches["scan"]:
            self._scans.publish(convert.laser_scan(*scan))
        if scan:
            self._temperature.publish(Temperature(temperature=40.0))
            current = switches.get("current", 0.0)
            self._battery.publish(BatteryState(percentage=switches["battery"], current=current))
        if switches["teleop"]:
            command = convert.twist(Velocity(*switches["teleop"]))
            command.linear.y = switches.get("sideways", 0.0)
            self._teleop.publish(command)
        if self._slam:
            self._publish_slam(wheels)


def main(namespace, twist, *kinds):
    warm_up()
    rclpy.init()
    node = rclpy.create_node("robot", namespace=namespace)
    robot = Robot(node, twist, kinds)
    spin(node, robot.switches.update)
    rclpy.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
