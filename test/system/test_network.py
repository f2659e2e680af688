"""More than one robot, and more than one machine, over ROS 2 itself."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack, closing

import numpy as np
import pytest

from qualia_core.geometry.pose import NS_PER_S
from qualia_core.mapfiles import load_trajectory
from qualia_core.state.home import Home
from qualia_sim.world import TICK_NS
from support import PROGRAMS
from support.live_stack import START_S, ExternalNode, LiveStack
from support.scenarios import MISSION, evidence_of, journal_of, moving, score_of
from support.two_hosts import ip, two_hosts
from support.waiting import until

TICKS_PER_S = NS_PER_S // TICK_NS


def test_two_robots_in_two_namespaces_share_a_domain_without_crosstalk(tmp_path, ros):
    with ExitStack() as cleanup:
        left, right = (
            cleanup.enter_context(LiveStack(tmp_path / name, ros, {"namespace": name, **options}))
            for name, options in (
                ("left", {"without": "registry,jepa_runtime,recorder"}),
                ("right", {"only": "agent,mission_broker,recorder,drive"}),
            )
        )
        right.environment["ROS_DOMAIN_ID"] = left.environment["ROS_DOMAIN_ID"]
        left.up(), right.up()
        left_robot = left.external_node("outside_robot.py", "left", "Twist")
        right_robot = right.external_node("outside_robot.py", "right", "TwistStamped")
        assert left.run.ros_domain == right.run.ros_domain
        for stack in (left, right):
            stack.until_ok()
            stack.command("arm")

        until(lambda: left.get(MISSION).get("status") == "paused", "the mission")
        left.command("mission", "resume")
        until(lambda: left_robot.lines and left_robot.lines[-1]["distance_m"] > 0.5, "driving")
        assert right.http.get(MISSION).status_code == 404
        assert not any(any(line["velocity"]) for line in right_robot.lines)

        right_robot.send(teleop=[0, 0.3])
        moving(right_robot)
        right_robot.send(scan=False, hazard=True)
        until(lambda: not any(right_robot.lines[-1]["velocity"]), "the right robot to stop")
        moving(left_robot)
        assert left.get(MISSION)["status"] == "running"
        for stack in (left, right):
            assert stack.health("drive")["pid"] == stack.run.pid_of("drive")

        assert right.interrupt() == 0
        moving(left_robot)
        assert left.interrupt() == 0
        left.assert_left_nothing(), right.assert_left_nothing()
        evidence = evidence_of(right.run)
    assert {topic.split("/")[1] for topic in evidence} <= {"right", "rosout"}
    assert "/right/scan" in evidence
    assert not [line for line in evidence["/rosout"] if line.name.startswith("left.")]


def test_a_subscriber_on_a_slow_link_delays_nothing_on_the_robot(ros):
    environment = ros | {"ROS_AUTOMATIC_DISCOVERY_RANGE": "SUBNET"}  # which is only the cable
    with two_hosts() as (robot, desk), ExitStack() as cleanup:
        _, base, laptop = (
            cleanup.enter_context(
                closing(
                    ExternalNode("streamer.py", [role], environment, ["ip", "netns", "exec", host])
                )
            )
            for host, role in ((robot, "send"), (robot, "watch"), (desk, "watch"))
        )
        until(lambda: base.lines and laptop.lines, "scans at both subscribers")

        ip(f"netns exec {robot} tc qdisc add dev cable root tbf rate 8kbit burst 2k limit 10m")
        throttled_s = time.monotonic()
        until(lambda: len(base.since(throttled_s)) > 80, "three send buffers of scans on the robot")
        assert len(laptop.since(throttled_s)) < 10

        ip(f"netns exec {robot} tc qdisc delete dev cable root")
        cleared_s = time.monotonic()
        until(lambda: len(laptop.since(cleared_s)) > 20, "scans at the laptop again")


class RemoteSim(ExitStack):
    """`sim` alone on a host with its own `/dev/shm`, as a robot's drivers would be."""

    def __init__(self, host, stack, folder):
        super().__init__()
        own = {"home": Home(folder), "nodes": ("sim",), "source": "sim"}
        self.run = stack.run.model_copy(update=own | {"launcher_pid": os.getpid()})
        self.run.save()
        own_shm = ["sh", "-c", 'mount -t tmpfs none /dev/shm && exec "$@"', "sh"]
        sim = [sys.executable, PROGRAMS / "real_time_sim.py", self.run.folder]
        command = ["ip", "netns", "exec", host, *own_shm, *sim]
        process = self.enter_context(subprocess.Popen(command, env=stack.environment))
        self.callback(process.terminate)

    def speeds(self):
        """The commanded speed at each tick so far, or NaN."""
        path = self.run.folder / "truth/commands.bin"
        data = path.read_bytes() if path.exists() else b""
        return np.frombuffer(data, "<f8,<f8,<u4", len(data) // 20)["f0"]

    def drives_for(self, ticks):
        start = len(self.speeds())
        until(lambda: np.sum(self.speeds()[start:] > 0.2) >= ticks, "the robot to drive", START_S)


@pytest.mark.humble_executor
def test_a_cut_link_stops_the_robot_and_the_mission_goes_on_once_it_is_back(tmp_path, ros):
    options = {"without": "recorder,registry,jepa_runtime"}
    with two_hosts() as (robot, desk), LiveStack(tmp_path, ros, options) as stack:
        stack.prefix = ["ip", "netns", "exec", desk]
        stack.environment["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "SUBNET"  # which is only the cable
        with RemoteSim(robot, stack.up(), tmp_path / "robot") as sim:
            stack.command("arm")
            until(
                lambda: stack.run.heartbeat_of("agent") and journal_of(stack),
                "the mission",
                START_S,
            )
            stack.command("mission", "resume")
            sim.drives_for(TICKS_PER_S)

            ip(f"-n {desk} link set cable down")
            cut = len(sim.speeds())
            until(lambda: len(sim.speeds()) > cut + 3 * TICKS_PER_S, "three seconds")
            restored = len(sim.speeds())
            ip(f"-n {desk} link set cable up")

            sim.drives_for(2 * TICKS_PER_S)
            assert "running" in stack.command("mission", "show", "explore-frontier")
            assert stack.interrupt() == 0
        stack.assert_left_nothing()

    path = [pose for _, pose in load_trajectory(sim.run.folder / "truth/trajectory.tum")]
    at_rest = path[cut + 3 * TICKS_PER_S // 2]  # the base's own timeout, then its braking
    assert path[0].distance_m(path[cut]) > 0.1
    assert at_rest.distance_m(path[restored]) < 0.001
    assert at_rest.distance_m(path[-1]) > 0.2
    assert score_of(sim.run)["collisions"] == 0
    assert [event["event"] for event in journal_of(stack)] == ["mission_opened", "mission_closed"]
