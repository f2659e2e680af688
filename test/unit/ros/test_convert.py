import subprocess
import sys

READ_BOTH_WAYS = """
import numpy as np
from nav_msgs.msg import OccupancyGrid
from rclpy.serialization import serialize_message
from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import Pose2
from qualia_ros import convert

assert convert.grid_from_cdr(serialize_message(OccupancyGrid())) is None
percent = np.random.default_rng(0).integers(-1, 101, (300, 7)).astype(np.int8)
for length in range(9):  # the frame's name shifts the alignment
    message = convert.occupancy_grid(1, "m" * length, Grid(percent, 0.05, (0.0, 0.0)))
    message.info.origin = convert.pose(Pose2(1.5, -2.0, 0.3 * (length % 2)))
    ours, theirs = convert.grid_from_cdr(serialize_message(message)), convert.grid_from(message)
    assert (ours.origin, ours.resolution_m) == (theirs.origin, 0.05)
    assert np.array_equal(ours.cells, theirs.cells)
assert np.array_equal(ours.cells == 100, percent > 55)
"""


def test_a_serialized_map_reads_as_rclpy_reads_it(ros):
    subprocess.run([sys.executable, "-c", READ_BOTH_WAYS], env=ros, check=True)
