"""Loads settings: defaults, then a robot's profile, a parameter file, the environment and flags."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from qualia_core.errors import QualiaError
from qualia_core.settings.profiles import profile_path
from qualia_core.settings.schema import Settings
from qualia_core.storage.files import explain, read_yaml

VARIABLES = {
    "QUALIA_WEB_PORT": "agent.port",
    "QUALIA_AGENT_URL": "agent.url",
    "QUALIA_BELIEF_PACE_MS": "belief.pace_ms",
    "QUALIA_FLY_MODE": "fly.mode",
    "QUALIA_FLY_COUPLING_SCALE": "fly.coupling_scale",
    "QUALIA_FLY_PRIOR_PATH": "fly.prior_path",
}


def load_settings(
    path: Path | None = None, flags: Mapping[str, object] | None = None, robot: str | None = None
) -> Settings:
    """`flags` maps dotted keys, such as `agent.port`, to values; None means not given.

    `robot` names a profile, which everything else overrides.
    """
    files = (None if robot is None else profile_path(robot), path)
    layers = [(str(file), read_parameters(file)) for file in files if file]
    layers += [
        (name, {key: os.environ[name]}) for name, key in VARIABLES.items() if os.environ.get(name)
    ]
    given = {key: value for key, value in (flags or {}).items() if value is not None}
    layers.append(("the command line", given))

    values: dict[str, object] = {}
    for source, layer in layers:  # checked one at a time, so that the error can name its source
        if "robot.radius_m" in layer:  # or an earlier layer's polygon would replace it
            values.pop("robot.footprint", None)
        values |= layer
        try:
            settings = Settings.model_validate(_nested(values))
        except ValidationError as error:
            raise QualiaError(f"bad setting in {source}: {explain(error)}") from error
    return settings


def read_parameters(path: Path) -> dict[str, object]:
    """What a ROS parameter file sets, by dotted key, unchecked."""
    match read_yaml(path):
        case None:
            return {}
        case {"/**": {"ros__parameters": dict() | None as parameters, **extra}, **others} if not (
            extra or others
        ):
            values = dict(_flattened(parameters or {}))
        case _:
            raise QualiaError(f"{path} must hold one block, '/**:', with 'ros__parameters:' in it")
    if "use_sim_time" in values:  # where every other ROS node takes it
        values["ros.use_sim_time"] = values.pop("use_sim_time")
    for key in ("fly.prior_path", "agent.certificate", "agent.private_key", "sim.people_tracks"):
        if isinstance(named := values.get(key), str):
            values[key] = path.absolute().parent / Path(named).expanduser()
    return values


def _flattened(tree: Mapping[Any, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """ROS lets `a: {b: 1}` be written `a.b: 1`. A heading with nothing under it sets nothing."""
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None or f"{prefix}{key}" not in Settings.model_fields:
            yield f"{prefix}{key}", value


def _nested(values: Mapping[str, object]) -> dict[str, object]:
    sections: dict[str, dict[str, object]] = {}
    top_level = {}
    for dotted, value in values.items():
        section, _, key = dotted.partition(".")
        if key:
            sections.setdefault(section, {})[key] = value
        else:
            top_level[section] = value
    return sections | top_level
