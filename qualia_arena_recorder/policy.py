"""Which events pin evidence or end a segment, and which maps and log lines are recorded."""

from collections.abc import Callable
from typing import get_args

from qualia_arena_recorder.recorder import Recorder
from qualia_arena_recorder.retention import Incident
from qualia_core.missions import Open

MAP_PERIOD_S = 30.0
INCIDENT_CODES = ("stopped", "hazard")  # of `DriveStatus.code`


class RecordingPolicy:
    def __init__(
        self,
        recorder: Recorder,
        record_map: Callable[[bytes], None],
        on_incident: Callable[[int], None] = lambda _: None,
    ) -> None:
        self._recorder, self._record_map, self._on_incident = recorder, record_map, on_incident
        self._pending_map: bytes | None = None
        self._has_recorded_map = False
        self._drive_code = ""

    def on_map(self, cdr: bytes) -> None:
        """Maps are large, so all but the first wait for `flush_map`, which records the newest."""
        self._pending_map = cdr
        if not self._has_recorded_map:
            self.flush_map()

    def flush_map(self) -> None:
        if self._pending_map:
            self._record_map(self._pending_map)
            self._pending_map, self._has_recorded_map = None, True

    def before_mission(self, status: str) -> None:
        """A mission's evidence ends with its last message, and should hold its last map."""
        if status not in get_args(Open):
            self.flush_map()

    def on_mission(self, mission_id: str, status: str, now_ns: int) -> None:
        if status == "failed":
            self._pin(Incident(now_ns, f"{mission_id} failed"))
        if status not in get_args(Open):
            self._recorder.rotate()

    def on_drive_status(self, code: str, now_ns: int) -> None:
        if code in INCIDENT_CODES and code != self._drive_code:
            self._pin(Incident(now_ns, code))
        self._drive_code = code

    def _pin(self, incident: Incident) -> None:
        self._on_incident(incident.at_ns)
        self._recorder.pin(incident)


def is_own_logger(logger: str, namespace: str) -> bool:
    """`/rosout` is shared, and a logger in another namespace belongs to another robot."""
    prefix = namespace.strip("/").replace("/", ".")
    return not prefix or "." not in logger or logger.startswith(f"{prefix}.")
