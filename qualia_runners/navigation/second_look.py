"""Goes to look at what shuts the way, where only that can show it to be open."""

import math
from typing import TYPE_CHECKING

import numpy as np

from qualia_core.geometry.grid import FREE
from qualia_core.geometry.pose import Floats
from qualia_core.state.site import MapPose
from qualia_runners.navigation.interfaces import Failure, Moves
from qualia_runners.navigation.plan import Plan
from qualia_runners.navigation.speckle_filter import are_near
from qualia_runners.navigation.tolerances import MARGIN_M
from qualia_runners.navigation.trip import Trip

if TYPE_CHECKING:
    from qualia_runners.navigation.navigator import Navigator

VIEW_M = 0.9  # from the robot's outline
FAR_SHORT_M = 0.2  # of the sources' range
CLOSE_M = 0.2  # from the robot's outline
LOOK_S = 1.5
SWEEP = math.radians(20)


def blocker_of(navigator: "Navigator", goal: MapPose) -> Moves[tuple[Floats, Floats] | None]:
    """The first remembered point on the way that there would be without them, and that way."""
    if not len(remembered := navigator.remembered):
        return None
    situation = navigator.situation(ignore_dynamic=True)
    as_it_is = yield from navigator.wait_for(navigator.planner.plan(situation, goal))
    if not isinstance(as_it_is, Failure):
        short_m = math.dist(as_it_is.path.points[-1], (goal.x, goal.y))
        if short_m <= navigator.settings.navigation.xy_goal_tolerance_m:
            return None
    plan = yield from navigator.wait_for(navigator.plan(goal, ignore_dynamic=True))
    if isinstance(plan, Failure):
        return None
    path = np.ascontiguousarray(plan.path.points)
    blocked = are_near(path, remembered, navigator.footprint.half_width_m + MARGIN_M)
    if not blocked.any():
        return None
    first = int(blocked.argmax())
    return remembered[np.hypot(*(remembered - path[first]).T).argmin()], path[: first + 1]


def look_at(
    navigator: "Navigator", blocker: Floats, way: Floats, *, from_afar: bool
) -> Moves[None]:
    """A camera sees a low thing best from near, and a high one only `from_afar`."""
    view_m = navigator.settings.obstacles.range_m - FAR_SHORT_M if from_afar else 0.0
    view_m = max(view_m, navigator.footprint.reach_m + VIEW_M)
    far = way[np.hypot(*(way - blocker).T) > view_m]
    x, y = (far[-1] if len(far) else _further_off(navigator, blocker, view_m)).tolist()
    navigator.set_path(None)
    yield from Trip(navigator, MapPose(x=x, y=y)).run(heeds_alarm=False)
    navigator.set_path(None)
    navigator.is_blocked = True
    yield from navigator.turn(_bearing(navigator, blocker))
    for angle in (SWEEP, -2 * SWEEP):
        yield from navigator.wait(LOOK_S / 2)
        yield from navigator.turn(angle)
    yield from navigator.wait(LOOK_S)


def look_closer(navigator: "Navigator", at_best: Plan) -> Moves[bool]:
    """From afar, a heading error puts a jamb in its doorway. Returns whether it drove up to one."""
    path, footprint = np.ascontiguousarray(at_best.path.points), navigator.footprint
    points = navigator.obstacles.occupied()
    blockers = points[are_near(points, path, footprint.half_width_m + 2 * MARGIN_M)]
    first = int(are_near(path, blockers, footprint.reach_m + CLOSE_M).argmax())
    are_doubtful = navigator.obstacles.may_be_mapped(blockers, navigator.pose)
    if at_best.path.along_m[first] < CLOSE_M or not are_doubtful.all():
        return False
    x, y = path[first].tolist()
    navigator.set_path(None)
    navigator.recoveries += 1
    return not (yield from Trip(navigator, MapPose(x=x, y=y)).run(heeds_alarm=False))


def _bearing(navigator: "Navigator", point: Floats) -> float:
    ahead, left = navigator.pose.inverse().apply(point).tolist()
    return math.atan2(left, ahead)


def _further_off(navigator: "Navigator", blocker: Floats, view_m: float) -> Floats:
    """Straight away from it, as far as there is room. The robot drives there looking ahead."""
    here = np.array(navigator.pose[:2])
    distance_m = max(math.dist(here, blocker), 1e-3)
    room_m = navigator.footprint.reach_m + 2 * MARGIN_M
    steps_m = np.arange(0, max(view_m - distance_m, 0) + room_m, 0.05)
    line = here + steps_m[:, None] * (here - blocker) / distance_m
    free_m = steps_m[np.append(navigator.planner.map.at(line)[1:] != FREE, True).argmax()]
    point: Floats = here + max(free_m - room_m, 0) * (here - blocker) / distance_m
    return point
