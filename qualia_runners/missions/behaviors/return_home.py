"""`return_home`: drive to the place called `home`."""

from typing import Literal

from qualia_core.missions import Waypoint
from qualia_core.state.site import HOME
from qualia_runners.missions.behaviors.base import BehaviorRequest
from qualia_runners.missions.waypoint_follower import WaypointFollower


class ReturnHomeRequest(BehaviorRequest):
    kind: Literal["return_home"] = "return_home"

    @property
    def route(self) -> list[Waypoint]:
        return [Waypoint(place=HOME)]


class ReturnHome(WaypointFollower[ReturnHomeRequest]):
    request_model = ReturnHomeRequest
