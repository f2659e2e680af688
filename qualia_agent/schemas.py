"""The HTTP API's response models. Positions are in the map frame, in metres and radians."""

from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel

from qualia_core.missions import Mission
from qualia_ros.health import NodeHealth

Point = tuple[float, float]


class JournalEvent(BaseModel):
    """One event of the braid, as the journal holds it."""

    sequence: int
    session_id: str
    stamp_ns: int
    event: dict[str, Any]


class LayerStatus(BaseModel):
    """Both values are null until the layer's slot is written, and while its writer is down."""

    name: str
    free_energy: float | None
    age_s: float | None


class Pace(BaseModel):
    state: Literal["off", "fresh", "holding", "stale"]
    pace_ms: int
    belief_age_ms: float


class NodeStatus(NodeHealth):
    cpu_cores: float | None = None
    memory_mb: float | None = None


class Host(BaseModel):
    cores: int
    cpu_cores: float
    memory_used_mb: float
    memory_total_mb: float
    disk_free_mb: float
    disk_total_mb: float


class ArmStatus(BaseModel):
    """The robot may move only while it is armed and not stopped."""

    armed: bool
    stopped: bool
    stop_reason: str | None = None
    """Why it was first stopped since it was last armed."""
    stopped_at: AwareDatetime | None = None


class ArmResponse(ArmStatus):
    """The response to stop, arm and disarm. A field that would be null is left out."""

    warning: str | None = None


class DriveView(ArmStatus):
    """The arm state, and the guard's latest output."""

    reason: str
    """Why the guard limits the command; empty when it does not."""
    code: str = ""
    """The same for programs: `DriveStatus.code`, or `drive_down`."""
    teleop: bool
    linear_mps: float
    angular_radps: float
    max_speed_mps: float
    max_turn_radps: float


class BatteryView(BaseModel):
    """A field is null if the driver does not measure it."""

    charge: float | None
    """From 0 to 1."""
    voltage: float | None
    charging: bool | None
    """Whether a charger has contact."""
    full: bool
    low: bool
    """Whether it is under `battery.low_charge`, or `battery.low_voltage` if that is set."""


class Alert(BaseModel):
    """Something that the operator should know, with what to do if there is anything."""

    code: Literal[
        "lost", "node_down", "node_stalled", "node_restarted", "mission_held", "waypoints_skipped"
    ]
    level: Literal["warning", "error"]
    text: str


class Pulse(BaseModel):
    """The stack's status, sampled once a second."""

    stamp_ns: int
    source: Literal["robot", "sim", "player"]
    belief_lag_ms: float | None
    """Null unless both `belief` and `drive` are at work on this computer."""
    pace: Pace
    layers: list[LayerStatus]
    nodes: dict[str, NodeStatus]
    host: Host
    drive: DriveView
    mission: Mission | None
    """The active mission or, if none is open, the latest."""
    queue: list[Mission] = []
    """The open missions behind that one, in queue order."""
    battery: BatteryView | None = None
    """Null unless `battery_state` has come in the last two minutes."""
    alerts: list[Alert] = []
    """The errors first."""


class Pose(BaseModel):
    x: float
    y: float
    yaw: float


class MovingView(BaseModel):
    """A tracked obstacle: a disc, with the standard deviations along either axis."""

    id: int
    position: Point
    velocity_mps: Point
    radius_m: float
    position_sigma_m: float
    velocity_sigma_mps: float


class SceneView(BaseModel):
    """The robot's pose, its scan, what moves and the planned path, sampled five times a second."""

    robot: Pose | None
    lost: bool
    footprint: list[Point]
    """In the robot's own frame."""
    scan: list[Point]
    moving: list[MovingView] = []
    plan: list[Point]
    map_revision: str
    """Changes when `GET /map` does. Empty while there is no map."""
    coverage_revision: str = ""
    """The same for `GET /coverage`."""
    trail_revision: str = ""
    """The same for `GET /trail`."""


class TrailView(BaseModel):
    """The path driven in this run, up to most of a kilometre, oldest first."""

    revision: str
    stretches: list[list[Point]]
    """Between two, the robot was lost or carried."""


class GridView(BaseModel):
    revision: str
    origin: Point
    """The image's lower left corner."""
    resolution_m: float
    width: int
    height: int
    png: str
    """Base64, and grey."""


class CoverageView(GridView):
    """The latest `cover` mission's floor: 0 is swept, 254 still to do, and 205 no part of it."""

    swept_m2: float
    total_m2: float


class MapView(GridView):
    """Grey as in map_server: 0 is occupied, 205 unknown and 254 free."""

    frontiers: list[Point]
    trail: list[Point]
    """The points of `GET /trail`, in one list."""


class SegmentView(BaseModel):
    sequence: int
    run_id: str
    name: str
    sha256: str
    size_bytes: int
    start_ns: int
    end_ns: int
    """Like `start_ns`, on the recording's own clock."""
    thinned: bool
    """It holds only samples of a time when nothing happened."""
    pins: list[str]
    expired: bool


class EvidenceView(BaseModel):
    kept_bytes: int
    quota_bytes: int
    segments: list[SegmentView]
    """The newest hundred, newest first."""
