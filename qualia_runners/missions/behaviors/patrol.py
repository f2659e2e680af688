"""`patrol`: visit waypoints in turn, for some laps."""

from functools import cached_property
from typing import Literal

from pydantic import Field, model_validator

from qualia_core.missions import Outcome, Waypoint, name_of
from qualia_runners.missions.behaviors.base import BehaviorRequest
from qualia_runners.missions.waypoint_follower import RETRY_S, TaskWaypoints, WaypointFollower
from qualia_runners.navigation.interfaces import Moves


class PatrolRequest(BehaviorRequest):
    kind: Literal["patrol"] = "patrol"
    waypoints: TaskWaypoints = Field(default=[])
    laps: int = Field(default=1, ge=1, le=1_000_000, strict=True)
    on_blocked: Literal["skip", "wait", "fail"] = "skip"

    @model_validator(mode="after")
    def _has_waypoints(self) -> "PatrolRequest":
        if not self.waypoints:
            raise ValueError("a patrol needs waypoints")
        return self

    @property
    def title(self) -> str:
        return f"Patrol {' → '.join(map(str, self.waypoints))}"

    @property
    def route(self) -> list[Waypoint]:
        return list(self.waypoints)

    @property
    def first_goals(self) -> list[Waypoint]:
        return self.route if self.on_blocked == "skip" else self.route[:1]


class Patrol(WaypointFollower[PatrolRequest]):
    request_model = PatrolRequest
    _skipped_in_a_row, _last_skipped = 0, ""

    @cached_property
    def missed(self) -> dict[int, str]:
        """The failure's code for each waypoint that was not reached, by its index."""
        return {}

    def distance_left_m(self) -> float:
        route = self.request.route
        lap, index = divmod(self.leg, len(route))
        if (laps_left := self.request.laps - lap - 1) < 0:
            return 0.0
        return self._distance_m(route[index:]) + laps_left * self._lines_m([route[-1], *route])

    def run(self) -> Moves[Outcome]:
        route, on_blocked = self.request.waypoints, self.request.on_blocked
        legs = len(route) * self.request.laps
        while self.leg < legs:
            waypoint = route[self.leg % len(route)]
            failure = yield from self.visit(waypoint, legs)
            if failure and failure.is_temporary and on_blocked == "wait":
                yield from self.navigator.wait(RETRY_S)
                continue
            self._skipped_in_a_row = self._skipped_in_a_row + 1 if failure else 0
            if failure:
                self.missed[self.leg % len(route)] = name_of(failure)
                if on_blocked != "skip" or self._skipped_in_a_row == len(route):
                    return self.give_up(waypoint, failure)
                why = self.explain(waypoint, failure)
                self.note_visit("skipped", failure, f"cannot reach {why}")
                self.skipped += 1
                self._last_skipped = f"; the last was {why}"
            else:
                yield from self.arrive(waypoint)
            self.leg += 1
            self.progress = self.leg / legs
        skipped = f", and skipped {self.skipped}{self._last_skipped}" if self.skipped else ""
        return Outcome("completed", f"visited {legs - self.skipped} waypoints{skipped}")
