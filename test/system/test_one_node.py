"""`qualia node`, which is what `ros2 run qualia NODE` runs."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from qualia_bringup.dds_domain import isolated, private_domain
from qualia_bringup.node_table import NODES
from qualia_bringup.ros_arguments import settings_from
from qualia_core.errors import QualiaError
from qualia_core.settings import load_settings
from qualia_core.state.home import Home
from support.live_stack import QUALIA, START_S, LiveStack
from support.waiting import until

ROOT = Path(__file__).parents[2]


def test_colcon_installs_a_command_for_every_node():
    [names] = re.findall(r"foreach\(node ([^)]*)\)", (ROOT / "CMakeLists.txt").read_text())
    assert names.split() == sorted(NODES)


def test_ros_arguments_become_settings(tmp_path):
    file = tmp_path / "robot.yaml"
    file.write_text("/**: {ros__parameters: {robot: {radius_m: 0.3, max_speed_mps: 0.2}}}")
    words = "-p robot.radius_m:=0.25 -p use_sim_time:=true -r __ns:=/a -r pose:scan:=/front"
    words += " -r __node:=pose -r /tf:=tf"
    assert settings_from(["--ros-args", "--params-file", str(file), *words.split()], "pose") == {
        "robot.radius_m": 0.25,
        "robot.max_speed_mps": 0.2,
        "ros.use_sim_time": True,
        "ros.namespace": "/a",
        "ros.scan_topic": "/front",
        "ros.global_tf": False,
    }


def test_a_variable_outranks_the_parameter_file(tmp_path, monkeypatch):
    file = tmp_path / "robot.yaml"
    file.write_text("/**: {ros__parameters: {agent: {port: 8080}}}")
    monkeypatch.setenv("QUALIA_WEB_PORT", "9000")
    flags = settings_from(["--ros-args", "--params-file", str(file)], "agent")
    assert load_settings(flags=flags).agent.port == 9000


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("--enclave /a", "does not take --enclave"),
        ("-p", "needs a value"),
        ("-p radius", "NAME:=VALUE"),
        ("-p robot.footprint:=[1,", "not YAML"),
        ("-r __node:=other", "cannot be renamed"),
        ("-r map:=other", "map cannot be remapped"),
    ],
)
def test_a_ros_argument_that_cannot_be_honoured_is_refused(words, named):
    with pytest.raises(QualiaError, match=named):
        settings_from(["--ros-args", *words.split()], "pose")


def test_nodes_started_one_by_one_share_a_run_and_end_with_the_first(tmp_path, ros):
    def start(*words):
        with stack.log.open("a") as log:
            command = [*QUALIA, "node", *words]
            process = subprocess.Popen(command, env=stack.environment, stdout=log, stderr=log)
        stack.callback(process.wait)
        stack.callback(process.terminate)
        return process

    with LiveStack(tmp_path, ros, {}) as stack:
        stack.callback(lambda: print(stack.output()))
        stack.home = Home(stack.home.path / "sim")  # since the first node follows /clock
        port = f"agent.port:={stack.options['port']}"
        first = start("mission_broker", "--ros-args", "-p", port, "-p", "use_sim_time:=true")
        until(lambda: stack.run.pid_of("mission_broker"), "the first node", START_S)
        agent = start("agent", "--ros-args", "-p", port)
        until(lambda: "/clock" in stack.health("mission_broker")["reason"], "it to miss the clock")
        stack.command("mission", "explore")
        until(lambda: stack.get("/braid")["open_missions"] == 1, "its event to reach the agent")
        assert stack.get("/health")["nodes"].keys() == {"mission_broker", "agent"}

        assert start("agent").wait(60) == 1
        stack.said("already has agent")
        assert start("drive", "--ros-args", "-r", "__ns:=/other").wait(60) == 1
        stack.said("ros.namespace = /, not /other")

        first.terminate()
        assert (first.wait(60), agent.wait(60)) == (0, 0)
        stack.assert_left_nothing()


def test_a_node_that_fails_and_then_hangs_in_its_exit_still_makes_way(run, ros):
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
    assert "set aside" in done.stderr
    assert done.returncode == -signal.SIGALRM
