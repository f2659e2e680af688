"""How a goal ends, and Nav2's error code for each cause."""

from dataclasses import dataclass, field
from typing import Any

from qualia_ros import topics
from qualia_ros.topics import Action

# Causes, beside a mission's own codes.
INVALID, TF_ERROR, NO_SUCH_PLUGIN = "invalid", "tf_error", "no_such_plugin"
NOT_READY, BUSY, REPLACED, CANCELLED = "not_ready", "busy", "replaced", "cancelled"
START_OFF_MAP, START_OCCUPIED, IN_COLLISION = "start_off_map", "start_occupied", "in_collision"


def _planner_codes(unknown: int) -> dict[str, int]:
    offsets = {"": 0, NO_SUCH_PLUGIN: 1, TF_ERROR: 2, START_OFF_MAP: 3, "goal_off_map": 4}
    offsets |= {START_OCCUPIED: 5, "timeout": 7}
    offsets |= dict.fromkeys(("goal_in_obstacle", "goal_occupied", "no_room"), 6)
    offsets |= dict.fromkeys(("no_path", "search_limit"), 8)
    return {cause: unknown + offset for cause, offset in offsets.items()}


_NO_PROGRESS = ("stuck", "oscillating", "off_goal", "cannot_turn", "not_at_rest")
_DRIVING = {"blocked": 104} | dict.fromkeys(_NO_PROGRESS, 105)
_DOCKING = {"": 999, "timeout": 907} | dict.fromkeys((INVALID, "no_shape", "cannot_reverse"), 902)
_DOCKING |= dict.fromkeys(("dock_blocked", "misaligned"), 905)


def _navigator_codes(planner: int, unknown: int) -> dict[str, int]:
    """Jazzy passes on its planner's or controller's code. It has none for the rest; Kilted has."""
    own = {"": unknown, NO_SUCH_PLUGIN: unknown + 1, TF_ERROR: unknown + 2, "timeout": unknown + 3}
    return _planner_codes(planner) | _DRIVING | own


ERROR_CODES: dict[Action, dict[str, int]] = {
    topics.NAVIGATE_TO_POSE: _navigator_codes(200, 9000),
    topics.NAVIGATE_THROUGH_POSES: _navigator_codes(300, 9100),
    topics.FOLLOW_WAYPOINTS: {"": 600},
    topics.FOLLOW_PATH: _DRIVING
    | {"": 100, NO_SUCH_PLUGIN: 101, TF_ERROR: 102, INVALID: 103, "no_path": 103},
    topics.SPIN: {"": 700, "timeout": 701, "blocked": 703},
    topics.BACKUP: {"": 710, "timeout": 711, INVALID: 713, "blocked": 714},
    topics.DRIVE_ON_HEADING: {"": 720, "timeout": 721, "blocked": 723, INVALID: 724},
    topics.DOCK_ROBOT: _DOCKING
    | {"no_dock": 901, "staging_failed": 903, "dock_not_found": 904, "not_charging": 906},
    topics.UNDOCK_ROBOT: _DOCKING | {"timeout": 905},
    topics.COMPUTE_PATH_TO_POSE: _planner_codes(200),
    topics.COMPUTE_PATH_THROUGH_POSES: _planner_codes(300),
    topics.SMOOTH_PATH: {"": 500, NO_SUCH_PLUGIN: 501, IN_COLLISION: 503, INVALID: 505},
}
"""By cause. The empty one stands for any other."""


def error_code(action: Action, cause: str) -> int:
    codes = next(codes for known, codes in ERROR_CODES.items() if known.name == action.name)
    return codes.get(cause, codes[""])


@dataclass(frozen=True)
class Result:
    """A goal has succeeded if it has no `cause`."""

    cause: str = ""
    reason: str = ""
    fields: dict[str, Any] = field(default_factory=dict)


class GoalError(Exception):
    """Ends a goal that cannot run."""

    def __init__(self, cause: str, reason: str) -> None:
        super().__init__(reason)
        self.result = Result(cause, reason)


def message_of(message_type: Any, **fields: object) -> Any:
    """It leaves out the fields that this distribution's type lacks."""
    known = message_type.get_fields_and_field_types()
    return message_type(**{name: value for name, value in fields.items() if name in known})


def require_stock(kind: str, name: str, *stock: str) -> None:
    """A client that names its own planner or behaviour tree counts on what that does."""
    if name and name.rpartition("/")[2] not in stock:
        raise GoalError(NO_SUCH_PLUGIN, f"Qualia has no {kind} {name!r:.200}: leave it empty")
