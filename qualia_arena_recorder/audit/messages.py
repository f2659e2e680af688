"""Decodes the stack's own messages by the schema recorded with them, so any release's will read."""

import struct
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qualia_arena_recorder.sealed import Record, decoder
from qualia_core.geometry.pose import Velocity
from qualia_core.missions import Waypoint
from qualia_core.state.site import HOME, MapPose, Site
from qualia_runners.safety.reasons import GuardReason

NODE_PREFIX = "qualia: "
_STAMP_AT, _COMMAND_AT, _STATE_AT = 4, 12, 28  # in a `DriveStatus`
_COMMAND = struct.Struct("<2d")


class GuardState(NamedTuple):
    code: GuardReason | None
    reason: str
    armed: bool
    teleop: bool


class Heartbeat(NamedTuple):
    node: str
    status: str
    reason: str
    pid: str


class MissionState(NamedTuple):
    id: str
    kind: str
    title: str
    status: str
    reason: str
    code: str
    leg: int
    skipped: int
    is_driving: bool
    waypoint: Waypoint | None
    """That of the present leg, for the kinds that have waypoints."""

    @property
    def is_open(self) -> bool:
        return self.status in ("queued", "running", "paused")

    def goal(self, site: Site) -> MapPose | None:
        waypoint = Waypoint(place=HOME) if self.kind == "return_home" else self.waypoint
        return waypoint.resolve(site) if waypoint else None


def guard_command(data: bytes) -> Velocity:
    """From a `qualia/DriveStatus`."""
    return Velocity(*_COMMAND.unpack_from(data, _COMMAND_AT))


def guard_state(schema: str, data: bytes) -> GuardState:
    """From a `qualia/DriveStatus`."""
    return _guard_state(schema, _blanked(data, _STATE_AT))


def heartbeats(schema: str, data: bytes) -> tuple[Heartbeat, ...]:
    """Those of our nodes, in a `diagnostic_msgs/DiagnosticArray`."""
    return _heartbeats(schema, _blanked(data, _COMMAND_AT)) if b"qualia: " in data else ()


def mission_state(schema: str, data: bytes) -> MissionState:
    """From a `qualia/Mission`."""
    mission = decoder("qualia/msg/Mission", schema)(data)
    route, waypoint = mission.order.waypoints, None
    if route:
        point = route[mission.leg % len(route)]
        waypoint = Waypoint(place=point.place) if point.place else Waypoint(x=point.x, y=point.y)
    is_still = mission.stopping or getattr(mission, "holding", False)
    is_out_of_time = mission.status == "failed" and 0 < mission.order.timeout_s < mission.elapsed_s
    code = getattr(mission, "code", "timeout" * is_out_of_time)  # format version 1 has none
    return MissionState(
        id=mission.id,
        kind=mission.kind,
        title=getattr(mission, "title", "") or mission.id,
        status=mission.status,
        reason=mission.reason,
        code=code,
        leg=mission.leg,
        skipped=mission.skipped,
        is_driving=mission.status == "running" and not is_still,
        waypoint=waypoint,
    )


def is_stopped_by_guard(arm_state: Record) -> bool:
    """The guard latches a stop with one of its own reasons."""
    return arm_state.decoded().stop_reason in (each.value for each in GuardReason)


def near_points(data: bytes, limit: int) -> NDArray[np.complex64]:
    """From a `qualia/NearObstacles`, if there is one: up to so many, as x + iy."""
    (numbers,) = struct.unpack_from("<I", data, _COMMAND_AT) if data else (0,)
    points = np.frombuffer(data[_COMMAND_AT + 4 :], np.complex64, numbers // 2)
    return points[:: len(points) // limit + 1].copy()


def flag(data: bytes) -> bool:
    """From a `std_msgs/Bool`."""
    return bool(data[4])


def _blanked(data: bytes, up_to: int) -> bytes:
    """Without the fields that always change, most messages are the same as an earlier one."""
    return data[:_STAMP_AT] + bytes(up_to - _STAMP_AT) + data[up_to:]


@lru_cache(maxsize=256)
def _guard_state(schema: str, data: bytes) -> GuardState:
    status = decoder("qualia/msg/DriveStatus", schema)(data)
    if hasattr(status, "code"):
        code = GuardReason.__members__.get(status.code.upper())
    else:  # format version 1 has only the sentence
        code = next((each for each in GuardReason if each.value == status.reason), None)
    return GuardState(code, status.reason, status.armed, status.teleop)


@lru_cache(maxsize=4096)
def _heartbeats(schema: str, data: bytes) -> tuple[Heartbeat, ...]:
    beats = []
    for entry in decoder("diagnostic_msgs/msg/DiagnosticArray", schema)(data).status:
        if entry.name.startswith(NODE_PREFIX):
            values = {pair.key: pair.value for pair in entry.values}
            node, status = entry.name.removeprefix(NODE_PREFIX), values.get("status", "ok")
            beats.append(Heartbeat(node, status, entry.message, values.get("pid", "")))
    return tuple(beats)
