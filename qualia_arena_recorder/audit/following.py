"""Signals of how the robot followed its plan, and of what stood on it."""

import math
from collections.abc import Iterator

import numpy as np

from qualia_arena_recorder.audit.missions import Leg, Orders
from qualia_arena_recorder.audit.recording import Recording
from qualia_arena_recorder.audit.sight import Points, Sight, Walls
from qualia_arena_recorder.audit.timeline import STEP_S
from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import Floats, wrap

AHEAD_M, SEARCHED_M, CARROT_M = 2.0, 1.5, 0.5
ARRIVING_M, ROOM_M = 0.6, 0.7
EARLY_S = 0.5  # a leg's plan may be recorded before the leg
SAME_PLACE_M, FLICKER_STEPS, MIN_POINTS = 0.35, 4, 2
HELD_PROGRESS, ON_PATH_M, TRYING_STEPS = 0.2, 0.15, 14
CAREFUL_MPS = 0.2  # full speed, for a sweep along a wall or in reverse
SPAN_STEPS = 2  # on each side of a step


class Route:
    """A recorded plan, and the robot's place along it."""

    def __init__(self, poses: Floats) -> None:
        self.points: Points = poses[:, 0] + 1j * poses[:, 1]
        self.yaws = poses[:, 2]
        self.along_m = np.r_[0.0, np.cumsum(np.abs(np.diff(self.points)))]
        self.index = -1

    @property
    def left_m(self) -> float:
        return float(self.along_m[-1] - self.along_m[self.index])

    def advance(self, at: complex) -> None:
        """The first time, it searches the whole plan."""
        ahead = self._ahead(SEARCHED_M) if self.index >= 0 else slice(0, None)
        distances_m = np.abs(self.points[ahead] - at)
        self.index = ahead.start + int(np.argmax(distances_m <= distances_m.min() + 1e-3))

    def ahead(self, length_m: float) -> Points:
        return self.points[self._ahead(length_m)]

    @property
    def is_reverse(self) -> bool:
        carrot = self._ahead(CARROT_M).stop - 1
        bearing = self.points[carrot] - self.points[self.index]
        return bool(abs(wrap(math.atan2(bearing.imag, bearing.real) - self.yaws[carrot])) > 2)

    def along(self, before: Floats, after: Floats) -> float:
        """The metres that a move made along any stretch that it was on: a path may double back."""
        start, end = complex(*before[:2]), complex(*after[:2])
        on = np.flatnonzero(np.abs(self.points[1:] - (start + end) / 2) < ON_PATH_M)
        tangents = self.points[on + 1] - self.points[on]
        made_m = ((end - start) * np.exp(-1j * np.angle(tangents[tangents != 0]))).real
        return float(made_m.max(initial=-math.inf))

    def headway(self, before: Floats, after: Floats) -> tuple[float, float]:
        """The metres and the radians by which a move closed on a point a little further along."""
        carrot, is_reverse, left = self._ahead(CARROT_M).stop - 1, self.is_reverse, []
        for x, y, yaw in (before.tolist(), after.tolist()):
            to = complex(self.points[carrot]) - complex(x, y)
            left.append(
                (abs(to), abs(wrap(math.atan2(to.imag, to.real) - yaw + math.pi * is_reverse)))
            )
        return left[0][0] - left[1][0], left[0][1] - left[1][1]

    def _ahead(self, length_m: float) -> slice:
        end = self.along_m.searchsorted(self.along_m[self.index] + length_m, "right")
        return slice(self.index, int(end))


class Following:
    """Each array is by step."""

    def __init__(self, recording: Recording, orders: Orders, sight: Sight, poses: Floats) -> None:
        self._recording, self._sight, self._poses = recording, sight, poses
        self._footprint, count = Footprint(recording.settings.robot), len(poses)
        self.progress = np.full(count, np.nan)
        """Towards the path ahead, as a share of the speed limits."""
        self.has_plan, self.has_room = np.zeros(count, bool), np.zeros(count, bool)
        """`has_room`: nothing that the map lacks is near, and the plan's end is not."""
        self.is_travelling = np.zeros(count, bool)
        """It follows a plan to somewhere, as against sweeping or manoeuvring."""
        self.blockers = np.full(count, np.nan, complex)
        for leg in orders.legs:
            for step, route in self._routes(leg):
                if orders.is_driving[step] and not orders.is_docking[step]:
                    self._measure(step, route, leg)

    def blocked_s(self) -> Floats:
        """For how long one place on the path was taken. People who walk on take none for long."""
        blockages: list[range] = []
        for step in np.flatnonzero(~np.isnan(self.blockers)).tolist():
            if blockages and self._continues(blockages[-1], step):
                blockages[-1] = range(blockages[-1].start, step + 1)
            else:
                blockages.append(range(step, step + 1))
        durations_s, later = np.zeros(len(self.blockers)), range(0)
        for blockage in reversed(blockages):
            if not self._leads_into(blockage, later):
                later = blockage
            durations_s[blockage] = len(later) * STEP_S
        return durations_s

    def _continues(self, blockage: range, step: int) -> bool:
        """It is soon after, and either in the same place or still holding the robot."""
        is_there = abs(self.blockers[step] - self.blockers[blockage.start]) <= SAME_PLACE_M
        is_held = not self.progress[step] > HELD_PROGRESS
        return step - blockage[-1] <= FLICKER_STEPS and bool(is_there or is_held)

    def _leads_into(self, blockage: range, later: range) -> bool:
        """New plans try one end of a shut door and then the other, before the robot gives up."""
        is_soon = len(later) > len(blockage) and later.start - blockage.start <= TRYING_STEPS
        apart_m = abs(self.blockers[blockage.start] - self.blockers[later.start])
        return is_soon and bool(apart_m < SEARCHED_M)

    def _routes(self, leg: Leg) -> Iterator[tuple[int, Route]]:
        """A plan that is withdrawn is kept, since whatever blocked it is the reason."""
        plans, route, shown = self._recording.plans, None, -1
        for step in range(len(self._poses))[leg.steps]:
            newest = plans.index_at((step + 1) * STEP_S)
            if newest < 0 or np.isnan(self._poses[step, 0]):
                continue
            for index in range(max(shown + 1, plans.index_at(leg.start_s)), newest + 1):
                is_own = leg.has_vias or plans.times_s[index] >= leg.start_s - EARLY_S
                if is_own and len(plans.values[index]) > 1:
                    route = Route(plans.values[index])
            shown = newest
            if route:
                self.has_plan[step] = len(plans.values[newest]) > 1
                route.advance(complex(*self._poses[step, :2]))
                yield step, route

    def _progress(self, step: int, route: Route, leg: Leg) -> float:
        robot = self._recording.robots.at(step * STEP_S) or self._recording.settings.robot
        is_careful = leg.mission.kind == "cover" or route.is_reverse
        speed_mps = min(robot.max_speed_mps, CAREFUL_MPS if is_careful else math.inf)
        move = self._poses[step - SPAN_STEPS], self._poses[step + SPAN_STEPS]
        metres, radians = route.headway(*move)
        saved_s = metres / speed_mps + radians / robot.max_turn_radps
        return max(saved_s, route.along(*move) / speed_mps) / (2 * SPAN_STEPS * STEP_S)

    def _measure(self, step: int, route: Route, leg: Leg) -> None:
        poses, reach_m, goal = self._poses, self._footprint.reach_m, leg.goal
        if self.has_plan[step] and SPAN_STEPS <= step < len(poses) - SPAN_STEPS:
            self.progress[step] = self._progress(step, route, leg)
            self.is_travelling[step] = leg.goal is not None and not leg.has_vias
        if (hits := self._sight.hits(step)) is None or not (walls := self._sight.walls(step)):
            return
        distances_m = np.abs(hits - complex(*poses[step, :2]))
        close = hits[distances_m < reach_m + ROOM_M]
        self.has_room[step] = route.left_m > ARRIVING_M and (~walls.explains(close)).sum() < 3
        if goal and self._is_taken(at := complex(goal.x, goal.y), step, hits, walls):
            self.blockers[step] = at
            return
        ahead, hits = route.ahead(reach_m + AHEAD_M), hits[distances_m < 2 * reach_m + AHEAD_M]
        is_on_path = np.abs(ahead[:, None] - hits) < self._footprint.width_m / 2
        if (taken := is_on_path.sum(axis=1) >= MIN_POINTS).any():
            self.blockers[step] = hits[is_on_path[taken.argmax()]].mean()

    def _is_taken(self, goal: complex, step: int, hits: Points, walls: Walls) -> bool:
        """Something that the map lacks is too near the goal, or hides it from close by."""
        back = complex(*self._poses[step, :2]) - goal
        if not 0 < abs(back) < self._footprint.reach_m + AHEAD_M:
            return False
        close = hits[np.abs(hits - goal) < ARRIVING_M]
        offsets = (close[~walls.explains(close)] - goal) * abs(back) / back
        hides = (np.abs(offsets.imag) < 0.1) & (offsets.real > 0) & (offsets.real < abs(back))
        is_on = np.abs(offsets) < self._footprint.width_m / 2
        return bool(np.count_nonzero(hides | is_on) >= MIN_POINTS)
