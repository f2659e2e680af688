"""Finds a rough route on the portal graph, over no more of the map than the trip needs."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from qualia_core.geometry.pose import Floats
from qualia_runners.navigation.costmap import Costmap
from qualia_runners.navigation.interfaces import CostmapLayer, PlanRequest
from qualia_runners.navigation.layers.landmarks import LandmarkLayer
from qualia_runners.navigation.layers.pedestals import PedestalLayer
from qualia_runners.navigation.path import arc_lengths_m, no_points
from qualia_runners.navigation.planners.dijkstra import SPACING_M, ends_near, seeds_from
from qualia_runners.navigation.planners.lattice import Lattice
from qualia_runners.navigation.routing.chunks import ChunkCache, Source, chunks_in
from qualia_runners.navigation.routing.graph import RouteGraph
from qualia_runners.navigation.routing.portals import Ints
from qualia_runners.navigation.tolerances import ONTO_FLOOR_M, least_clearance_m
from qualia_runners.navigation.window import Box, Raster

MIN_MARGIN_M = 4.0  # round the start and the goal, of the box that is searched
MAX_STRETCH = 3.0  # however costly a route is, none is sought that is more than this times as long
LAST_ROUTE_DISCOUNT = 0.85

_VERSIONS = itertools.count(1)


class Router:
    def __init__(self, layers: Sequence[CostmapLayer], *, has_user_layers: bool) -> None:
        self.chunks = ChunkCache()
        self._layers = [
            layer for layer in layers if not isinstance(layer, LandmarkLayer | PedestalLayer)
        ]
        self._has_user_layers, self._version = has_user_layers, 0
        self.refresh()

    def refresh(self) -> bool:
        """Forget what users' layers drew, in case it changed. False if there are none."""
        if self._has_user_layers:
            self._version = next(_VERSIONS)
        return self._has_user_layers

    def route(self, request: PlanRequest, goal: Floats, limits: Box, last: Floats) -> Floats | None:
        """The points from the start through portals to the goal. The `last` path is favoured."""
        start, raster = np.array(request.start[:2]), Raster(request.grid)
        starts, ends = self._start_cells(request), self._goal_cells(request, goal)
        if not (len(starts) and len(ends)):
            return None
        source, direct_m = self._source(request, starts, ends), math.dist(start, goal)

        def chunks_within(margin_m: float) -> tuple[range, range]:
            corners = limits.clip(Box.around([start, goal], margin_m).corners)
            return chunks_in(Box.around(corners), raster)

        margin_m = max(direct_m / 2, MIN_MARGIN_M)
        while True:
            # 1. Search a box round the start and the goal.
            searched = chunks_within(margin_m)
            graph = RouteGraph(self.chunks, source, *searched)
            graph.discount(last, LAST_ROUTE_DISCOUNT)
            seeds, targets = graph.nodes_at(starts), graph.nodes_at(ends)
            costs_m, parents = graph.search(seeds, targets[0] if len(targets) else -1)
            # 2. Widen it until no route that leaves it could be cheaper...
            if len(reached := targets[costs_m[targets] < np.inf]):
                route = np.vstack((start, graph.points[_trace(parents, reached[0])], goal))
                bound_m = min(costs_m[reached[0]], MAX_STRETCH * arc_lengths_m(route)[-1])
                margin_m = max(math.sqrt(max(bound_m**2 - direct_m**2, 0)) / 2, margin_m)
                if chunks_within(margin_m) == searched:
                    return route
            # 3. ...or until either end is found to be enclosed.
            elif searched == chunks_in(limits, raster) or not (
                np.isfinite(costs_m[graph.on_border()]).any()
                and np.isfinite(graph.search(targets)[0][graph.on_border()]).any()
            ):
                return None
            else:
                margin_m *= 3

    def near_frontiers(self, request: PlanRequest) -> Floats:
        """Reachable points a few metres apart, wherever a frontier is near; the nearest first."""
        if not len(starts := self._start_cells(request)):
            return no_points()
        box = Box.around([*Box.of(request.grid).corners, request.start[:2]], MIN_MARGIN_M)
        everywhere = chunks_in(box, Raster(request.grid))
        graph = RouteGraph(self.chunks, self._source(request, starts), *everywhere)
        costs_m, _ = graph.search(graph.nodes_at(starts))
        nodes = np.flatnonzero(graph.near_frontier() & (costs_m < np.inf))
        points: Floats = graph.points[nodes[costs_m[nodes].argsort()]]
        return points

    def fits_near(self, request: PlanRequest, goal: Floats) -> bool:
        return bool(len(self._goal_cells(request, goal)))

    def costmap_at(self, request: PlanRequest, point: Floats) -> Costmap:
        """Just large enough to tell where the robot can join the graph near a point."""
        reach_m = ONTO_FLOOR_M + 2 * request.footprint.half_width_m + 0.4
        window = Raster(request.grid).window(Box.around(point, reach_m))
        return Costmap(request, self._layers, window, inflate=False)

    def _source(self, request: PlanRequest, *cells: Ints) -> Source:
        terminals = np.vstack([np.insert(each, 0, kind, axis=1) for kind, each in enumerate(cells)])
        return Source(request, self._layers, terminals, self._version)

    def _start_cells(self, request: PlanRequest) -> Ints:
        start = np.array(request.start[:2])
        costmap = self.costmap_at(request, start)
        lattice = widest_lattice(costmap)
        points = lattice.points_of(seeds_from(costmap, lattice, start)[0])
        return Raster(request.grid).cells_at(points[np.hypot(*(points - start).T).argsort()])

    def _goal_cells(self, request: PlanRequest, goal: Floats) -> Ints:
        lattice = widest_lattice(self.costmap_at(request, goal))
        return Raster(request.grid).cells_at(lattice.points_of(ends_near(lattice, goal)))


def widest_lattice(costmap: Costmap) -> Lattice:
    """It has the ways that the graph has: every gap that might fit."""
    return Lattice(costmap, SPACING_M, costmap.fits(least_clearance_m(costmap.footprint)))


def _trace(parents: Ints, end: int) -> list[int]:
    nodes = [end]
    while (parent := parents[nodes[-1]]) >= 0:
        nodes.append(parent)
    return nodes[::-1]
