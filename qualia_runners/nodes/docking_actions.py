"""Nav2's `dock_robot` and `undock_robot`: their goals as missions, and missions as feedback."""

import math
from typing import Any

from qualia_core.geometry.pose import Pose2
from qualia_core.state.site import Site
from qualia_ros import convert
from qualia_ros.nav2.frames import FrameLookup
from qualia_ros.nav2.results import GoalError
from qualia_ros.tasks import Steps
from qualia_runners.docking.failures import DockFailure
from qualia_runners.missions.behaviors.dock import DockRequest, Stage
from qualia_runners.missions.behaviors.undock import UndockRequest
from qualia_runners.missions.store import StoredMission

NO_DOCK, NOT_STAGED = DockFailure.NO_DOCK.name.lower(), DockFailure.STAGING_FAILED.name.lower()
SAME_DOCK_M = 0.6  # a client may give the pose of the dock, or that of the docked robot
STAGED_M = 1.5
DOCKING_S = 180.0  # beyond `max_staging_time`, for both attempts
RETRY = 5


def dock_request(goal: Any, site: Site, robot: Pose2, frames: FrameLookup) -> Steps[DockRequest]:
    """`dock_type` is ignored: the dock's own shape has been learned."""
    name, known = goal.dock_id, ", ".join(site.docks) or "none"
    if not goal.use_dock_id:
        [(x, y, _)] = (yield from frames.in_map([goal.dock_pose])).tolist()
        gaps = [(dock.base_pose.distance_m(Pose2(x, y)), n) for n, dock in site.docks.items()]
        gap_m, name = min(gaps, default=(math.inf, ""))
        if gap_m > SAME_DOCK_M:
            raise GoalError(NO_DOCK, f"no dock has been learned at that pose; known: {known}")
    if not site.docks or (name and name not in site.docks):
        raise GoalError(NO_DOCK, f"there is no dock {name!r:.200}; known: {known}")
    if not goal.navigate_to_staging_pose:
        docks = [site.docks[name]] if name else site.docks.values()
        if min(dock.base_pose.distance_m(robot) for dock in docks) > STAGED_M:
            raise GoalError(
                NOT_STAGED, "the robot is not in front of the dock, and may not go there"
            )
    limit_s = goal.max_staging_time + DOCKING_S if 0 < goal.max_staging_time < math.inf else None
    return DockRequest(dock=name or None, timeout_s=limit_s)


def undock_request(goal: Any) -> Steps[UndockRequest]:
    yield from ()
    limit_s = goal.max_undocking_time
    return UndockRequest(timeout_s=limit_s if 0 < limit_s < math.inf else None)


def dock_feedback(mission: StoredMission) -> dict[str, Any]:
    retries, stage = divmod(mission.leg, len(Stage))
    return {
        "state": RETRY if retries and stage == Stage.STAGING else stage + 1,
        "docking_time": convert.duration(mission.elapsed_s),
        "num_retries": retries,
    }
