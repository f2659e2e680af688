"""Lets a command join a run's ROS graph from any shell, whatever that has sourced."""

import json
import os
from collections.abc import Mapping

from qualia_core.state.run import Run
from qualia_core.storage.files import write_atomically

_PREFIXES = (
    *("ROS_", "RMW_", "AMENT_", "LD_LIBRARY_PATH", "PYTHONPATH"),
    *("FASTDDS_", "FASTRTPS_", "SKIP_DEFAULT_XML_FILE", "CYCLONEDDS_", "ZENOH_"),
)


def store_environment(run: Run, environment: Mapping[str, str]) -> None:
    ros = {name: value for name, value in environment.items() if name.startswith(_PREFIXES)}
    write_atomically(run.environment_path, json.dumps(ros).encode(), mode=0o600)


def environment_of(run: Run) -> dict[str, str]:
    """This process's environment, with the run's ROS variables in place of its own."""
    others = {name: value for name, value in os.environ.items() if not name.startswith(_PREFIXES)}
    return others | dict(json.loads(run.environment_path.read_bytes()))
