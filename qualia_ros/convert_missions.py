"""Missions as ROS messages."""

from typing import Any

from pydantic import TypeAdapter
from qualia.msg import Mission as MissionMessage
from qualia.msg import MissionOrder
from qualia.msg import Task as TaskMessage
from qualia.msg import Waypoint as WaypointMessage

from qualia_core.missions import Mission, MissionRequest

_NULLABLE_TEXT = ("source", "created_at", "started_at", "ended_at", "ended_near")
_PLAIN_FIELDS = Mission.model_fields.keys() - {"order", "ended_pose", *_NULLABLE_TEXT}
_TYPED_KINDS = ("explore", "goto", "patrol", "return_home")
"""`MissionOrder` has typed fields for these kinds. Any other kind uses its `json`."""
_OBJECT = TypeAdapter(dict[str, Any])


def order(value: MissionRequest) -> Any:
    """The value must have been validated by its kind."""
    json = value.model_dump_json()
    message = MissionOrder(kind=value.kind, timeout_s=float(value.timeout_s or 0), json=json)
    if value.kind in _TYPED_KINDS:
        fields = value.model_dump()
        waypoints = [fields] if value.kind == "goto" else fields.get("waypoints", [])
        message.waypoints = list(map(_waypoint, waypoints))
        message.laps = fields.get("laps", message.laps)
        message.on_blocked = fields.get("on_blocked", message.on_blocked)
        message.area = [float(number) for corner in fields.get("area") or () for number in corner]
    return message


def order_from(message: Any) -> MissionRequest:
    """Raises pydantic's `ValidationError`, as the same request would over HTTP."""
    if message.kind in _TYPED_KINDS:
        area = [list(message.area[i : i + 2]) for i in range(0, len(message.area), 2)] or None
        fields = {"laps": message.laps, "on_blocked": message.on_blocked, "area": area}
        waypoints = list(map(_waypoint_fields, message.waypoints))
        is_goto = message.kind == "goto" and len(waypoints) == 1
        fields |= waypoints[0] if is_goto else {"waypoints": waypoints}
    else:
        fields = _OBJECT.validate_json(message.json or "{}")
    timeout_s = message.timeout_s or fields.get("timeout_s")
    return MissionRequest.model_validate(fields | {"kind": message.kind, "timeout_s": timeout_s})


def mission(value: Mission) -> Any:
    fields = value.model_dump(include=_PLAIN_FIELDS)
    fields |= {name: getattr(value, name) or "" for name in _NULLABLE_TEXT}
    if pose := value.ended_pose:
        fields["ended_pose"] = [pose.x, pose.y, pose.yaw]
    return MissionMessage(**fields, order=order(value.order))


def mission_from(message: Any) -> Mission:
    fields = {name: getattr(message, name) for name in _PLAIN_FIELDS}
    fields |= {name: getattr(message, name) or None for name in _NULLABLE_TEXT}
    fields["ended_pose"] = dict(zip(("x", "y", "yaw"), message.ended_pose, strict=False)) or None
    return Mission(**fields, order=MissionRequest.model_validate_json(message.order.json))


def _waypoint(fields: dict[str, Any]) -> Any:
    x, y, yaw = (float(fields[name] or 0) for name in ("x", "y", "yaw"))
    use_yaw = fields["yaw"] is not None
    tasks = [TaskMessage(**_set_fields(task)) for task in fields.get("tasks", ())]
    place = fields["place"] or ""
    return WaypointMessage(place=place, x=x, y=y, yaw=yaw, use_yaw=use_yaw, tasks=tasks)


def _waypoint_fields(message: Any) -> dict[str, Any]:
    where = {"place": message.place} if message.place else {"x": message.x, "y": message.y}
    names = TaskMessage.get_fields_and_field_types()
    tasks = [_set_fields({name: getattr(task, name) for name in names}) for task in message.tasks]
    return where | {"yaw": message.yaw if message.use_yaw else None} | _set_fields({"tasks": tasks})


def _set_fields(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
