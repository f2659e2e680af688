"""What the explorer asks of a way of choosing goals."""

from dataclasses import dataclass
from typing import Protocol

from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import Floats
from qualia_runners.navigation.planners.dijkstra import Planner


@dataclass(frozen=True, eq=False)
class Goal:
    point: Floats
    unseen_m2: float
    """What it is expected to reveal."""


@dataclass(frozen=True, eq=False)
class GoalHistory:
    """What the mission knows beyond the map. Points are (n, 2), in the map."""

    trail: Floats
    retired: Floats
    """Frontier points that are not to be sought."""
    spent: Floats
    """Goals that are not to be chosen again."""
    pose_sigma_m: float
    current: Goal | None


class GoalSelector(Protocol):
    def choose(self, planner: Planner, history: GoalHistory) -> Goal | None:
        """The next goal, among the planner's reachable points. May run on the worker thread."""

    def is_done(self, goal: Goal, grid: Grid, history: GoalHistory) -> bool:
        """Whether a new map already shows what a goal was chosen for."""

    def is_due(self, driven_m: float, elapsed_s: float) -> bool:
        """Whether it is time to think again, this long after the last choice."""
