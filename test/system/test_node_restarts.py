"""An exploration goes on while each node in turn is killed and restarted."""

import signal
from functools import cache

import pytest

from qualia_bringup.node_table import choose_nodes
from support.scenarios import evidence_of, journal_of, score_of, worst_pose_error_m
from support.waiting import until

KILLED = [node for node in choose_nodes("sim", only="", without="") if node != "registry"]


@pytest.mark.humble_executor
@pytest.mark.stack(sim=True, speed=2, settings={"evidence": {"topics": ["imu"]}})  # never published
class TestNodeRestarts:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def frozen_registry(cls, stack, all_nodes_ok):
        """Frozen first, so that the launcher's timeout runs out during the other tests."""
        stack.signal("registry", signal.SIGSTOP)

    @pytest.fixture(scope="class")
    @classmethod
    def kill_once(cls, stack):
        return cache(stack.kill)

    @pytest.fixture(scope="class")
    @classmethod
    def all_restarted(cls, stack, kill_once):
        for node in KILLED:
            kill_once(node)
            stack.until_ok(node)
        stack.until_ok()

    @pytest.fixture(scope="class")
    @classmethod
    def finished_run(cls, stack, all_restarted):
        stack.shut_down()
        return stack.run

    @pytest.mark.parametrize("node", KILLED)
    def test_a_killed_node_is_restarted(self, stack, kill_once, node):
        kill_once(node)
        stack.until_ok(node)

    def test_a_frozen_node_is_restarted(self, stack):
        stack.wait_for_log("registry is frozen")
        stack.until_ok()

    def test_the_robot_drives_on(self, stack, all_restarted):
        listener = stack.external_node("listener.py", "keyframes")
        until(lambda: len(listener.lines) > 3 or stack.run.outcome(), "the robot to drive on")

    def test_the_robot_hits_nothing(self, finished_run):
        assert score_of(finished_run)["collisions"] == 0

    def test_the_pose_stays_near_the_truth(self, finished_run):
        assert worst_pose_error_m(finished_run) < 0.2

    def test_the_journal_holds_the_mission_once(self, stack, finished_run):
        missions = [event["event"] for event in journal_of(stack) if "mission_id" in event]
        assert missions == ["mission_opened", "mission_closed"]

    def test_the_killed_recorders_segment_is_salvaged(self, stack, finished_run):
        assert [event["event"] for event in journal_of(stack)].count("quarantined") == 1
        assert "salvaged" in stack.command("evidence", "list")
        assert len(evidence_of(finished_run, "/scan")["/scan"]) > 10
