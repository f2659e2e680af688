"""A short run of `benchmarks.fault_run`: one fault of most kinds."""

import shutil
import subprocess
import sys

import pytest

from benchmarks.fault_run import PRIVATE
from support import ROOT

KINDS = "step_clock,kill_recorder,freeze,fill_disk,damage,empty_shm,kill_drive,kill_all"


def test_faults_cause_no_lost_data_duplicate_events_or_collisions(ros):
    if not shutil.which("unshare") or subprocess.run([*PRIVATE, "true"]).returncode:
        pytest.skip("needs unshare, with permission to make a mount namespace")
    command = [sys.executable, "-m", "benchmarks.fault_run", "--mapping", "--kinds", KINDS]
    assert subprocess.run(command, cwd=ROOT, env=ros).returncode == 0
