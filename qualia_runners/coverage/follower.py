"""Follows a course closely: pure pursuit, on points that the scan moves to the right gap.

The navigator's controller would round the corners, and keep away from the walls.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from qualia_core.geometry.pose import REST, Floats, Velocity
from qualia_runners.coverage.contours import tuck_m, turning_m
from qualia_runners.coverage.feet import unmapped_feet
from qualia_runners.coverage.floor import EDGE_GAP_M, TUCKED_M, Floor
from qualia_runners.coverage.planner import Course
from qualia_runners.coverage.tool import SPACING_M, resampled
from qualia_runners.navigation.controllers.pure_pursuit import rotate_in_place
from qualia_runners.navigation.costmap import Mask
from qualia_runners.navigation.interfaces import Moves
from qualia_runners.navigation.path import Path, arc_lengths_m
from qualia_runners.navigation.progress_checker import ProgressChecker
from qualia_runners.safety.collision_checker import MARGIN_M

if TYPE_CHECKING:
    from qualia_runners.navigation.navigator import Navigator

LOOKAHEAD_M, LOOKAHEAD_S = 0.08, 0.3
CHECKED_M = 0.35  # beyond the lookahead and the braking distance
START_ROTATING_RAD, STOP_ROTATING_RAD = 0.9, 0.2
CUSP_RAD, CORNER_RAD = 1.9, 1.0  # the second is for the corner of a room
REACHED_M, MISSED_M = 0.015, 0.12
CREEP_MPS, EDGE_MPS, SPEED_PER_GAP = 0.1, 0.25, 5.0
TURNING, BRAKING = 0.65, 0.5  # the fractions of the robot's limits that the speed profile uses
SMOOTHED, SAME_SURFACE_M = 7, 0.1  # beams that are averaged, if their hits span no more
NOISE_M = 0.04  # an obstacle point this near the averaged hits is one of them
SEEN_M, UNSEEN_GAP_M = 0.1, 0.1  # a wall cell with no hit this near gets this gap
BLENDING = 0.3  # the weight of each scan in where a point is moved to
MAX_PULL_M, MAX_PUSH_M = 0.03, 0.14
STALLED_S, WIDENING_MPS, NARROWING, MAX_WIDENING_M = 1.5, 0.02, 0.02, 0.05
BLOCKED_S, YIELDING_S = 3.0, 20.0
CALM_S = 1.0  # someone who has just stepped aside may step back
FORECAST_S, BERTH_M = np.linspace(0, 2, 9), 0.25

Points = NDArray[np.complexfloating[Any, Any]]


class CourseFollower:
    """It starts with a straight line from the robot to the course."""

    def __init__(self, navigator: "Navigator", floor: Floor, course: Course) -> None:
        self._navigator, self._floor = navigator, floor
        lead = resampled(np.array([navigator.pose[:2], course.points[0]]))[:-1]
        points = np.vstack((lead, course.points))
        self._lead, self._points = len(lead), points @ (1, 1j)
        self._on_edge = np.append(np.zeros(len(lead), bool), course.on_edge)
        self._along_m, self._index = arc_lengths_m(points), 0
        self._bends, self._stops = _bends(self._points, self._on_edge)
        room_m = floor.room_at(points)
        self._is_near_walls = room_m < UNSEEN_GAP_M
        self._tucked_m = (-room_m * self._on_edge).clip(0, tuck_m(navigator.footprint))
        self._shifts, self._is_fitted = np.zeros_like(self._points), np.zeros(len(points), bool)
        self._widened_m, self._is_rotating, self._crossed_s = 0.0, False, -math.inf
        self.is_stuck = False
        self._path = Path.through(np.vstack((points[:-1:3], points[-1])))

    @property
    def index(self) -> int:
        """The point of the course that the robot has reached."""
        return max(self._index - self._lead, 0)

    def run(self, until: Callable[[], bool]) -> Moves[bool]:
        """Returns whether the robot got to the end. If not, it is blocked, or told to stop."""
        navigator = self._navigator
        navigator.set_path(None)
        navigator.own_path = self._path
        progress = ProgressChecker(navigator.pose, navigator.now_s, navigator.turning_s)
        clear_s = alone_s = moved_s = last_s = navigator.now_s
        while not until():
            # 1. Advance, and fit the next stretch to what the lidar sees.
            now_s, velocity = navigator.now_s, navigator.velocity
            pose = navigator.pose @ velocity.over(navigator.settings.robot.latency_s)
            here, before_m = complex(pose.x, pose.y), self._along_m[self._index]
            ahead, gaps_m = self._fitted(self._stretch())
            stop = int(self._stops[self._stops.searchsorted(self._index, "right")])
            count = min(stop - self._index + 1, len(ahead))
            passed = int(np.abs(ahead[: min(count - 1, 8)] - here).argmin())
            to_stop = (ahead[count - 1] - here) * complex(math.cos(pose.yaw), -math.sin(pose.yaw))
            reached_m = MISSED_M / 3 if self._is_rotating else REACHED_M
            is_past = (
                to_stop.real < abs(to_stop.imag)
                and abs(to_stop) < MISSED_M
                and not self._is_rotating
            )
            if stop - self._index - passed <= 3 and (abs(to_stop) < reached_m or is_past):
                self._index = stop
                if stop == len(self._points) - 1:
                    return True
                self._is_rotating = True
                continue
            self._index += passed
            advanced_m = float(self._along_m[self._index] - before_m)

            # 2. Wait for people, and for whatever blocks the course.
            is_blocked, is_yielding = bool(gaps_m[passed:].min() < 0), self._must_yield(ahead)
            if is_blocked or is_yielding:
                progress.reset(navigator.pose, now_s)
                moved_s = now_s
            clear_s = clear_s if is_blocked and not is_yielding else now_s
            alone_s = alone_s if is_yielding or is_blocked else now_s
            progress.update(navigator.pose, now_s, advanced_m)
            is_overdue = now_s - clear_s > BLOCKED_S or now_s - alone_s > YIELDING_S
            self.is_stuck = progress.is_stuck
            if is_overdue or self.is_stuck:
                return False

            # 3. Keep further off a wall for as long as the guard holds the robot back.
            if advanced_m or self._is_rotating:
                moved_s = now_s
            self._widened_m += WIDENING_MPS * (now_s - last_s) * (now_s - moved_s > STALLED_S)
            self._widened_m = min(max(self._widened_m - NARROWING * advanced_m, 0), MAX_WIDENING_M)
            last_s = now_s

            # 4. Steer.
            local = (ahead[passed:count] - here) * complex(math.cos(pose.yaw), -math.sin(pose.yaw))
            yield REST if is_blocked or is_yielding else self._pursue(local, gaps_m[passed:])
        return False

    @property
    def _lookahead_m(self) -> float:
        navigator = self._navigator
        lookahead_s = LOOKAHEAD_S + navigator.settings.robot.latency_s
        # Close along a wall, a sharp correction would swing its tail.
        is_tucked = self._tucked_m[self._index] > TUCKED_M
        least_m = navigator.footprint.reach_m if is_tucked else LOOKAHEAD_M
        return least_m + lookahead_s * abs(navigator.velocity.linear_mps)

    def _stretch(self) -> slice:
        navigator = self._navigator
        braking_m = navigator.velocity.linear_mps**2 / navigator.settings.robot.max_accel_mps2
        count = math.ceil((self._lookahead_m + braking_m + CHECKED_M) / SPACING_M)
        return slice(self._index, self._index + count)

    def _pursue(self, local: Points, gaps_m: Floats) -> Velocity:
        """`local` is the course as far as the next stop, in the base's frame."""
        robot, distances_m = self._navigator.settings.robot, np.abs(local)
        beyond = np.flatnonzero(distances_m >= self._lookahead_m)
        carrot = complex(local[beyond[0] if len(beyond) else -1])
        error = math.atan2(carrot.imag, carrot.real)
        limit = STOP_ROTATING_RAD if self._is_rotating else START_ROTATING_RAD
        self._is_rotating = abs(error) > limit
        if self._is_rotating:
            return rotate_in_place(error, robot)

        stretch = slice(self._index, self._index + len(local))
        speeds_mps = np.minimum(
            TURNING * robot.max_turn_radps / self._bends[stretch],
            EDGE_MPS + SPEED_PER_GAP * (gaps_m[: len(local)] - EDGE_GAP_M).clip(min=0),
        )
        braking_m = (distances_m - LOOKAHEAD_M).clip(min=0)
        squares = speeds_mps**2 + 2 * BRAKING * robot.max_accel_mps2 * braking_m
        curvature = 2 * carrot.imag / max(abs(carrot) ** 2, LOOKAHEAD_M**2)
        top_mps = min(robot.max_speed_mps, self._navigator.speed_limit.mps)
        speed = min(max(math.sqrt(squares.min()), CREEP_MPS), top_mps)
        speed = min(speed, TURNING * robot.max_turn_radps / max(abs(curvature), 1e-6))
        return Velocity(speed, speed * curvature)

    def _fitted(self, stretch: slice) -> tuple[Points, Floats]:
        """The points, each moved to keep its gap, and those gaps. Negative where none can."""
        planned, reach_m = self._points[stretch], turning_m(self._navigator.footprint)
        tucked_m = self._tucked_m[stretch]
        obstacles, extras_m = self._obstacles(planned, bool(self._is_near_walls[stretch].any()))
        if not len(obstacles):
            return planned, np.full(len(planned), math.inf)
        points, rows, wanted_m = planned, np.arange(len(planned)), EDGE_GAP_M + self._widened_m
        for round_ in range(5):
            offsets = points[:, None] - obstacles
            distances_m = np.abs(offsets)
            nearest = (distances_m - extras_m).argmin(axis=1)
            distance_m = distances_m[rows, nearest]
            gaps_m = distance_m - extras_m[nearest] - reach_m + tucked_m
            shifts_m = (wanted_m - gaps_m).clip(min=0) * (0.5 if round_ == 3 else 1)
            if round_ == 0:
                is_pulled = self._on_edge[stretch] & (gaps_m < wanted_m + 3 * MAX_PULL_M)
                shifts_m -= is_pulled * (gaps_m - wanted_m).clip(0, MAX_PULL_M)
            if round_ == 4 or np.abs(shifts_m).max() < 0.002:
                break
            points = points + offsets[rows, nearest] * (shifts_m / np.maximum(distance_m, 1e-6))
        most_m = np.where(tucked_m > TUCKED_M, MAX_PUSH_M / 2, MAX_PUSH_M)  # it cannot swerve
        is_shut = (gaps_m < MARGIN_M / 2) | (np.abs(points - planned) > most_m)
        is_shut[: max(self._lead - stretch.start, 0)][:3] = False  # it may start too near
        shifts = self._shifts[stretch]
        shifts += np.where(self._is_fitted[stretch], BLENDING, 1) * (points - planned - shifts)
        self._is_fitted[stretch] = True
        return planned + shifts, np.where(is_shut, -1.0, gaps_m.clip(min=0))

    def _obstacles(self, planned: Points, is_near_walls: bool) -> tuple[Points, Floats]:
        """The points near a stretch, and how much more than the usual gap each one needs."""
        navigator, middle = self._navigator, planned[len(planned) // 2]
        reach_m = turning_m(navigator.footprint) + MAX_PUSH_M + EDGE_GAP_M
        radius_m = float(np.abs(planned - middle).max()) + reach_m
        known = np.vstack((navigator.surroundings.points, unmapped_feet(navigator))) @ (1, 1j)
        known = known[np.abs(known - middle) < radius_m]
        seen, scan = known[:0], navigator.surroundings.scan
        if len(known) and scan:
            seen = navigator.pose.apply(scan.hits) @ (1, 1j)
            seen = _averaged(seen[np.abs(seen - middle) < radius_m])
            seen = np.append(seen, known[~_are_near(known, seen, NOISE_M)])
        unseen = self._wall_cells(middle, radius_m) if is_near_walls else known[:0]
        unseen = unseen[~_are_near(unseen, seen, SEEN_M)]
        extras_m = np.repeat([0, UNSEEN_GAP_M - EDGE_GAP_M], [len(seen), len(unseen)])
        return np.append(seen, unseen), extras_m

    def _wall_cells(self, middle: complex, radius_m: float) -> Points:
        floor, grid = self._floor, self._floor.grid
        corners = np.array([middle.real, middle.imag]) + np.array([[-radius_m], [radius_m]])
        (bottom, top), (left, right) = np.maximum(grid.index(corners), 0)
        rows, columns = np.nonzero(floor.faces[bottom : top + 1, left : right + 1])
        cells: Points = grid.centres(rows + bottom, columns + left) @ (1, 1j)
        return cells

    def _must_yield(self, ahead: Points) -> bool:
        """Whether someone is, or just was, about to cross. One who follows is left behind."""
        navigator = self._navigator
        here = complex(*navigator.pose[:2])
        for each in navigator.moving:
            track = complex(*each.position) + complex(*each.velocity) * FORECAST_S
            berth_m = navigator.footprint.reach_m + each.radius_m + BERTH_M
            is_behind = ((track - here) * np.conj(ahead[-1] - here)).real < 0
            if _are_near(track[~is_behind], ahead, berth_m).any():
                self._crossed_s = navigator.now_s
        return navigator.now_s - self._crossed_s < CALM_S


def _bends(points: Points, on_edge: Mask) -> tuple[Floats, NDArray[np.intp]]:
    """The curvature at each point, and the points at which to stop and turn, with the last.

    A bend counts for a little way beyond itself, or the robot would speed up and swing wide.
    """
    padded = np.pad(points, 3, "edge")
    turns = np.abs(np.angle((padded[6:] - points) * np.conj(points - padded[:-6])))
    turns[0] = 0
    is_peak = (turns >= np.roll(turns, 1)) & (turns > np.roll(turns, -1))
    is_sharp = turns > np.where(on_edge, CORNER_RAD, CUSP_RAD)
    stops = np.union1d(np.flatnonzero(is_peak & is_sharp), [len(points) - 1])
    bends = ndimage.maximum_filter1d(turns, 5, origin=2) / (3 * SPACING_M) + 1e-6
    bends[stops] = math.inf
    return bends, stops


def _averaged(hits: Points) -> Points:
    """Each with its neighbours on the same surface, which takes out most of the noise."""
    if len(hits) < SMOOTHED:
        return hits
    padded = np.pad(hits, SMOOTHED // 2, "edge")
    means = np.convolve(padded, np.ones(SMOOTHED) / SMOOTHED, "valid")
    spans_m = np.abs(padded[SMOOTHED - 1 :] - padded[: 1 - SMOOTHED])
    return np.where((spans_m < SAME_SURFACE_M) & (np.abs(means - hits) < NOISE_M), means, hits)


def _are_near(points: Points, others: Points, radius_m: float) -> Mask:
    near: Mask = np.abs(points[:, None] - others).min(axis=1, initial=math.inf) < radius_m
    return near
