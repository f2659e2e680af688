from dataclasses import replace
from itertools import pairwise, permutations

import numpy as np
import pytest

from qualia_braid.fly_prior.prior import BeliefRisk, adapt_coupling_scale
from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.grid import FREE, UNKNOWN, Grid
from qualia_core.geometry.pose import Pose2
from qualia_core.settings.robot import Robot
from qualia_runners.exploration.goal_selector import GoalHistory
from qualia_runners.exploration.next_best_view import NextBestViewSelector, utility
from qualia_runners.exploration.tour import tour_costs
from qualia_runners.navigation.costmap import Costmap
from qualia_runners.navigation.interfaces import PlanRequest
from qualia_runners.navigation.path import no_points
from qualia_runners.navigation.planner_server import Situation
from qualia_runners.navigation.planners.dijkstra import ShortestPathTree
from support.floor_plans import cells_of, floor
from support.planning import OFF, server_of, tree_from


def select(grid, start, novelty=0, **history):
    tree = tree_from(grid, start, BeliefRisk(0, novelty))
    blank = GoalHistory(np.array([start[:2]]), no_points(), no_points(), 0.0, None)
    return NextBestViewSelector().select(tree, replace(blank, **history))


def unseen(grid, *boxes):
    for box in boxes:
        grid.cells[cells_of(grid, box)] = UNKNOWN
    return grid


def corridor():
    """Known from x = 5 to 15, and the same at both ends."""
    return unseen(floor(20, 2), (0, 0, 5, 2), (15, 0, 20, 2))


def test_of_two_with_the_same_mean_the_one_that_is_strong_in_one_objective_wins():
    even, strong = utility(np.array([[1, 3], [1, 0], [1, 0]]))
    assert even == 1
    assert strong == pytest.approx((np.exp(2) + 2 * np.exp(-1)) / 3)


@pytest.mark.parametrize("count", [1, 2, 6])
def test_the_tour_is_the_best_of_all_orders(count):
    random = np.random.default_rng(count)
    points, weights = random.random((count + 1, 2)) @ (10, 10j), random.random(count)
    apart = np.abs(points[:, None] - points)

    def cost(order):
        legs = enumerate(pairwise((count, *order)))
        return sum(apart[leg] * (0.3 + weights[list(order[i:])].sum()) for i, leg in legs)

    orders = list(permutations(range(count)))
    best = [min(cost(order) for order in orders if order[0] == first) for first in range(count)]
    assert tour_costs(apart[-1, :-1], apart[:-1, :-1].copy(), weights, 0.3) == pytest.approx(best)


def test_a_finished_map_has_no_goal():
    assert select(floor(6, 4), (1, 1)) is None


@pytest.mark.parametrize("start", [(30, 30), (45.03, 12.07)])
def test_the_edge_of_a_window_on_a_large_map_is_no_frontier(start):
    def goal_in(grid):
        history = GoalHistory(np.array([start]), no_points(), no_points(), 0.0, None)

        def select_on(costmap):
            tree = ShortestPathTree(costmap, costmap.request.start)
            return NextBestViewSelector().select(tree, history)

        server = server_of(grid, grows=True)
        return server.search(Situation(Pose2(*start), OFF), select_on).result()

    hall = floor(60, 60)
    hall.cells[20:-20:60, 20:-20:60] = UNKNOWN  # specks between beams, round which views are tried
    assert goal_in(hall) is None
    assert np.hypot(*goal_in(unseen(hall, (0, 0, 3, 3))).point) < 6


def test_the_edge_of_the_grid_is_a_frontier():
    room = floor(8, 3)
    goal = select(Grid(room.cells[:, :-2].copy(), 0.05, room.origin), (1, 1))
    assert goal.point[0] > 6


def test_goals_are_ranked_by_path_and_not_as_the_crow_flies():
    grid = unseen(floor(14, 4, (0, 2, 12, 2.1)), (0.2, 0, 2, 2), (0.2, 2.1, 6, 4))
    x, y = select(grid, (7, 1.2)).point
    assert x < 4.2
    assert y < 2


def test_a_frontier_out_of_reach_is_no_goal():
    assert select(unseen(floor(10, 3, (4, 0, 4.1, 3)), (8, 0, 10, 3)), (1, 1)) is None


def test_holes_in_a_wall_seen_at_a_slant_are_no_frontier():
    grid = floor(8, 3)
    grid.cells[:2, 10:-10:4] = grid.cells[:2, 11:-10:4] = UNKNOWN
    assert select(grid, (1, 1)) is None


def test_a_shadow_among_mapped_floor_comes_before_a_like_one_that_may_be_outside():
    grid = floor(20, 8, (2.9, 0, 3, 8), (15, 1.5, 19, 6.5))
    unseen(grid, (0, 0, 2.9, 8), (2.9, 3, 3, 5), (15.1, 1.6, 18.9, 6.4), (15, 3, 15.1, 5))
    assert select(grid, (8, 4, np.pi / 2)).point[0] > 12


def test_it_commits_to_a_goal_until_another_is_clearly_better():
    east = select(corridor(), (11, 1, 0))
    assert east.point[0] > 12
    assert select(corridor(), (9.6, 1, np.pi / 2)).point[0] < 8
    assert select(corridor(), (9.6, 1, np.pi / 2), current=east).point[0] > 12
    assert select(corridor(), (7, 1, np.pi / 2), current=east).point[0] < 8


def test_it_drives_on_rather_than_turn_back_for_a_like_frontier_that_is_a_little_nearer():
    assert select(corridor(), (9, 1, 0)).point[0] > 12
    assert select(corridor(), (9, 1, np.pi / 2)).point[0] < 8


def test_it_prefers_a_way_that_it_has_not_driven():
    trail = np.column_stack((np.arange(5, 10, 0.5), np.ones(10)))
    assert select(corridor(), (9.6, 1, np.pi / 2), trail=trail).point[0] > 12


def test_specks_of_unknown_leave_a_polygon_room_to_turn():
    grid = corridor()
    grid.cells[4:-4:6, ::6] = UNKNOWN
    body = Footprint(Robot(footprint=[0.25, 0.2, -0.25, 0.2, -0.25, -0.2, 0.25, -0.2]))
    costmap = Costmap(PlanRequest(grid, Pose2(10, 1), body, BeliefRisk()), [])
    room_m = costmap.turning_room_m(*costmap.grid.index(np.array([(10, 1), (14.8, 1)])))
    assert (room_m > body.reach_m).tolist() == [True, False]


def test_a_goal_is_done_once_the_map_shows_what_it_was_for():
    grid = corridor()
    goal, history = select(grid, (11, 1, 0)), GoalHistory(*[no_points()] * 3, 0.0, None)
    assert not NextBestViewSelector().is_done(goal, grid, history)
    grid.cells[cells_of(grid, (15, 0, 20, 2))] = FREE
    assert NextBestViewSelector().is_done(goal, grid, history)


def test_semantic_novelty_draws_it_away_from_its_own_trail():
    trail = np.column_stack((np.arange(5, 9.5, 0.5), np.ones(9)))
    assert select(corridor(), (9, 1, np.pi / 2), novelty=0, trail=trail).point[0] < 8
    assert select(corridor(), (9, 1, np.pi / 2), novelty=1, trail=trail).point[0] > 12


def test_an_unsure_pose_draws_it_to_where_mapped_walls_are_in_view():
    grid = floor(32, 14, (20, 3.5, 26, 4), (20, 10, 26, 10.5), (26, 3.5, 26.5, 10.5))
    unseen(grid, (7, 6, 9, 8), (23, 6, 25, 8))
    assert select(grid, (15.4, 7, np.pi / 2), pose_sigma_m=0).point[0] < 12
    assert select(grid, (15.4, 7, np.pi / 2), pose_sigma_m=1).point[0] > 20


@pytest.mark.parametrize(
    ("scale", "failed", "expected"),
    [(1, True, 1.1), (3.9, True, 4), (2.2, False, 2), (1.05, False, 1), (0.5, False, 0.5)],
)
def test_failure_raises_the_scale_by_a_tenth_and_success_eases_it_back(scale, failed, expected):
    assert adapt_coupling_scale(scale, failed=failed) == pytest.approx(expected)
