"""`qualia up`: starting, stopping, restarting nodes, and refusing bad requests."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from benchmarks.relations import score
from qualia_agent.http.port import listen
from qualia_arena_recorder.audit.auditing import audit
from qualia_arena_recorder.audit.subject import Subject
from qualia_core.mapfiles import load_trajectory
from qualia_core.storage.shared_memory import FOLDER
from support.live_stack import QUALIA, LiveStack
from support.scenarios import evidence_of, private_mounts
from support.waiting import until

SCANS = 700
AWAIT_HEALTH_TOPIC = """
import rclpy
rclpy.init()
node = rclpy.create_node("listener")
while not node.count_publishers("/health"):
    rclpy.spin_once(node, timeout_sec=0.1)
node.destroy_node()
rclpy.shutdown()
"""


def test_a_real_log_goes_through_the_live_graph_without_losing_scans(tmp_path, ros, data):
    lines = (data / "logs/mit-csail.clf").read_text().splitlines(keepends=True)
    (log := tmp_path / "start.clf").write_text("".join(lines[: 3 + SCANS]))  # after its header
    options = {"play": log, "speed": 40, "until_done": True}
    options["without"] = "registry,jepa_runtime"
    with LiveStack(tmp_path, ros, options) as stack:
        assert stack.up().launcher.wait(600) == 0
        stack.assert_left_nothing()
        trajectory = load_trajectory(stack.home.path / "maps/latest/trajectory.tum")
        evidence = evidence_of(stack.run, "/scan", "/pose", "/mission")
    assert len(trajectory) == len(evidence["/scan"]) == SCANS
    assert len(evidence["/pose"]) >= 0.99 * SCANS
    assert not evidence["/mission"]
    assert audit(stack.home, Subject(stack.run.id)).report.story == ()  # chair legs are no fault
    assert score(trajectory, data / "logs/mit-csail.relations").metres <= 0.05


def test_two_stacks_run_side_by_side_and_neither_leaves_orphans(tmp_path, ros):
    options = {"sim": True, "only": "agent,sim,drive"}
    with LiveStack(tmp_path / "a", ros, options) as a, LiveStack(tmp_path / "b", ros, options) as b:
        for stack in (a.up(), b.up()):
            stack.until_ok()
        assert a.wait_for_log(r"ROS domain (\d+)")[1] != b.wait_for_log(r"ROS domain (\d+)")[1]

        a.launcher.terminate()
        assert a.launcher.wait(60) == 0
        a.assert_left_nothing()
        b.until_ok()

        b.launcher.kill()
        until(lambda: not any(map(b.run.pid_of, b.run.nodes)), "the orphans to exit")
        a.up().until_ok()
        assert not (FOLDER / b.run.shm_name).exists()


def test_improve_now_runs_the_pipeline_though_learning_is_not_automatic(tmp_path, ros):
    options, settings = {"only": "agent,registry"}, {"learning": {"automatic": False}}
    with LiveStack(tmp_path, ros, options, settings) as stack:
        stack.up().until_ok()
        until(lambda: stack.post("/models/improve").is_success, "the request")
        assert "driving" in until(
            lambda: stack.get("/models")["last_word"], "the pipeline's result"
        )
        until(lambda: not stack.run.improve_request.exists(), "the request to be removed")


def test_ros_arguments_reach_the_nodes_and_their_restarts(tmp_path, ros):
    with LiveStack(tmp_path, ros, {"only": "agent", "log_level": "debug"}) as stack:
        flags = [*stack.flags(), "--ros-args", "-r", "__ns:=/a", "-r", "diagnostics:=/health"]
        stack.flags = lambda: [*flags, "--log-level", "rcl:=error", "--", "--seed", "7"]
        stack.up().kill("agent")
        stack.until_ok()
        assert (stack.run.settings.ros.namespace, stack.run.seed) == ("/a", 7)
        command = " ".join(psutil.Process(stack.run.pid_of("agent")).cmdline())
        assert "--log-level a.agent:=debug" in command
        done = subprocess.run(
            [sys.executable, "-c", AWAIT_HEALTH_TOPIC], env=stack.ros_environment(), timeout=60
        )
        assert done.returncode == 0
        stack.shut_down()


def test_nodes_are_forks_that_ps_names_and_restart_without_the_fork_server(tmp_path, ros):
    with LiveStack(tmp_path, ros, {"only": "agent"}) as stack:
        stack.up().until_ok()
        children = psutil.Process(stack.launcher.pid).children()
        [server] = [child for child in children if child.pid != stack.run.pid_of("agent")]
        [agent] = set(children) - {server}
        assert agent.cmdline()[2:5] == ["qualia_bringup.node_main", "agent", str(stack.run.folder)]
        assert os.getsid(agent.pid) == agent.pid
        server.suspend()
        stack.kill("agent")
        stack.until_ok()
        assert not server.is_running()
        stack.shut_down()


def test_ctrl_c_during_the_start_is_clean(tmp_path, ros):
    with LiveStack(tmp_path, ros, {"sim": True}) as stack:
        stack.up().signal("pose", signal.SIGCONT)
        stack.shut_down()


def test_a_node_that_keeps_dying_is_restarted_with_backoff_and_fails_the_run(tmp_path, ros):
    options = {"sim": True, "only": "explore,mission_broker", "until_done": True}
    with LiveStack(tmp_path, ros, options) as stack:
        stack.home.path.mkdir()
        with closing(sqlite3.connect(stack.home.missions)) as newer:
            newer.execute("PRAGMA user_version = 99")
        assert stack.up().launcher.wait(240) == 1
        stack.wait_for_log(
            r"(?s)missions.sqlite has format version 99.* in 0.25 s.* in 0.5 s.* in 1 s.*giving up"
        )
        stack.assert_left_nothing()


def refusal(stack, prefix=()):
    done = subprocess.run(
        [*prefix, *QUALIA, "up", *stack.flags()],
        env=stack.environment,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    ("options", "settings", "named"),
    [
        ({}, {"robot": {"radius": 1}}, "robot.radius: unknown key"),
        ({"ros_args": "--verbose"}, None, "ROS does not know ['--verbose']"),
        ({"log_level": "loud"}, None, "debug, info, warn"),
        ({"without": "pose,mapp"}, None, "'mapp'"),
        ({"sim": True, "speed": 0}, None, "--speed"),
        ({"play": "no/such.bag"}, None, "no/such.bag"),
        ({"sim": True, "without": "explore", "until_done": True}, None, "never end"),
    ],
)
def test_a_bad_request_gets_one_clear_line_and_makes_no_home(
    tmp_path, ros, options, settings, named
):
    with LiveStack(tmp_path, ros, options, settings) as stack:
        assert named in refusal(stack)
        assert not stack.home.path.exists()


def test_a_taken_port_gets_one_clear_line(tmp_path, ros):
    with LiveStack(tmp_path, ros, {"sim": True}) as stack, listen(stack.options["port"]):
        assert f"port {stack.options['port']}" in refusal(stack)


def test_a_locked_home_gets_one_clear_line(tmp_path, ros):
    with LiveStack(tmp_path, ros, {"sim": True}) as stack, stack.home.locked("another"):
        assert "locked" in refusal(stack)


def test_a_full_dev_shm_gets_one_clear_line(tmp_path, ros):
    private = private_mounts()
    fill = (
        'mount -t tmpfs -o size=4k none /dev/shm && head -c 4k /dev/zero >/dev/shm/x && exec "$@"'
    )
    with LiveStack(tmp_path, ros, {"sim": True}) as stack:
        assert "/dev/shm is full" in refusal(stack, [*private, "sh", "-c", fill, "sh"])
