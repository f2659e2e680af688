"""The goals and frontiers that exploration must not try again, and the trail that it has driven."""

import math
from dataclasses import dataclass

import numpy as np

from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import Floats, Pose2
from qualia_runners.exploration.goal_selector import Goal, GoalHistory
from qualia_runners.exploration.information_gain import InformationGain
from qualia_runners.navigation.interfaces import Failure
from qualia_runners.navigation.path import no_points

TRAIL_M = 0.5
SAME_PLACE_M = 1.5


@dataclass(frozen=True)
class FailedGoal:
    """A goal that failed. It gets one more try when nothing else is left."""

    x: float
    y: float
    failure: Failure


@dataclass(frozen=True, eq=False)
class _Entry:
    """A viewpoint, with the frontier that goes with it."""

    point: Floats
    frontier: Floats
    failures: int = 0


class GoalBlacklist:
    def __init__(self) -> None:
        self.failed: tuple[FailedGoal, ...] = ()
        self._pose, self._pose_sigma_m = Pose2(), 0.0
        self._trail = no_points()
        self._entries: list[_Entry] = []
        self._failed_from: list[Pose2] = []
        self._abandoned: list[Floats] = []

    def on_pose(self, pose: Pose2, sigma_m: float) -> None:
        self._pose, self._pose_sigma_m = pose, sigma_m
        if not len(self._trail) or math.dist(self._trail[-1], pose[:2]) > TRAIL_M:
            self._trail = np.vstack((self._trail, pose[:2]))

    def on_visited(self, goal: Goal) -> None:
        self._entries.append(_Entry(goal.point, no_points()))

    def on_unobservable(self, goal: Goal, grid: Grid) -> None:
        """The robot reached the goal, and its frontier stayed unknown: a grille, or a dark wall."""
        self._entries.append(_Entry(goal.point, _frontier_from(goal, grid)))

    def on_abandoned(self, goal: Goal) -> None:
        """Another goal replaced it. One that is abandoned repeatedly is blacklisted."""
        before = sum(math.dist(goal.point, old) < TRAIL_M for old in self._abandoned)
        self._abandoned.append(goal.point)
        if before:
            self._entries.append(_Entry(goal.point, no_points(), failures=before))

    def on_failed(self, goal: Goal, failure: Failure, grid: Grid) -> None:
        again = any(math.dist(goal.point, (old.x, old.y)) < SAME_PLACE_M for old in self.failed)
        self._entries.append(_Entry(goal.point, _frontier_from(goal, grid), 1 + again))
        self.failed += (FailedGoal(float(goal.point[0]), float(goal.point[1]), failure),)
        self._failed_from.append(self._pose)

    def allow_retries(self) -> None:
        self._entries = [entry for entry in self._entries if entry.failures != 1]

    def failures_here(self) -> int:
        return sum(pose.distance_m(self._pose) < TRAIL_M for pose in self._failed_from)

    def history(self, current: Goal | None = None, *, with_failures: bool = True) -> GoalHistory:
        entries = [each for each in self._entries if with_failures or not each.failures]
        frontiers = np.vstack([no_points(), *(each.frontier for each in entries)])
        goals = np.vstack([no_points(), *(each.point for each in entries)])
        return GoalHistory(self._trail, frontiers, goals, self._pose_sigma_m, current)


def _frontier_from(goal: Goal, grid: Grid) -> Floats:
    views = InformationGain.around(goal.point, grid, no_points()).from_points(goal.point[None])
    return views.frontier[views.unseen_m2 > 0]
