"""Finds the robot's surroundings among old keyframes, but only if they fit in one place alone."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import Pose2
from qualia_runners.scan_matching.correlative import Window, balance, search
from qualia_runners.scan_matching.covariance import PoseWithCovariance
from qualia_runners.scan_matching.free_space import FreeSpace
from qualia_runners.scan_matching.icp import FIRM_POINTS, Match, Surfels
from qualia_runners.scan_matching.point_cloud import Cloud, transform
from qualia_runners.slam.pose_graph import Ids, PoseGraph

SIGMAS = 4.0
WIDEST_WINDOW_M = 20.0
SLACK = np.diag([0.25, 0.25, 0.025]) ** 2  # for what the graph's covariances leave out
HYPOTHESES = 8
WITNESSES = 24
MIN_FIT = 0.25
MIN_FIT_ANY_HEADING = 0.7  # turned to suit, the corner of any room fits that of another
MIN_SUPPORT = 4.0
MAX_CONFLICT = 0.15
RIVAL_CONFLICT = 0.1  # passers-by account for this much
SAME_PLACE_M = 0.3


@dataclass(frozen=True, eq=False)
class LoopQuery:
    """The tracker's local map, in its own frame, and the base's pose in it."""

    surfels: Cloud
    sights: tuple[tuple[FreeSpace, Pose2], ...]
    pose: Pose2


def verify_loop(
    graph: PoseGraph, keyframes: Ids, surroundings: LoopQuery, guess: PoseWithCovariance
) -> Match | None:
    """The base's pose in the map, if one pose that `guess` allows is clearly the only one."""
    guess = PoseWithCovariance(guess.pose, guess.covariance + SLACK)
    x_m, y_m, yaw = (SIGMAS * np.sqrt(np.diag(guess.in_parent_axes()))).tolist()
    trial = _LoopVerifier(graph, keyframes, surroundings)

    def allowed(pose: Pose2) -> bool:
        return guess.sigmas_to(pose) < SIGMAS

    found = [match for match in trial.matches(guess.pose, x_m, y_m, yaw) if allowed(match.pose)]
    least_fit = MIN_FIT if yaw < math.pi / 2 else MIN_FIT_ANY_HEADING
    firm = [m for m in found if m.firmness >= MIN_SUPPORT and trial.fit(m) >= least_fit]
    best = max(firm, key=lambda match: trial.fit(match) - trial.conflict(match), default=None)
    if best is None or trial.conflict(best) > MAX_CONFLICT:
        return None
    if any(trial.rivals(match, best) for match in found):
        return None
    # The robot may be in a twin that is not mapped yet. Where a place repeats some way to one
    # side of the match, suppose that it also does as far to the other.
    for twin in trial.matches(best.pose, 2 * x_m, 2 * y_m, 0.0):
        unmapped = Pose2(
            2 * best.pose.x - twin.pose.x, 2 * best.pose.y - twin.pose.y, best.pose.yaw
        )
        if allowed(unmapped) and trial.rivals(twin, best):
            return None
    return best


def best_supporting_keyframe(
    graph: PoseGraph, keyframes: Ids, surroundings: LoopQuery, pose: Pose2
) -> int:
    """Which of `keyframes` is near `pose` and itself saw what fixes it.

    The nearest may have seen only bare walls, and lie wrongly along them.
    """
    surfels = Surfels(transform(surroundings.surfels, pose @ surroundings.pose.inverse()), pose)
    gaps_m = np.hypot(*(graph.poses[keyframes, :2] - (pose.x, pose.y)).T)

    def support(index: int) -> float:
        keyframe = keyframes[index]
        match = surfels.match(graph.clouds[keyframe], graph.pose(keyframe))
        in_place = match.pose.distance_m(graph.pose(keyframe)) < SAME_PLACE_M / 3
        return float((0.1 + min(match.firmness, FIRM_POINTS) * in_place) / (1 + gaps_m[index]))

    return int(max(np.argsort(gaps_m)[: 2 * WITNESSES], key=support))


class _LoopVerifier:
    """Weighs the poses at which the surroundings could lie among some keyframes."""

    def __init__(self, graph: PoseGraph, keyframes: Ids, surroundings: LoopQuery) -> None:
        self._graph, self._keyframes, self._surroundings = graph, keyframes, surroundings
        self._old = graph.surfels(keyframes)
        moving = _seen_through(surroundings.sights[::-2], surroundings.surfels, Pose2())
        self._cloud = transform(surroundings.surfels[~moving], surroundings.pose.inverse())
        self._weights = balance(self._cloud)
        self._conflicts: dict[Match, float] = {}

    def matches(self, centre: Pose2, x_m: float, y_m: float, yaw: float) -> list[Match]:
        window = Window(min(x_m, WIDEST_WINDOW_M), min(y_m, WIDEST_WINDOW_M), yaw)
        peaks = search(self._cloud, self._old.cloud, centre, window, HYPOTHESES)
        return [self._old.match(self._cloud, pose) for pose in peaks]

    def fit(self, match: Match) -> float:
        return float(self._weights @ match.fits)

    def conflict(self, match: Match) -> float:
        """How much of each side the other saw through."""
        if match not in self._conflicts:
            track_from_map = self._surroundings.pose @ match.pose.inverse()
            ours = _seen_through(self._old_sights, self._cloud, match.pose)
            theirs = _seen_through(
                self._surroundings.sights[::-2], self._old_fixtures, track_from_map
            )
            self._conflicts[match] = float(ours.sum() + theirs.sum()) / len(ours)
        return self._conflicts[match]

    def rivals(self, match: Match, best: Match) -> bool:
        """Whether a match is another place, and as believable as the best."""
        # A twin that overlaps the old map less fits less, and is no less likely for that.
        supported = self.fit(match) > 0.85 * self.fit(best) or match.firmness > 0.4 * best.firmness
        elsewhere = match.pose.distance_m(best.pose) > SAME_PLACE_M
        return (
            supported and elsewhere and self.conflict(match) < self.conflict(best) + RIVAL_CONFLICT
        )

    @cached_property
    def _old_fixtures(self) -> Cloud:
        """The old surfaces, less those that the old keyframes themselves disagree about."""
        return self._old.cloud[~_seen_through(self._old_sights, self._old.cloud, Pose2())]

    @cached_property
    def _old_sights(self) -> list[tuple[FreeSpace, Pose2]]:
        witnesses = self._keyframes[:: math.ceil(len(self._keyframes) / WITNESSES)].tolist()
        return [(FreeSpace(self._graph.scans[k]), self._graph.pose(k)) for k in witnesses]


def _seen_through(
    sights: Iterable[tuple[FreeSpace, Pose2]], cloud: Cloud, frame_from_cloud: Pose2
) -> NDArray[np.bool_]:
    """The points that two or more sights went past. One may just have missed something thin."""
    counts = np.zeros(len(cloud), np.int8)
    for sight, frame_from_sight in sights:
        counts += sight.sees_through(cloud, frame_from_sight.inverse() @ frame_from_cloud)
    return counts >= 2
