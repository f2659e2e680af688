"""When and where a mission was created, started and ended."""

import math
from collections.abc import Iterable

from qualia_core.geometry.pose import Pose2
from qualia_core.missions import Ending
from qualia_core.rfc3339 import rfc3339
from qualia_core.state.site import Site
from qualia_core.waypoint_results import ResultPose
from qualia_runners.missions.scheduling import Conditions
from qualia_runners.missions.store import StoredMission

NEAR_M = 1.0
_UNSEEN = {"seen_at": None, "seen_pose": None, "seen_near": None}


def stamped(entry: StoredMission, now: Conditions, site: Site, *, is_new: bool) -> StoredMission:
    """A change that is about to be stored, with its time and the robot's pose."""
    at = rfc3339(now.unix_ns) if now.unix_ns else None
    pose = near = None
    if now.pose and all(map(math.isfinite, now.pose)):
        x, y, yaw = (round(float(value), 3) for value in now.pose)
        pose, near = ResultPose(x=x, y=y, yaw=yaw), _place_near(now.pose, site)
    if is_new:
        entry = entry.changed(created_at=at)
    if entry.status == "running" and not entry.started_at:
        entry = entry.changed(started_at=at)
    if entry.is_open:
        return entry.changed(seen_at=at, seen_pose=pose, seen_near=near)
    return entry.changed(ended_at=at, ended_pose=pose, ended_near=near, **_UNSEEN)


def abandoned(open_ones: Iterable[StoredMission], live_run_id: str | None) -> list[StoredMission]:
    """The missions that dead runs left open, ended as of their run's last sign of life."""
    stale = [entry for entry in open_ones if entry.run_id != live_run_id]
    last_of = {entry.run_id: entry for entry in sorted(stale, key=lambda e: e.seen_at or "")}
    return [
        entry.ended("interrupted", "its run ended first", Ending.RUN_ENDED).changed(
            holding=False,
            seeking=False,
            ended_at=last_of[entry.run_id].seen_at,
            ended_pose=last_of[entry.run_id].seen_pose,
            ended_near=last_of[entry.run_id].seen_near,
            **_UNSEEN,
        )
        for entry in stale
    ]


def _place_near(pose: Pose2, site: Site) -> str | None:
    places = ((math.hypot(p.x - pose.x, p.y - pose.y), name) for name, p in site.places.items())
    distance_m, name = min(places, default=(math.inf, ""))
    return name if distance_m <= NEAR_M else None
