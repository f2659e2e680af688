"""The mission kinds of a stack: each file in `behaviors/`, and those that the settings add."""

import json
from importlib import import_module
from pkgutil import iter_modules

from pydantic import ValidationError

from qualia_core.errors import ErrorCode, QualiaError, RefusedError
from qualia_core.missions import MissionRequest, Waypoint
from qualia_core.settings import Settings
from qualia_core.settings.plugins import load_plugin
from qualia_runners.missions import behaviors
from qualia_runners.missions.behaviors.base import AnyBehavior, Behavior, BehaviorRequest

_UNSET: dict[str, object] = {"waypoints": [], "laps": 1, "on_blocked": "skip"}
_UNSET |= dict.fromkeys(("area", "place", "x", "y", "yaw"))
"""The fields of the built-in kinds. Any kind may be sent these values, which mean nothing."""
REPLACEABLE = frozenset(("dock", "undock", "cover"))
"""The built-in kinds whose name a kind from the settings may take."""


class MissionKinds:
    def __init__(self, settings: Settings) -> None:
        self.behaviors: dict[str, type[AnyBehavior]] = {}
        self.replaced: frozenset[str] = frozenset()
        built_in = _built_in()
        for path in (*built_in, *settings.missions.behaviors):
            behavior = load_plugin("missions.behaviors", path, Behavior)
            kind = _kind_of(behavior, path)
            if kind in REPLACEABLE - self.replaced and path not in built_in:
                self.replaced |= {kind}
                self.behaviors[kind] = behavior
            elif self.behaviors.setdefault(kind, behavior) is not behavior:
                raise QualiaError(f"missions.behaviors: {path} repeats the kind {kind!r}")

    @property
    def can_dock(self) -> bool:
        """Whether `dock` and `undock` are the built-in kinds, which trips to charge rely on."""
        return not self.replaced & {"dock", "undock"}

    def validate(self, request: MissionRequest) -> BehaviorRequest:
        """Check a request against its kind's model. Raises `ValidationError` for a bad field."""
        if not (behavior := self.behaviors.get(request.kind)):
            known = ", ".join(self.behaviors)
            raise RefusedError(ErrorCode.INVALID, f"unknown kind {request.kind!r}; known: {known}")
        model, fields = behavior.request_model, request.model_dump(exclude_defaults=True)
        own = {key for name, field in model.model_fields.items() for key in (name, field.alias)}
        others = sorted((fields.keys() & _UNSET.keys()) - own)
        if unknown := [name for name in others if fields.pop(name) != _UNSET[name]]:
            raise RefusedError(ErrorCode.INVALID, f"{request.kind} takes no {', '.join(unknown)}")
        try:
            valid = model.model_validate_json(json.dumps(fields | {"kind": request.kind}))
            _check_usable(valid)
        except (ValidationError, RefusedError):
            raise
        except Exception as error:  # a mistake in the user's model must not stop the broker
            cause = f"{type(error).__name__}: {error}"
            raise RefusedError(ErrorCode.INVALID, f"{model.__name__} failed: {cause}") from error
        return valid


def check_plugins(settings: Settings) -> None:
    """Load every class that the settings name, so that a wrong one stops the launch."""
    MissionKinds(settings)
    if settings.navigation != Settings().navigation:
        from qualia_runners.navigation import plugins  # it loads numba

        for load in (plugins.load_planner, plugins.load_controller, plugins.load_layers):
            load(settings)


def _check_usable(request: BehaviorRequest) -> None:
    """Run the code that the broker will run, and check that storing the request loses nothing."""
    _, _, waypoints = request.title, request.region, [*request.route, *request.first_goals]
    if not all(isinstance(waypoint, Waypoint) for waypoint in waypoints):
        raise TypeError("route and first_goals must be lists of Waypoint")
    restored = request.model_validate_json(request.as_stored().model_dump_json())
    for name in type(request).model_fields:
        if getattr(restored, name) != getattr(request, name):
            raise ValueError(f"{name} changes when it is stored as JSON and validated again")


def _built_in() -> list[str]:
    names = (f"{behaviors.__name__}.{module.name}" for module in iter_modules(behaviors.__path__))
    return [
        f"{name}.{attribute}"
        for name in names
        for attribute, value in vars(import_module(name)).items()
        if isinstance(value, type) and value.__module__ == name and "request_model" in vars(value)
    ]


def _kind_of(behavior: type[AnyBehavior], path: str) -> str:
    model = getattr(behavior, "request_model", None)
    if isinstance(model, type) and issubclass(model, BehaviorRequest):
        if name := min(model.model_fields.keys() & vars(BehaviorRequest).keys(), default=""):
            raise QualiaError(f"missions.behaviors: {path} cannot have a field called {name}")
        kind = model.model_fields["kind"].default
        if isinstance(kind, str) and kind.isascii() and kind.isidentifier():
            return kind
    raise QualiaError(
        f"missions.behaviors: {path} needs a request_model: a BehaviorRequest that declares "
        'kind: Literal["name"] = "name", of letters, digits and underscores'
    )
