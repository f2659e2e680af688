"""The nodes that run beside a robot's drivers."""

import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import qualia_ros
from qualia_bringup.dds_domain import isolated, private_domain
from qualia_ros.compile_messages import with_messages
from support import ROOT
from support.live_stack import QUALIA, ExternalNode
from support.waiting import until

IN_NAMESPACE = ["--ros-args", "-r", "__ns:=/bot"]


@pytest.fixture
def start(tmp_path, ros):
    with ExitStack() as cleanup:
        domain = cleanup.enter_context(private_domain(str(tmp_path)))

        def start(command, base_arguments, environment=ros):
            environment = isolated(environment, domain) | {"ROS_LOG_DIR": str(tmp_path)}
            base = ExternalNode("mock_base.py", base_arguments, environment)
            cleanup.callback(base.close)
            relay = cleanup.enter_context(
                subprocess.Popen([*command, *IN_NAMESPACE], env=environment)
            )
            cleanup.callback(relay.kill)
            return relay, base

        yield start


@pytest.fixture(scope="module")
def create3(ros):
    """With the Create 3's own types, built from their bare lists of fields."""
    return with_messages(ros, "irobot_create_msgs", ROOT / "test/support/create3_fields", print)


def until_commanded(base, speed, times=3):
    start = len(base.lines)
    until(lambda: [x["speed"] for x in base.lines[start:][-times:]] == [speed] * times, speed)


def test_the_deadman_stops_a_base_whose_commands_end(start):
    deadman, base = start([*QUALIA, "deadman"], ["TwistStamped", "cmd_vel"])
    until_commanded(base, 0)  # it may have been running before
    for speed in (0.2, -0.1):
        base.send(speed=speed)
        until_commanded(base, speed, times=10)
        base.send(speed=None)
        until_commanded(base, 0)
    assert base.lines[-1]["stamp_s"] > 0
    deadman.terminate()
    assert deadman.wait(30) == 0


def test_a_copy_of_the_deadman_alone_relays_and_leaves_a_zero(start, tmp_path):
    copy = shutil.copy(Path(qualia_ros.__file__).with_name("deadman.py"), tmp_path)
    assert "import qualia" not in (code := Path(copy).read_text())
    assert "from qualia" not in code
    deadman, base = start([sys.executable, copy, "--input", "request"], ["Twist", "request"])
    for speed in (0.2, None, 0.1):
        base.send(speed=speed)
        until_commanded(base, speed or 0)
    deadman.terminate()
    assert deadman.wait(30) == 0
    until(lambda: base.lines[-1]["speed"] == 0, "a last zero")


@pytest.mark.parametrize(
    ("words", "error"),
    [
        ("deadman --input /cmd_vel", "are both /cmd_vel"),
        ("deadman --ros-args -r nonsense", "bad --ros-args"),
        ("create3-hazards --ros-args -r nonsense", "bad --ros-args"),
    ],
)
def test_a_relay_refuses_a_loop_or_a_bad_remapping(tmp_path, create3, words, error):
    with private_domain(str(tmp_path)) as domain:
        environment = isolated(create3, domain) | {"ROS_LOG_DIR": str(tmp_path)}
        done = subprocess.run(
            [*QUALIA, *words.split()], env=environment, capture_output=True, text=True, timeout=60
        )
    assert done.returncode
    assert error in done.stderr
    assert "Traceback" not in done.stderr


def test_a_create_3s_bumps_and_cliffs_are_hazards_and_its_backup_limit_is_not(start, create3):
    relay, base = start([*QUALIA, "create3-hazards"], ["Twist", "cmd_vel"], create3)

    def reports(hazard, *detections):
        def is_reported():
            base.send(detections=detections)
            return base.lines[-1]["hazard"] == hazard

        until(is_reported, detections)

    assert until(lambda: base.lines, "the missing publisher to be noticed")[0]["hazard"]
    for detection in ("BUMP", "CLIFF", "STALL", "WHEEL_DROP"):
        reports(False, "BACKUP_LIMIT", "OBJECT_PROXIMITY")
        reports(True, "BACKUP_LIMIT", detection)
    reports(False)
    heard = len(base.lines)
    until(lambda: len(base.lines) > heard + 3, "the relay to repeat itself")
    relay.terminate()
    assert relay.wait(30) == 0
    until(lambda: base.lines[-1]["hazard"], "the relay's end to count as a hazard", 20)
