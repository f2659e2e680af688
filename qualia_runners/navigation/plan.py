"""What planning gives the navigator."""

import copy
import math
from dataclasses import dataclass, replace

import numpy as np

from qualia_core.geometry.grid import UNKNOWN
from qualia_core.state.site import MapPose
from qualia_runners.navigation.costmap import Costmap
from qualia_runners.navigation.interfaces import Failure, GlobalPlanner
from qualia_runners.navigation.path import Path
from qualia_runners.safety.obstacle_points import xy

MIN_UNMAPPED_M = 0.5  # less is a speck in mapped floor


@dataclass(frozen=True, eq=False)
class Plan:
    path: Path
    costmap: Costmap
    """The one on which it was planned: a window round the fine part of the path."""
    valid_m: float = math.inf
    """Beyond this distance the path is only a rough route, to be planned again on the way."""
    is_through_unknown: bool = False
    """Whether it crosses space that was unmapped when it was planned."""
    may_hide_walls: bool = False
    """Whether the outline sweeps anything that a later map could show to be a wall."""


def run_planner(planner: GlobalPlanner, costmap: Costmap, goal: MapPose) -> Plan | Failure:
    """Plan on one costmap, and check the result, since the planner may be a user's."""
    path = planner.plan(costmap, costmap.request.start, goal)
    if isinstance(path, Failure):
        return path
    if not isinstance(path, Path):
        raise TypeError(f"{type(planner).__name__}.plan must return a Path or a Failure")
    path.check()
    return Plan(path, costmap)


def detached(plan: Plan | Failure) -> Plan | Failure:
    """A plan outlasts its map, which may be 64 MB. Note what it needs of that, and let go of it."""
    if isinstance(plan, Failure):
        return plan
    path, request, costmap = plan.path, plan.costmap.request, copy.copy(plan.costmap)
    costmap.request = replace(request, grid=costmap.grid, landmarks=None)
    if request.unknown_cost == math.inf:
        return Plan(path, costmap, plan.valid_m)
    unmapped_m = np.diff(path.along_m)[request.grid.at(path.points[1:]) == UNKNOWN].sum()
    outline = request.footprint.outline() @ (1, 1j)
    swept = (path.points @ (1, 1j))[:, None] + np.exp(1j * path.yaws)[:, None] * outline
    may_hide_walls = bool((request.grid.at(xy(swept.ravel())) == UNKNOWN).any())
    return Plan(path, costmap, plan.valid_m, bool(unmapped_m > MIN_UNMAPPED_M), may_hide_walls)
