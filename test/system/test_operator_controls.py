"""Arming, hazards, the stop and teleoperation, in a namespace and with another SLAM package."""

import time

import pytest

from support.scenarios import MISSION, evidence_of, journal_of, moving
from support.waiting import until


def until_paused(stack):
    until(lambda: stack.get(MISSION).get("status") == "paused", "a paused mission")


def until_held(stack, robot, reason):
    until(lambda: stack.health("drive")["reason"] == reason, reason)
    until(lambda: not any(robot.lines[-1]["velocity"]), "a zero")


def explore(stack, robot):
    """Get the robot exploring, whatever an earlier test left."""
    robot.send(hazard=False, teleop=None)
    stack.post("/arm").raise_for_status()

    def is_exploring():  # a late teleoperation command pauses the mission again
        stack.post(f"{MISSION}/resume").raise_for_status()
        return robot.lines and any(robot.lines[-1]["velocity"])

    until(is_exploring, "the robot to explore")
    moving(robot)


@pytest.mark.humble_executor
@pytest.mark.stack(
    without="pose,map",
    settings={"ros": {"namespace": "pinkie"}, "evidence": {"topics": ["temperature"]}},
)
class TestOperatorControls:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def robot(cls, stack):
        robot = stack.external_node("outside_robot.py", "pinkie", "TwistStamped", "slam")
        stack.until_ok()
        until_paused(stack)
        return robot

    @pytest.fixture(scope="class")
    @classmethod
    def arm_output(cls, stack, robot):
        return stack.command("arm")

    @pytest.fixture(scope="class")
    @classmethod
    def finished_run(cls, stack, robot):
        """A run that has had a hazard and a stop."""
        stack.post("/arm").raise_for_status()
        robot.send(hazard=True, teleop=None)
        until(lambda: stack.health("drive")["reason"] == "hazard", "the hazard")
        stack.post("/stop").raise_for_status()
        until_held(stack, robot, "stopped")
        stack.shut_down()
        return stack.run

    def test_arming_warns_of_stairs(self, arm_output):
        assert "stairs" in arm_output

    def test_the_dial_scales_the_fly_prior(self, stack):
        assert stack.command("prior", "dial", "2") == "2\n"
        stack.wait_for_log(r"uncertainty_weight=0.535928")

    def test_an_armed_robot_waits_for_the_mission_to_be_resumed(self, stack, robot, arm_output):
        assert not any(any(line["velocity"]) for line in robot.lines)
        stack.command("mission", "resume")
        until(lambda: robot.lines and robot.lines[-1]["distance_m"] > 1, "a metre of exploring")

    def test_a_hazard_holds_through_a_restart_of_drive(self, stack, robot):
        explore(stack, robot)
        robot.send(hazard=True)
        until_held(stack, robot, "hazard")
        robot.send(hazard=None)  # a sensor that reports only changes
        stack.kill("drive")
        until_held(stack, robot, "hazard")
        robot.send(hazard=False)
        moving(robot)

    def test_a_stop_holds_through_a_restart_and_arming_until_a_resume(self, stack, robot):
        explore(stack, robot)
        stack.command("stop")
        until_held(stack, robot, "stopped")
        stack.kill("drive")
        until_held(stack, robot, "stopped")
        armed_s = time.monotonic()
        stack.command("arm")
        until_paused(stack)
        stack.until_ok("drive")
        assert not any(any(line["velocity"]) for line in robot.since(armed_s))
        stack.command("mission", "resume")
        moving(robot)

    def test_teleoperation_pauses_the_mission(self, stack, robot):
        explore(stack, robot)
        robot.send(teleop=[0, 0.3])
        until_paused(stack)
        until(lambda: robot.lines[-1]["velocity"] == pytest.approx([0, 0.3]), "the operator's turn")

    def test_the_robot_hits_nothing(self, robot, finished_run):
        assert robot.lines[-1]["hits"] == 0

    def test_a_shutdown_interrupts_the_mission(self, stack, finished_run):
        assert next(e["outcome"] for e in journal_of(stack) if "outcome" in e) == "interrupted"

    def test_the_evidence_holds_the_namespaces_topics(self, finished_run):
        recorded = {"/pinkie/scan", "/pinkie/tf", "/pinkie/cmd_vel", "/pinkie/temperature"}
        assert evidence_of(finished_run).keys() >= recorded

    def test_a_hazard_and_a_stop_pin_the_evidence(self, stack, finished_run):
        assert "pinned (hazard, stopped)" in stack.command("evidence", "list")
