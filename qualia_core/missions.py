"""A mission as it is stored and sent, whatever its kind. Each kind is a `Behavior`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.state.site import Coordinate, MapPose, Name, Site
from qualia_core.storage.files import explain
from qualia_core.strict_model import Strict
from qualia_core.waypoint_results import ResultPose, Visit

Open = Literal["queued", "running", "paused"]
Ended = Literal["completed", "failed", "cancelled", "interrupted"]
MAX_LABEL = 80  # a patrol's title names up to 200 waypoints
GOAL_PREFIX = "goal"
"""Starts the id of a mission that comes from a click or from a ROS action."""
Source = Literal["page", "cli", "http", "rviz", "nav2", "ros", "demo", "robot"]
SOURCES: dict[Source, str] = {
    "page": "the page",
    "cli": "the command line",
    "http": "an HTTP client with the admin token",
    "rviz": "a click in RViz, or another message on goal_pose",
    "nav2": "a Nav2 action's client",
    "ros": "the submit_mission service",
    "demo": "the demo",
    "robot": "the robot itself",
}
"""Who sent a mission."""


class Waypoint(Strict):
    """A named place, or a point in the map."""

    place: Name | None = None
    x: Coordinate | None = None
    y: Coordinate | None = None
    yaw: Coordinate | None = None

    @model_validator(mode="after")
    def _place_or_point(self) -> "Waypoint":
        if (self.x is None, self.y is None) != (self.place is not None,) * 2:
            raise ValueError("give either a place, or x and y")
        return self

    def __str__(self) -> str:
        return self.place or f"({self.x:.2f}, {self.y:.2f})"

    def resolve(self, site: Site) -> MapPose | None:
        """Where it is now. None for a place that the site does not have."""
        if self.x is not None and self.y is not None:
            return MapPose(x=self.x, y=self.y, yaw=self.yaw)
        pose = site.places.get(self.place or "")
        return pose.model_copy(update={"yaw": self.yaw}) if pose and self.yaw is not None else pose


class MissionRequest(BaseModel):
    """What the operator asked for. The other fields belong to the kind, which validates them."""

    model_config = ConfigDict(frozen=True, extra="allow")

    kind: str
    timeout_s: float | None = Field(default=None, gt=0, strict=True, allow_inf_nan=False)


class Ending(Enum):
    """Why a mission did not complete, where that is not one of navigation's `Failure`s."""

    AREA_OFF_MAP = auto()
    EMPTY_MAP = auto()
    TOO_LARGE = auto()
    TIMEOUT = auto()
    TASK_FAILED = auto()
    NOT_LOCALIZED = auto()
    EXCEPTION = auto()
    UNSPECIFIED = auto()
    CANCELLED = auto()
    REPLACED = auto()
    DISPLACED = auto()
    LOST = auto()
    LOW_BATTERY = auto()
    OUT_OF_RANGE = auto()
    NOT_UNDOCKED = auto()
    COMMAND_FAILED = auto()
    RUN_ENDED = auto()
    HALTED = auto()
    NOT_READY = auto()


Code = Enum | str | None
"""A `Failure`, an `Ending`, or a plug-in's own enum member or name."""


def name_of(code: Code) -> str:
    """The code as records and messages carry it."""
    return code.name.lower() if isinstance(code, Enum) else code or ""


@dataclass(frozen=True)
class Outcome:
    status: Literal["completed", "failed"]
    reason: str
    code: Code = None


class MissionProgress(Strict):
    """How far a mission has got. After a restart, it continues from its last report."""

    progress: float = 0.0
    leg: int = Field(default=0, ge=0, lt=2**32)  # a uint32 in the messages
    skipped: int = Field(default=0, ge=0, lt=2**32)
    holding: bool = False
    visits: list[Visit] = Field(default=[])
    outcome: Literal["", "completed", "failed"] = ""
    reason: str = ""
    code: str = ""


class Mission(BaseModel):
    id: str
    kind: str
    title: str = ""
    status: Literal[Open, Ended]
    reason: str = ""
    code: str = Field(
        default="",
        description="Why it did not complete. Empty while it is open, and if it completed.",
        examples=["no_path", "timeout"],
    )
    stopping: bool = False
    """It will end once the robot is at rest."""
    holding: bool = False
    """The robot has arrived, and the broker does the work of this leg."""
    seeking: bool = False
    """It is queued, and the robot, which is lost, moves to find itself in the map."""
    progress: float = 0.0
    elapsed_s: float = 0.0
    leg: int = 0
    skipped: int = 0
    order: MissionRequest
    run_id: str = ""
    source: Source | None = Field(default=None, description="Who sent it.")
    created_at: str | None = Field(default=None, description="RFC 3339, like the other times.")
    started_at: str | None = Field(default=None, description="When it first ran, if it has.")
    ended_at: str | None = Field(
        default=None, description="If its run died, the last time that it was known to be open."
    )
    ended_pose: ResultPose | None = Field(
        default=None, description="Where the robot then was, in its run's map. Null if it was lost."
    )
    ended_near: str | None = Field(default=None, description="The place within 1 m of that pose.")

    @property
    def is_open(self) -> bool:
        return self.status in get_args(Open)

    @property
    def is_driving(self) -> bool:
        return self.status == "running" and not (self.stopping or self.holding)

    @property
    def label(self) -> str:
        """What a sentence calls it. People never see an id on the page."""
        title = self.title or self.kind
        return f"“{title}”" if len(title) <= MAX_LABEL else f"“{title[: MAX_LABEL - 1]}…”"

    def __str__(self) -> str:
        return f"{self.id} {self.status}" + (f": {self.reason}" if self.reason else "")


@contextmanager
def refusing_invalid() -> Iterator[None]:
    """Turns pydantic's `ValidationError` into a refusal that names each bad field."""
    try:
        yield
    except ValidationError as error:
        raise RefusedError(ErrorCode.INVALID, explain(error)) from error
