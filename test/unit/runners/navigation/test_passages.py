import numpy as np
import pytest

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import Pose2
from qualia_core.sensors.scans import Scan
from qualia_core.settings import Settings
from qualia_core.state.site import MapPose
from qualia_runners.navigation.obstacle_tracker import ObstacleTracker
from qualia_runners.navigation.passages import Passages
from qualia_runners.navigation.planner_server import Plan, PlannerServer, Situation
from qualia_sim.raycast import Walls
from support.floor_plans import floor, two_rooms
from support.planning import server_of, zone

BEARINGS = np.radians(np.arange(-180, 180, 0.5) + 0.1)
ROBOT_M = 0.4


class Doorway:
    """A robot that is carried along the middle of a door, which its map may draw otherwise."""

    def __init__(self, spare_m, drawn_spare_m, *, mapping=False):
        self.mapping = mapping
        self.obstacles, self.passages = ObstacleTracker(), Passages(Footprint(Settings().robot))
        self.drawn, self.y = two_rooms(ROBOT_M + drawn_spare_m), 2.5 + (ROBOT_M + spare_m) / 2
        self.truth = two_rooms(ROBOT_M + spare_m, cell_m=0.01)

    def go(self, from_x, to_x):
        heading = np.sign(to_x - from_x)
        for x in np.arange(from_x, to_x, 0.05 * heading):
            self.pose = Pose2(x, self.y, 0)
            scan = Scan(0, (0.0, 0.0), BEARINGS, Walls(self.truth).cast(x, self.y, BEARINGS, 12), 3)
            path = (x, self.y) + np.arange(20)[:, None] * (0.1 * heading, 0)
            self.obstacles.update(scan, self.pose, self.drawn, 0)
            self.passages.update(self.pose, path, self.pose.apply(scan.hits), self.obstacles)
        return self

    @property
    def is_open(self):
        planner = PlannerServer(Settings())
        planner.on_map(self.drawn, grows=self.mapping)
        obstacles = np.vstack((self.obstacles.occupied(), self.passages.barriers))
        situation = Situation(Pose2(1, 1), BeliefRisk(), obstacles, passages=self.passages.accepted)
        return isinstance(planner.plan(situation, MapPose(x=7, y=1)).result(), Plan)


def test_a_gap_that_fits_is_as_open_from_nearby_as_from_afar():
    door = Doorway(0.14, 0.15)
    door.y += 0.02
    assert door.go(0.5, 0.7).is_open
    assert door.go(3, 3.5).is_open
    assert not len(door.obstacles.occupied())


def test_a_gap_that_is_narrower_than_its_map_is_refused_and_stays_shut_from_afar():
    door = Doorway(0.06, 0.15)
    assert door.go(0.5, 0.7).is_open
    assert not door.go(2.8, 3.2).is_open
    assert not door.go(0.7, 0.5).is_open


def test_a_refusal_lapses_when_a_side_has_gone():
    door = Doorway(0.06, 0.15).go(2.8, 3.2)
    door.drawn = door.truth = floor(8, 4, (4, 0, 4.2, 2.5))
    assert door.go(0.7, 0.5).is_open


def test_a_gap_that_fits_stays_open_when_the_map_draws_it_narrower():
    door = Doorway(0.14, 0.05)
    assert not door.is_open
    assert door.go(3, 3.3).is_open


@pytest.mark.parametrize(("spare_m", "fits"), [(0.14, True), (0.05, False)])
def test_while_mapping_a_gap_that_the_map_only_just_shuts_is_open_until_measured(spare_m, fits):
    door = Doorway(spare_m, 0.05, mapping=True)
    assert door.is_open
    assert door.go(2.8, 3.3).go(0.7, 0.5).is_open == fits


def costmap_while_mapping(grid, obstacles=(), zones=None):
    situation = Situation(Pose2(1, 1), BeliefRisk(), np.reshape(obstacles, (-1, 2)))
    return server_of(grid, grows=True, zones=zones).submit(situation, lambda each: each).result()


def test_only_a_gap_between_mapped_walls_gets_the_benefit_of_the_doubt():
    def fits(costmap, x, y):
        return costmap.passable[costmap.grid.index(np.array([[x, y]]))].item()

    door = costmap_while_mapping(two_rooms(0.45))
    assert fits(door, 4.1, 2.725)
    assert not fits(door, 3.775, 1.5)  # as near to a single wall
    assert not fits(door, 3.775, 0.275)  # and to a corner
    wide = two_rooms(1.2)
    assert not fits(costmap_while_mapping(wide, obstacles=[(4.125, 2.975)]), 4.125, 2.725)
    zones = {"mat": zone(4, 2.96, 4.2, 3.7)}
    assert not fits(costmap_while_mapping(wide, zones=zones), 4.125, 2.725)


@pytest.mark.parametrize(("later_spare_m", "is_open"), [(0.06, True), (0.0, False)])
def test_the_way_back_is_refused_only_if_it_has_really_changed(later_spare_m, is_open):
    door = Doorway(0.09, 0.1).go(3, 5.5)
    door.truth = two_rooms(ROBOT_M + later_spare_m, cell_m=0.01)
    assert door.go(5.5, 4.6).is_open == is_open


@pytest.mark.parametrize(
    ("spare_m", "legs", "is_open"),
    [(0.1, [(3, 4)], False), (0.2, [(3, 4)], True), (0.1, [(3, 4.3), (4.3, 4.2)], True)],
)
def test_getting_stuck_refuses_a_tight_gap_but_not_the_way_back(spare_m, legs, is_open):
    door = Doorway(spare_m, spare_m + 0.05)
    for leg in legs:
        door.go(*leg)
    door.passages.on_stuck(door.pose)
    assert door.is_open == is_open
