"""The mission kinds of a stack: each file in `behaviors/`, and those that the settings add."""

from importlib import import_module
from pkgutil import iter_modules

from qualia_core.errors import ErrorCode, QualiaError, RefusedError
from qualia_core.missions import MissionRequest
from qualia_core.settings import Settings
from qualia_core.settings.plugins import load_plugin
from qualia_runners.missions import behaviors
from qualia_runners.missions.behaviors.base import AnyBehavior, Behavior, BehaviorRequest

_UNSET = {"waypoints": [], "laps": 1, "on_blocked": "skip"}
"""`MissionOrder.msg` carries these fields for every kind. At these values they mean nothing."""


class MissionKinds:
    def __init__(self, settings: Settings) -> None:
        self.behaviors: dict[str, type[AnyBehavior]] = {}
        for path in (*_built_in(), *settings.missions.behaviors):
            behavior = load_plugin("missions.behaviors", path, Behavior)
            kind = _kind_of(behavior, path)
            if self.behaviors.setdefault(kind, behavior) is not behavior:
                raise QualiaError(f"missions.behaviors: {path} repeats the kind {kind!r}")

    def validate(self, request: MissionRequest) -> BehaviorRequest:
        """Check a request against its kind's model. Raises `ValidationError` for a bad field."""
        if not (behavior := self.behaviors.get(request.kind)):
            known = ", ".join(self.behaviors)
            raise RefusedError(ErrorCode.INVALID, f"unknown kind {request.kind!r}; known: {known}")
        model, fields = behavior.request_model, request.model_dump()
        others = {name: fields.pop(name) for name in sorted(fields.keys() - model.model_fields)}
        if unknown := [name for name, value in others.items() if value != _UNSET.get(name)]:
            raise RefusedError(ErrorCode.INVALID, f"{request.kind} takes no {', '.join(unknown)}")
        return model.model_validate(fields)


def check_plugins(settings: Settings) -> None:
    """Load every class that the settings name, so that a wrong one stops the launch."""
    MissionKinds(settings)
    if settings.navigation != Settings().navigation:
        from qualia_runners.navigation import plugins  # it loads numba

        for load in (plugins.load_planner, plugins.load_controller, plugins.load_layers):
            load(settings)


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
        kind = model.model_fields["kind"].default
        if isinstance(kind, str) and kind.isascii() and kind.isidentifier():
            return kind
    raise QualiaError(
        f"missions.behaviors: {path} needs a request_model: a BehaviorRequest that declares "
        'kind: Literal["name"] = "name", of letters, digits and underscores'
    )
