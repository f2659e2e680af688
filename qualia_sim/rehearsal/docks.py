"""A site's docks in the simulator, each with the shape that the robot has learned of it."""

import numpy as np
import shapely

from qualia_core.geometry.grid import FREE, Grid
from qualia_core.geometry.polygons import Region
from qualia_core.geometry.pose import Floats
from qualia_core.settings.simulation import SimDock
from qualia_core.state.site import Dock
from qualia_runners.docking.range_profile import SPACING_M
from qualia_sim.body import Body
from qualia_sim.dock import PLATE_M, SimulatedDock, base_from_face

MAX_GAP_M = 3 * SPACING_M  # between the points of one surface
STAND_IN = ((0.0, -0.2), (0.0, -0.12), (0.07, 0.0), (0.0, 0.12), (0.0, 0.2))
"""A notched face, in the dock's frame."""


def with_stand_in(dock: Dock, body: Body) -> Dock:
    """A dock that a command reaches has no shape. With one, the robot can dock by its lidar."""
    if dock.shape:
        return dock
    face = shapely.get_coordinates(shapely.LineString(STAND_IN).segmentize(SPACING_M))
    points = base_from_face(body, backwards=dock.backwards).apply(face)
    return dock.model_copy(update={"shape": list(map(tuple, points.tolist()))})


def simulated(dock: Dock, model: SimDock, body: Body, random: np.random.Generator) -> SimulatedDock:
    points = np.reshape(dock.shape, (-1, 2))
    points = base_from_face(body, backwards=dock.backwards).inverse().apply(points)
    model = model.model_copy(update={"shape": "flat", "backwards": dock.backwards})
    return SimulatedDock(model, body, dock.base_pose, random, _outlines(points))


def clear_bay(plan: Grid, dock: Dock, body: Body) -> None:
    """A map draws a dock in whole cells, which would hide its shape and keep the robot off it."""
    points = dock.base_pose.apply(np.vstack((body.outline(), np.reshape(dock.shape, (-1, 2)))))
    bay = shapely.MultiPoint(points).convex_hull.buffer(plan.resolution_m / 2, quad_segs=2)
    plan.cells[Region([shapely.get_coordinates(bay)]).mask(plan)] = FREE


def _outlines(points: Floats) -> list[Floats]:
    """A thin plate behind each run of neighbouring points."""
    gaps = np.flatnonzero(np.hypot(*np.diff(points, axis=0).T) > MAX_GAP_M)
    runs = (run for run in np.split(points, gaps + 1) if len(run) > 1)
    faces = (shapely.get_coordinates(shapely.LineString(run).simplify(0.001)) for run in runs)
    return [np.vstack((face, face[::-1] + np.array([PLATE_M, 0]))) for face in faces]
