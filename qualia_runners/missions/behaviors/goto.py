"""`goto`: drive to a place, or to a point in the map."""

from typing import Literal

from qualia_core.missions import Waypoint
from qualia_core.waypoint_tasks import TaskWaypoint
from qualia_runners.missions.behaviors.base import BehaviorRequest
from qualia_runners.missions.waypoint_follower import WaypointFollower


class GotoRequest(BehaviorRequest, TaskWaypoint):
    kind: Literal["goto"] = "goto"

    @property
    def title(self) -> str:
        return f"Go to {self.route[0]}"

    @property
    def route(self) -> list[Waypoint]:
        return [TaskWaypoint(place=self.place, x=self.x, y=self.y, yaw=self.yaw, tasks=self.tasks)]


class Goto(WaypointFollower[GotoRequest]):
    request_model = GotoRequest
