"""Sweeps a floor in passes. Each plans what is left, and goes round what it finds in the way."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from qualia_core.errors import CorruptFileError
from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.missions import Outcome
from qualia_core.state.site import MapPose
from qualia_runners.coverage.feet import unmapped_feet, unmapped_pedestals
from qualia_runners.coverage.floor import AROUND_AREA_M, Floor, extent_of
from qualia_runners.coverage.follower import CourseFollower
from qualia_runners.coverage.limits import MAX_EXTENT_M2
from qualia_runners.coverage.outcome import EMPTY_MAP, largest_patch, outcome_of, too_large
from qualia_runners.coverage.planner import Course, SweepPlan, plan_sweep, straight_link
from qualia_runners.coverage.record import SweepRecord, load_swept, save_swept
from qualia_runners.coverage.tool import SPACING_M, Tool, resampled
from qualia_runners.navigation.costmap import Costmap, Mask
from qualia_runners.navigation.interfaces import CostmapLayer, Failure, Moves, PlanRequest
from qualia_runners.navigation.layers.pedestals import FOOT_M
from qualia_runners.navigation.path import no_points
from qualia_runners.navigation.planner_server import Job
from qualia_runners.navigation.recoveries import back_out
from qualia_runners.navigation.speckle_filter import are_near
from qualia_runners.navigation.window import Box, Raster
from qualia_runners.safety.collision_checker import MARGIN_M

if TYPE_CHECKING:
    from qualia_runners.navigation.navigator import Navigator

FILE, SAVE_S = "swept.npz", 20.0
MARK_M, JUMP_M = 0.02, 0.5  # a longer step is a corrected pose, and sweeps nothing on the way
BORDER_M = 0.3
FRUITFUL_M2 = 0.5  # a pass that sweeps less is the last
SHUT_OFF_M2, REOPENING_S = 2.0, 30.0
NEARBY_M, SAME_M = 3.0, 0.1
SKIPPED_M, CLEAR_M = 0.5, 0.3  # at least, after a blockage; and how much must be clear beyond it
MAX_FAILURES = 5  # in a row, which end a pass
SET_ASIDE_M, SET_ASIDE_GROWTH = 1.0, 4  # of a course that cannot be reached, with each failure
FIRST_SURVEY_M, SURVEY_M = 4.0, 60.0  # of driving, before a growing map is planned again


class Sweeper:
    def __init__(
        self,
        navigator: "Navigator",
        width_m: float,
        folder: Path | None,
        warn: Callable[[str], None],
    ) -> None:
        self._navigator, self._warn = navigator, warn
        self._tool = Tool(width_m, navigator.footprint.half_width_m)
        self._file = folder and folder / FILE
        self.record: SweepRecord | None = None
        self._marked: Pose2 | None = None
        self._saved_s, self._saved_m2 = navigator.now_s, 0.0
        self._obstacles = no_points()  # found in this pass
        self._earlier = no_points()  # found in the passes before
        self._set_aside = no_points()  # of courses that failed in this pass
        self._unreachable = no_points()  # one point of each part that the map shuts off
        self._blocked_at: Pose2 | None = None
        self._failures, self._start_m = 0, navigator.driven_m
        self._has_waited = False

    def on_pose(self) -> None:
        navigator, record, last = self._navigator, self.record, self._marked
        pose = navigator.pose
        if not record or (last and last.distance_m(pose) < MARK_M):
            return
        self._marked, points = pose, np.array([(last or pose)[:2], pose[:2]])
        step_m = math.dist(*points)
        record.mark(resampled(points) if SPACING_M < step_m < JUMP_M else points[1:])
        if navigator.now_s - self._saved_s >= SAVE_S:
            self._save(record)

    def run(self) -> Moves[Outcome]:
        self._marked = None  # the robot may have been moved
        return self._passes()

    def _passes(self) -> Moves[Outcome]:
        navigator, is_first = self._navigator, True
        while True:
            swept = yield from self._pass()
            if isinstance(swept, Outcome):
                return swept
            assert self.record
            is_troubled = any(map(len, (self._obstacles, self._set_aside, navigator.remembered)))
            if swept < FRUITFUL_M2 and not (is_first and is_troubled):
                is_shut_off = is_troubled and largest_patch(self.record)[0] > SHUT_OFF_M2
                if self._has_waited or not is_shut_off:
                    yield from self._come_to_rest()
                    cause = Failure.BLOCKED if is_troubled else Failure.NO_ROOM
                    is_stuck = self._failures >= MAX_FAILURES
                    return outcome_of(self.record, Failure.STUCK if is_stuck else cause)
                self._has_waited, self._earlier = True, no_points()
                yield from navigator.wait(REOPENING_S)
            # What has been in the way twice stays. The rest is looked at again.
            found = self._obstacles
            self._obstacles = found[are_near(found, self._earlier, 2 * SAME_M)]
            self._earlier, self._set_aside = np.vstack((self._earlier, found)), no_points()
            self._failures, is_first = 0, False
            navigator.clear_obstacles()

    def _pass(self) -> Moves[float | Outcome]:
        """Returns the area that it has swept."""
        navigator, before_m2, is_futile = self._navigator, None, False
        while True:
            navigator.set_path(None)
            yield from self._come_to_rest()
            planned = yield from navigator.wait_for(
                navigator.planner.run_job(navigator.situation(), self._job())
            )
            if isinstance(planned, Outcome):
                return planned
            self.record, floor, plan = planned
            before_m2 = self.record.swept_m2 if before_m2 is None else before_m2
            swept_m2, start_m = self.record.swept_m2, navigator.driven_m
            # After a futile round, a new plan would begin with the same strokes again.
            surveys = navigator.planner.map_grows and not is_futile
            is_driven = yield from self._drive(floor, plan.courses, surveys=surveys)
            is_fruitful = self.record.swept_m2 > swept_m2 + FRUITFUL_M2
            is_futile = not is_fruitful and navigator.driven_m - start_m >= SURVEY_M
            has_more = is_fruitful and not plan.is_whole
            if (is_driven and not has_more) or self._failures >= MAX_FAILURES:
                return self.record.swept_m2 - before_m2

    def _job(self) -> Job[tuple[SweepRecord, Floor, SweepPlan] | Outcome]:
        before = self.record.grid() if self.record else self._load()
        obstacles = np.vstack((self._obstacles, self._navigator.remembered))
        return partial(_plan, self._tool, before, obstacles, self._set_aside, self._unreachable)

    def _drive(self, floor: Floor, courses: list[Course], *, surveys: bool) -> Moves[bool]:
        """Returns whether it got to their end. If not, it is time for a new plan."""
        navigator, docks = self._navigator, self._navigator.site.docks
        interval_m = min(max(navigator.driven_m - self._start_m, FIRST_SURVEY_M), SURVEY_M)
        survey_m = navigator.driven_m + interval_m if surveys else math.inf

        def is_outdated() -> bool:
            return navigator.driven_m > survey_m or navigator.site.docks.keys() != docks.keys()

        for course in courses:
            was_blocked = False
            while len(course.points):
                # 1. Get to the course.
                needs_trip = was_blocked or not self._has_straight_way(floor, course.points[0])
                if needs_trip and (yield from self._go_to(course.points[0])):
                    yield from self._on_failure(floor, course)
                    return False

                # 2. Follow it.
                follower = CourseFollower(navigator, floor, course)
                is_done = yield from follower.run(until=is_outdated)
                if is_done or follower.index:
                    self._failures = 0
                if is_done:
                    break
                self._failures += follower.is_stuck
                if is_outdated() or self._failures >= MAX_FAILURES:
                    return False

                # 3. Go round what is in the way. If it is met twice, plan round it.
                last, self._blocked_at = self._blocked_at, navigator.pose
                is_new = self._note_obstacles(NEARBY_M)
                if is_new and last and last.distance_m(navigator.pose) < NEARBY_M:
                    return False
                course = course.after(follower.index)
                skipped = self._first_clear(course)
                if not is_new:
                    self._set_aside = np.vstack((self._set_aside, course.points[:skipped]))
                course, was_blocked = course.after(skipped), True
                if follower.is_stuck:
                    navigator.recoveries += 1
                    yield from back_out(navigator)
        return True

    def _go_to(self, goal: Floats) -> Moves[Failure | None]:
        """A trip would drive onto a foot if its goal were there, so it ends when that is seen."""
        navigator, (x, y) = self._navigator, goal.tolist()
        navigator.set_path(None)
        trip = navigator.go_to(MapPose(x=x, y=y), precise=False)
        berth_m = FOOT_M + navigator.footprint.reach_m
        while not are_near(goal[None], unmapped_pedestals(navigator), berth_m)[0]:
            try:
                yield next(trip)
            except StopIteration as ended:
                return cast(Failure | None, ended.value)
        navigator.is_blocked = False
        return Failure.GOAL_OCCUPIED

    def _has_straight_way(self, floor: Floor, goal: Floats) -> bool:
        line = straight_link(floor, np.array(self._navigator.pose[:2]), goal)
        return (
            line is not None and self._navigator.can_rotate and not self._touching(line[2:]).any()
        )

    def _touching(self, points: Floats) -> Mask:
        navigator = self._navigator
        obstacles = np.vstack((self._unmapped(), navigator.surroundings.points))
        return are_near(points, obstacles, navigator.footprint.reach_m + MARGIN_M / 2)

    def _unmapped(self) -> Floats:
        return np.vstack((self._navigator.obstacles.occupied(), unmapped_feet(self._navigator)))

    def _first_clear(self, course: Course) -> int:
        """The first point beyond the blockage from which the course is clear for a while."""
        least, needed = round(SKIPPED_M / SPACING_M), round(CLEAR_M / SPACING_M)
        touching = self._touching(course.points[: round(4 * NEARBY_M / SPACING_M)])
        first = max(int(touching[: 3 * least].argmax()), least)
        while touching[first : first + needed].any():
            first += 1
        return first

    def _note_obstacles(self, radius_m: float) -> bool:
        """Returns whether any is new."""
        navigator = self._navigator
        points = np.vstack((self._unmapped(), navigator.passages.barriers))
        points = points[np.hypot(*(points - navigator.pose[:2]).T) < radius_m]
        is_new = not are_near(points, self._obstacles, SAME_M).all()
        points = np.vstack((points, _joined_to(points, self._earlier)))
        points = points[~are_near(points, self._obstacles, SAME_M / 4)]
        self._obstacles = np.vstack((self._obstacles, points))
        return is_new

    def _on_failure(self, floor: Floor, course: Course) -> Moves[None]:
        """A trip to a course has failed. Make sure that the next plan does not try it again."""
        navigator, goal = self._navigator, course.points[:1]
        here, (x, y) = np.array(navigator.pose[:2]), goal[0].tolist()
        is_apart = floor.part_at(goal[0]) != floor.part_at(here)
        if is_apart and not are_near(goal, self._unreachable, SAME_M)[0]:
            planning = navigator.plan(MapPose(x=x, y=y), ignore_dynamic=True)
            if (yield from navigator.wait_for(planning)) is Failure.NO_PATH:
                self._unreachable = np.vstack((self._unreachable, goal))
                return
        if self._note_obstacles(math.inf):
            return
        room = floor.room_apart(goal[0], here)
        length_m = SET_ASIDE_M * SET_ASIDE_GROWTH**self._failures
        self._failures += not len(room) or bool(are_near(goal, self._set_aside, SAME_M)[0])
        failed = course.points if len(room) else course.points[: round(length_m / SPACING_M)]
        self._set_aside = np.vstack((self._set_aside, room, failed))

    def _come_to_rest(self) -> Moves[None]:
        navigator = self._navigator
        robot, speed_mps = navigator.settings.robot, abs(navigator.velocity.linear_mps)
        if speed_mps:
            yield from navigator.wait(robot.latency_s + speed_mps / robot.max_accel_mps2)

    def _save(self, record: SweepRecord) -> None:
        self._saved_s = self._navigator.now_s
        if self._file and record.swept_m2 != self._saved_m2:
            self._saved_m2 = record.swept_m2
            try:
                save_swept(self._file, record.grid())
            except OSError as error:
                self._warn(f"cannot store what is swept: {error}")

    def _load(self) -> Grid | None:
        try:
            return load_swept(self._file) if self._file and self._file.exists() else None
        except (OSError, CorruptFileError) as error:
            self._warn(f"sweeping from the start again: {error}")
            return None


def _joined_to(points: Floats, others: Floats) -> Floats:
    """Those of the others that are the same objects: one side in view shows that all is there."""
    joined = np.zeros(len(others), bool)
    while len(points):
        found = are_near(others, points, 2 * SAME_M) & ~joined
        points, joined = others[found], joined | found
    return others[joined]


def _plan(
    tool: Tool,
    before: Grid | None,
    obstacles: Floats,
    set_aside: Floats,
    unreachable: Floats,
    request: PlanRequest,
    layers: Sequence[CostmapLayer],
) -> tuple[SweepRecord, Floor, SweepPlan] | Outcome:
    """On the planning thread."""
    if not (extent := extent_of(request.grid, request.area)):
        return EMPTY_MAP
    if extent.area_m2 > MAX_EXTENT_M2:
        return too_large(extent)
    border_m = request.footprint.reach_m + AROUND_AREA_M if request.area else BORDER_M
    window = Raster(request.grid).window(Box.around(extent, border_m))
    request = replace(request, obstacles=no_points(), stuck_at=no_points(), tries_gaps=False)
    floor = Floor.survey(Costmap(request, layers, window, inflate=False), tool, unreachable)
    record, floor = SweepRecord(floor, before), floor.among(obstacles)
    todo = record.todo.copy()
    tool.erase(todo, floor.grid, floor.walls, set_aside)
    return record, floor, plan_sweep(floor, todo)
