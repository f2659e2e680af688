import numpy as np
import pytest

from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN, Grid
from qualia_core.geometry.pose import Pose2
from qualia_core.missions import Ending, MissionRequest
from qualia_core.settings import Settings
from qualia_core.settings.robot import Robot
from qualia_core.state.site import MapPose, Site, Zone
from qualia_runners.missions import reachability
from qualia_runners.missions.behaviors.goto import GotoRequest
from qualia_runners.missions.reachability import GOAL_TOLERANCE_M, rule_out
from qualia_runners.navigation.interfaces import Failure
from qualia_sim.buildings import generate
from support.floor_plans import floor
from support.planning import plan_path, tree_from
from support.queue_rig import KINDS
from support.trips import ARRIVED, Trip

ROBOT = Pose2(1, 2)


def two_rooms(door_m):
    cells = np.full((80, 160), OCCUPIED, np.int8)
    cells[1:-1, 1:-1] = FREE
    cells[:30, 80] = cells[30 + round(door_m / 0.05) :, 80] = OCCUPIED
    cells[55:, :30] = OCCUPIED
    return Grid(cells, 0.05, (0.0, 0.0))


def why(order, door_m=1.0, site=None, grows=False):
    return rule_out(
        KINDS.validate(MissionRequest(**order)),
        two_rooms(door_m),
        site or Site(),
        ROBOT,
        Footprint(Robot(radius_m=0.15)),
        map_grows=grows,
    )


def test_a_wall_the_unknown_a_narrow_door_and_a_zone_across_the_way_rule_a_goal_out():
    beyond = {"kind": "goto", "x": 6, "y": 2}
    across = Zone(rings=[[MapPose(x=x, y=y) for x, y in ((3, -1), (3.2, -1), (3.2, 5), (3, 5))]])
    assert why(beyond) is None
    assert why(beyond, door_m=0.25).code is Failure.NO_PATH
    assert why(beyond, site=Site(zones={"z": across})).code is Failure.NO_PATH
    assert why({"kind": "goto", "x": 0.5, "y": 3.5}).code is Failure.GOAL_IN_OBSTACLE
    assert why({"kind": "goto", "x": -500, "y": 0}).code is Failure.GOAL_OFF_MAP
    assert why({"kind": "explore", "area": [[20, 0], [21, 0], [20, 1]]}).code is Ending.AREA_OFF_MAP
    assert why({"kind": "explore"}) is None


def test_while_mapping_the_unknown_rules_a_goal_out_only_if_walls_shut_it_off():
    def why_not(grid, x, robot=ROBOT):
        goto, footprint = GotoRequest(x=x, y=2), Footprint(Robot())
        return rule_out(goto, grid, Site(), robot, footprint, map_grows=True)

    grid = two_rooms(1.0)
    grid.cells[20:60, 100:140] = UNKNOWN
    grid.cells[10:15, 0] = UNKNOWN  # a pinhole
    assert why_not(grid, 6) is None
    assert why_not(grid, 100).code is Failure.NO_PATH
    assert why_not(grid, 6, Pose2(-20, 2)).code is Failure.NO_PATH
    grid.cells[10:30, 0] = UNKNOWN
    assert not any((why_not(grid, 100), why_not(grid, 8.6), why_not(grid, 6, Pose2(-20, 2))))
    assert why_not(grid, 9000).code is Failure.GOAL_OFF_MAP


def test_a_patrol_is_ruled_out_only_if_it_could_not_begin():
    patrol = {"kind": "patrol", "waypoints": [[50, 0], [6, 2]]}
    assert why(patrol) is None
    assert why(patrol | {"on_blocked": "fail"})
    assert why(patrol, door_m=0.25)


def test_in_a_large_map_only_the_goals_surroundings_count(monkeypatch):
    monkeypatch.setattr(reachability, "MAX_AREA_M2", 1)
    assert why({"kind": "goto", "x": 6, "y": 2}, door_m=0.25) is None
    assert why({"kind": "goto", "x": 0.5, "y": 3.5})
    assert why({"kind": "goto", "x": 500, "y": -500})


@pytest.mark.parametrize("seed", range(3))
def test_it_agrees_with_the_planner(seed):
    """In a building that is partly explored. The planner may stop further off than it promises."""
    random, grid, footprint = np.random.default_rng(seed), generate(seed), Footprint(Robot())
    grid.cells[:, grid.cells.shape[1] * 2 // 3 :] = UNKNOWN
    floor = grid.centres(*np.nonzero(grid.cells == FREE))
    trees = (tree_from(grid, start) for start in random.permutation(floor))
    tree = next(tree for tree in trees if len(tree.reachable()[0]) > 1000)
    refused = 0
    for x, y in random.uniform(floor.min(axis=0) - 1, floor.max(axis=0) + 1, (60, 2)).tolist():
        path, order = plan_path(tree.costmap, (x, y)), GotoRequest(x=x, y=y)
        if rule_out(order, grid, Site(), tree.costmap.request.start, footprint):
            refused += 1
            is_failure = isinstance(path, Failure)
            assert is_failure or np.abs(path.points[-1] - (x, y)).max() > GOAL_TOLERANCE_M
        else:
            assert not isinstance(path, Failure)
    assert 5 < refused < 55


def test_a_body_that_sticks_out_to_one_side_goes_through_a_door_that_its_width_fits():
    settings = Settings(robot={"footprint": (0.3, 0.32, -0.2, 0.32, -0.2, -0.14, 0.3, -0.14)})
    plan, footprint = floor(4, 2, (2, 0, 2.1, 0.7), (2, 1.3, 2.1, 2)), Footprint(settings.robot)
    assert rule_out(GotoRequest(x=3, y=1), plan, Site(), Pose2(1, 1), footprint) is None
    trip = Trip(plan, (1, 1, 0), (3, 1), settings)
    assert (trip.run(25), trip.world.collisions) == (ARRIVED, 0)
