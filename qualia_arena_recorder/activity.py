"""Decides whether something is happening, so that everything must be recorded."""

import math
from collections.abc import Callable, Hashable
from enum import Enum, auto

from qualia_arena_recorder.retention import INCIDENT_MARGIN_NS
from qualia_core.geometry.pose import NS_PER_S, Pose2

AFTERMATH_NS = 10 * NS_PER_S
MISSION_AFTERMATH_NS = 60 * NS_PER_S  # a mission that stands still may be blocked
POSE_PERIOD_NS = 1 * NS_PER_S
ODOMETRY_M, ODOMETRY_RAD = 0.01, math.radians(1.5)  # in one period: more than a gyro drifts
POSE_M, POSE_RAD = 0.15, math.radians(8)  # in all: more than a localizer jitters
BURST, REFILL_NS = 5, 4 * 3600 * NS_PER_S
MAX_STATES = 500


class Cause(Enum):
    """Of a change that may repeat for ever on a parked robot. Each has its own token bucket."""

    GUARD = auto()
    HEALTH = auto()
    HAZARD = auto()
    ALARM = auto()
    LOCALIZATION = auto()


class Activity:
    """`wake` is called whenever something happens. A start counts as something."""

    def __init__(self, wake: Callable[[], None], now_ns: int) -> None:
        self._wake, self._active_ns, self._incident_ns = wake, now_ns, -math.inf
        self._missions: dict[str, str] = {}
        self._states: dict[tuple[Cause, Hashable], object] = {}
        self._refilled_ns = dict.fromkeys(Cause, 0)
        self._odometry: Pose2 | None = None
        self._pose: Pose2 | None = None
        self._odometry_ns = self._pose_ns = -math.inf

    def is_idle(self, now_ns: int) -> bool:
        in_mission = "running" in self._missions.values()
        aftermath_ns = MISSION_AFTERMATH_NS if in_mission else AFTERMATH_NS
        return now_ns > max(self._active_ns + aftermath_ns, self._incident_ns + INCIDENT_MARGIN_NS)

    def on_action(self, now_ns: int) -> None:
        """Such as a command to move, or a picture."""
        self._active_ns = max(self._active_ns, now_ns)
        self._wake()

    def on_incident(self, now_ns: int) -> None:
        self._incident_ns = now_ns
        self._wake()

    def on_mission(self, mission_id: str, status: str, now_ns: int) -> None:
        if self._missions.pop(mission_id, "") != status:
            self.on_action(now_ns)
        if status in ("queued", "running", "paused"):
            self._missions[mission_id] = status

    def on_event(self, cause: Cause, now_ns: int) -> None:
        if now_ns < self._active_ns + AFTERMATH_NS // 2:
            return  # it is being recorded anyway
        refilled_ns = max(self._refilled_ns[cause], now_ns) + REFILL_NS
        if refilled_ns <= now_ns + BURST * REFILL_NS:
            self._refilled_ns[cause] = refilled_ns
            self.on_action(now_ns)

    def on_state(self, cause: Cause, value: object, now_ns: int, of: Hashable = "") -> None:
        """A change of the value is an event."""
        if self._states.get((cause, of), value) != value:
            self.on_event(cause, now_ns)
        if len(self._states) < MAX_STATES or (cause, of) in self._states:
            self._states[cause, of] = value

    def on_odometry(self, read: Callable[[], Pose2], now_ns: int) -> None:
        """The wheels may turn with no command. Only one message in a period is `read`."""
        if now_ns - self._odometry_ns >= POSE_PERIOD_NS:
            before, self._odometry_ns, self._odometry = self._odometry, now_ns, read()
            if before is not None and _differ(before, self._odometry, ODOMETRY_M, ODOMETRY_RAD):
                self.on_action(now_ns)

    def on_pose(self, read: Callable[[], Pose2], now_ns: int) -> None:
        """With an odometry topic that says otherwise, a move is a jump of the localizer."""
        if now_ns - self._pose_ns < POSE_PERIOD_NS:
            return
        self._pose_ns, pose = now_ns, read()
        if self._pose is None or not all(map(math.isfinite, self._pose)):
            self._pose = pose
        elif _differ(self._pose, pose, POSE_M, POSE_RAD):
            self._pose = pose
            if now_ns - self._odometry_ns < AFTERMATH_NS:
                self.on_event(Cause.LOCALIZATION, now_ns)
            else:
                self.on_action(now_ns)


def _differ(one: Pose2, other: Pose2, distance_m: float, angle_rad: float) -> bool:
    turn_rad = abs((other.yaw - one.yaw + math.pi) % math.tau - math.pi)
    return math.hypot(other.x - one.x, other.y - one.y) > distance_m or turn_rad > angle_rad
