"""The last pass: match each keyframe with its neighbours, and solve for all of them at once."""

import numpy as np

from qualia_core.geometry.pose import Pose2
from qualia_runners.scan_matching.covariance import add_noise_floor
from qualia_runners.scan_matching.icp import Surfels
from qualia_runners.slam.optimizer import optimize
from qualia_runners.slam.pose_graph import EDGE, PoseGraph

NEWEST = 4000  # keyframes that are matched again, which bounds the wait at shutdown
NEIGHBOURS, REACH_M = 20, 3.0
MIN_FRACTION = 0.2
MIN_POINTS = 5.0
LARGEST_SHIFT_M = 0.1
FLOOR = np.diag([0.002, 0.002, 0.0004]) ** 2


def refine(graph: PoseGraph) -> None:
    everything = np.arange(len(graph))
    optimize(graph.poses, graph.edges, everything)
    rows = []
    for second in range(len(graph))[-NEWEST:]:
        surfels = Surfels(graph.clouds[second], Pose2())
        second_from_map = graph.pose(second).inverse()
        for first in _earlier_neighbours(graph, second):
            guess = second_from_map @ graph.pose(first)
            match = surfels.match(graph.clouds[first], guess, fewest_points=MIN_POINTS)
            # A match in a bare corridor leans a little along it, and many would outvote the wheels.
            sound = match.fraction > MIN_FRACTION and match.firmness > 0
            if sound and match.pose.distance_m(guess) < LARGEST_SHIFT_M:
                rows.append(
                    ((second, first), match.pose, add_noise_floor(match.information, FLOOR), 0, 1)
                )
    optimize(graph.poses, np.concatenate((graph.edges, np.array(rows, EDGE))), everything)


def _earlier_neighbours(graph: PoseGraph, keyframe: int) -> list[int]:
    pose = graph.pose(keyframe)
    near, gaps_m = graph.within(pose, REACH_M, ())
    nearest = near[np.argsort(gaps_m - np.cos(graph.poses[near, 2] - pose.yaw))[:NEIGHBOURS]]
    return [other for other in nearest.tolist() if other < keyframe]
