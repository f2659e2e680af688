"""Leaving a dock, which every mission does first."""

from typing import TYPE_CHECKING

from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import Pose2
from qualia_core.missions import Outcome
from qualia_core.state.site import Site
from qualia_runners.docking.failures import DockFailure
from qualia_runners.docking.lane import ROOM_TO_TURN_M, Lane
from qualia_runners.navigation.interfaces import Moves

if TYPE_CHECKING:
    from qualia_runners.navigation.navigator import Navigator

POSE_ERROR_M, POSE_ERROR_RAD = 0.2, 0.5
SEARCHED_M = 0.3  # to the side of a dock, where only the scan can say that the robot is on it
NEARBY_M = 5.0


def dock_at(site: Site, map_from_base: Pose2, footprint: Footprint) -> str | None:
    """The dock that the robot may be on, or half way onto, by its pose in the map."""
    found = []
    for name, dock in site.docks.items():
        if (distance_m := dock.base_pose.distance_m(map_from_base)) < NEARBY_M:
            lane = Lane(dock, footprint)
            x, y, yaw = lane.robot(dock.base_pose, map_from_base)
            is_near_in_x = max(x, -x - lane.clear_m) < POSE_ERROR_M
            if is_near_in_x and abs(y) < SEARCHED_M and abs(yaw) < POSE_ERROR_RAD:
                found.append((distance_m, name))
    return min(found)[1] if found else None


def undock(navigator: "Navigator") -> Moves[Outcome | None]:
    """Returns None at once if the robot is at no dock, or if a command undocks it."""
    name = dock_at(navigator.site, navigator.pose, navigator.footprint)
    if not name or navigator.settings.docking.undock_command:
        return None
    from qualia_runners.docking.manoeuvre import NEAR, Manoeuvre  # it loads scipy

    lane = Lane(navigator.site.docks[name], navigator.footprint)
    manoeuvre = Manoeuvre(navigator, lane)
    if len(lane.shape):
        yield from manoeuvre.find(NEAR, patience_s=1.0)  # failing that, the map's pose will do
    x, y, _ = manoeuvre.robot
    if x < ROOM_TO_TURN_M / 4 - lane.clear_m or abs(y) > POSE_ERROR_M:
        return None
    failure: DockFailure | None = DockFailure.CANNOT_REVERSE
    if lane.sign < 0 or navigator.settings.navigation.max_reverse_mps:
        failure = yield from manoeuvre.leave()
    if failure:
        return Outcome("failed", f"cannot leave the dock {name}: {failure.value}", failure)
    return Outcome("completed", f"left the dock {name}")
