"""A base that repeats its last command for ever is stopped, whatever fails."""

import signal
import time

import pytest

from support.scenarios import comes_to_rest, cruising, frozen, moving
from support.waiting import until


@pytest.mark.humble_executor
@pytest.mark.stack(without="recorder,registry,jepa_runtime")
class TestBaseWithoutTimeout:
    @pytest.fixture(scope="class")
    @classmethod
    def robot(cls, stack):
        robot = stack.external_node("outside_robot.py", "/", "Twist")
        stack.until_ok()
        stack.command("arm")
        stack.command("mission", "resume")
        return robot

    @pytest.fixture(autouse=True)
    def _exploring(self, robot):
        robot.send(scan=True)
        cruising(robot)

    @pytest.mark.parametrize("node", ["explore", "drive"])
    def test_it_stops_when_a_node_freezes(self, stack, robot, node):
        with frozen(stack, node) as frozen_s:
            comes_to_rest(robot, frozen_s)
        moving(robot)

    @pytest.mark.parametrize("node", ["explore", "drive"])
    def test_it_stops_when_a_node_is_killed(self, stack, robot, node):
        killed_s = time.monotonic()
        stack.signal(node, signal.SIGKILL)
        comes_to_rest(robot, killed_s)
        moving(robot)

    def test_it_stops_while_there_are_no_scans(self, stack, robot):
        cut_s = time.monotonic()
        robot.send(scan=False)
        comes_to_rest(robot, cut_s)
        until(lambda: "no scan" in stack.health("drive")["reason"], "health to name the cause")
        robot.send(scan=True)
        moving(robot)

    def test_it_stops_at_shutdown_and_has_hit_nothing(self, stack, robot):
        stack.shut_down()
        until(lambda: not any(robot.lines[-1]["velocity"]), "a last zero")
        assert robot.lines[-1]["hits"] == 0
