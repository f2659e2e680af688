"""A simulated robot explores three rooms, parks, takes a mission, and leaves a map and evidence.

These are the live tests of the quick tier.
"""

import hashlib

import numpy as np
import pytest

from qualia_arena_recorder.segment import messages_in
from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN
from qualia_core.mapfiles import load_map, load_trajectory, save_map
from qualia_sim.coverage import coverage
from support.floor_plans import floor
from support.scenarios import MISSION, evidence_of, journal_of, score_of, worst_pose_error_m
from support.waiting import until

SPEED, SETTINGS = 6, {"evidence": {"segment_s": 5}, "ros": {"park_after_s": 0.5}}


def three_rooms(folder):
    walls = (
        (4, 0, 4.15, 4.5),
        (7, 1.2, 7.15, 6),
        (0, 5, 1.5, 6),
        (9.3, 0, 10, 1.2),
        (1.8, 2, 2.4, 2.6),
    )
    save_map(folder / "plan", floor(10, 6, *walls))
    return folder / "plan"


@pytest.mark.smoke
@pytest.mark.stack(sim=True, plan=three_rooms, speed=SPEED, settings=SETTINGS)
class TestExploration:
    @pytest.fixture(scope="class")
    @classmethod
    def explored(cls, stack):
        until(lambda: stack.get("/braid")["open_missions"] == 1, "the mission to open", 240)
        stack.until_ok()
        until(lambda: stack.get("/braid")["open_missions"] == 0, "the mission to close", 600)

    @pytest.fixture(scope="class")
    @classmethod
    def goto_output(cls, stack, explored):
        """From `qualia mission goto`, once the robot is parked, to where it was a moment before."""
        until(lambda: 0 < stack.health("pose")["rate_hz"] < 1.3 * SPEED, "a pose a second")
        stack.until_ok()
        path = [pose for _, pose in load_trajectory(stack.run.folder / "truth/trajectory.tum")]
        goal = next(pose for pose in reversed(path) if pose.distance_m(path[-1]) > 0.6)
        x, y, _ = path[0].inverse() @ goal
        return stack.command("mission", "goto", str(x), str(y), "--wait")

    @pytest.fixture(scope="class")
    @classmethod
    def finished_run(cls, stack, goto_output):
        stack.shut_down()
        return stack.run

    def test_the_mission_completes(self, stack, explored):
        assert stack.get(MISSION)["status"] == "completed"

    def test_every_node_runs(self, stack, explored):
        assert stack.get("/health")["nodes"].keys() == set(stack.run.nodes)

    def test_the_parked_robot_takes_a_mission(self, goto_output):
        assert "completed" in goto_output

    def test_a_saved_map_covers_the_building(self, stack, explored):
        stack.command("map", "save", "rooms")
        truth = stack.run.folder / "truth"
        start = load_trajectory(truth / "trajectory.tum")[0][1]
        assert coverage(load_map(truth), start, load_map(stack.home.saved_maps / "rooms")) > 0.95

    def test_the_fly_prior_sets_the_risk_weights(self, stack, explored):
        stack.wait_for_log(r"fly prior: risk uncertainty_weight=0.267964 semantic_novelty=0.104415")

    def test_the_robot_hits_nothing(self, finished_run):
        assert score_of(finished_run)["collisions"] == 0

    def test_the_map_matches_the_building(self, finished_run):
        truth = finished_run.folder / "truth"
        plan, grid = load_map(truth), load_map(finished_run.home.path / "maps/latest")
        start = load_trajectory(truth / "trajectory.tum")[0][1]
        assert coverage(plan, start, grid) > 0.95
        free_points = start.apply(grid.centres(*np.nonzero(grid.cells == FREE)))
        assert np.mean(plan.at(free_points) == OCCUPIED) < 0.02

    def test_the_pose_stays_near_the_truth(self, finished_run):
        assert worst_pose_error_m(finished_run) < 0.15

    def test_the_evidence_holds_every_topic(self, finished_run):
        recorded = "scan odom tf tf_static pose map plan cmd_vel mission belief_risk braid_events"
        recorded += " belief diagnostics drive_status rosout run_info site"
        assert evidence_of(finished_run).keys() >= {f"/{topic}" for topic in recorded.split()}

    def test_the_evidence_does_not_hold_the_homes_path(self, finished_run):
        home, segments = bytes(finished_run.home.path), finished_run.evidence_folder.glob("*.mcap")
        messages = [message for path in segments for message in messages_in(path)]
        assert any(b"map saved in HOME/maps/" in message.cdr for message in messages)
        assert {message.channel.topic for message in messages if home in message.cdr} == set()

    def test_the_journal_holds_both_missions(self, stack, finished_run):
        missions = [event["event"] for event in journal_of(stack) if "mission_id" in event]
        assert missions == ["mission_opened", "mission_closed"] * 2

    def test_the_journal_holds_the_hash_of_each_segment(self, stack, finished_run):
        segments = finished_run.evidence_folder.glob("*.mcap*")
        sealed = {hashlib.sha256(path.read_bytes()).hexdigest() for path in segments}
        assert sealed == {event["sha256"] for event in journal_of(stack) if "sha256" in event}
        assert "as they were sealed" in stack.command("evidence", "verify")

    def test_offline_slam_on_the_evidence_gives_the_same_map(self, stack, finished_run):
        stack.command("slam", finished_run.evidence_folder, "--out", stack.home.path / "again")
        grid = load_map(stack.home.path / "maps/latest")
        known = np.nonzero(grid.cells != UNKNOWN)
        again = load_map(stack.home.path / "again").at(grid.centres(*known))
        assert np.mean(again == grid.cells[known]) > 0.98
