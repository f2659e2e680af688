"""`qualia node`, which is what `ros2 run qualia NODE` runs."""

import re
import signal
import subprocess
import sys

import psutil
import pytest

from qualia_bringup.dds_domain import isolated, private_domain
from qualia_bringup.node_table import NODES
from qualia_core.state.home import Home
from support import ROOT
from support.live_stack import QUALIA, START_S
from support.waiting import until


def test_colcon_installs_a_command_for_every_node():
    [names] = re.findall(r"foreach\(node ([^)]*)\)", (ROOT / "CMakeLists.txt").read_text())
    assert names.split() == sorted(NODES)


def start_node(stack, *words):
    with stack.log.open("a") as log:
        command = [*QUALIA, "node", *words]
        process = subprocess.Popen(command, env=stack.environment, stdout=log, stderr=log)
    stack.callback(process.wait)
    stack.callback(process.terminate)
    return process


@pytest.mark.stack
class TestNodesStartedOneByOne:
    @pytest.fixture(scope="class")
    @classmethod
    def stack(cls, unstarted_stack):
        unstarted_stack.home = Home(unstarted_stack.home.path / "sim")  # the broker follows /clock
        return unstarted_stack

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def nodes(cls, stack):
        port = ["--ros-args", "-p", f"agent.port:={stack.options['port']}"]
        rules = ["-p", "use_sim_time:=true", "-r", "scan:=front"]
        broker = start_node(stack, "mission_broker", *port, *rules)
        until(lambda: stack.run.pid_of("mission_broker"), "the first node", START_S)
        agent = start_node(stack, "agent", *port, "-r", "scan:=/front", "--log-level", "warn")
        until(lambda: "/clock" in stack.health("mission_broker")["reason"], "it to miss the clock")
        return broker, agent

    def test_they_share_a_run(self, stack):
        stack.command("mission", "explore")
        until(lambda: stack.get("/braid")["open_missions"] == 1, "its event to reach the agent")
        assert stack.get("/health")["nodes"].keys() == {"mission_broker", "agent"}

    def test_each_gets_its_own_ros_arguments(self, stack):
        broker, agent = (psutil.Process(stack.run.pid_of(n)) for n in ("mission_broker", "agent"))
        assert " --ros-args -r scan:=front " in " ".join([*broker.cmdline(), ""])
        assert agent.cmdline()[-2:] == ["--log-level", "warn"]

    def test_a_second_copy_of_a_node_is_refused(self, stack):
        assert start_node(stack, "agent").wait(60) == 1
        stack.wait_for_log("already has agent")

    def test_a_node_with_other_settings_is_refused(self, stack):
        assert start_node(stack, "drive", "--ros-args", "-r", "__ns:=/other").wait(60) == 1
        stack.wait_for_log("ros.namespace = /, not /other")

    def test_they_all_end_with_the_first(self, stack, nodes):
        broker, agent = nodes
        broker.terminate()
        assert (broker.wait(60), agent.wait(60)) == (0, 0)
        stack.assert_left_nothing()


def test_a_node_whose_teardown_hangs_at_the_end_of_the_run_is_ended_by_an_alarm(run, ros):
    run.announce_end()
    code = "import signal, sys, qualia_bringup.node_main as node, qualia_ros.spin as spin; "
    code += "spin.LAST_TEARDOWN_TIMEOUT_S = 1; spin.StackNode.shutdown = lambda _: signal.pause(); "
    command = [sys.executable, "-c", code + "node.main(*sys.argv[1:])", "registry", run.folder]
    with private_domain(run.id) as domain:
        done = subprocess.run(command, env=isolated(ros, domain), timeout=START_S)
    assert done.returncode == -signal.SIGALRM


def test_a_node_that_fails_and_then_hangs_while_exiting_is_ended_by_an_alarm(run, ros):
    run.home.missions.write_bytes(b"no database" * 400)
    code = "import atexit, signal, sys, qualia_bringup.node_main as node; "
    code += "atexit.register(signal.pause); "
    command = [
        sys.executable,
        "-c",
        code + "node.main(*sys.argv[1:])",
        "mission_broker",
        run.folder,
    ]
    with private_domain(run.id) as domain:
        done = subprocess.run(
            command, env=isolated(ros, domain), capture_output=True, text=True, timeout=START_S
        )
    assert "was renamed to" in done.stderr
    assert done.returncode == -signal.SIGALRM
