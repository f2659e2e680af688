"""Plans a sweep of what is left: edge strokes, lanes, and a tour through them."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from qualia_core.geometry.pose import Floats
from qualia_runners.coverage.edges import edge_strokes
from qualia_runners.coverage.floor import Floor
from qualia_runners.coverage.lanes import lane_strokes
from qualia_runners.coverage.tool import resampled
from qualia_runners.coverage.tour import nearest_part, tour
from qualia_runners.navigation.costmap import Mask
from qualia_runners.navigation.path import arc_lengths_m

LINK_SLACK_M = 0.06  # the follower bends a straight link by this much, round a corner
WORTH_A_TRIP_M2, WORTH_A_TRIP_SHARE = 0.1, 0.02  # the second, of the whole floor
DETOUR_SHARE = 0.1  # of the tool's width that a smaller stroke must sweep, over all its detour


class Course(NamedTuple):
    """Strokes that straight links join. Between two courses the robot makes an ordinary trip."""

    points: Floats
    on_edge: Mask

    def after(self, index: int) -> "Course":
        return Course(self.points[index:], self.on_edge[index:])


class SweepPlan(NamedTuple):
    courses: list[Course]
    is_whole: bool = True
    """If not, more is left than one tour takes."""


def plan_sweep(floor: Floor, todo: Mask) -> SweepPlan:
    whole = floor.to_sweep()
    worth_m2 = min(WORTH_A_TRIP_M2, WORTH_A_TRIP_SHARE * whole.sum() * floor.grid.resolution_m**2)
    everything = without_seams(todo) & whole
    todo = nearest_part(floor, everything)
    is_whole = todo is everything
    left = todo.copy()
    edges = edge_strokes(floor, left)
    if not (strokes := edges + lane_strokes(floor, left)):
        return SweepPlan([])
    ordered = tour(floor, strokes)
    joined: list[list[Course]] = []
    for index, points in _worthwhile(floor, todo, ordered, worth_m2):
        link = straight_link(floor, joined[-1][-1].points[-1], points[0]) if joined else None
        if link is None:
            joined.append([])
        elif len(link) > 2:
            joined[-1].append(Course(link[1:-1], np.zeros(len(link) - 2, bool)))
        joined[-1].append(Course(points, np.full(len(points), index < len(edges))))
    courses = [Course(*map(np.concatenate, zip(*parts, strict=True))) for parts in joined]
    return SweepPlan(courses, is_whole and len(ordered) == len(strokes))


def without_seams(todo: Mask) -> Mask:
    """A strip one cell wide, between two passes or along a wall, is not worth going back for."""
    opened: Mask = ndimage.binary_opening(todo, np.ones((2, 2), bool))
    return opened


def straight_link(floor: Floor, start: Floats, end: Floats) -> Floats | None:
    points = resampled(np.array([start, end]))
    return points if floor.room_at(points).min() >= -LINK_SLACK_M else None


def _worthwhile(
    floor: Floor, todo: Mask, ordered: list[tuple[int, Floats]], worth_m2: float
) -> list[tuple[int, Floats]]:
    """Without the scraps that lie too far out of the way."""
    kept, here = [], np.array(floor.costmap.request.start[:2])
    for place, (index, points) in enumerate(ordered):
        cells = floor.tool.erase(todo, floor.grid, floor.walls, points).sum()
        gain_m2 = cells * floor.grid.resolution_m**2
        detour_m = math.dist(here, points[0]) + arc_lengths_m(points)[-1]
        if place + 1 < len(ordered):
            following = ordered[place + 1][1][0]
            detour_m += math.dist(points[-1], following) - math.dist(here, following)
        if gain_m2 >= min(worth_m2, DETOUR_SHARE * floor.tool.width_m * detour_m):
            kept.append((index, points))
            here = points[-1]
    return kept
