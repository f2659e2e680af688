import threading
from itertools import count

import numpy as np
import pytest

from qualia_braid.fly_prior.prior import DEFAULT_PRIOR
from qualia_core.geometry.grid import UNKNOWN, Grid
from qualia_core.geometry.pose import NS_PER_S, Pose2, Velocity
from qualia_core.settings import Settings
from qualia_core.state.site import Site
from qualia_runners.exploration.goal_selector import Goal
from qualia_runners.exploration.next_best_view import NextBestViewSelector
from qualia_runners.missions.behaviors.explore import ExploreRequest
from qualia_runners.missions.executor import MissionExecutor
from qualia_runners.navigation.interfaces import Failure
from qualia_sim.bench import Trial
from qualia_sim.world import World
from support.floor_plans import GuardedRobot, at_rest, cells_of, floor, two_rooms
from support.planning import zone

RISK = DEFAULT_PRIOR.risk()
DOOR = (4, 2.5, 4.2, 3.2)


def trial_in(plan, start=(1, 1, 0), **sections):
    settings = Settings.model_validate(sections)
    return Trial(World.from_settings(plan, 0, settings, Pose2(*start)), settings, RISK)


def run(trial, seconds):
    for _ in range(round(seconds * 20)):
        trial.tick()


def set_door(trial, *, shut):
    trial.world.walls.solid[cells_of(trial.world.walls.plan, DOOR)] = shut


def unseen_fraction(trial):
    return np.mean(trial.grid.at(trial.visible_area.points) == UNKNOWN)


def half_seen():
    grid = floor(10, 3)
    grid.cells[cells_of(grid, (6, 0, 10, 3))] = UNKNOWN
    return grid


def exploration(selector=None, *, background=False):
    executor = MissionExecutor(Settings(), RISK, ExploreRequest(), background=background)
    executor.behavior.explorer.selector = selector or NextBestViewSelector()
    return executor


def failures(executor):
    return [goal.failure for goal in executor.behavior.explorer.blacklist.failed]


def on_a_fixed_map(executor, robot, grid, *, republished=True):
    """Steps to the end of the mission, on a map that never changes."""
    for scans in range(6000):
        if scans == 0 or (republished and scans % 10 == 0):
            executor.navigator.planner.on_map(grid)
        command = executor.step(robot.world.now_ns, robot.state)
        if executor.outcome:
            return executor
        robot.drive(command)
    raise AssertionError("the mission never ended")


@pytest.mark.parametrize(
    ("plan_m", "map_m"), [(0.03, 0.05), (0.1, 0.05), (0.05, 0.03), (0.05, 0.1)]
)
def test_it_finishes_on_ragged_walls_at_any_resolution(plan_m, map_m):
    plan = two_rooms(0.9, cell_m=plan_m)
    for edge in (plan.cells[2], plan.cells[-3], plan.cells[:, 2], plan.cells[:, -3]):
        edge[np.random.default_rng(0).random(len(edge)) < 0.3] = 100
    trial = trial_in(plan, (1, 1, 0.4), map={"resolution_m": map_m})
    result = trial.run()
    assert (result.outcome, result.collisions) == ("completed", 0)
    assert unseen_fraction(trial) < 0.01


def test_it_waits_out_a_door_that_shuts_in_its_face():
    trial = trial_in(two_rooms(), (1, 2.8, 0))
    run(trial, 1.5)
    set_door(trial, shut=True)
    run(trial, 25)
    assert trial.world.truth.x < 4
    set_door(trial, shut=False)
    result = trial.run()
    assert (result.outcome, result.collisions) == ("completed", 0)
    assert unseen_fraction(trial) < 0.01


def test_a_door_that_stays_shut_is_blocked_and_not_complete():
    trial = trial_in(two_rooms(), (1, 2.8, 0))
    run(trial, 1.5)
    set_door(trial, shut=True)
    result = trial.run()
    assert result.outcome == "failed"
    assert result.reason.startswith("blocked")
    assert result.time_s < 180


def past_the_door(*, shut=True):
    """A door shuts behind the robot, too far off to be tracked, so that the map draws a wall."""
    plan = floor(11, 4, (4, 0, 4.2, 2.5), (4, 3.2, 4.2, 4), (0, 1.5, 3, 1.7))
    trial = trial_in(plan, (1, 2.85, 0))
    explorer = trial.executor.behavior.explorer
    selector, explorer.selector = explorer.selector, Towards(9, 0)
    while trial.world.truth.x < 7.5:
        trial.tick()
    set_door(trial, shut=shut)
    while trial.world.truth.x < 9.5:
        trial.tick()
    explorer.selector = selector
    return trial


class Towards(NextBestViewSelector):
    def __init__(self, x, y):
        super().__init__()
        self.goal = Goal(np.array([x, y], float), 1.0)

    def select(self, _tree, _history):
        return self.goal

    def is_done(self, *_):
        return False


def test_a_robot_that_is_shut_in_is_blocked_and_not_complete():
    result = past_the_door().run()
    assert (result.outcome, result.reason[:7]) == ("failed", "blocked")


def test_a_robot_that_is_shut_in_goes_on_when_the_door_opens():
    trial = past_the_door()
    run(trial, 35)
    set_door(trial, shut=False)
    assert trial.run().outcome == "completed"
    assert unseen_fraction(trial) < 0.01


def test_a_zone_across_its_trail_does_not_keep_it_from_completing():
    trial = past_the_door(shut=False)
    trial.executor.on_site(Site(zones={"door": zone(3, -0.4, 3.2, 0.4)}))
    assert trial.run().outcome == "completed"
    assert unseen_fraction(trial) > 0.05


@pytest.mark.parametrize("opens", [True, False])
def test_it_goes_back_once_to_a_door_that_shut_when_it_had_only_glanced_through(opens):
    trial = trial_in(floor(9, 12, (4, 0, 4.2, 2.5), (4, 3.2, 4.2, 12)), (3.4, 4.9, -1.57))
    explorer = trial.executor.behavior.explorer
    selector, explorer.selector = explorer.selector, Towards(0.1, 0)
    run(trial, 1)
    set_door(trial, shut=True)
    run(trial, 10)
    explorer.selector = Towards(-6.1, -2)
    while trial.world.truth.y < 10.7:
        trial.tick()
    set_door(trial, shut=not opens)
    explorer.selector = selector
    assert trial.run().outcome == "completed"
    assert (unseen_fraction(trial) < 0.01) == opens


def test_floor_beyond_a_slit_does_not_keep_it_from_completing():
    result = trial_in(two_rooms(0.3)).run()
    assert (result.outcome, result.collisions) == ("completed", 0)
    assert result.time_s < 120


def test_a_frontier_that_never_gives_way_is_blacklisted():
    robot = GuardedRobot(floor(6, 3), (1, 1, 0))
    executor = on_a_fixed_map(exploration(), robot, half_seen(), republished=False)
    assert executor.outcome.status == "completed"
    assert 3 < robot.world.distance_m < 15


def test_a_map_that_has_stopped_coming_is_not_explored():
    robot = GuardedRobot(floor(10, 3), (1, 1, 0))
    executor = on_a_fixed_map(exploration(), robot, half_seen(), republished=False)
    assert executor.outcome.status == "failed"


def test_an_empty_map_is_not_explored():
    empty = Grid(np.full((50, 50), UNKNOWN, np.int8), 0.05, (0, 0))
    executor = on_a_fixed_map(exploration(), GuardedRobot(floor(3, 3), (1, 1, 0)), empty)
    assert (executor.report.outcome, executor.report.code) == ("failed", "empty_map")


def test_a_robot_that_cannot_move_records_its_failed_goals_and_gives_up():
    robot = GuardedRobot(floor(10, 3), (1, 1, 0))
    robot.guard.hazard(True, 0)
    executor = on_a_fixed_map(exploration(), robot, half_seen())
    assert executor.outcome.status == "failed"
    assert set(failures(executor)) == {Failure.STUCK}
    assert 2 <= len(failures(executor)) <= 4


@pytest.mark.parametrize(("apart_m", "reasons"), [(0, []), (0.6, [Failure.OSCILLATING])])
def test_shuttling_between_goals_is_noticed_whether_or_not_they_repeat(apart_m, reasons):
    offsets_m = count(0, apart_m)

    class Fickle(NextBestViewSelector):
        def select(self, tree, history):
            if len(history.blacklisted_goals):
                return None
            x = 9.0 if tree.costmap.request.start.x < 5 else 1.0
            return Goal(np.array([x, 1 + next(offsets_m)]), 1.0)

        def is_done(self, *_):
            return False

        def is_due(self, driven_m, _):
            return driven_m > 2

    robot = GuardedRobot(floor(10, 20), (4, 1.5, 0))
    executor = on_a_fixed_map(exploration(Fickle()), robot, floor(10, 20))
    assert executor.outcome.status == "completed"
    assert failures(executor)[:1] == reasons


def test_a_goal_beyond_the_window_is_not_given_up_for_a_scrap_within_it():
    grid = floor(100, 30, (0, 3, 100, 30))
    grid.cells[cells_of(grid, (70, 0, 100, 3))] = UNKNOWN
    executor = exploration()
    for step, x in enumerate(np.arange(30, 36, 0.2)):
        if step == 5:
            grid = Grid(grid.cells.copy(), grid.resolution_m, grid.origin)
            grid.cells[cells_of(grid, (19, 2, 20, 3))] = UNKNOWN
        executor.navigator.planner.on_map(grid, grows=True)
        executor.step(step * NS_PER_S // 2, at_rest(Pose2(x, 1.5)))
        assert executor.navigator.path.points[-1, 0] > 65


def test_without_a_map_it_stands_still_and_does_not_finish():
    executor = exploration()
    commands = [executor.step(i * NS_PER_S, at_rest(Pose2())) for i in range(200)]
    assert (set(commands), executor.outcome) == ({Velocity()}, None)


def test_no_timeout_runs_through_a_pause_and_it_plans_afresh_from_where_it_is():
    executor = exploration()
    executor.navigator.planner.on_map(half_seen())
    executor.step(0, at_rest(Pose2(1, 1)))
    first = executor.navigator.path
    executor.step(1, at_rest(Pose2(1, 1)))
    assert executor.navigator.path is first
    executor.resume(3600 * NS_PER_S)
    command = executor.step(3600 * NS_PER_S, at_rest(Pose2(2, 2)))
    assert executor.navigator.path.points[0] == pytest.approx((2, 2))
    assert command != Velocity()
    assert not failures(executor)


def test_a_decision_on_the_worker_never_interrupts_control():
    answered, release = threading.Event(), threading.Event()

    class Slow(NextBestViewSelector):
        def select(self, tree, history):
            if history.current:
                answered.set()
                assert release.wait(60)
            return super().select(tree, history)

        def is_due(self, *_):
            return True

    executor = exploration(Slow(), background=True)
    executor.navigator.planner.on_map(half_seen())
    while not answered.wait(0.01):
        executor.step(0, at_rest(Pose2(1, 1.5)))
    try:
        commands = [executor.step(i, at_rest(Pose2(1, 1.5))) for i in range(20)]
    finally:
        release.set()
    assert all(command.linear_mps > 0 for command in commands)
