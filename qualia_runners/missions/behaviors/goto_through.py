"""`goto_through`: pass waypoints in turn without stopping, and arrive at the last."""

from concurrent.futures import Future
from typing import Literal

from pydantic import Field

from qualia_core.missions import Outcome, Waypoint
from qualia_core.state.site import MapPose
from qualia_runners.missions.behaviors.base import BehaviorRequest
from qualia_runners.missions.waypoint_follower import WaypointFollower, Waypoints
from qualia_runners.navigation.interfaces import Failure, Moves, Result

PASSED_M = 0.37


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

    def run(self) -> Moves[Outcome]:
        route = self.request.waypoints
        while self.leg < len(route):
            waypoint = route[self.leg]
            is_passed = (goal := self._goal_at(waypoint)) and self._has_passed(goal)
            if not is_passed and (failure := (yield from self.visit(waypoint, len(route)))):
                return Outcome("failed", f"cannot reach {self.explain(waypoint, failure)}", failure)
            self.leg += 1
            self.progress = self.leg / len(route)
        return Outcome("completed", f"arrived at {route[-1]}")

    @property
    def _is_last(self) -> bool:
        return self.leg == len(self.request.waypoints) - 1

    def _has_passed(self, goal: MapPose) -> bool:
        return not self._is_last and goal.errors(self.navigator.pose)[0] < PASSED_M

    def _goal_at(self, waypoint: Waypoint) -> MapPose | None:
        goal = super()._goal_at(waypoint)
        return MapPose(x=goal.x, y=goal.y) if goal and not self._is_last else goal

    def _go_to(self, goal: MapPose) -> Moves[Failure | None]:
        """On passing a waypoint it leaves the path set, to drive on while the next is planned."""
        trip = self.navigator.go_to(goal, precise=self._is_last)
        while not self._has_passed(goal):
            try:
                yield next(trip)
            except StopIteration as end:
                failure: Failure | None = end.value
                return failure
        return None

    def _wait_for(self, plan: Future[Result]) -> Moves[Result]:
        from qualia_runners.navigation.path_follower import PathFollower  # it loads numba

        return PathFollower(self.navigator).drive_until(plan)
