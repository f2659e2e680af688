"""Recovery behaviors for a stuck robot: back up along its own track, rotate, and creep away."""

import math
from collections import deque
from typing import TYPE_CHECKING

import numpy as np

from qualia_core.geometry.pose import NS_PER_S, Pose2, Velocity, wrap
from qualia_runners.navigation.controllers.pure_pursuit import MIN_VELOCITY, PurePursuitController
from qualia_runners.navigation.interfaces import Moves
from qualia_runners.navigation.path import REVERSE, Path, no_points
from qualia_runners.navigation.progress_checker import ProgressChecker

if TYPE_CHECKING:
    from qualia_runners.navigation.navigator import Navigator

SPACING_M, LENGTH_M = 0.05, 15.0
JUMP_M = 0.5  # the robot was carried, or its pose was corrected
OVERRUN_M = 0.5  # straight back from the start of the track
BACK_UP_MPS = 0.15
ESCAPE_M = 0.3


class DrivenTrack:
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


def recover(navigator: "Navigator") -> Moves[None]:
    """Some bases refuse to reverse, so only a robot with no room to rotate backs up."""
    # 1. Assume an obstacle ahead, seen or not, so that the next plan is different.
    reach_m, half_width_m = navigator.footprint.reach_m, navigator.footprint.half_width_m
    across = np.linspace(-half_width_m, half_width_m, 9)
    ahead = navigator.pose.apply(np.column_stack((np.full(9, reach_m + 0.05), across)))
    navigator.obstacles.add_virtual_obstacle(ahead, round(navigator.now_s * NS_PER_S))

    # 2. Back up until there is room to rotate.
    if not navigator.can_rotate:
        yield from _back_up(navigator)
        if navigator.can_rotate:
            return

    # 3. Face the direction with the most clearance.
    pose = navigator.pose
    points = pose.inverse().apply(np.vstack((navigator.obstacles.hits, ahead))) @ (1, 1j)
    headings = np.linspace(-math.pi, math.pi, 24, endpoint=False)
    probes = np.exp(1j * headings)[:, None] * np.array([0.3, 0.6, 1]) * ESCAPE_M
    clearances_m = np.abs(probes[:, :, None] - points).min(axis=2).sum(axis=1)
    heading = pose.yaw + float(headings[clearances_m.argmax()])
    yield from navigator.turn(wrap(heading - pose.yaw))

    # 4. Creep along it.
    start, deadline_s = navigator.pose, navigator.now_s + 2 * ESCAPE_M / MIN_VELOCITY.linear_mps
    while start.distance_m(navigator.pose) < ESCAPE_M and navigator.now_s < deadline_s:
        yield Velocity(1.5 * MIN_VELOCITY.linear_mps, 0.0)


def _back_up(navigator: "Navigator") -> Moves[None]:
    poses, settings = navigator.track.poses, navigator.settings
    points = np.array([*reversed(poses), poses[0] @ Pose2(-OVERRUN_M)])[:, :2]
    path, index = Path.through(points, direction=REVERSE), 0
    speed = min(BACK_UP_MPS, settings.robot.max_speed_mps)
    slow = settings.robot.model_copy(update={"max_speed_mps": speed})
    controller = PurePursuitController(settings.model_copy(update={"robot": slow}))

    yield from navigator.turn(wrap(poses[-1].yaw - navigator.pose.yaw))
    progress = ProgressChecker(navigator.pose, navigator.now_s, navigator.turning_s)
    while not navigator.can_rotate and math.dist(navigator.pose[:2], points[-1]) >= 2 * SPACING_M:
        index = path.advance(index, navigator.pose)
        command = controller.pursue(path, index, navigator.pose, navigator.velocity, no_points())
        if progress.is_stuck(navigator.pose, navigator.now_s, command):
            return
        yield command
