"""What an exploration remembers: where it has been, and which goals are not to be tried again."""

import math
from dataclasses import dataclass

import numpy as np

from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import Floats, Pose2
from qualia_runners.exploration.goal_selector import Goal, GoalHistory
from qualia_runners.exploration.information_gain import InformationGain
from qualia_runners.navigation.planners.dijkstra import no_points

TRAIL_M = 0.5
SAME_PLACE_M = 1.5


@dataclass(frozen=True)
class FailedGoal:
    """A goal that failed. It gets one more try when nothing else is left."""

    x: float
    y: float
    reason: str


@dataclass(frozen=True, eq=False)
class _Dropped:
    """A viewpoint, with the frontier that goes with it."""

    point: Floats
    frontier: Floats
    failures: int = 0


class GoalBlacklist:
    def __init__(self) -> None:
        self.set_aside: tuple[FailedGoal, ...] = ()
        self._pose, self._pose_sigma_m = Pose2(), 0.0
        self._trail = no_points()
        self._dropped: list[_Dropped] = []
        self._failed_from: list[Pose2] = []
        self._abandoned: list[Floats] = []

    def pass_by(self, pose: Pose2, sigma_m: float) -> None:
        self._pose, self._pose_sigma_m = pose, sigma_m
        if not len(self._trail) or math.dist(self._trail[-1], pose[:2]) > TRAIL_M:
            self._trail = np.vstack((self._trail, pose[:2]))

    def visit(self, goal: Goal) -> None:
        self._dropped.append(_Dropped(goal.point, no_points()))

    def retire(self, goal: Goal, grid: Grid) -> None:
        """The robot stood there and looked, and the frontier stayed: a grille, or a dark wall."""
        self._dropped.append(_Dropped(goal.point, _frontier_from(goal, grid)))

    def abandon(self, goal: Goal) -> None:
        """Another goal took over. One that looks good only from afar must not keep luring."""
        before = sum(math.dist(goal.point, old) < TRAIL_M for old in self._abandoned)
        self._abandoned.append(goal.point)
        if before:
            self._dropped.append(_Dropped(goal.point, no_points(), failures=before))

    def fail(self, goal: Goal, reason: str, grid: Grid) -> None:
        again = any(math.dist(goal.point, (old.x, old.y)) < SAME_PLACE_M for old in self.set_aside)
        self._dropped.append(_Dropped(goal.point, _frontier_from(goal, grid), 1 + again))
        self.set_aside += (FailedGoal(float(goal.point[0]), float(goal.point[1]), reason),)
        self._failed_from.append(self._pose)

    def allow_retries(self) -> None:
        self._dropped = [dropped for dropped in self._dropped if dropped.failures != 1]

    def failures_here(self) -> int:
        return sum(pose.distance_m(self._pose) < TRAIL_M for pose in self._failed_from)

    def history(self, current: Goal | None = None, *, with_failures: bool = True) -> GoalHistory:
        dropped = [each for each in self._dropped if with_failures or not each.failures]
        retired = np.vstack([no_points(), *(each.frontier for each in dropped)])
        spent = np.vstack([no_points(), *(each.point for each in dropped)])
        return GoalHistory(self._trail, retired, spent, self._pose_sigma_m, current)


def _frontier_from(goal: Goal, grid: Grid) -> Floats:
    views = InformationGain.around(goal.point, grid, no_points()).from_points(goal.point[None])
    return views.frontier[views.unseen_m2 > 0]
