"""`follow_path`: drive along a given path, with no planning."""

from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from pydantic import Field, model_validator

from qualia_core.geometry.pose import Floats, wrap
from qualia_core.missions import Outcome, Waypoint
from qualia_core.state.site import Coordinate, MapPose
from qualia_runners.missions.behaviors.base import Behavior, BehaviorRequest
from qualia_runners.navigation.interfaces import Failure, Moves
from qualia_runners.navigation.path import FORWARD, REVERSE
from qualia_runners.navigation.polyline import Polyline, check_length

if TYPE_CHECKING:
    from qualia_runners.navigation.given_trip import GivenTrip

MAX_POINTS = 2000
TOLERANCES_M = 0.01, 0.025, 0.05  # a path is simplified by the first that leaves few enough points
MAX_TURN_RAD = 13.0

Index = Annotated[int, Field(ge=0, strict=True)]
Turn = Annotated[float, Field(ge=-MAX_TURN_RAD, le=MAX_TURN_RAD, strict=True)]


class FollowPathRequest(BehaviorRequest):
    kind: Literal["follow_path"] = "follow_path"
    points: list[tuple[Coordinate, Coordinate]] = Field(min_length=1, max_length=MAX_POINTS)
    """The corners, in the map. Straight lines join them."""
    yaw: Coordinate | None = None
    """The heading at the end."""
    reverse: list[Index] = Field(default=[], max_length=MAX_POINTS)
    """The points that the robot leaves backwards, by their index."""
    turns: list[tuple[Index, Turn]] = Field(default=[], max_length=MAX_POINTS)
    """Where it rotates in place: a point's index, and roughly the signed angle."""

    @classmethod
    def from_poses(cls, poses: Floats) -> "FollowPathRequest":
        """From (n, 3) poses. Raises `ValueError` for an empty, non-finite or too long path."""
        lines = (Polyline.from_poses(poses, tolerance_m) for tolerance_m in TOLERANCES_M)
        if not (line := next((each for each in lines if len(each.points) <= MAX_POINTS), None)):
            raise ValueError(f"the path has over {MAX_POINTS:,} corners")
        return cls(
            points=line.points.round(3).tolist(),
            yaw=round(wrap(float(poses[-1][2])), 4),
            reverse=np.flatnonzero(line.directions == REVERSE).tolist(),
            turns=[(index, round(angle, 2)) for index, angle in line.turns.items()],
        )

    @model_validator(mode="after")
    def _is_a_path(self) -> "FollowPathRequest":
        check_length(np.array(self.points))
        if max([*self.reverse, *dict(self.turns)], default=0) >= len(self.points):
            raise ValueError(f"reverse and turns need indices below {len(self.points)}")
        return self

    @property
    def line(self) -> Polyline:
        directions = np.full(len(self.points), FORWARD)
        directions[self.reverse] = REVERSE
        return Polyline(np.array(self.points, float), directions[:-1], dict(self.turns))

    @property
    def title(self) -> str:
        return f"Follow a {self.line.length_m:.1f} m path to {self.route[0]}"

    @property
    def route(self) -> list[Waypoint]:
        return [Waypoint(x=self.points[-1][0], y=self.points[-1][1], yaw=self.yaw)]

    @property
    def first_goals(self) -> list[Waypoint]:
        return []


class FollowPath(Behavior[FollowPathRequest]):
    request_model = FollowPathRequest
    _trip: "GivenTrip | None" = None

    def run(self) -> Moves[Outcome]:
        line, could_reverse = self.request.line, self.navigator.can_reverse
        outcome = yield from self._follow(line if could_reverse else line.forwards())
        may_not_reverse = could_reverse and not self.navigator.can_reverse
        if outcome.code is Failure.STUCK and self.request.reverse and may_not_reverse:
            outcome = yield from self._follow(line.forwards())
        return outcome

    def distance_left_m(self) -> float:
        if self._trip:
            return self._trip.remaining_m
        return self.request.line.length_m * (1 - self.progress)

    def _follow(self, line: Polyline) -> Moves[Outcome]:
        from qualia_runners.navigation import given_trip  # it loads numba

        # 1. Join the path.
        navigator, request, end = self.navigator, self.request, self.request.route[0]
        done_m = self.progress * line.length_m
        if done_m and not given_trip.rest_of(line, navigator.pose, done_m):  # as after a charge
            [(x, y)] = line.at(np.array([done_m])).tolist()
            yield from navigator.go_to(MapPose(x=x, y=y), precise=False)
        if not (rest := given_trip.rest_of(line, navigator.pose, done_m)):
            return _failed(Failure.NO_PATH)
        if zone := given_trip.zone_across(rest, navigator.site):
            return _failed(Failure.BLOCKED, f"it enters the keep-out zone {zone!r}")

        # 2. Follow it.
        goal = MapPose(x=request.points[-1][0], y=request.points[-1][1], yaw=request.yaw)
        path = rest.sampled(navigator.pose.yaw, request.yaw)
        trip = self._trip = given_trip.GivenTrip(navigator, path, goal)
        moves = trip.run()
        while True:
            self.progress = max(1 - trip.remaining_m / line.length_m, 0) if line.length_m else 0.0
            try:
                yield next(moves)
            except StopIteration as stop:
                failure: Failure | None = stop.value
                break
        if failure:
            return _failed(failure, failure.describe(goal, navigator.pose))
        self.progress = 1.0
        return Outcome("completed", f"arrived at {end}")


def _failed(failure: Failure, why: str = "") -> Outcome:
    why = "the robot is too far from it" if failure is Failure.NO_PATH else why
    return Outcome("failed", f"cannot follow the path: {why}", failure)
