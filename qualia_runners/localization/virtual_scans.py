"""Ray-casts keyframes in a grid, so that SLAM can close loops against any saved map."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from qualia_core.geometry.grid import FREE, OCCUPIED, Grid
from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.jit import kernel
from qualia_core.sensors.scans import Scan
from qualia_runners.localization.reference_map import distance_transform
from qualia_runners.mapping.keyframes import GraphUpdate
from qualia_runners.scan_matching.covariance import PoseWithCovariance
from qualia_runners.scan_matching.point_cloud import cloud_of
from qualia_runners.slam.pose_graph import PoseGraph

VIRTUAL_STAMP_NS = -1
"""The stamp that marks a ray-cast scan."""
SPACING_M, MIN_CLEARANCE_M = 1.5, 0.15
BEARINGS = np.radians(np.arange(-180.0, 180.0))
RANGE_M = 15.0
RIGID_COVARIANCE = np.diag([1e-5, 1e-5, 1e-6]) ** 2
_BLANK = Scan(VIRTUAL_STAMP_NS, (0.0, 0.0), np.empty(0), np.empty(0), 0.0)


def add_virtual_keyframes(grid: Grid, graph: PoseGraph) -> None:
    """Fill an empty graph with scans cast from all over a grid, joined by rigid edges."""
    viewpoints = _viewpoints(grid)
    for x, y in viewpoints.tolist():
        column, row = ((np.array([x, y]) - grid.origin) / grid.resolution_m).tolist()
        cells = _raycast(grid.cells, column, row, BEARINGS, RANGE_M / grid.resolution_m)
        scan = Scan(VIRTUAL_STAMP_NS, (0.0, 0.0), BEARINGS, cells * grid.resolution_m, RANGE_M)
        graph.add_keyframe(scan, cloud_of(scan), PoseWithCovariance.exactly(Pose2(x, y)))
    pairs = KDTree(viewpoints).query_pairs(1.5 * SPACING_M)
    for later in range(1, len(viewpoints)):  # so that separate free areas are connected too
        pairs.add((int(np.hypot(*(viewpoints[:later] - viewpoints[later]).T).argmin()), later))
    information = np.linalg.inv(RIGID_COVARIANCE)
    for ends in sorted(pairs):
        offset = graph.poses[ends[1]] - graph.poses[ends[0]]
        graph.add_edge((ends, offset, information, RIGID_COVARIANCE, 0))


def without_virtual_keyframes(update: GraphUpdate) -> GraphUpdate:
    """Blank the virtual keyframes' scans: the saved grid is more accurate than their drawing."""
    scans = (_BLANK if scan.stamp_ns == VIRTUAL_STAMP_NS else scan for scan in update.scans)
    return replace(update, scans=tuple(scans))


def _viewpoints(grid: Grid) -> Floats:
    """In each square of a lattice, the cell with enough clearance that is nearest its centre."""
    clearance = distance_transform(grid.cells == FREE)
    clear = clearance >= min(MIN_CLEARANCE_M / grid.resolution_m, clearance.max())
    side = math.ceil(SPACING_M / grid.resolution_m)
    viewpoints = []
    for row in range(0, clear.shape[0], side):
        for column in range(0, clear.shape[1], side):
            cells = np.argwhere(clear[row : row + side, column : column + side])
            if len(cells):
                viewpoints.append(cells[np.hypot(*(cells - side / 2).T).argmin()] + (row, column))
    return grid.centres(*np.transpose(viewpoints))


@kernel
def _raycast(cells: NDArray[np.int8], x: float, y: float, bearings: Floats, limit: float) -> Floats:
    """Ranges in cells. NaN for a beam that leaves the grid, or crosses 2 cells of unknown space."""
    ranges = np.empty(len(bearings))
    for beam in range(len(bearings)):
        dx, dy = math.cos(bearings[beam]) / 4, math.sin(bearings[beam]) / 4
        ranges[beam], unknown = np.inf, 0
        for step in range(int(4 * limit)):
            row, column = y + step * dy, x + step * dx
            if not (0 <= row < cells.shape[0] and 0 <= column < cells.shape[1]) or unknown > 8:
                ranges[beam] = np.nan
                break
            if cells[int(row), int(column)] == OCCUPIED:
                ranges[beam] = (step - 0.5) / 4
                break
            unknown = 0 if cells[int(row), int(column)] == FREE else unknown + 1
    return ranges
