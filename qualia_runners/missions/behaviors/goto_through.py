"""`goto_through`: pass waypoints in turn without stopping, and arrive at the last."""

from concurrent.futures import Future
from itertools import takewhile
from typing import Literal

from pydantic import Field

from qualia_core.missions import Outcome, Waypoint
from qualia_core.state.site import MapPose
from qualia_runners.missions.behaviors.base import BehaviorRequest
from qualia_runners.missions.waypoint_follower import WaypointFollower, Waypoints
from qualia_runners.navigation.interfaces import Failure, Moves, Result
from qualia_runners.navigation.tolerances import PASSED_M


class GotoThroughRequest(BehaviorRequest):
    kind: Literal["goto_through"] = "goto_through"
    waypoints: Waypoints = Field(min_length=1)

    @property
    def title(self) -> str:
        *others, last = self.waypoints
        via = f"{len(others)} waypoints" if len(others) > 2 else " and ".join(map(str, others))
        return f"Go to {last}" + (f" through {via}" if others else "")

    @property
    def route(self) -> list[Waypoint]:
        return self.waypoints


class GotoThrough(WaypointFollower[GotoThroughRequest]):
    request_model = GotoThroughRequest
    _rounded_leg = -1  # the last at which it has tried to join on the next
    _path_end = 0  # the waypoint at which the joined path ends

    def run(self) -> Moves[Outcome]:
        route = self.request.waypoints
        while self.leg < len(route):
            waypoint = route[self.leg]
            if (goal := self._goal_at(waypoint)) and self._has_passed(goal):
                self._pass_to(self.leg + 1)
            elif failure := (yield from self.visit(waypoint, len(route))):
                return self.give_up(waypoint, failure)
            elif self._is_time_to_round():
                yield from self._round()
            else:
                self._pass_to(self.leg + 1)
        self.progress = 1.0
        return Outcome("completed", f"arrived at {route[-1]}")

    @property
    def _is_last(self) -> bool:
        return self.leg == len(self.request.waypoints) - 1

    def _has_passed(self, goal: MapPose) -> bool:
        return not self._is_last and goal.errors(self.navigator.pose)[0] < PASSED_M

    def _is_time_to_round(self) -> bool:
        from qualia_runners.navigation.through_trip import needs_next_leg  # it loads numba

        is_ruled_out = self._is_last or self.leg == self._rounded_leg or self.navigator.is_blocked
        return not is_ruled_out and needs_next_leg(self.navigator)

    def _round(self) -> Moves[None]:
        from qualia_runners.navigation.through_trip import ThroughTrip

        route, first = self.request.waypoints, self.leg
        poses = takewhile(bool, (each.resolve(self.navigator.site) for each in route[first:]))
        goals = [pose for pose in poses if pose]
        goals[:-1] = [MapPose(x=goal.x, y=goal.y) for goal in goals[:-1]]
        trip, self._rounded_leg = ThroughTrip(self.navigator, goals), first
        for command in trip.run():
            self._pass_to(first + trip.passed)
            self._path_end = first + trip.reached - 1
            self.progress = max(self.progress, self.leg / len(route))
            yield command
        self._pass_to(first + trip.passed)

    def _pass_to(self, leg: int) -> None:
        while self.leg < leg:
            self.note_visit()
            self.leg += 1

    def _goal_at(self, waypoint: Waypoint) -> MapPose | None:
        goal = super()._goal_at(waypoint)
        return MapPose(x=goal.x, y=goal.y) if goal and not self._is_last else goal

    def _go_to(self, goal: MapPose) -> Moves[Failure | None]:
        """Short of a waypoint on the way, it ends with the path still set."""
        trip, self._path_end = self.navigator.go_to(goal, precise=self._is_last), self.leg
        while not (self._has_passed(goal) or self._is_time_to_round()):
            try:
                yield next(trip)
            except StopIteration as end:
                failure: Failure | None = end.value
                return failure
        return None

    def _wait_for(self, plan: Future[Result]) -> Moves[Result]:
        from qualia_runners.navigation.path_follower import PathFollower

        return PathFollower(self.navigator).drive_until(plan)

    def distance_left_m(self) -> float:
        """While the robot rounds a waypoint, its path already leads to a later one."""
        if self.navigator.tracker and self._path_end > self.leg:
            later = self.request.waypoints[self._path_end :]
            return self.navigator.remaining_m + self._lines_m(later)
        return super().distance_left_m()
