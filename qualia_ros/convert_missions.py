"""Missions as ROS messages."""

from typing import Any

from qualia.msg import Mission as MissionMessage
from qualia.msg import MissionOrder
from qualia.msg import Waypoint as WaypointMessage

from qualia_core.errors import ErrorCode
from qualia_core.missions import Mission, MissionRequest, Waypoint

_PLAIN_FIELDS = Mission.model_fields.keys() - {"order"}

SERVICE_CODES = {
    None: 200,
    ErrorCode.NOT_FOUND: 404,
    ErrorCode.EXPIRED: 408,
    ErrorCode.CONFLICT: 409,
    ErrorCode.INVALID: 422,
    ErrorCode.UNAVAILABLE: 503,
}
"""The `code` in the answers of the broker's services."""


def error_from(service_code: int) -> ErrorCode:
    return next(code for code in ErrorCode if SERVICE_CODES.get(code) == service_code)


def order(value: MissionRequest) -> Any:
    return MissionOrder(
        kind=value.kind,
        waypoints=[] if value.kind == "return_home" else list(map(_waypoint, value.route)),
        laps=value.laps,
        on_blocked=value.on_blocked,
        area=[float(number) for corner in value.area or () for number in corner],
        timeout_s=float(value.timeout_s or 0),
    )


def order_from(message: Any) -> MissionRequest:
    """Raises pydantic's `ValidationError`, as the same order would over HTTP."""
    fields = {"kind": message.kind, "laps": message.laps, "on_blocked": message.on_blocked}
    fields["timeout_s"] = message.timeout_s or None
    fields["area"] = [list(message.area[i : i + 2]) for i in range(0, len(message.area), 2)] or None
    waypoints = list(map(_waypoint_fields, message.waypoints))
    if message.kind == "goto" and len(waypoints) == 1:
        return MissionRequest.model_validate(fields | waypoints[0])
    return MissionRequest.model_validate(fields | {"waypoints": waypoints})


def mission(value: Mission) -> Any:
    return MissionMessage(**value.model_dump(include=_PLAIN_FIELDS), order=order(value.order))


def mission_from(message: Any) -> Mission:
    fields = {name: getattr(message, name) for name in _PLAIN_FIELDS}
    return Mission(**fields, order=order_from(message.order))


def _waypoint(value: Waypoint) -> Any:
    x, y, yaw = (float(number or 0) for number in (value.x, value.y, value.yaw))
    return WaypointMessage(
        place=value.place or "", x=x, y=y, yaw=yaw, use_yaw=value.yaw is not None
    )


def _waypoint_fields(message: Any) -> dict[str, Any]:
    where = {"place": message.place} if message.place else {"x": message.x, "y": message.y}
    return where | {"yaw": message.yaw if message.use_yaw else None}
