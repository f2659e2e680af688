"""Reads `--ros-args`, as `ros2 run` and `launch_ros` pass them, as Qualia's settings."""

import os
from collections.abc import Sequence
from pathlib import Path

import yaml

from qualia_core.errors import QualiaError
from qualia_core.settings.load import VARIABLES, read_parameters

_SETTING_OF = {
    "__ns": "ros.namespace",
    "scan": "ros.scan_topic",
    "odom": "ros.odom_topic",
    "cmd_vel": "ros.cmd_vel_topic",
}
_TF = ("tf", "tf_static")


def settings_from(arguments: Sequence[str], node: str) -> dict[str, object]:
    """Dotted keys and their values. A later argument overrides an earlier one, as in ROS."""
    settings: dict[str, object] = {}
    rest = iter(part for part in arguments if part not in ("--ros-args", "--"))
    for flag in rest:
        if flag not in ("--params-file", "-p", "--param", "-r", "--remap"):
            raise QualiaError(f"a node does not take {flag}: --ros-args has --params-file, -p, -r")
        if (value := next(rest, None)) is None:
            raise QualiaError(f"{flag} needs a value")
        if flag == "--params-file":
            settings |= _read_file(Path(value))
            continue
        name, sign, text = value.removeprefix(f"{node}:").partition(":=")
        if not (name and sign and text):
            raise QualiaError(f"{flag} takes NAME:=VALUE, not {value!r}")
        settings |= _param(name, text) if flag in ("-p", "--param") else _remap(name, text, node)
    return settings


def _read_file(path: Path) -> dict[str, object]:
    """As with `--config`, a `QUALIA_*` variable overrides the file."""
    overridden = {key for name, key in VARIABLES.items() if os.environ.get(name)}
    return {key: value for key, value in read_parameters(path).items() if key not in overridden}


def _param(name: str, text: str) -> dict[str, object]:
    try:
        return {"ros.use_sim_time" if name == "use_sim_time" else name: yaml.safe_load(text)}
    except yaml.YAMLError:
        raise QualiaError(f"the value of {name} is not YAML: {text!r}") from None


def _remap(name: str, target: str, node: str) -> dict[str, object]:
    if name in ("__node", "__name"):
        if target != node:
            raise QualiaError(f"{node} cannot be renamed: the other nodes find it by its name")
        return {}
    if name.lstrip("/") in _TF and target.lstrip("/") == name.lstrip("/"):
        return {"ros.global_tf": target.startswith("/")}
    if name not in _SETTING_OF:
        raise QualiaError(
            f"{name} cannot be remapped to {target}: only __ns, scan, odom and cmd_vel can, "
            "and tf to /tf"
        )
    return {_SETTING_OF[name]: target}
