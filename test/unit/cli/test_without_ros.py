"""An install without the `ros` extra."""

import site
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT

ROS = ("rclpy*", "rosidl*", "ament*", "*_msgs", "*_srvs", "*_interfaces")


@pytest.fixture(scope="module")
def qualia(tmp_path_factory):
    """Runs the command in a Python that sees every installed package but ROS's."""
    packages = tmp_path_factory.mktemp("packages")
    folders = [Path(folder) for folder in sys.path if folder in site.getsitepackages()]
    for name, entry in {e.name: e for folder in folders[::-1] for e in folder.iterdir()}.items():
        if not any(map(entry.match, ROS)):
            (packages / name).symlink_to(entry)
    environment = {"PYTHONPATH": f"{ROOT}:{packages}", "QUALIA_HOME": str(packages / "home")}

    def run(*words):
        command = [sys.executable, "-S", "-m", "qualia_cli", *words]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)

    return run


@pytest.mark.parametrize("command", ["demo", "node drive"])
def test_a_command_that_needs_ros_says_so_in_one_line(qualia, command):
    done = qualia(*command.split())
    [line] = done.stderr.splitlines()
    assert (done.returncode, "needs ROS 2" in line, "[ros] extra" in line) == (1, True, True)


def test_the_doctor_names_what_is_missing(qualia):
    done = qualia("doctor")
    assert (done.returncode, "[ros]" in done.stdout) == (1, True)


def test_a_log_is_mapped_all_the_same(qualia, tmp_path):
    ranges = " ".join(["2.0"] * 181)
    scans = [f"FLASER 181 {ranges} 0 0 0 0 0 0 {at_s} robot {at_s}\n" for at_s in range(1, 11)]
    (tmp_path / "still.clf").write_text("".join(scans))
    done = qualia("slam", tmp_path / "still.clf", "--out", tmp_path / "map")
    assert done.returncode == 0, done.stderr
    assert len((tmp_path / "map/trajectory.tum").read_text().splitlines()) == 10
