"""What an audit may say about a cause, and the citations that each claim rests on."""

from enum import Enum

from pydantic import BaseModel, Field

from qualia_core.state.site import MapPose

SURE = 0.8
"""With a lower probability, the audit says that it is unsure."""


class Stage(Enum):
    """What can go wrong first."""

    SENSORS = "sensors"
    LOCALIZATION = "localization"
    PLANNING = "planning"
    CONTROL = "control"
    BASE = "base"
    COMPUTE = "compute"
    OPERATOR = "operator"
    WORLD = "world"


class Citation(BaseModel, frozen=True):
    """One message of one sealed segment."""

    sha256: str
    offset: int
    """The byte in the segment's file at which the message's chunk begins."""
    offset_in_chunk: int
    """The byte in the decompressed chunk at which its record begins."""
    time_ns: int
    """Its log time."""
    topic: str


class Claim(BaseModel, frozen=True):
    text: str
    citations: tuple[Citation, ...] = Field(min_length=1)


class Episode(Claim, frozen=True):
    """A stretch of time in which one stage showed trouble."""

    stage: Stage
    symptom: str
    """For programs, such as `scan_late`."""
    start_ns: int
    end_ns: int
    pose: MapPose | None
    """Where the robot took itself to be when it began."""
    subject: str = ""
    """The node, where one is at fault."""
    blocked_at: MapPose | None = None
    """Where the way was blocked."""


class Cause(Episode, frozen=True):
    """The episode that came first, of those that led to the trouble."""

    probability: float
    is_sure: bool
    odds: dict[Stage, float]
    """Each stage's probability of having gone wrong first. The rest is that none did."""


class Diagnosis(BaseModel, frozen=True):
    cause: Cause | None
    story: tuple[Episode, ...]
