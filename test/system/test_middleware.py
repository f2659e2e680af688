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
from support.live_stack import QUALIA
from support.scenarios import moving
from support.waiting import free_port, until

EMPTY_PROFILE = """<dds xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles"><profiles>
<participant profile_name="robot" is_default_profile="true"><rtps/></participant>
</profiles></dds>"""


def pids(stack):
    return {node: stack.run.pid_of(node) for node in stack.run.nodes}


def assert_udp_only(stack):
    for pid in pids(stack).values():
        assert not [m for m in psutil.Process(pid).memory_maps() if "shm/fastrtps" in m.path]


@pytest.mark.humble_executor
@pytest.mark.stack(only="agent,recorder,belief,drive")
class TestLostConnections:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def robot(cls, stack):
        robot = stack.external_node("outside_robot.py", "/", "Twist")
        stack.until_ok()
        return robot

    @pytest.fixture(scope="class")
    @classmethod
    def expected_pids(cls, stack, robot):
        return pids(stack)

    def test_the_nodes_use_udp_and_not_dds_shared_memory(self, stack):
        assert_udp_only(stack)

    def test_the_arena_still_works_after_a_logout(self, stack, robot, expected_pids):
        (FOLDER / stack.run.shm_name).unlink()  # as systemd does at a logout
        stack.kill("drive")
        stack.until_ok()
        expected_pids["drive"] = stack.run.pid_of("drive")
        stack.command("arm")
        robot.send(teleop=[0, 0.3])
        moving(robot)
        stack.command("stop")
        (stack.home.path / "stopped").unlink()  # which leaves only the latch in the arena
        until(lambda: stack.health("drive")["reason"].startswith("stopped"), "the stop")
        assert flags.stop_of(stack.home)

    def test_of_nodes_without_scans_only_one_that_receives_nothing_is_restarted(
        self, stack, robot, expected_pids
    ):
        robot.send(scan=False)
        until(lambda: "no scan" in stack.health("belief")["reason"], "the scans to time out")
        try:
            deafen(recorder := expected_pids["recorder"])
        except PermissionError:
            pytest.skip("needs permission to reach a child's sockets")
        stack.wait_for_log("recorder: not receiving .+, which other nodes send or receive")
        until(lambda: stack.run.pid_of("recorder") not in (recorder, None), "a restart")
        stack.until_ok("recorder")
        restarted = {node for node, pid in pids(stack).items() if pid != expected_pids[node]}
        assert restarted == {"recorder"}

    def test_the_stack_shuts_down_cleanly(self, stack):
        stack.shut_down()


@pytest.mark.stack(only="agent,belief,drive")
class TestDiscoveryServer:
    @pytest.fixture(scope="class")
    @classmethod
    def stack(cls, unstarted_stack, ros):
        beside_python = shutil.which("fast-discovery-server", path=Path(sys.executable).parent)
        if not (server := beside_python or shutil.which("fast-discovery-server")):
            pytest.skip("needs fast-discovery-server")
        stack, port, profile = (
            unstarted_stack,
            free_port(),
            unstarted_stack.log.parent / "robot.xml",
        )
        profile.write_text(EMPTY_PROFILE)
        stack.environment |= {  # as a TurtleBot 4 has them under systemd
            "FASTRTPS_DEFAULT_PROFILES_FILE": str(profile),
            "ROS_DISCOVERY_SERVER": f"127.0.0.1:{port}",
            "ROS_SUPER_CLIENT": "False",
        }
        # The wheels set their library path only once rclpy is imported.
        with_libraries = "import os, sys, rclpy; os.execv(sys.argv[1], sys.argv[1:])"
        words = ["-i", "0", "-l", "127.0.0.1", "-p", str(port)]
        serving = subprocess.Popen([sys.executable, "-c", with_libraries, server, *words], env=ros)
        stack.callback(serving.wait)
        stack.callback(serving.terminate)
        return stack.up()

    @pytest.fixture(scope="class")
    @classmethod
    def robot(cls, stack):
        robot = stack.external_node("outside_robot.py", "/", "TwistStamped")
        stack.command("arm")
        return robot

    def test_the_stack_finds_the_base(self, stack, robot):
        robot.send(teleop=[0, 0.3])
        moving(robot)
        assert_udp_only(stack)

    def test_the_doctor_finds_the_base(self, stack, robot):
        assert stack.interrupt() == 0
        doctor = [*QUALIA, "doctor", "--json"]
        report = subprocess.run(doctor, env=stack.environment, stdout=subprocess.PIPE).stdout
        findings = {finding["check"]: finding for finding in json.loads(report)["findings"]}
        assert findings["cmd_vel"]["status"] == "ok", findings
