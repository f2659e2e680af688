"""Maps too large for one window, in which the coarse graph chooses the route."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN, Grid
from qualia_core.geometry.pose import Pose2
from qualia_core.settings import Settings
from qualia_core.state.site import MapPose, Site
from qualia_runners.navigation.costmap import Costmap, open_unknown
from qualia_runners.navigation.interfaces import CostmapLayer, Failure, GlobalPlanner
from qualia_runners.navigation.path import arc_lengths_m
from qualia_runners.navigation.planner_server import Situation
from qualia_runners.navigation.planners.dijkstra import DijkstraPlanner, ShortestPathTree
from qualia_runners.navigation.plugins import load_layers
from qualia_runners.navigation.window import Box, Raster
from support.floor_plans import cells_of, floor
from support.planning import OFF, costmap_of, plan_path, plan_with, server_of, zone
from support.tight_places import CART

SOUTH, NORTH = (10, 10), (10, 14)
NEAR_DOOR = np.column_stack((np.linspace(20, 21, 21), np.full(21, 12.1)))


def hall(cell_m=0.05):
    """100 × 24 m, with a wall along it that has doors at x = 20 and x = 90."""
    walls = (0, 12, 20, 12.2), (21, 12, 90, 12.2), (91, 12, 100, 12.2)
    return floor(100, 24, *walls, cell_m=cell_m)


def walk(server, start, goal, step_m=6.0, **fields):
    """The points passed in following each plan for a little, and planning again."""
    points = [start]
    for _ in range(200):
        plan = plan_with(server, points[-1], goal, **fields)
        assert plan.valid_m > 8
        points += list(plan.path.points[plan.path.along_m < step_m][1:])
        if plan.path.length_m < step_m:
            return np.array(points)
    raise AssertionError("the robot does not arrive")


def plugged_in(kind, plugin):
    path = f"{__name__}.{plugin.__name__}"
    return Settings.model_validate({"navigation": {kind: [path] if kind == "layers" else path}})


class Rope(CostmapLayer):
    """Lethal across the doors that begin at these x."""

    doors = (20,)

    def apply(self, costmap, request):
        for x in self.doors:
            (low, high), (left, right) = np.maximum(
                costmap.grid.index(np.array([(x, 12), (x + 1, 12.2)])), 0
            )
            costmap.lethal[low:high, left:right] = True


class WideBerth(CostmapLayer):
    """It reads further than a window's halo, so two chunks differ about their border."""

    def apply(self, costmap, request):
        costmap.lethal |= ndimage.maximum_filter(costmap.lethal, 21)


class Fussy(GlobalPlanner):
    """As for a body that needs more room than its half width suggests."""

    def plan(self, costmap, start, goal):
        costmap.passable = costmap.fits(0.45)
        return DijkstraPlanner(self.settings).plan(costmap, start, goal)


@pytest.mark.parametrize("cell_m", [0.025, 0.05, 0.1])
def test_a_long_trip_is_a_fine_path_in_a_window_and_then_a_rough_one(cell_m):
    plan = plan_with(server_of(hall(cell_m)), (2, 2), (98, 20))
    fine = plan.path.points[plan.path.along_m <= plan.valid_m]
    plan.path.check()
    assert 15 < plan.valid_m < 30
    assert plan.costmap.clearance_m[plan.costmap.grid.index(fine)].min() > 0.27
    assert Box.of(plan.costmap.grid).area_m2 < 800
    assert plan.path.points[-1] == pytest.approx((98, 20))


def test_a_short_trip_looks_only_at_its_surroundings():
    server = server_of(floor(150, 150))
    plan = plan_with(server, (70, 70), (71, 70))
    assert (plan.path.length_m, plan.valid_m) == (pytest.approx(1), math.inf)
    assert Box.of(plan.costmap.grid).area_m2 < 100
    assert server.router.chunks.built <= 4


def test_only_the_chunks_that_changed_are_built_again_though_the_map_grows():
    server, trip = server_of(grid := hall()), ((2.01, 2.02), (98.01, 20.02))
    plan_with(server, *trip)
    built = server.router.chunks.built
    cells = np.pad(grid.cells, ((7, 0), (31, 0)), constant_values=UNKNOWN)
    server.on_map(grid := Grid(cells, 0.05, (-0.1 - 31 * 0.05, -0.1 - 7 * 0.05)))
    plan_with(server, *trip)
    assert server.router.chunks.built == built > 20

    server.on_map(grid := replace(grid, cells=cells.copy()))
    grid.cells[cells_of(grid, (20, 12, 21, 12.2))] = OCCUPIED
    assert plan_with(server, *trip).path.points[:, 1][200] < 12
    server.on_site(Site(zones={"door": zone(89, 11.9, 89.4, 12.3), "z": zone(90, 12, 91, 12.2)}))
    assert plan_with(server, *trip) is Failure.NO_PATH
    assert server.router.chunks.built - built <= 6


@pytest.mark.parametrize("shut_by", ["wall", "scan", "zone", "layer"])
def test_a_short_trip_takes_a_long_detour_round_a_shut_door_and_never_turns_back(shut_by):
    grid, fields = hall(), {"obstacles": NEAR_DOOR} if shut_by == "scan" else {}
    assert plan_with(server_of(grid), SOUTH, NORTH).path.length_m < 25
    if shut_by == "wall":
        grid.cells[grid.index(NEAR_DOOR)] = OCCUPIED
    zones = {"door": zone(20, 12, 21, 12.2)} if shut_by == "zone" else None
    settings = plugged_in("layers", Rope) if shut_by == "layer" else None
    points = walk(server_of(grid, zones=zones, settings=settings), SOUTH, NORTH, 10, **fields)
    assert points[-1] == pytest.approx(NORTH)
    assert 160 < arc_lengths_m(points)[-1] < 168


def test_a_gap_that_is_known_to_fit_is_open_to_the_route_too():
    grid = hall()
    grid.cells[cells_of(grid, (20, 12, 20.5, 12.2))] = OCCUPIED
    server = server_of(grid)
    assert plan_with(server, SOUTH, NORTH).path.length_m > 150
    assert plan_with(server, SOUTH, NORTH, passages=np.array([(20.75, 12.1)])).path.length_m < 25


def test_the_short_way_is_taken_again_when_the_door_opens():
    server = server_of(hall())
    assert plan_with(server, SOUTH, NORTH, obstacles=NEAR_DOOR).path.length_m > 150
    assert plan_with(server, SOUTH, NORTH).path.length_m < 25


def test_a_users_layer_may_change_during_a_trip(monkeypatch):
    server, lengths_m = server_of(hall(), settings=plugged_in("layers", Rope)), []
    for doors, start in ((), SOUTH), ((20,), SOUTH), ((90,), (85, 10)):
        monkeypatch.setattr(Rope, "doors", doors)
        lengths_m.append(plan_with(server, start, NORTH).path.length_m)
    assert lengths_m == pytest.approx([22, 165, 76], rel=0.1)


def test_a_passage_that_the_planner_refuses_is_gone_round():
    grid = hall()
    grid.cells[cells_of(grid, (20, 12, 20.3, 12.2))] = OCCUPIED
    points = walk(server_of(grid, settings=plugged_in("planner", Fussy)), SOUTH, NORTH, 10)
    assert 160 < arc_lengths_m(points)[-1] < 170
    grid.cells[cells_of(grid, (90, 12, 90.3, 12.2))] = OCCUPIED
    server = server_of(grid, settings=plugged_in("planner", Fussy))
    assert plan_with(server, (85, 10), (85, 14)).path.points[:, 0].min() < 25  # to try the other


def test_a_polygon_goes_round_several_slits_that_only_a_disc_passes():
    walls = (0, 12, 10, 12.3), (10.45, 12, 11.5, 12.3), (11.95, 12, 22, 12.3), (23.2, 12, 60, 12.3)
    settings = Settings.model_validate({"robot": {"footprint": CART}})
    plan = plan_with(server_of(floor(60, 24, *walls), settings=settings), SOUTH, NORTH)
    assert not isinstance(plan, Failure)
    assert 24 < plan.path.length_m < 28


def test_between_two_equal_routes_it_keeps_to_the_one_that_it_has_begun():
    grid = floor(100, 24, (10, 4, 90, 20))

    def side(server, y):
        return plan_with(server, (4, y), (96, 12)).path.points[200, 1] > 12

    low = next(y for y in range(6, 19) if side(server_of(grid), y + 1))
    assert not side(server_of(grid), low)
    for ys in (low, low + 1, low + 2, low), (low + 1, low, low - 1, low + 1):
        server = server_of(grid)
        assert len({side(server, y) for y in ys}) == 1


def test_an_enclosed_goal_fails_without_a_search_of_the_whole_map():
    walls = (74, 70, 78, 70.1), (74, 74, 78, 74.1), (74, 70, 74.1, 74), (78, 70, 78.1, 74.1)
    server = server_of(floor(150, 150, *walls))
    assert plan_with(server, (70, 70), (76, 72)) is Failure.NO_PATH
    assert plan_with(server, (76, 72), (70, 70)) is Failure.NO_PATH
    assert server.router.chunks.built < 12


def test_a_short_lidar_is_routed_along_the_walls_of_a_large_hall():
    points = walk(server_of(floor(50, 40)), (1, 20), (49, 20), lidar_range_m=3.5)
    assert np.minimum(points, (50, 40) - points).min(axis=1).max() < 3.5


@pytest.mark.parametrize("seed", range(2))
def test_the_graph_has_a_way_exactly_where_the_whole_costmap_has(seed):
    """Among scattered posts, near the density at which the floor falls apart."""
    random = np.random.default_rng(seed)
    solid = random.random((600, 600)) < 0.0105
    unseen = ndimage.binary_dilation(random.random(solid.shape) < 0.0003, iterations=5)
    cells = np.select([solid, unseen], [OCCUPIED, UNKNOWN], FREE).astype(np.int8)
    grid = Grid(cells, 0.05, (-11.37, 3.21))
    whole = costmap_of(grid, (-99, -99))
    parts, _ = ndimage.label(whole.passable, np.ones((3, 3)))
    largest = 1 + np.bincount(parts[parts > 0] - 1).argmax()
    start = random.choice(whole.grid.centres(*np.nonzero(parts == largest)))
    whole, server, found = costmap_of(grid, start), server_of(grid), []
    for goal in random.uniform((-10, 4), (18, 33), (25, 2)):
        found.append(not isinstance(plan_path(whole, goal), Failure))
        assert isinstance(plan_with(server, start, goal), Failure) != found[-1]
    assert 3 < sum(found) < 23


@pytest.mark.parametrize("door_m", [0.45, 0.6])
def test_chunks_agree_on_a_doubtful_door_beside_their_border(door_m):
    for x in np.arange(12.2, 13.4, 0.1):  # they meet at 12.8
        walls = (0, 1.5, 40, 20), (x, door_m, x + 0.1, 1.5)
        server = server_of(floor(40, 20, *walls), grows=True)
        assert not isinstance(plan_with(server, (8, 0.7), (17, 0.7)), Failure), x


@pytest.mark.parametrize("axes", [(0, 1), (1, 0)])
def test_a_layer_that_reads_far_does_not_part_the_chunks(axes):
    settings = plugged_in("layers", WideBerth)
    for x in np.arange(11.6, 14, 0.3):
        size, start, goal, *corners = np.array(
            [(40, 20), (8, 1.5), (17, 1.5), (0, 3), (40, 20), (x, 2.2), (x + 0.1, 3)]
        )[:, axes]
        server = server_of(floor(*size, *np.reshape(corners, (2, 4))), settings=settings)
        assert not isinstance(plan_with(server, start, goal), Failure), x


def test_windows_agree_on_zones_and_points_that_lie_on_the_edges_of_cells():
    raster, zones = Raster(floor(20, 20)), (zone(13, 12.9, 14.1, 13.85).region,)
    points = np.column_stack((np.arange(12, 15, 0.15), np.full(20, 14.3)))
    request = costmap_of(floor(1, 1), (0, 0), zones=zones, obstacles=points).request
    drawn = set()
    for first in range(0, 200, 7):
        window = raster.crop(first, first, 320 - first, 320 - first)
        drawn.add(Costmap(request, load_layers(Settings()), window).lethal[-100:, -100:].tobytes())
    assert len(drawn) == 1


def test_a_search_goes_on_to_far_frontiers_and_plans_there_from_the_robot():
    grid = floor(120, 30)
    grid.cells[cells_of(grid, (115, 0, 120, 30))] = UNKNOWN
    server, starts = server_of(grid), []

    def plan_to_frontier(costmap):
        starts.append(costmap.request.start)
        frontier = costmap.grid.centres(*np.nonzero(open_unknown(costmap.grid.cells)))
        if (
            not len(frontier)
            or ShortestPathTree(costmap, starts[-1]).trace(frontier[len(frontier) // 2]) is None
        ):
            return None
        return server.plan_on(costmap, MapPose(x=frontier[0, 0] - 1, y=15))

    path = server.search(Situation(Pose2(5, 15), OFF), plan_to_frontier).result().path
    assert path.points[[0, -1], 0] == pytest.approx([5, 114], abs=0.1)
    assert len(starts) == 2
    assert server.search(Situation(Pose2(5, 15), OFF), lambda _: None).result() is None


@pytest.mark.parametrize("cell_m", [0.02, 0.05, 0.1, 0.25])
def test_a_window_shows_the_map_where_it_is_and_the_unknown_beyond(cell_m):
    random = np.random.default_rng(0)
    grid = Grid(random.choice([FREE, OCCUPIED], (33, 41)).astype(np.int8), cell_m, (-0.337, 0.21))
    for corner in random.uniform(-2, 40 * cell_m, (20, 2)):
        window = Raster(grid).window(Box.around(corner, 1.5))
        centres = window.centres(*np.indices(window.cells.shape).reshape(2, -1))
        offsets = window.resolution_m / 3 * (np.indices((3, 3)).reshape(2, -1).T - 1)
        expected = np.max([grid.at(centres + offset) for offset in offsets], axis=0)
        assert (window.cells.ravel() == expected).all()
