"""What the replay's routes answer. Times are the evidence's log times, in Unix milliseconds."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from qualia_agent.schemas import MovingView, Point, Pose

GapKind = Literal["changed", "missing", "expired", "unsigned", "unsealed", "unrecorded", "thinned"]


class Span(BaseModel):
    from_ms: int
    to_ms: int


class GapView(Span):
    """A time that cannot be shown or, if it is `thinned`, of which only samples were recorded."""

    kind: GapKind
    reason: str


class Extent(Span):
    """A mission's part of the evidence. It begins a little before the mission."""

    started_ms: int | None
    gaps: list[GapView] = Field(description="A changed segment shows only once it is read.")


class GuardSpan(Span):
    code: str
    reason: str


class Outline(Span):
    """The little that the whole mission's trail and timeline need."""

    trail: list[tuple[int, Pose]]
    guard: list[GuardSpan] = Field(description="When it held the robot back.")
    gaps: list[GapView]


class Command(BaseModel):
    linear_mps: float
    angular_radps: float


class GuardOutput(Command):
    code: str
    reason: str
    teleop: bool


class MissionStatus(BaseModel):
    status: str
    reason: str
    leg: int


class Window(Span):
    """Streams of `[time, value]`. Each begins with the sample that holds at `from_ms`, if any."""

    footprint: list[Point]
    gaps: list[GapView]
    map: list[tuple[int, str]] = Field(default=[], description="Each one's revision.")
    site: list[tuple[int, dict[str, Any]]] = []
    pose: list[tuple[int, Pose]] = []
    lost: list[tuple[int, bool]] = []
    scan: list[tuple[int, list[Point]]] = []
    moving: list[tuple[int, list[MovingView]]] = []
    plan: list[tuple[int, list[Point]]] = []
    requested: list[tuple[int, Command]] = Field(default=[], description="Of the guard.")
    guard: list[tuple[int, GuardOutput]] = []
    measured: list[tuple[int, Command]] = Field(default=[], description="By odometry.")
    mission: list[tuple[int, MissionStatus]] = []
    problems: list[tuple[int, dict[str, str]]] = Field(default=[], description="By node.")
