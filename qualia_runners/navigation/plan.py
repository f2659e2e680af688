"""What planning gives the navigator."""

import math
from dataclasses import dataclass

from qualia_core.state.site import MapPose
from qualia_runners.navigation.costmap import Costmap
from qualia_runners.navigation.interfaces import Failure, GlobalPlanner
from qualia_runners.navigation.path import Path


@dataclass(frozen=True, eq=False)
class Plan:
    path: Path
    costmap: Costmap
    """The one on which it was planned: a window round the fine part of the path."""
    valid_m: float = math.inf
    """Beyond this distance the path is only a rough route, to be planned again on the way."""


def run_planner(planner: GlobalPlanner, costmap: Costmap, goal: MapPose) -> Plan | Failure:
    """Plan on one costmap, and check the result, since the planner may be a user's."""
    path = planner.plan(costmap, costmap.request.start, goal)
    if isinstance(path, Failure):
        return path
    if not isinstance(path, Path):
        raise TypeError(f"{type(planner).__name__}.plan must return a Path or a Failure")
    path.check()
    return Plan(path, costmap)
