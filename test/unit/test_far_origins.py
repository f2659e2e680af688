"""A map works as well at 150 km from its frame's origin, or in UTM, as it does at the origin."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.wandering import Wanderer
from qualia_agent.scene import SceneCache
from qualia_agent.schemas import MapView
from qualia_agent.tui.braille_map import BrailleMap, Overlay
from qualia_core.geometry.grid import FREE
from qualia_core.geometry.pose import MAX_COORDINATE_M, Pose2, Velocity
from qualia_core.mapfiles import load_map, save_map
from qualia_core.settings import Settings
from qualia_core.state.site import MapPose, Zone
from qualia_runners.localization.continue_mapping import ContinuedSlam
from qualia_runners.localization.local_frame import LocalFrame
from qualia_runners.localization.localizer import Localizer
from qualia_runners.localization.map_saver import snapshot_of
from qualia_sim.world import World
from support.floor_plans import floor, moved
from support.mission_rig import POLYGON, MissionRig

PLAN = floor(12, 5, (2, 0, 3, 1), (5, 4, 5.5, 5), (1, 3, 1.4, 3.4), (10, 0, 11, 1))
UTM = Pose2(500_000.37, 5_400_000.21)
FAR = pytest.mark.parametrize("far", [Pose2(-150_000.0, 14_990.0), UTM], ids=["150 km", "UTM"])


@FAR
def test_the_robot_is_found_and_tracked(far):
    plan = moved(PLAN, far)
    robot = Wanderer(World(plan, 0, start=far @ Pose2(3, 2.5)), Localizer(plan))
    assert robot.stand(10).placed_m
    robot.localizer.set_initial_pose(Pose2())  # what a script sends by default
    assert np.max(robot.go(30, Velocity(0.5, 0)).errors_m) < 0.04
    assert robot.localizer.take_refusal()

    robot.localizer = Localizer(plan, robot.estimate.map_from_odom)
    assert np.max(robot.stand(2).errors_m) < 0.04


@FAR
def test_a_map_is_extended_across_a_restart_and_saved_in_its_own_frame(run, far):
    plan, run = moved(PLAN, far), run.model_copy(update={"map_path": "old", "extend": True})
    save_map(run.given_map, replace(plan, cells=plan.cells[:, :130]))
    robot = Wanderer(World(plan, 0, start=far @ Pose2(3, 2.5)), None)
    for map_from_odom in (lambda: None, lambda: robot.estimate.map_from_odom):
        slam = ContinuedSlam(load_map(run.given_map), map_from_odom(), run.graph_path)
        with closing(slam) as robot.localizer:
            robot.stand(10)
            assert np.max(robot.go(60, Velocity(0.5, 0)).errors_m) < 0.06
            assert slam.finish()[-1][1].distance_m(robot.truth) < 0.06
            assert np.abs(slam.whole_graph().poses[:, :2] - far[:2]).max() < 12

    saved = snapshot_of(run)
    assert np.mean(saved.grid.at(plan.centres(*np.nonzero(plan.cells == FREE))) == FREE) > 0.95
    assert saved.trajectory[-1][1].distance_m(robot.truth) < 0.06


def test_a_graph_that_was_stored_in_the_maps_own_frame_is_not_shifted():
    plan = moved(PLAN, Pose2(45_000.0, 0.0))
    assert LocalFrame.of(plan, np.array([[45_001.0, 1.0, 0.0]])) == LocalFrame(0, 0)


@pytest.mark.parametrize("robot", [{}, POLYGON], ids=["disc", "polygon"])
def test_a_trip_goes_round_a_zone_and_a_path_is_followed(robot):
    def at(x, y):
        return UTM.x + x, UTM.y + y

    corners = [at(4, 0), at(5, 0), at(5, 2.5), at(4, 2.5)]
    zones = {"stairs": Zone(rings=[[MapPose(x=x, y=y) for x, y in corners]])}
    x, y = at(6.5, 2)
    order = {"kind": "goto", "x": x, "y": y, "yaw": 0.0}
    rig = MissionRig(moved(PLAN, UTM), at(2.5, 2), order, zones, robot=robot)
    assert rig.go().outcome == "completed"
    assert rig.world.truth.distance_m(Pose2(x, y)) < 0.15
    assert rig.nearest_m(zones["stairs"].region.rim).min() > 0.18

    rig.start({"kind": "follow_path", "points": [at(6.5, 2), at(7.5, 2), at(8, 2.5)]})
    assert rig.go().outcome == "completed"


@pytest.mark.parametrize("goal", [0.0, -MAX_COORDINATE_M])
def test_a_goal_that_is_nowhere_near_the_map_fails_on_the_spot(goal):
    start = UTM @ Pose2(3, 2.5)
    rig = MissionRig(moved(PLAN, UTM), start, {"kind": "goto", "x": goal, "y": goal})
    assert rig.go(20).outcome == "failed"
    assert rig.world.truth.distance_m(start) < 0.05


def test_the_terminal_draws_the_same_picture():
    def picture(far):
        cache = SceneCache(Settings())
        cache.on_map(lambda: moved(PLAN, far))
        cache.poses.append((0, far @ Pose2(3.03, 2.52)))
        view = MapView.model_validate_json(cache.map_json())
        return [line.plain for line in BrailleMap(view).draw(cache.scene(), Overlay(), 61, 17)]

    assert picture(UTM) == picture(Pose2())
