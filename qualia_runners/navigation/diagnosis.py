"""Tells a goal that the map rules out from one that something holds up for now."""

import math
from typing import TYPE_CHECKING

from qualia_core.state.site import MapPose
from qualia_runners.navigation.interfaces import Failure, Moves
from qualia_runners.navigation.path_tracker import PathTracker
from qualia_runners.navigation.plan import Plan

if TYPE_CHECKING:
    from qualia_runners.navigation.navigator import Navigator


def diagnose(
    navigator: "Navigator", goal: MapPose, failure: Failure | None
) -> Moves[Failure | None]:
    """The cause of a failure, from a plan that leaves out whatever may move."""
    if failure not in (Failure.BLOCKED, Failure.NO_ROOM):
        return failure
    at_best = yield from navigator.wait_for(navigator.plan(goal, ignore_dynamic=True))
    if isinstance(at_best, Failure):
        return at_best
    short_m = math.dist(at_best.path.points[-1], (goal.x, goal.y))
    has_room = short_m <= navigator.settings.navigation.xy_goal_tolerance_m
    return Failure.GOAL_OCCUPIED if has_room and failure is Failure.NO_ROOM else failure


def is_clear_in_scan(navigator: "Navigator", at_best: Plan) -> bool:
    """Whether the way is shut only by remembered points, which the lidar does not hit now."""
    if not navigator.scan:
        return False
    tracker, hits = PathTracker(at_best), navigator.pose.apply(navigator.scan.hits)
    is_shut = tracker.clear_for_m(navigator.surroundings.points) < math.inf
    return is_shut and tracker.clear_for_m(hits) == math.inf
