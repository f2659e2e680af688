"""The interface between the exploration loop and a strategy for selecting goals."""

from dataclasses import dataclass
from typing import Protocol

from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import Floats
from qualia_core.state.site import MapPose
from qualia_runners.navigation.planners.dijkstra import ShortestPathTree


@dataclass(frozen=True, eq=False)
class Goal:
    point: Floats
    unseen_m2: float
    """What it is expected to reveal."""

    @property
    def pose(self) -> MapPose:
        return MapPose.model_construct(x=float(self.point[0]), y=float(self.point[1]))


@dataclass(frozen=True, eq=False)
class GoalHistory:
    """The exploration so far. Points are (n, 2), in the map."""

    trail: Floats
    blacklisted_frontiers: Floats
    blacklisted_goals: Floats
    pose_sigma_m: float
    current: Goal | None


class GoalSelector(Protocol):
    def select(self, tree: ShortestPathTree, history: GoalHistory) -> Goal | None:
        """The next goal, among the tree's reachable points. Runs on the planning thread."""

    def is_done(self, goal: Goal, grid: Grid, history: GoalHistory) -> bool:
        """Whether a new map, or its part round a goal, already shows what it was selected for."""

    def is_due(self, driven_m: float, elapsed_s: float) -> bool:
        """Whether to select again, this long after the last selection."""
