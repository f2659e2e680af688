"""The settings that may change while the stack runs, and how nodes agree on those changes."""

from collections.abc import Mapping

from pydantic import BaseModel, ValidationError

from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.settings.schema import Settings
from qualia_core.storage.files import explain

COUPLING_SCALE = "fly.coupling_scale"
LIVE = (
    "robot.max_speed_mps",
    "robot.max_turn_radps",
    "robot.max_accel_mps2",
    "robot.max_turn_accel_radps2",
    "navigation.max_reverse_mps",
    "navigation.xy_goal_tolerance_m",
    "navigation.yaw_goal_tolerance_rad",
    "navigation.clearance_m",
    COUPLING_SCALE,
)


def value_of(settings: Settings, key: str) -> object:
    section, name = key.split(".")
    return getattr(getattr(settings, section), name)


def with_values(settings: Settings, values: Mapping[str, object]) -> Settings:
    """Raises `RefusedError`, naming the key, for a bad value or a setting that is not live."""
    for key, value in values.items():
        if key not in LIVE:
            raise RefusedError(ErrorCode.INVALID, f"{key} cannot change while the stack runs")
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise RefusedError(ErrorCode.INVALID, f"{key} must be a number, not {value!r:.60}")
        section, name = key.split(".")
        old = getattr(settings, section)
        try:
            new = old.model_validate(old.model_dump() | {name: value})
        except ValidationError as error:
            raise RefusedError(ErrorCode.INVALID, f"{section}.{explain(error)}") from error
        settings = settings.model_copy(update={section: new})
    return settings


class Change(BaseModel):
    value: float
    serial: int
    """Higher than that of each change which its node had heard of: a Lamport clock."""
    node: str


class SettingChanges(BaseModel):
    """The last change of each setting. Nodes that exchange these, in any order, end up alike."""

    changes: dict[str, Change] = {}

    @property
    def values(self) -> dict[str, float]:
        return {key: change.value for key, change in self.changes.items()}

    def changed(self, values: Mapping[str, float], node: str) -> "SettingChanges":
        serial = 1 + max((change.serial for change in self.changes.values()), default=0)
        new = {key: Change(value=value, serial=serial, node=node) for key, value in values.items()}
        return SettingChanges(changes=self.changes | new)

    def merged(self, other: "SettingChanges") -> "SettingChanges":
        both = sorted(
            (*self.changes.items(), *other.changes.items()),
            key=lambda item: (item[1].serial, item[1].node, item[1].value),
        )
        return SettingChanges(changes=dict(both))
