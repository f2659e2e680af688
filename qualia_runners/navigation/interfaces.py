"""The navigation plug-ins: `GlobalPlanner`, `Controller` and `CostmapLayer`, and their inputs.

Each is chosen in the `navigation` settings, and constructed once for each mission. Points and
poses are in the map frame.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, ClassVar, TypeVar

import numpy as np

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.grid import FREE, OCCUPIED, Grid
from qualia_core.geometry.polygons import Region
from qualia_core.geometry.pose import Floats, Pose2, Velocity
from qualia_core.settings import Settings
from qualia_core.settings.schema import Navigation
from qualia_core.state.site import MapPose, Site
from qualia_runners.navigation.path import Path, no_points
from qualia_runners.navigation.robot_state import MovingObstacle

if TYPE_CHECKING:  # the mission broker imports this module, and must not load numba
    from qualia_runners.navigation.costmap import Costmap
    from qualia_runners.navigation.layers.landmarks import Landmarks

Result = TypeVar("Result")
Moves = Generator[Velocity, None, Result]
"""An action that takes time. It yields one velocity for each scan, and returns its result."""


class Failure(Enum):
    """Why the robot did not reach a goal."""

    NO_PATH = "no way to it is wide enough"
    GOAL_IN_OBSTACLE = "it is inside an obstacle"
    GOAL_OFF_MAP = "it is not on the map"
    GOAL_REMOVED = "the place has been removed"
    GOAL_OCCUPIED = "something is standing on it"
    BLOCKED = "the way is blocked"
    STUCK = "stuck"
    OSCILLATING = "the path keeps changing"
    CANNOT_TURN = "the robot is there, but cannot turn to face that way"
    NO_ROOM = "the robot does not fit there"
    OFF_GOAL = "the robot could not get within its tolerance"
    NOT_AT_REST = "the robot did not come to rest"
    SEARCH_LIMIT = "no way was found within the distance that navigation.search_limit_m allows"
    STALE_MAP = "the map does not show what the lidar sees"

    @classmethod
    def unreachable(cls, goal: Floats, grid: Grid, *, map_grows: bool = False) -> "Failure":
        """The failure for a goal to which there is no path, by what the grid shows there."""
        by_cell = {FREE: cls.NO_PATH, OCCUPIED: cls.GOAL_IN_OBSTACLE}
        if_unknown = cls.NO_PATH if map_grows else cls.GOAL_OFF_MAP
        return by_cell.get(int(grid.at(goal[None])[0]), if_unknown)

    def describe(self, goal: MapPose, pose: Pose2) -> str:
        """Its sentence, and how far off the robot ended if it got near."""
        near = Failure.NO_ROOM, Failure.OFF_GOAL, Failure.CANNOT_TURN, Failure.GOAL_OCCUPIED
        if self not in near:
            return str(self.value)
        off_m, off_rad = goal.errors(pose)
        turned = "" if goal.yaw is None else f" and {math.degrees(off_rad):.0f}°"
        return f"{self.value} (it ended {off_m:.2f} m{turned} off)"

    @property
    def is_temporary(self) -> bool:
        """Whether waiting may help."""
        return self in (Failure.GOAL_OCCUPIED, Failure.BLOCKED, Failure.STUCK, Failure.OSCILLATING)


@dataclass(frozen=True, eq=False)
class PlanRequest:
    """What one costmap is built from. It is a snapshot, so another thread may read it."""

    grid: Grid
    """The whole map. A costmap's own grid is a window of it."""
    start: Pose2
    footprint: Footprint
    belief_risk: BeliefRisk
    obstacles: Floats = field(default_factory=no_points)
    """(n, 2) points that the lidar found occupied, and that the map may lack."""
    cleared: Floats = field(default_factory=no_points)
    """(n, 2) points where the map may show an obstacle that has since left."""
    landmarks: "Landmarks | None" = None
    zones: tuple[Region, ...] = ()
    """Where the robot must not go."""
    area: Region | None = None
    """If set, the robot keeps out of the unknown outside it."""
    site: Site = field(default_factory=Site)
    reverse_cost: float = 2.0
    """What a metre in reverse costs, in metres forwards; +inf if the robot may not reverse."""
    stuck_at: Floats = field(default_factory=no_points)
    """(n, 2) points at which the robot got stuck on this trip."""
    passages: Floats = field(default_factory=no_points)
    """(n, 2) middles of narrow gaps that the robot has measured, and found to fit."""
    unknown_cost: float = math.inf
    """What the unknown adds to a metre's cost; +inf if a path must keep to known floor."""
    tries_gaps: bool = False
    """Whether a gap that the map only just shuts is open, until the robot has measured it."""
    inflation_m: float = Navigation().clearance_m
    """A smaller gap between the robot and an obstacle costs."""

    @property
    def live_points(self) -> tuple[Floats, ...]:
        """All the points round which a costmap may differ from the map and its zones."""
        start = np.array([self.start[:2]])
        return start, self.obstacles, self.cleared, self.stuck_at, self.passages


@dataclass(frozen=True, eq=False)
class ControlRequest:
    path: Path
    """The same object until the navigator replans."""
    index: int
    """The point of the path that the robot has reached."""
    pose: Pose2
    velocity: Velocity
    """As odometry measures it."""
    costmap: "Costmap"
    """The one on which the path was planned. Its `request.grid` is now only that window."""
    obstacles: Floats
    """(n, 2) points near the robot: the newest scan's, and tracked ones that it cannot see."""
    moving: tuple[MovingObstacle, ...] = ()
    """Their points are among the `obstacles` too."""
    clear_m: float = math.inf
    """How far on the path is blocked, if it is."""
    max_reverse_mps: float = 0.0
    """What the settings and the guard allow here."""
    belief_risk: BeliefRisk = field(default_factory=BeliefRisk)
    time_s: float = 0.0
    max_speed_mps: float = math.inf
    """What the slow zones allow here. A faster command is slowed down on the same arc."""


class Plugin:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def on_settings(self, settings: Settings) -> None:
        """A limit or a tolerance has changed during the mission."""
        self.settings = settings


class GlobalPlanner(Plugin, ABC):
    @abstractmethod
    def plan(self, costmap: "Costmap", start: Pose2, goal: MapPose) -> Path | Failure:
        """A path to the goal, or as near as the robot fits. Runs on the planning thread."""


class Controller(Plugin, ABC):
    avoids_obstacles: ClassVar[bool] = False
    """If not, the navigator stops the robot short of anything on the path."""
    follows_reverse: ClassVar[bool] = False
    """If not, it is given only paths that go forwards."""

    @abstractmethod
    def compute_velocity(self, request: ControlRequest) -> Velocity:
        """Called once for each scan. The guard may still reduce the velocity."""

    def predicted_poses(self, request: ControlRequest) -> Floats | None:
        """For display: the (n, 3) poses that it expects, after its answer to this request."""
        return None


class CostmapLayer(Plugin, ABC):
    @abstractmethod
    def apply(self, costmap: "Costmap", request: PlanRequest) -> None:
        """Mark `costmap.lethal`, or add to `costmap.cost`. Runs on the planning thread."""
