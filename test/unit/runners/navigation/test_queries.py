import math
import threading

import numpy as np
import pytest

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.grid import UNKNOWN
from qualia_core.geometry.pose import Pose2, wrap
from qualia_core.settings import Settings
from qualia_core.state.site import MapPose, Site
from qualia_runners.missions.behaviors.follow_path import FollowPathRequest
from qualia_runners.navigation import queries
from qualia_runners.navigation.interfaces import CostmapLayer, Failure
from qualia_runners.navigation.planner_server import Situation
from qualia_runners.navigation.queries import BadStart, PlanningQueries, Scene
from support.floor_plans import cells_of, floor, two_rooms
from support.mission_rig import POLYGON, MissionRig
from support.planning import zone

ZONES = {"stairs": zone(6, 3, 7, 4)}


class Broken(CostmapLayer):
    def apply(self, costmap, request):
        raise KeyError("mine")


def scene_of(grid, start=(1, 1, 0), zones=None, **situation):
    situation = Situation(Pose2(*start), BeliefRisk(), **situation)
    return Scene(grid, False, Site(zones=zones or {}), situation)


def ask(**settings):
    return PlanningQueries(Settings.model_validate(settings))


def plan(scene, *goals, start=None, **settings):
    goals = [MapPose(**dict(zip(("x", "y", "yaw"), goal, strict=False))) for goal in goals]
    return ask(**settings).plan(scene, goals, start and Pose2(*start)).result()


def steps_m(poses):
    return np.hypot(*np.diff(poses[:, :2], axis=0).T)


def clearance_m(grid, poses):
    walls = grid.centres(*np.nonzero(grid.cells > 0)) @ (1, 1j)
    return min(np.abs(walls - complex(x, y)).min() for x, y, _ in poses)


def turning(poses):
    return np.abs(wrap(np.diff(np.angle(np.diff(poses[:, :2] @ (1, 1j)))))).sum()


def test_a_plan_passes_each_goal_and_ends_facing_as_asked():
    poses = plan(scene_of(two_rooms()), (2, 3, 1), (7, 1, -2), start=(3, 1, 0))
    assert poses[0, :2] == pytest.approx((3, 1))
    assert np.hypot(*(poses[:, :2] - (2, 3)).T).min() < 0.01
    assert poses[-1] == pytest.approx((7, 1, -2))
    assert steps_m(poses).max() < 0.15


@pytest.mark.parametrize("robot", [{}, POLYGON])
def test_a_plan_to_where_it_starts_is_short(robot):
    poses = plan(scene_of(two_rooms()), (1, 1, 2), robot=robot)
    assert poses[-1] == pytest.approx((1, 1, 2), abs=0.01)
    assert steps_m(poses).sum() < 0.01


@pytest.mark.parametrize(
    ("start", "goal", "why"),
    [
        ((-5, 1), (2, 1), BadStart.OFF_MAP),
        ((4.1, 1), (2, 1), BadStart.OCCUPIED),
        ((6.5, 3.5), (2, 1), BadStart.OCCUPIED),
        (None, (6.05, 3.05), Failure.GOAL_IN_OBSTACLE),
        (None, (4.1, 1), Failure.GOAL_IN_OBSTACLE),
        (None, (3.9, 1), Failure.NO_ROOM),
        (None, (30, 1), Failure.GOAL_OFF_MAP),
    ],
)
def test_a_plan_says_why_there_is_none(start, goal, why):
    assert plan(scene_of(two_rooms(), zones=ZONES), goal, start=start) is why


def test_a_far_plan_is_fine_all_the_way():
    walls = [(x, 3 * (x % 20 == 0), x + 0.2, 9 + 3 * (x % 20 == 0)) for x in range(10, 90, 10)]
    grid = floor(90, 12, *walls)
    poses = plan(scene_of(grid), (88, 6))
    assert poses[-1, :2] == pytest.approx((88, 6))
    assert steps_m(poses).max() < 0.15
    assert clearance_m(grid, poses[::2]) > 0.27


@pytest.mark.slow
def test_a_plan_that_backs_a_polygon_into_a_bay_can_be_smoothed_and_followed():
    grid = floor(5, 4, (2, 2.6, 2.7, 4), (3.35, 2.6, 4, 4))
    scene = scene_of(grid)
    poses = plan(scene, (3.02, 3.4, -math.pi / 2), robot=POLYGON)
    smoothed = ask(robot=POLYGON).smooth(scene, poses).result()
    assert not smoothed.in_collision
    for each in (poses, smoothed.poses):
        request = FollowPathRequest.from_poses(each)
        assert request.reverse
        assert MissionRig(grid, (1, 1, 0), request, robot=POLYGON).go().outcome == "completed"


def test_smoothing_takes_out_the_steps_and_keeps_the_ends_and_the_clearance():
    grid = floor(30, 5, (0, 0, 2, 1.7))
    steps = [(0.05, 0)] * 27 + [(0, -0.05)] * 20 + [(0.05, 0), (0.05, 0.05), (0.05, -0.05)] * 150
    poses = np.column_stack((np.cumsum(steps, axis=0) + np.array([1, 2.05]), np.zeros(len(steps))))
    poses[-1, 2] = 2
    smoothed, in_collision = ask().smooth(scene_of(grid), poses).result()
    assert not in_collision
    assert (smoothed[[0, -1]] == poses[[0, -1]]).all()
    assert turning(smoothed) < turning(poses) / 20
    assert clearance_m(grid, smoothed) > clearance_m(grid, poses) - 0.005


def test_smoothing_keeps_a_loop_and_reports_a_collision():
    loop = np.array([(1, 1, 0), (3, 1, 0), (3, 3, 0), (1, 3, 0), (1, 1, 0)], float)
    smoothed, in_collision = ask().smooth(scene_of(two_rooms()), loop).result()
    assert not in_collision
    assert 7.4 < steps_m(smoothed).sum() < 8
    for through_a_wall in (loop + np.array([2, 0, 0]), np.array([(3.9, 1, 0)])):
        assert ask().smooth(scene_of(two_rooms()), through_a_wall).result().in_collision
    assert isinstance(ask().smooth(scene_of(two_rooms()), loop[:0]).exception(), ValueError)


def test_the_costmap_has_nav2s_values_and_follows_the_clearance(monkeypatch):
    grid, asked = two_rooms(), ask()
    grid.cells[cells_of(grid, (5, 0.5, 6, 1.5))] = UNKNOWN
    scene = scene_of(grid, (3, 1, 0), ZONES, obstacles=np.array([[2.0, 3.0]]))
    costs = asked.costmap(scene, 50).result()
    assert costs.cells.shape == grid.cells.shape
    points = np.array([(4.1, 1), (6.5, 3.5), (2, 3), (3.85, 1), (5.5, 1), (2, 1), (3.3, 1)])
    assert costs.at(points).tolist() == [100, 100, 100, 99, -1, 0, 0]
    assert 0 < costs.at(np.array([[3.6, 1]]))[0] < 99
    near = asked.costmap(scene_of(grid, (2, 2, 0)), 1).result()
    assert near.cells.shape == (40, 40)
    assert not near.cells.any()
    monkeypatch.setattr(queries, "TILE", 50)
    assert (asked.costmap(scene, 50).result().cells == costs.cells).all()
    asked.configure(Settings(navigation={"clearance_m": 0.8}))
    assert asked.costmap(scene, 3).result().at(points)[-1] > 0
    assert not asked.costmap(scene_of(grid, (99, 99, 0)), 3).result().cells.size


def test_frontiers_are_where_floor_meets_the_unknown_outside_zones():
    grid = floor(8, 4)
    grid.cells[:, 102:] = UNKNOWN
    scene = scene_of(grid, zones={"half": zone(4, 2, 6, 5)})
    x, y = ask().frontiers(scene, 50).result().T
    assert x == pytest.approx(np.full(40, 5.025))
    assert y.max() < 2
    assert not len(ask().frontiers(scene, 3).result())


def test_no_thread_runs_until_asked_and_a_plugins_error_stays_in_its_future():
    before = set(threading.enumerate())
    asked = ask(navigation={"layers": [f"{__name__}.Broken"]})
    assert set(threading.enumerate()) <= before
    assert isinstance(asked.costmap(scene_of(two_rooms()), 3).exception(), KeyError)
