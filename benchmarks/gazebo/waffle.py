"""Upstream's Waffle with a depth camera on a mast, and a room with a plinth and a low table."""

import math
from itertools import product
from xml.etree import ElementTree

from benchmarks.gazebo.world import CONTACT, WORLD, turtlebot
from qualia_sim.boxes import Box

WAFFLE = "turtlebot3_waffle"
CAMERA_XYZ, CAMERA_PITCH = (0.05, 0.0, 0.34), math.radians(15)  # in base_link, as tf has it
PITCH_ERROR = math.radians(1.5)  # it truly points this much further down
HEIGHT_M = 0.37

PLINTH = Box(1.2, -0.3, 1.7, 0.3, 0.0, 0.06)
TABLE_TOP = Box(3.0, -0.6, 3.6, 0.6, 0.30, 0.33)
UPRIGHTS = {
    "west": Box(-1.1, -1.7, -1.0, 1.9, 0, 1),
    "east": Box(5.6, -1.7, 5.7, 1.9, 0, 1),
    "south": Box(-1.1, -1.7, 5.7, -1.6, 0, 1),
    "north": Box(-1.1, 1.8, 5.7, 1.9, 0, 1),
    "cupboard": Box(1.9, 1.45, 2.6, 1.8, 0, 1),
    **{
        f"leg_{i}": Box(x, y, x + 0.04, y + 0.04, 0, 0.3)
        for i, (x, y) in enumerate(product((3.0, 3.56), (-0.6, 0.56)))
    },
}
SOLIDS = {"plinth": PLINTH, "table_top": TABLE_TOP, **UPRIGHTS}

MAST = """<collision name="mast"><pose>0.04 0 0.23 0 0 0</pose>
  <geometry><box><size>0.03 0.09 0.26</size></box></geometry></collision>"""

# The view and the near limit are a RealSense D435's.
CAMERA = """<sensor name="depth" type="depth_camera"><pose>{x} {y} {z} 0 {pitch} 0</pose>
  <always_on>true</always_on><update_rate>10</update_rate><topic>depth</topic>
  <camera><horizontal_fov>1.518</horizontal_fov>
    <image><width>212</width><height>120</height><format>R_FLOAT32</format></image>
    <clip><near>0.02</near><far>10</far></clip>
    <depth_camera><clip><near>0.28</near><far>6</far></clip></depth_camera>
    <noise><type>gaussian</type><mean>0</mean><stddev>0.007</stddev></noise>
  </camera>
</sensor>"""

FLOOR = """<visual name="floor">
  <geometry><plane><normal>0 0 1</normal><size>30 30</size></plane></geometry></visual>"""

SHAPE = """<{kind} name="{name}"><pose>{centre} 0 0 0</pose>
  <geometry><box><size>{size}</size></box></geometry></{kind}>"""


def write_room(path, start, *, with_camera):
    root, robot = ElementTree.fromstring(WORLD), turtlebot(WAFFLE, start)
    root.find("world/model/link").append(ElementTree.fromstring(FLOOR))
    base, (x, y, z) = robot.find("link[@name='base_link']"), CAMERA_XYZ
    base.append(ElementTree.fromstring(MAST))
    if with_camera:
        camera = CAMERA.format(x=x, y=y, z=z, pitch=CAMERA_PITCH + PITCH_ERROR)
        base.append(ElementTree.fromstring(camera))
    root.find("world").extend([room_of(SOLIDS), robot])
    ElementTree.ElementTree(root).write(path)


def room_of(boxes):
    parts = "".join(_solid(name, box) for name, box in boxes.items())
    room = f'<model name="room"><static>1</static><link name="all">{parts}</link></model>'
    return ElementTree.fromstring(room)


def _solid(name, box):
    ends = (box.left, box.right), (box.bottom, box.top), (box.underside_m, box.height_m)
    centre = " ".join(str((low + high) / 2) for low, high in ends)
    size = " ".join(str(high - low) for low, high in ends)
    shapes = (("collision", name), ("visual", f"{name}_seen"))
    seen = (SHAPE.format(kind=kind, name=each, centre=centre, size=size) for kind, each in shapes)
    return "".join(seen) + CONTACT.format(name=name)
