"""The short form of the fault run: one fault of most kinds."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.fault_run import PRIVATE

KINDS = "step_clock,kill_recorder,freeze,fill_disk,damage,empty_shm,kill_drive,kill_all"


def test_nothing_is_lost_doubled_or_hit(ros):
    if not shutil.which("unshare") or subprocess.run([*PRIVATE, "true"]).returncode:
        pytest.skip("needs unshare, with permission to make a mount namespace")
    command = [sys.executable, "-m", "benchmarks.fault_run", "--kinds", KINDS]
    assert subprocess.run(command, cwd=Path(__file__).parents[2], env=ros).returncode == 0
