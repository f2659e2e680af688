"""Loads settings: defaults, then a robot's profile, a parameter file, the environment and flags."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from pydantic import ValidationError

from qualia_core.errors import QualiaError
from qualia_core.settings.parameter_file import (
    DEFAULTS,
    NAMESPACE,
    ParameterFile,
    as_settings,
    override,
)
from qualia_core.settings.profiles import profile_path
from qualia_core.settings.schema import Settings
from qualia_core.storage.files import explain

VARIABLES = {
    "QUALIA_WEB_PORT": "agent.port",
    "QUALIA_AGENT_URL": "agent.url",
    "QUALIA_BELIEF_PACE_MS": "belief.pace_ms",
    "QUALIA_FLY_MODE": "fly.mode",
    "QUALIA_FLY_COUPLING_SCALE": "fly.coupling_scale",
    "QUALIA_FLY_PRIOR_PATH": "fly.prior_path",
}
_COMMAND_LINE = "the command line"
_Layer = ParameterFile | Mapping[str, object]


def load_settings(
    path: Path | None = None,
    flags: Mapping[str, object] | None = None,
    robot: str | None = None,
    *,
    inherited: Mapping[str, object] | None = None,
    arguments: Sequence[Path | Mapping[str, object]] = (),
) -> Settings:
    """`flags` maps dotted keys, such as `agent.port`, to values; None means not given.

    From the bottom up: the profile that `robot` names, what is `inherited` from a launch file, the
    file at `path`, the files and values in `arguments`, and `flags`. A variable overrides any file.
    """
    variables = {name: key for name, key in VARIABLES.items() if os.environ.get(name)}
    layers: list[tuple[str, _Layer]] = [] if robot is None else [_layer(profile_path(robot))]
    layers.append(("the enclosing launch file", inherited or {}))
    layers += [_layer(path)] if path else []
    layers += [(name, {key: os.environ[name]}) for name, key in variables.items()]
    layers += map(_layer, arguments)
    layers.append(_layer({key: value for key, value in (flags or {}).items() if value is not None}))

    namespace = _namespace([layer for _, layer in layers])
    values: dict[str, object] = {}
    for source, layer in layers:  # checked one at a time, so that the error can name its source
        if isinstance(layer, ParameterFile):
            layer = {
                k: v for k, v in layer.values(namespace).items() if k not in variables.values()
            }
        values = override(values, layer)
        try:
            settings = Settings.model_validate(_nested(values))
        except ValidationError as error:
            raise QualiaError(f"bad setting in {source}: {explain(error)}") from error
    return settings


def read_shared_parameters(
    sources: Iterable[Path | Mapping[str, object]], namespace: str | None
) -> dict[str, object]:
    """Qualia's settings among files and values that other nodes get too, unchecked."""
    layers = [
        ParameterFile(each, shared=True)
        if isinstance(each, Path)
        else as_settings(each, shared=True)
        for each in sources
    ]
    namespace = namespace or _namespace(layers)
    values: dict[str, object] = {}
    for layer in layers:
        given = layer.values(namespace) if isinstance(layer, ParameterFile) else layer
        values = override(values, given)
    return values


def _layer(given: Path | Mapping[str, object]) -> tuple[str, _Layer]:
    return (str(given), ParameterFile(given)) if isinstance(given, Path) else (_COMMAND_LINE, given)


def _namespace(layers: Sequence[_Layer]) -> str:
    """The run's namespace, which selects the blocks of every file."""
    for layer in reversed(layers):
        given = layer.namespace() if isinstance(layer, ParameterFile) else layer.get(NAMESPACE)
        if given is not None:
            return str(given)
    files = [layer for layer in layers if isinstance(layer, ParameterFile)]
    dumped = sorted({namespace for file in files for namespace in file.dumped_namespaces()})
    if len(dumped) > 1:
        raise QualiaError(
            f"there are settings for the robots {' and '.join(dumped)}: give the namespace of one"
        )
    return dumped[0] if dumped else "/"


def _nested(values: Mapping[str, object]) -> dict[str, object]:
    sections: dict[str, dict[str, object]] = {}
    top_level = {}
    for dotted, value in values.items():
        if value == "" and DEFAULTS.get(dotted, "") is None:  # a ROS parameter cannot be null
            value = None
        section, _, key = dotted.partition(".")
        if key:
            sections.setdefault(section, {})[key] = value
        else:
            top_level[section] = value
    return sections | top_level
