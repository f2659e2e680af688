"""Calls the running stack's services. rclpy runs in a subprocess, in the stack's environment."""

import json
import subprocess
import sys
from typing import Any

from qualia_core.errors import QualiaError
from qualia_core.state.run import Run
from qualia_ros.stack_environment import environment_of


def call_stack(run: Run, function: str, *arguments: object) -> Any:
    """Run one of the functions of `qualia_ros.command_client`, and return its result."""
    done = subprocess.run(
        [sys.executable, "-m", "qualia_ros.command_client", str(run.folder), function],
        input=json.dumps(arguments),
        env=environment_of(run),
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise QualiaError(done.stderr.strip().rpartition("\n")[2] or "the call was killed")
    return json.loads(done.stdout.splitlines()[-1])  # Fast DDS logs to stdout too
