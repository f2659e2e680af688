"""The way back for a robot that has no room to turn: its own track, in reverse."""

import math
from collections import deque

import numpy as np

from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import Pose2, Velocity
from qualia_core.settings.robot import Robot
from qualia_runners.navigation.controllers.pure_pursuit import PurePursuitController
from qualia_runners.navigation.planners.dijkstra import no_points

SPACING_M, LENGTH_M = 0.05, 15.0
JUMP_M = 0.5  # the robot was carried, or its pose was corrected
BEYOND_M = 0.5  # straight back from the start of the track
SPEED_MPS = 0.15


class DrivenPath:
    """The poses through which the robot last drove forwards, oldest first."""

    def __init__(self) -> None:
        self.poses: deque[Pose2] = deque(maxlen=round(LENGTH_M / SPACING_M))

    def add(self, pose: Pose2) -> None:
        poses = self.poses
        if poses and poses[-1].distance_m(pose) > JUMP_M:
            poses.clear()
        if not poses or poses[-1].distance_m(pose) > SPACING_M:
            while poses and (pose.inverse() @ poses[-1]).x > 0:  # it has backed past that one
                if poses.pop().distance_m(pose) > JUMP_M:
                    poses.clear()
            poses.append(pose)


class Backtrack:
    """Pure pursuit along a track, by a robot that is thought of as turned about."""

    def __init__(self, track: DrivenPath, robot: Robot) -> None:
        self.yaw = track.poses[-1].yaw
        """The heading with which the robot came."""
        poses = [*reversed(track.poses), track.poses[0] @ Pose2(-BEYOND_M)]
        slow = robot.model_copy(update={"max_speed_mps": min(SPEED_MPS, robot.max_speed_mps)})
        self._follower = PurePursuitController(np.array(poses)[:, :2], slow, Footprint(robot))

    def steer(self, map_from_base: Pose2, velocity: Velocity) -> Velocity | None:
        """None at the end of the track."""
        about = map_from_base @ Pose2(yaw=math.pi)
        self._follower.track(about)
        if math.dist(about[:2], self._follower.path[-1]) < 2 * SPACING_M:
            return None
        return _mirrored(self._follower.steer(about, _mirrored(velocity), no_points()))


def _mirrored(velocity: Velocity) -> Velocity:
    return Velocity(-velocity.linear_mps, velocity.angular_radps)
