"""The live tests of the quick tier: a simulated stack starts, maps, takes a mission and stops."""

import pytest

from qualia_core.mapfiles import load_map, load_trajectory, save_map
from qualia_sim.coverage import coverage
from support.floor_plans import floor
from support.scenarios import MISSION, evidence_of, score_of
from support.waiting import until


def one_room(folder):
    save_map(folder / "plan", floor(5, 4, (2.2, 1.7, 2.8, 2.3), (0, 3.2, 1, 4)))
    return folder / "plan"


@pytest.mark.smoke
@pytest.mark.stack(sim=True, plan=one_room, speed=4)
@pytest.mark.usefixtures("all_nodes_ok")
class TestSmoke:
    @pytest.fixture(scope="class")
    @classmethod
    def explored(cls, stack):
        until(lambda: stack.get(MISSION).get("status") == "completed", "the exploration", 240)

    def test_every_node_starts(self, stack):
        assert stack.get("/health")["nodes"].keys() == set(stack.run.nodes)

    def test_the_robot_maps_the_room(self, stack, explored):
        stack.command("map", "save", "room")
        truth = stack.run.folder / "truth"
        start = load_trajectory(truth / "trajectory.tum")[0][1]
        assert coverage(load_map(truth), start, load_map(stack.home.saved_maps / "room")) > 0.95

    def test_the_robot_takes_a_mission(self, stack, explored):
        assert "completed" in stack.command("mission", "goto", "0", "0", "--wait")

    def test_ctrl_c_stops_the_stack_cleanly(self, stack, explored):
        stack.shut_down()
        assert score_of(stack.run)["collisions"] == 0
        assert evidence_of(stack.run)["/scan"]
