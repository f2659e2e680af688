"""The guard on the robot and the rest on a laptop, with nothing in common but a cable."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack, closing

import pytest

from qualia_ros import topics
from support.live_stack import QUALIA, START_S, ExternalNode, LiveStack
from support.ros_client import CANCELED, RosClient
from support.scenarios import comes_to_rest, cruising
from support.two_hosts import ip, two_hosts
from support.waiting import until
from system.test_missions import STAIRS, free_spot, outside_robots_building

FETCH = """
import http.client, sys
agent = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
agent.request(*sys.argv[2:])
print(agent.getresponse().read().decode())
"""


class Split:
    def __init__(self, cleanup, folder, ros):
        robot_host, self._desk = cleanup.enter_context(two_hosts())
        laptop_options = {"without": "drive,registry,jepa_runtime", "map": outside_robots_building}
        self.robot = cleanup.enter_context(
            LiveStack(folder / "robot", ros, {"only": "drive,belief"})
        )
        self.laptop = cleanup.enter_context(LiveStack(folder / "laptop", ros, laptop_options))
        self.robot.prefix = ["ip", "netns", "exec", robot_host]
        # The laptop was booted a day earlier, so its steady clock is not the robot's.
        self.laptop.prefix = ["ip", "netns", "exec", self._desk]
        self.laptop.prefix += ["unshare", "--time", "--monotonic", "86400"]
        for stack in (self.robot, self.laptop):
            stack.environment |= {
                "ROS_DOMAIN_ID": self.robot.environment["ROS_DOMAIN_ID"],
                "ROS_AUTOMATIC_DISCOVERY_RANGE": "SUBNET",  # which is only the cable
            }
            stack.up()
        self._cleanup = cleanup
        self.base = self.program(self.robot, "outside_robot.py", "/", "Twist")
        self.client = RosClient(self.program(self.robot, "ros_client.py"))
        self.guard = self.client.listen(topics.DRIVE_STATUS, latched=False)

    def program(self, stack, script, *arguments):
        node = ExternalNode(script, arguments, stack.environment, stack.prefix)
        return self._cleanup.enter_context(closing(node))

    def link(self, state):
        ip(f"-n {self._desk} link set cable {state}")
        return time.monotonic()

    def http(self, route, method="GET"):
        port = str(self.laptop.options["port"])
        command = [*self.laptop.prefix, sys.executable, "-S", "-c", FETCH, port, method, route]
        return json.loads(subprocess.run(command, capture_output=True).stdout or "{}")

    def statuses(self):
        return {
            name: node["status"] for name, node in self.http("/health").get("nodes", {}).items()
        }

    def patrol(self):
        return self.http("/missions")[-1]

    def until_guard_says(self, code):
        self.guard.next("message", lambda status: status["code"] == code)


class TestTwoComputers:
    @pytest.fixture(scope="class")
    @classmethod
    def split(cls, tmp_path_factory, ros):
        with ExitStack() as cleanup:
            split = Split(cleanup, tmp_path_factory.mktemp("split"), ros)
            everyone = dict.fromkeys((*split.laptop.run.nodes, "drive", "drive_belief"), "ok")
            until(lambda: split.statuses() == everyone, "every node to be ok", START_S)
            yield split

    def test_the_laptop_arms_the_robot_and_runs_a_patrol(self, split):
        assert not split.http("/pulse")["drive"]["armed"]
        split.laptop.command("arm")
        split.laptop.command("zone", "add", "stairs", *STAIRS)
        spots = (f"{spot['x']},{spot['y']}" for spot in map(free_spot, (2, 3)))
        split.laptop.command("mission", "patrol", *spots, "--laps", "9")
        cruising(split.base)
        until(lambda: split.base.lines[-1]["distance_m"] > 1, "a metre")
        assert split.patrol()["status"] == "running"

    def test_with_the_link_cut_the_robot_stops_and_is_lost_among_its_zones(self, split):
        comes_to_rest(split.base, split.link("down"))
        stopped_m = split.base.lines[-1]["distance_m"]
        until(lambda: split.statuses()["drive"] == "down", "the laptop to miss the robot")
        assert split.http("/pulse")["drive"]["code"] == "drive_down"
        requests = {"angular": {"z": 0.5}}

        def is_refused():
            split.client.start("publish", topics.CMD_VEL_REQUEST, requests)
            return split.guard.events("message")[-1]["code"] == "lost_among_zones"

        until(is_refused, "the guard to refuse a request")
        assert split.base.lines[-1]["distance_m"] - stopped_m < 0.15  # it was still braking

    def test_the_patrol_goes_on_once_the_link_is_back(self, split):
        split.link("up")
        before_m = split.base.lines[-1]["distance_m"]
        until(lambda: split.base.lines[-1]["distance_m"] > before_m + 1, "another metre")
        assert split.patrol()["status"] == "running"

    def test_a_stop_on_the_robot_pauses_the_mission_on_the_laptop(self, split):
        split.robot.command("stop")
        until(lambda: split.patrol()["status"] == "paused", "the pause")
        split.robot.command("arm")
        split.laptop.command("mission", "resume")
        cruising(split.base)

    def test_a_stop_on_the_laptop_reaches_the_robot_though_the_link_was_cut(self, split):
        split.link("down")
        command = [*split.laptop.prefix, *QUALIA, "stop"]
        with subprocess.Popen(
            command, env=split.laptop.environment, stderr=subprocess.PIPE
        ) as stop:
            assert "HAS NOT CONFIRMED" in split.http("/stop", "POST")["error"]
            split.robot.kill("drive")
            assert b"HAS NOT CONFIRMED" in stop.stderr.read()
        assert stop.returncode == 1
        assert "stairs" in split.robot.run.site_path.read_text()
        split.link("up")
        until((split.robot.home.path / "stopped").exists, "the robot to store the stop")
        until(lambda: not (split.laptop.home.path / "stopped").exists(), "the hand-over")
        until(lambda: split.http("/pulse")["drive"]["stopped"], "the agent to hear of it")
        assert split.patrol()["status"] == "paused"

    def test_a_goal_whose_robot_is_out_of_reach_can_still_be_cancelled(self, split):
        split.laptop.command("arm")
        client = RosClient(split.program(split.laptop, "ros_client.py"))
        goal = client.goal(topics.SPIN, target_yaw=50.0)
        cruising(split.base)
        split.link("down")
        goal.send("cancel")
        goal.ends(CANCELED)
        split.link("up")
        until(lambda: split.patrol()["status"] == "cancelled", "the mission to end")

    def test_the_laptop_disarms_it_and_it_has_hit_nothing(self, split):
        split.laptop.command("disarm")
        split.until_guard_says("disarmed")
        assert split.base.lines[-1]["hits"] == 0
        split.laptop.shut_down()
        split.robot.shut_down()
