"""`qualia doctor` and real ROS nodes. Most of a visit is listening, so all are made at once."""

import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from qualia_bringup.dds_domain import isolated, private_domain
from support.live_stack import QUALIA, Outsider
from support.waiting import until

AILMENTS = ("none", "no scan", "no tf", "skew", "deaf")


def visit(ailment, folder, ros):
    with private_domain(str(folder / ailment)) as domain:
        environment = isolated(ros, domain) | {"ROS_LOG_DIR": str(folder)}
        with closing(Outsider("patient.py", [ailment], environment)) as robot:
            until(lambda: robot.lines, "the robot")
            command = [*QUALIA, "doctor", "--json", "--turn", "--home", folder / "home"]
            if ailment in ("skew", "deaf"):
                command.remove("--turn")
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
    return done, robot.lines


@pytest.fixture(scope="module")
def examined(tmp_path_factory, ros):
    """Gives the findings for an ailment, having checked what holds for them all."""
    folder = tmp_path_factory.mktemp("doctor")
    with ThreadPoolExecutor(len(AILMENTS)) as pool:
        visits = {ailment: pool.submit(visit, ailment, folder, ros) for ailment in AILMENTS}

    def findings_of(ailment, failing):
        done, robot_said = visits[ailment].result()
        report = json.loads(done.stdout)
        problems = [f for f in report["findings"] if f["status"] in ("warning", "failed")]
        assert [(f["check"], f["status"]) for f in problems] == [(c, "failed") for c in failing]
        assert (done.returncode, report["passed"]) == ((1, False) if failing else (0, True))
        assert robot_said == [{"ready": True}]
        assert not (folder / "home").exists()
        return {finding["check"]: finding for finding in report["findings"]}

    return findings_of


def test_a_healthy_robot_gets_no_finding(examined):
    found = examined("none", failing=[])
    untested = [check for check in found if found[check]["status"] != "ok"]
    assert untested == ["hazard", "model", "nodes"]
    assert "Hz, 360 beams, from /robot (best-effort, volatile)" in found["scan"]["summary"]
    assert "base_link → laser: at x 0.1 m" in found["tf"]["summary"]
    assert "/robot (TwistStamped)" in found["cmd_vel"]["summary"]
    assert "left and odometry" in found["turn"]["summary"]


def test_no_scan(examined):
    found = examined("no scan", failing=["scan"])
    assert "no scan on /scan: /robot advertises it" in found["scan"]["summary"]
    assert "lidar's power" in found["scan"]["fix"]
    assert found["tf"]["status"] == found["turn"]["status"] == "skipped"


def test_no_tf(examined):
    tf = examined("no tf", failing=["tf"])["tf"]
    assert tf["summary"] == "no transform base_link → laser"
    assert "--frame-id base_link --child-frame-id laser" in tf["fix"]


def test_clock_skew(examined):
    clocks = examined("skew", failing=["clocks"])["clocks"]
    [ahead_s] = re.findall(r"odometry stamps are ([\d.]+) s ahead", clocks["summary"])
    assert float(ahead_s) == pytest.approx(5, abs=1)  # less however long they took to arrive
    assert "chrony" in clocks["fix"]


def test_nobody_on_cmd_vel(examined):
    base = examined("deaf", failing=["cmd_vel"])["cmd_vel"]
    assert base["summary"] == "nobody listens on /cmd_vel"
    assert "base's driver" in base["fix"]


def test_a_nearly_full_dev_shm(tmp_path, ros):
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("needs unshare, with permission to make a mount namespace")
    fill = 'mount -t tmpfs -o size=20m none /dev/shm && fallocate -l 19m "$0" && exec "$@"'
    doctor = [*QUALIA, "doctor", "--home", tmp_path]
    with private_domain(str(tmp_path)) as domain:
        done = subprocess.run(
            [*private, "sh", "-c", fill, "/dev/shm/hog\x1b[2J", *doctor],
            env=isolated(ros, domain),
            capture_output=True,
            text=True,
        )
    report = " ".join(done.stdout.split())
    assert done.returncode == 1
    assert "FAIL shm /dev/shm is nearly full: 1.0 MB free" in report
    assert r"Its largest file is hog\x1b[2J, of 19.9 MB fix: remove" in report
    assert "not tested: DDS crashes without room" in report


def test_health_goes_out_in_the_form_of_rep_107(ros):
    script = """if True:
        from qualia_ros import convert
        from qualia_ros.health import NodeHealth
        for status, reason in (("ok", ""), ("degraded", "late"), ("stalled", "mute")):
            health = NodeHealth(status=status, reason=reason, pid=7)
            message = convert.diagnostics("pose", health, 10**9)
            assert list(convert.health_from(message)) == [("pose", health)]
            [s] = message.status
            print(message.header.stamp.sec, ord(s.level), s.name, s.message, s.hardware_id)
    """
    assert subprocess.check_output([sys.executable, "-c", script], env=ros, text=True) == (
        "1 0 qualia: pose OK none\n1 1 qualia: pose late none\n1 2 qualia: pose mute none\n"
    )
