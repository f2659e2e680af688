"""Explores a building to the end: choose a goal, go there, and know when nothing is left."""

import math
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace

import numpy as np

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN, Grid
from qualia_core.geometry.pose import NS_PER_S, Floats, Pose2
from qualia_core.sensors.scans import Scan
from qualia_core.settings import Settings
from qualia_runners.exploration.goal_selector import Goal, GoalHistory, GoalSelector
from qualia_runners.exploration.information_gain import unmapped_m2
from qualia_runners.exploration.next_best_view import NextBestViewSelector, best_view
from qualia_runners.missions.behaviors.base import Behavior, Outcome, awaited
from qualia_runners.navigation.layers.obstacles import BENEFIT_OF_DOUBT_NS
from qualia_runners.navigation.navigator import REST, WANDERING, Moves
from qualia_runners.navigation.planners.dijkstra import Planner, PlanRequest
from qualia_runners.navigation.planners.smoother import lengths_m

MAP_DELAY_S, MAP_TIMEOUT_S = 2.5, 15.0
UNMAPPED_M2 = 1.0
SAME_GOAL_M = 0.15
FRUITLESS_M = 20.0  # of driving, beyond twice the longest path, in which no goal is settled
FAILURES_IN_ONE_PLACE = 4
WORTH_A_WAIT_M2 = 0.5
BLOCKED_M2 = 2.0  # less than this left out of reach is a nook, not a room
SMALLEST_MAP_M2 = 1.0
STALE_MAP = "the map does not show what the lidar sees"

Choice = tuple[Goal | None, Floats | None]
"""A goal and the path to it."""


class Explore(Behavior):
    def __init__(
        self,
        settings: Settings,
        risk: BeliefRisk,
        *,
        background: bool = False,
        chooser: GoalSelector | None = None,
    ) -> None:
        super().__init__(settings, risk, background=background)
        self._chooser = chooser or NextBestViewSelector()
        self._settled_m = self._longest_path_m = 0.0

    def _moves(self) -> Moves[Outcome]:
        while self._logbook.failures_here() < FAILURES_IN_ONE_PLACE:
            self._settle()
            chosen = (yield from self._choose()) or (yield from self._recheck())
            if isinstance(chosen, Outcome):
                return chosen
            goal: Goal | None = chosen
            while goal:
                goal = yield from self._pursue(goal)
        return Outcome("failed", f"cannot get on from here: {self._logbook.set_aside[-1].reason}")

    def _pursue(self, goal: Goal) -> Moves[Goal | None]:
        """Drive towards a goal, thinking on the way. Returns the goal that takes over, if any."""
        navigator = self._navigator
        trip = navigator.go_to(goal.point)
        maps, since_m, since_s = self._maps, navigator.driven_m, navigator.now_s
        decision: Future[Choice] | None = None
        # Two ways that each look open only from afar would have the robot shuttle for ever.
        while navigator.driven_m - self._settled_m < FRUITLESS_M + 2 * self._longest_path_m:
            try:
                yield next(trip)
            except StopIteration as end:
                if end.value:
                    self._logbook.fail(goal, end.value, navigator.grid)
                elif not decision:
                    yield from self._inspect(goal)
                return None
            if not navigator.may_turn_about:  # another goal might lie behind
                decision = None
            elif not decision:
                if done := maps != self._maps and self._is_done(goal):
                    self._settle()
                    decision = self._decide(None)
                elif not navigator.waiting and self._chooser.is_due(
                    navigator.driven_m - since_m, navigator.now_s - since_s
                ):
                    decision = self._decide(goal)
                maps = self._maps
            if decision and decision.done():
                chosen = self._adopt(decision.result())
                if not chosen or math.dist(chosen.point, goal.point) > SAME_GOAL_M:
                    if not done:
                        self._logbook.abandon(goal)
                    return chosen
                goal, decision = replace(chosen, point=goal.point), None
                since_m, since_s = navigator.driven_m, navigator.now_s
        self._logbook.fail(goal, WANDERING, navigator.grid)
        return None

    def _inspect(self, goal: Goal) -> Moves[None]:
        """At a goal that the map still wants: look round, and retire what stays unseen."""
        if not (yield from self._look_round(lambda: self._is_done(goal))):
            self._logbook.fail(goal, STALE_MAP, self._navigator.grid)
        elif self._is_done(goal):
            self._logbook.visit(goal)
        else:
            self._logbook.retire(goal, self._navigator.grid)

    def _look_round(self, enough: Callable[[], bool]) -> Moves[bool]:
        """Turn a full circle and wait for the map to show it. Returns whether it caught up."""
        navigator = self._navigator
        before = maps = self._maps
        for velocity in navigator.turn(math.tau):
            yield velocity
            if maps != self._maps and enough():
                return True
            maps = self._maps
        turned_s = navigator.now_s
        while navigator.now_s - turned_s < MAP_TIMEOUT_S:
            settled = navigator.now_s - turned_s > MAP_DELAY_S
            if settled and (self._maps != before or not self._map_is_behind()):
                return True
            yield REST
        return False

    def _map_is_behind(self) -> bool:
        """A mapper that has nothing to add and one that has died are both silent."""
        navigator, scan = self._navigator, self._scan
        return not scan or unmapped_m2(scan, navigator.pose, navigator.grid) > UNMAPPED_M2

    def _recheck(self) -> Moves[Goal | Outcome]:
        """Nothing seems left. Make sure on a fresh map, and tell complete from blocked."""
        navigator = self._navigator
        fresh = yield from self._look_round(lambda: False)
        self._logbook.allow_retries()
        deadline_s = navigator.now_s + BENEFIT_OF_DOUBT_NS / NS_PER_S + MAP_DELAY_S
        while not (goal := (yield from self._choose())) and navigator.now_s < deadline_s:
            if (yield from self._out_of_reach(self._logbook.history())).unseen_m2 < WORTH_A_WAIT_M2:
                break
            again_s = navigator.now_s + 1  # a door may open, or a person move on
            while navigator.now_s < again_s:
                yield REST
        if goal:
            return goal

        grid = navigator.grid
        if np.count_nonzero(grid.cells == FREE) * grid.resolution_m**2 < SMALLEST_MAP_M2:
            return Outcome("failed", "the map is empty")
        if not fresh:
            return Outcome("failed", STALE_MAP)
        missed = yield from self._out_of_reach(self._logbook.history(with_failures=False))
        if missed.unseen_m2 > BLOCKED_M2:
            x, y = missed.point
            return Outcome("failed", f"blocked: cannot reach unseen floor at ({x:.1f}, {y:.1f})")
        return Outcome("completed", "nothing within reach is left unseen")

    def _choose(self) -> Moves[Goal | None]:
        self._navigator.take(None)
        return self._adopt((yield from awaited(self._decide(None))))

    def _out_of_reach(self, history: GoalHistory) -> Moves[Goal]:
        """The best that could be seen if everything that may move were out of the way."""
        request = self._navigator.request(hopeful=True)
        return awaited(self._worker.submit(lambda: best_view(Planner(request), history)))

    def _decide(self, current: Goal | None) -> Future[Choice]:
        request, history = self._navigator.request(), self._logbook.history(current)
        return self._worker.submit(lambda: decide(self._chooser, request, history))

    def _adopt(self, choice: Choice) -> Goal | None:
        goal, path = choice
        self._navigator.take(path)
        if path is not None:
            self._longest_path_m = max(self._longest_path_m, lengths_m(path)[-1])
        return goal

    def _is_done(self, goal: Goal) -> bool:
        return self._chooser.is_done(goal, self._navigator.grid, self._logbook.history())

    def _settle(self) -> None:
        self._settled_m, self._longest_path_m = self._navigator.driven_m, 0.0


def decide(chooser: GoalSelector, request: PlanRequest, history: GoalHistory) -> Choice:
    """One whole goal decision: the costmap, the search, the choice and the path to it."""
    planner = Planner(request)
    goal = chooser.choose(planner, history)
    return goal, planner.path_to(goal.point) if goal else None


def warm_up() -> None:
    """Compile or load every kernel, by taking a step in a small room with one side open."""
    cells = np.full((60, 60), FREE, np.int8)
    cells[0], cells[50:] = OCCUPIED, UNKNOWN
    explorer = Explore(Settings(), BeliefRisk(0.5, 0.5))
    explorer.on_map(Grid(cells, 0.05, (-1.0, -1.0)))
    scan = Scan(0, (0.0, 0.0), np.array([0.0, 0.1]), np.ones(2), 3.0, 0.1, 3.0)
    explorer.step(0, Pose2(), REST, scan)
