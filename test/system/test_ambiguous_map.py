"""In a map of two identical buildings, the robot needs `initialpose`. It then extends the map."""

import sys
import time

import numpy as np
import pytest

from qualia_core.geometry.grid import FREE, UNKNOWN, Grid
from qualia_core.geometry.pose import Pose2
from qualia_core.mapfiles import load_map, save_map
from qualia_core.state.site import SITE_FILE, MapPose, Site
from qualia_core.storage.files import write_model
from qualia_sim.buildings import generate
from qualia_sim.world import World
from support.browser import PHONE
from support.waiting import until

CORNER = Pose2(-3.013, 7.021)  # not a multiple of the cell size


def start():
    return CORNER @ World(generate(0), 0).start


def twin_buildings(folder):
    """The simulator's building twice, each with a ring of unknown cells around the start."""
    plan = Grid(generate(0).cells, 0.05, CORNER[:2])
    rows, columns = np.nonzero(plan.cells == FREE)
    distances_m = np.hypot(*(plan.centres(rows, columns) - start()[:2]).T)
    ring = (distances_m > 0.2) & (distances_m < 0.35)
    plan.cells[rows[ring], columns[ring]] = UNKNOWN
    save_map(folder / "twins", Grid(np.tile(plan.cells, 2), 0.05, plan.origin))
    write_model(folder / "twins" / SITE_FILE, Site(places={"dock": MapPose(x=1, y=9)}))
    return folder / "twins"


def poses(rviz, since_s=0):
    return [Pose2(*line["pose"]) for line in rviz.since(since_s) if "pose" in line]


@pytest.mark.stack(sim=True, only="agent,sim,belief,pose,map", map=twin_buildings, extend=True)
class TestAmbiguousMap:
    @pytest.fixture(scope="class")
    @classmethod
    def rviz(cls, stack):
        """A mock of RViz, once the robot has reported that it is lost."""
        rviz = stack.external_node("rviz.py")
        until(lambda: "several places" in stack.health("pose")["reason"], "a search", 240)
        until(lambda: rviz.lines, "the lost flag")
        return rviz

    @pytest.fixture(scope="class")
    @classmethod
    def localized(cls, rviz):
        rviz.send(initialpose=start() @ Pose2(0.5, -0.4, 0.3))
        until(lambda: len(poses(rviz)) > 5, "poses")

    @pytest.fixture(scope="class")
    @classmethod
    def saved(cls, stack, localized):
        stack.command("map", "save", "bigger")
        stack.shut_down()

    def test_an_initial_pose_outside_the_map_is_refused(self, stack, rviz):
        rviz.send(initialpose=[-50, 0, 0])
        stack.wait_for_log("initialpose refused")
        assert [line.get("lost") for line in rviz.lines] == [True]

    @pytest.mark.skipif("launch_pytest.plugin" in sys.modules, reason="colcon test has no browser")
    def test_the_page_says_that_the_robot_is_lost_and_what_to_do(self, rviz, visit):
        page = visit(PHONE)
        until(lambda: page.locator("#status strong").inner_text() == "Lost", "the header")
        assert "Drive it by hand" in page.locator("#alerts").inner_text()
        assert "send the robot" not in page.locator("#hint").inner_text()

    def test_a_rough_initial_pose_localizes_the_robot(self, rviz, localized):
        assert max(pose.distance_m(start()) for pose in poses(rviz)) < 0.05

    def test_the_robot_stays_localized_through_a_restart_of_pose(self, stack, rviz, localized):
        stack.kill("pose")
        killed_s = time.monotonic()
        until(lambda: len(poses(rviz, killed_s)) > 5, "poses from the new node")
        assert max(pose.distance_m(start()) for pose in poses(rviz)) < 0.05
        assert [line["lost"] for line in rviz.lines if "lost" in line].count(True) == 1

    def test_the_extended_map_keeps_the_places(self, stack, saved):
        assert "dock: (1.00, 9.00)" in stack.command("map", "show", "bigger")

    def test_the_extended_map_changes_only_the_unknown_cells(self, stack, saved):
        old = load_map(stack.options["map"])
        everywhere = old.centres(*np.indices(old.cells.shape).reshape(2, -1))
        near = np.hypot(*(everywhere - start()[:2]).T) < 0.35
        for folder in (stack.home.saved_maps / "bigger", stack.run.map_folder):
            cells = load_map(folder).at(everywhere)
            assert (cells[near] == FREE).all()
            assert np.mean(cells[~near] == old.cells.ravel()[~near]) > 0.998
