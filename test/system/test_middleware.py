"""Our nodes among stock Fast DDS participants."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from benchmarks.fault_deafness import deafen
from qualia_core.state import flags
from qualia_core.storage.shared_memory import FOLDER
from support.live_stack import QUALIA, LiveStack
from support.scenarios import moving
from support.waiting import free_port, until

NODES = "agent,recorder,belief,drive"
EMPTY_PROFILE = """<dds xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles"><profiles>
<participant profile_name="robot" is_default_profile="true"><rtps/></participant>
</profiles></dds>"""


def pids(stack):
    return {node: stack.run.pid_of(node) for node in stack.run.nodes}


def assert_udp_only(stack):
    for pid in pids(stack).values():
        assert not [m for m in psutil.Process(pid).memory_maps() if "shm/fastrtps" in m.path]


@pytest.mark.humble_executor
def test_a_logout_and_a_dead_lidar_restart_nothing_and_a_deaf_recorder_is_restarted(tmp_path, ros):
    with LiveStack(tmp_path, ros, {"only": NODES}) as stack:
        robot = stack.up().outsider("outside_robot.py", "/", "Twist")
        stack.until_ok()
        assert_udp_only(stack)

        (FOLDER / stack.run.shm_name).unlink()  # as systemd does at a logout
        before = pids(stack)
        stack.kill("drive")
        stack.until_ok()
        stack.command("arm")
        robot.tell(teleop=[0, 0.3])
        moving(robot)
        stack.command("stop")
        (stack.home.path / "stopped").unlink()  # which leaves only the latch in the arena
        until(lambda: stack.health("drive")["reason"].startswith("stopped"), "the stop")
        assert flags.stop_of(stack.home)
        before["drive"] = stack.run.pid_of("drive")

        robot.tell(scan=False)
        until(lambda: "no scan" in stack.health("belief")["reason"], "the lidar to be missed")
        try:
            deafen(before["recorder"])
        except PermissionError:
            pytest.skip("needs permission to reach a child's sockets")
        # Each topic is counted from its own last message, so another may be named a check sooner.
        deaf = until(lambda: "odom" in (h := stack.health("recorder"))["reason"] and h, "deafness")
        assert deaf["status"] == "stalled"
        assert "deaf to" in deaf["reason"]
        until(lambda: stack.run.pid_of("recorder") not in (before["recorder"], None), "a restart")
        stack.until_ok("recorder")
        assert {node for node, pid in pids(stack).items() if pid != before[node]} == {"recorder"}
        assert stack.interrupt() == 0
        stack.assert_left_nothing()


def test_the_stack_and_the_doctor_find_the_base_through_a_discovery_server(tmp_path, ros):
    beside_python = shutil.which("fast-discovery-server", path=Path(sys.executable).parent)
    if not (server := beside_python or shutil.which("fast-discovery-server")):
        pytest.skip("needs fast-discovery-server")
    port = free_port()
    with LiveStack(tmp_path, ros, {"only": "agent,belief,drive"}) as stack:
        (tmp_path / "robot.xml").write_text(EMPTY_PROFILE)
        stack.environment |= {  # as a TurtleBot 4 has them under systemd
            "FASTRTPS_DEFAULT_PROFILES_FILE": str(tmp_path / "robot.xml"),
            "ROS_DISCOVERY_SERVER": f"127.0.0.1:{port}",
            "ROS_SUPER_CLIENT": "False",
        }
        # The wheels set their library path only once rclpy is imported.
        with_libraries = "import os, sys, rclpy; os.execv(sys.argv[1], sys.argv[1:])"
        flags = ["-i", "0", "-l", "127.0.0.1", "-p", str(port)]
        serving = subprocess.Popen([sys.executable, "-c", with_libraries, server, *flags], env=ros)
        stack.callback(serving.wait)
        stack.callback(serving.terminate)
        robot = stack.up().outsider("outside_robot.py", "/", "TwistStamped")
        stack.command("arm")
        robot.tell(teleop=[0, 0.3])
        moving(robot)
        assert_udp_only(stack)
        assert stack.interrupt() == 0

        doctor = [*QUALIA, "doctor", "--json"]
        report = subprocess.run(doctor, env=stack.environment, stdout=subprocess.PIPE).stdout
        findings = {finding["check"]: finding for finding in json.loads(report)["findings"]}
        assert findings["cmd_vel"]["status"] == "ok", findings
