"""Recovery for a stuck robot: back out the way it came or, failing that, turn and creep away."""

import math
from collections import deque
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from qualia_core.geometry.pose import Pose2, Velocity, wrap
from qualia_runners.navigation.controllers.pure_pursuit import MIN_VELOCITY, PurePursuitController
from qualia_runners.navigation.interfaces import Moves
from qualia_runners.navigation.path import FORWARD, REVERSE, Path, no_points
from qualia_runners.navigation.progress_checker import ProgressChecker

if TYPE_CHECKING:
    from qualia_runners.navigation.navigator import Navigator

SPACING_M = 0.05
JUMP_M = 0.5  # the robot was carried, or its pose was corrected
BACK_OUT_M, MAX_BACK_OUT_M = 0.4, 1.2  # the second, if there is no room to turn before
BACK_OUT_MPS = 0.15
STALLED_S = 2.5
ESCAPE_M = 0.3


class DrivenTrack:
    """The last poses through which the robot drove, oldest first."""

    def __init__(self) -> None:
        self._poses: deque[Pose2] = deque(maxlen=round(MAX_BACK_OUT_M / SPACING_M))

    def add(self, pose: Pose2) -> None:
        poses = self._poses
        if poses and poses[-1].distance_m(pose) > JUMP_M:
            poses.clear()
        if not poses or poses[-1].distance_m(pose) > SPACING_M:
            poses.append(pose)

    def way_back(self) -> Path:
        """As far as the last change of direction, and from there straight on."""
        poses = list(reversed(self._poses))
        ahead = [(a.inverse() @ b).x > 0 for a, b in pairwise(poses)]
        forwards = bool(ahead and ahead[0])
        poses = poses[: 1 + [*ahead, not forwards].index(not forwards)]
        direction = FORWARD if forwards else REVERSE
        poses += [poses[-1] @ Pose2(direction * step * SPACING_M) for step in range(1, 12)]
        return Path.through(np.array(poses)[:, :2], direction=direction)


def recover(navigator: "Navigator") -> Moves[None]:
    start = navigator.pose
    yield from back_out(navigator)
    if start.distance_m(navigator.pose) < BACK_OUT_M / 2:  # some bases refuse to reverse
        yield from _turn_away(navigator)


def back_out(navigator: "Navigator") -> Moves[None]:
    path, index, settings = navigator.track.way_back(), 0, navigator.settings
    speed = min(BACK_OUT_MPS, settings.robot.max_speed_mps)
    if path.directions[0] == REVERSE:
        speed = min(speed, navigator.surroundings.max_reverse_mps)
    slow = settings.robot.model_copy(update={"max_speed_mps": speed})
    controller = PurePursuitController(settings.model_copy(update={"robot": slow}))
    progress = ProgressChecker(navigator.pose, navigator.now_s, navigator.turning_s)
    while speed and progress.still_s < STALLED_S and not progress.is_stuck:
        before_m, index = path.along_m[index], path.advance(index, navigator.pose)
        wanted_m = BACK_OUT_M if navigator.can_rotate else MAX_BACK_OUT_M
        if path.along_m[index] >= min(wanted_m, path.length_m - 2 * SPACING_M):
            return
        progress.update(navigator.pose, navigator.now_s, path.along_m[index] - before_m)
        yield controller.pursue(path, index, navigator.pose, navigator.velocity, no_points())


def _turn_away(navigator: "Navigator") -> Moves[None]:
    """Face the direction with the most clearance, other than ahead, and creep along it."""
    points = navigator.pose.inverse().apply(navigator.surroundings.points) @ (1, 1j)
    headings = wrap(np.linspace(math.pi, 3 * math.pi, 24, endpoint=False))
    headings = headings[np.abs(headings) >= math.pi / 2]
    probes = np.exp(1j * headings)[:, None] * np.array([0.3, 0.6, 1]) * ESCAPE_M
    clearances_m = np.abs(probes[:, :, None] - points).min(axis=2, initial=1.0).sum(axis=1)
    yield from navigator.turn(float(headings[clearances_m.argmax()]))

    start, deadline_s = navigator.pose, navigator.now_s + 2 * ESCAPE_M / MIN_VELOCITY.linear_mps
    while start.distance_m(navigator.pose) < ESCAPE_M and navigator.now_s < deadline_s:
        yield Velocity(1.5 * MIN_VELOCITY.linear_mps, 0.0)
