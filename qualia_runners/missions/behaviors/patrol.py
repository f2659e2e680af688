"""`patrol`: visit waypoints in turn, for some laps."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from qualia_core.missions import Outcome, Waypoint
from qualia_runners.missions.behaviors.base import BehaviorRequest
from qualia_runners.missions.waypoint_follower import RETRY_S, WaypointFollower
from qualia_runners.navigation.interfaces import Moves

MAX_WAYPOINTS = 200


def _expand_shorthand(waypoint: object) -> object:
    if isinstance(waypoint, list) and len(waypoint) in (2, 3):
        return dict(zip(("x", "y", "yaw"), waypoint, strict=False))
    return {"place": waypoint} if isinstance(waypoint, str) else waypoint


class PatrolRequest(BehaviorRequest):
    kind: Literal["patrol"] = "patrol"
    waypoints: list[Annotated[Waypoint, BeforeValidator(_expand_shorthand)]] = Field(
        default=[], max_length=MAX_WAYPOINTS
    )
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
        return self.waypoints

    @property
    def first_goals(self) -> list[Waypoint]:
        return self.waypoints if self.on_blocked == "skip" else self.waypoints[:1]


class Patrol(WaypointFollower[PatrolRequest]):
    request_model = PatrolRequest
    _skipped_in_a_row, _last_skipped = 0, ""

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
                why = self.explain(waypoint, failure)
                if on_blocked != "skip" or self._skipped_in_a_row == len(route):
                    return Outcome("failed", f"cannot reach {why}", failure)
                self.skipped += 1
                self._last_skipped = f"; the last was {why}"
            self.leg += 1
            self.progress = self.leg / legs
        skipped = f", and skipped {self.skipped}{self._last_skipped}" if self.skipped else ""
        return Outcome("completed", f"visited {legs - self.skipped} waypoints{skipped}")
