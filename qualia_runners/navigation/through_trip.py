"""Rounds waypoints at speed: before the path ends at one, the way to the next is joined on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from qualia_core.geometry.pose import Pose2, wrap
from qualia_core.state.site import MapPose
from qualia_runners.navigation.interfaces import Failure, Moves
from qualia_runners.navigation.path import Path
from qualia_runners.navigation.path_follower import PathFollower
from qualia_runners.navigation.path_tracker import PathTracker
from qualia_runners.navigation.plan import Plan
from qualia_runners.navigation.tolerances import PASSED_M

if TYPE_CHECKING:
    from qualia_runners.navigation.navigator import Navigator

AHEAD_M, AHEAD_S = 1.0, 1.5  # how much path it keeps ahead of the robot
SAME_PLACE_M = 0.2  # a waypoint this near the path's end needs no plan of its own
MAX_TURN_RAD, TURN_M = 1.9, 0.4  # a controller would cut a sharper corner by too much
ROUNDED_M = 0.3  # beyond a waypoint


def needs_next_leg(navigator: "Navigator") -> bool:
    return navigator.remaining_m < AHEAD_M + AHEAD_S * navigator.settings.robot.max_speed_mps


class ThroughTrip(PathFollower):
    """The navigator's path must lead to the first goal. The last goal is never passed."""

    def __init__(self, navigator: "Navigator", goals: Sequence[MapPose]) -> None:
        super().__init__(navigator)
        self.passed = 0
        self._goals, self._may_join = goals, True
        self._to_end_m = [0.0]  # from each goal that the path reaches

    @property
    def reached(self) -> int:
        """How many of the goals the path leads to."""
        return len(self._to_end_m)

    def run(self) -> Moves[None]:
        """It ends where an ordinary trip can take over, or must: it never replans or recovers."""
        navigator = self._navigator
        while navigator.tracker:
            self._join_next_leg(navigator.tracker)
            advanced_m, tracker = self._advance(), navigator.tracker
            self._count_passed(tracker)
            if navigator.is_blocked or self._check_progress(advanced_m) or self._is_over(tracker):
                return
            yield self._control()

    def _count_passed(self, tracker: PathTracker) -> None:
        for index in range(self.passed, min(self.reached, len(self._goals) - 1)):
            is_near = self._goals[index].errors(self._navigator.pose)[0] < PASSED_M
            if not (is_near or tracker.remaining_m < self._to_end_m[index]):
                return
            self.passed += 1

    def _is_over(self, tracker: PathTracker) -> bool:
        reached = self.reached
        if self._is_near_end(tracker) or (self.passed == reached and not self._may_join):
            return True
        is_on_last_leg = reached > 1 and tracker.remaining_m < self._to_end_m[-2] - ROUNDED_M
        return is_on_last_leg and not self._is_leg_due()

    def _is_leg_due(self) -> bool:
        return self.reached < len(self._goals) and needs_next_leg(self._navigator)

    def _join_next_leg(self, tracker: PathTracker) -> None:
        navigator, path = self._navigator, tracker.path
        end = Pose2(*np.append(path.points[-1], path.yaws[-1]).tolist())
        while self._may_join and not self._planning and self._is_leg_due():
            goal = self._goals[self.reached]
            if goal is not self._goals[-1] and goal.errors(end)[0] < SAME_PLACE_M:
                self._to_end_m.append(0.0)
            else:
                situation = replace(navigator.situation(), start=end)
                self._planning = navigator.planner.plan(situation, goal)
        if self._planning and self._planning.done():
            leg, self._planning = self._planning.result(), None
            if isinstance(leg, Failure) or _doubles_back(path, leg.path):
                self._may_join = False
                return
            self._to_end_m = [*(each + leg.path.length_m for each in self._to_end_m), 0.0]
            navigator.set_path(_joined(tracker, leg))


def _doubles_back(path: Path, leg: Path) -> bool:
    before = path.yaws[path.along_m.searchsorted(path.length_m - TURN_M)]
    after = leg.yaws[min(int(leg.along_m.searchsorted(TURN_M)), max(leg.arrival_index - 1, 0))]
    return bool(abs(wrap(after - before)) > MAX_TURN_RAD)


def _joined(tracker: PathTracker, leg: Plan) -> Plan:
    old, new, rest = tracker.path, leg.path, slice(tracker.index, -1)
    path = Path(
        np.vstack((old.points[rest], new.points)),
        np.append(old.yaws[rest], new.yaws),
        np.append(old.directions[rest], new.directions),
    )
    return replace(leg, path=path, valid_m=tracker.remaining_m + leg.valid_m)
