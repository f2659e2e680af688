"""Follows a path that someone else planned, a stretch at a time, and never plans another."""

import math
from typing import TYPE_CHECKING

import numpy as np

from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.state.site import MapPose, Site
from qualia_runners.navigation.arrival import Arrival
from qualia_runners.navigation.controllers.mppi.lethal_cells import LethalCells
from qualia_runners.navigation.interfaces import Failure, Moves
from qualia_runners.navigation.path import STILL_M, Path
from qualia_runners.navigation.path_follower import PathFollower
from qualia_runners.navigation.path_tracker import CHECKED_M
from qualia_runners.navigation.polyline import Polyline

if TYPE_CHECKING:
    from qualia_runners.navigation.navigator import Navigator

MAX_OFF_PATH_M = 2.0
ON_PATH_M = 0.15  # from further off, the robot first drives straight to the path
STEP_M, RECEDING_M, AS_NEAR_M = 0.02, 0.1, 0.3  # in finding where to join it
STRETCH_M, RENEWED_M, RENEWED_S = 18.0, 9.0, 2.0
HAIRPIN_RAD, HAIRPIN_M = 2.2, 0.35  # so much turning, within this on either side of a point
SWERVES_M = 0.12, -0.12, 0.24, -0.24
BLOCKED_TIMEOUT_S = 10.0


def rest_of(line: Polyline, pose: Pose2, done_m: float) -> Polyline | None:
    """From the robot onto a path and to its end. None if the robot is too far from it.

    It joins the pass that is nearest to `done_m` along, so that it skips no part of a loop.
    """
    along_m = np.append(np.arange(0, line.length_m, STEP_M), line.length_m)
    off_m = np.hypot(*(line.at(along_m) - pose[:2]).T)
    if off_m.min() > MAX_OFF_PATH_M:
        return None
    start = int(np.abs(along_m - done_m).argmin())
    if off_m[start] > MAX_OFF_PATH_M:
        near = np.flatnonzero(off_m < off_m.min() + AS_NEAR_M)
        start = int(near[np.abs(near - start).argmin()])
    ahead, behind = start + _first_minimum(off_m[start:]), start - _first_minimum(off_m[start::-1])
    join = behind if off_m[behind] < off_m[ahead] - ON_PATH_M else ahead
    rest = line.after(float(along_m[join]))
    return rest.led_from(np.array(pose[:2])) if off_m[join] > ON_PATH_M else rest


def zone_across(line: Polyline, site: Site) -> str | None:
    """The name of a keep-out zone that a path enters."""
    import shapely

    track = shapely.LineString(np.vstack((line.points, line.points[-1])))
    for name, zone in site.zones.items():
        if any(track.intersects(shapely.LinearRing(ring)) for ring in zone.region.rings):
            return name
    return site.zone_at(*line.points[0].tolist())


class GivenTrip(PathFollower):
    """A stretch never goes beyond a hairpin, since a controller would cut across that."""

    def __init__(self, navigator: "Navigator", path: Path, goal: MapPose) -> None:
        super().__init__(navigator)
        self._path, self._goal = path, goal
        self._index = 0  # the point that the robot has reached
        self._stops = [0, *_hairpins(path), len(path.points) - 1]  # from the last that it passed
        self._first = self._next_first = 0  # of the navigator's stretch, and of the next
        self._planned_s, self._map_count = -math.inf, 0
        self._lethal = LethalCells(CHECKED_M + navigator.footprint.reach_m)

    @property
    def remaining_m(self) -> float:
        return self._path.length_m - float(self._path.along_m[self._index])

    def run(self) -> Moves[Failure | None]:
        navigator = self._navigator
        navigator.set_path(None)
        failure = yield from self._follow()
        navigator.is_blocked = False
        if not failure and navigator.path:
            failure = yield from Arrival(navigator, navigator.path, self._goal).run()
        navigator.set_path(None)
        return failure

    def _follow(self) -> Moves[Failure | None]:
        navigator = self._navigator
        while True:
            # 1. Advance along the path.
            self._renew_stretch()
            advanced_m = self._advance()
            if tracker := navigator.tracker:
                self._index = self._first + tracker.index
                if self._reaches_stop(tracker.path) and self._is_near_end(tracker):
                    if len(self._stops) == 2:
                        return None
                    del self._stops[0]
                    self._index, self._planning = self._stops[0], None
                    navigator.set_path(None)
                    continue
                if math.dist(navigator.pose[:2], self._path.points[self._index]) > MAX_OFF_PATH_M:
                    return Failure.NO_PATH
                # 2. Let a controller that can swerve pass what only just blocks the path.
                if navigator.is_blocked and navigator.controller.avoids_obstacles:
                    blockers = self._blockers()
                    beside_m = (tracker.clear_for_m(blockers, left_m) for left_m in SWERVES_M)
                    self._clear_m = max(self._clear_m, *beside_m)

            # 3. Check the progress, and run the controller.
            failure = self._check_progress(advanced_m)
            if navigator.is_blocked:
                self._progress.reset(navigator.pose, navigator.now_s)
                if navigator.now_s - max(self._advanced_s, self._clear_s) > BLOCKED_TIMEOUT_S:
                    return Failure.BLOCKED
            elif failure or navigator.is_alarmed:
                return failure or Failure.STUCK
            yield self._control()

    def _blockers(self) -> Floats:
        """The path has not been checked against zones, layers and walls that are out of sight."""
        navigator = self._navigator
        assert navigator.tracker
        lethal = self._lethal.near(navigator.tracker.plan.costmap, navigator.pose)
        return np.vstack((super()._blockers(), lethal))

    def _reaches_stop(self, stretch: Path) -> bool:
        return self._first + len(stretch.points) > self._stops[1]

    def _renew_stretch(self) -> None:
        """The robot drives on while the next stretch's costmap is built."""
        navigator, path = self._navigator, self._path
        if not self._planning and self._is_stretch_due():
            first = self._next_first = max(self._index - 1, self._stops[0])
            beyond = int(path.along_m.searchsorted(path.along_m[first] + STRETCH_M))
            part = slice(first, min(beyond, self._stops[1] + 1))
            stretch = Path(path.points[part], path.yaws[part], path.directions[part])
            self._planning = navigator.planner.adopt(navigator.situation(), stretch)
            self._planned_s, self._map_count = navigator.now_s, navigator.planner.map_count
        if self._planning and self._planning.done():
            navigator.set_path(self._planning.result())
            assert navigator.tracker
            self._planning, self._first = None, self._next_first
            navigator.tracker.index = self._index - self._first

    def _is_stretch_due(self) -> bool:
        navigator, tracker = self._navigator, self._navigator.tracker
        if not tracker:
            return True
        if tracker.remaining_m < RENEWED_M and not self._reaches_stop(tracker.path):
            return True
        is_outdated = navigator.is_blocked or navigator.planner.map_count != self._map_count
        return is_outdated and navigator.now_s - self._planned_s > RENEWED_S


def _hairpins(path: Path) -> list[int]:
    """The points at which a path doubles back. Its first and last rotations do not count."""
    along_m, yaws = path.along_m, np.unwrap(path.yaws)
    first = int(along_m.searchsorted(STILL_M)) - 1
    last = max(path.arrival_index, first)
    before, after = (
        along_m.searchsorted(along_m + side * HAIRPIN_M).clip(first, last) for side in (-1, 1)
    )
    is_sharp = np.abs(yaws[after] - yaws[before]) > HAIRPIN_RAD
    # At the tip, as much of the turn lies behind as ahead.
    is_past_half = np.abs(yaws - yaws[before]) >= np.abs(yaws[after] - yaws)
    tips = 1 + np.flatnonzero(is_sharp[1:] & is_past_half[1:] & ~is_past_half[:-1])
    return [
        tip for tip in np.unique(along_m.searchsorted(along_m[tips])).tolist() if first < tip < last
    ]


def _first_minimum(distances_m: Floats) -> int:
    """The index of the least distance, before they have clearly begun to grow."""
    receding = np.flatnonzero(distances_m > np.minimum.accumulate(distances_m) + RECEDING_M)
    first = distances_m[: receding[0]] if len(receding) else distances_m
    return int((first < first.min() + STEP_M).argmax())
