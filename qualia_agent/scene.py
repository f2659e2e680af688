"""The robot and its map, ready to draw. ROS callbacks write the cache; HTTP requests read it."""

import base64
import io
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import cache
from typing import Generic, TypeVar

import numpy as np
from PIL import Image

from qualia_agent.schemas import (
    CoverageView,
    GridView,
    MapView,
    MovingView,
    Point,
    Pose,
    SceneView,
    TrailView,
)
from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN, Grid
from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.mapfiles import UNKNOWN_GREY, encode_picture
from qualia_core.sensors.scans import Scan
from qualia_core.settings import Settings

MAX_SCAN_POINTS, MAX_PLAN_POINTS, MAX_MAP_POINTS = 400, 200, 3000
FRONTIER_SPACING_M = 0.15
REDRAW_S = 1.0
NO_POINTS: Floats = np.empty((0, 2))
_Revision = tuple[str, Callable[[], Grid]]
_View = TypeVar("_View", bound=GridView)


class _Picture(Generic[_View]):
    """A grid, shown at one revision per `REDRAW_S` at most, and rendered once for all clients."""

    def __init__(self, draw: Callable[[GridView, Grid], _View], if_none: str) -> None:
        self._draw, self._if_none = draw, if_none
        self._newest: _Revision | None = None
        self._shown: _Revision | None = None
        self._shown_s = -REDRAW_S
        self._lock = threading.Lock()
        self._drawn: _View | None = None

    def update(self, grid: Callable[[], Grid]) -> None:
        self._newest = secrets.token_hex(4), grid

    def revision(self) -> str:
        if self._newest is not self._shown and time.monotonic() - self._shown_s >= REDRAW_S:
            self._shown, self._shown_s = self._newest, time.monotonic()
        return self._shown[0] if self._shown else ""

    def grid(self) -> Grid:
        return self._require(self._newest)[1]()

    def view(self) -> _View:
        with self._lock:
            self.revision()
            revision, read = self._require(self._shown)
            if not self._drawn or revision != self._drawn.revision:
                self._drawn = self._draw(grid_view(revision, grid := read()), grid)
            return self._drawn

    def _require(self, revision: _Revision | None) -> _Revision:
        if revision is None:
            raise RefusedError(ErrorCode.NOT_FOUND, self._if_none)
        return revision


class SceneCache:
    """Large messages are stored as functions, which decode them only when a client asks."""

    def __init__(self, settings: Settings) -> None:
        self.lost = False
        self.plan: Callable[[], Floats] = lambda: NO_POINTS
        self._trail: tuple[str, Callable[[], list[list[Point]]]] = "", list
        self.scans: deque[Scan] = deque(maxlen=8)
        self.poses: deque[tuple[int, Pose2]] = deque(maxlen=8)
        """Each with the stamp of its scan."""
        self.moving: deque[tuple[int, Floats]] = deque(maxlen=8)
        """The rows of `moving_obstacles`, in the base's frame, with the stamp of their scan."""
        self._footprint = downsample(Footprint(settings.robot).outline(), MAX_PLAN_POINTS)
        self._map = _Picture(_draw_map, "there is no map yet")
        self._coverage = _Picture(_draw_coverage, "no cover mission has run")
        self.on_map, self.grid = self._map.update, self._map.grid
        self.on_coverage = self._coverage.update

    def on_trail(self, trail: Callable[[], Floats]) -> None:
        """Its points, with a row of NaN between one stretch and the next."""
        self._trail = secrets.token_hex(4), cache(lambda: _stretches_of(trail()))

    def trail(self) -> TrailView:
        revision, stretches = self._trail
        return TrailView(revision=revision, stretches=stretches())

    def map_json(self) -> bytes:
        """A saved map is drawn once, while its trail goes on growing."""
        trail = [point for stretch in self.trail().stretches for point in stretch]
        return self._map.view().model_copy(update={"trail": trail}).model_dump_json().encode()

    def coverage_json(self) -> bytes:
        return self._coverage.view().model_dump_json().encode()

    def scene(self) -> SceneView:
        scans, poses = {scan.stamp_ns: scan for scan in self.scans.copy()}, self.poses.copy()
        paired = [(scans[stamp_ns], pose) for stamp_ns, pose in poses if stamp_ns in scans]
        hits = paired[-1][1].apply(paired[-1][0].hits) if paired and not self.lost else NO_POINTS
        return SceneView(
            robot=Pose(**poses[-1][1]._asdict()) if poses else None,
            lost=self.lost,
            footprint=self._footprint,
            scan=downsample(hits, MAX_SCAN_POINTS),
            moving=[] if self.lost else moving_in_map(dict(self.moving.copy()), poses),
            plan=downsample(self.plan(), MAX_PLAN_POINTS),
            map_revision=self._map.revision(),
            coverage_revision=self._coverage.revision(),
            trail_revision=self._trail[0],
        )


def _draw_map(view: GridView, grid: Grid) -> MapView:
    return MapView(**dict(view), frontiers=downsample(frontiers_of(grid), MAX_MAP_POINTS), trail=[])


def _stretches_of(trail: Floats) -> list[list[Point]]:
    pieces = np.split(trail, np.flatnonzero(np.isnan(trail[:, 0])))
    stretches = (piece[np.isfinite(piece[:, 0])] for piece in pieces)
    return [list(map(tuple, each.round(2).tolist())) for each in stretches if len(each)]


def grid_view(revision: str, grid: Grid) -> GridView:
    return GridView(
        revision=revision,
        origin=grid.origin,
        resolution_m=grid.resolution_m,
        width=grid.cells.shape[1],
        height=grid.cells.shape[0],
        png=base64.b64encode(encode_picture(grid, "PNG")).decode(),
    )


def grid_of(view: GridView) -> Grid:
    """For a client: the grid that a view shows."""
    with Image.open(io.BytesIO(base64.b64decode(view.png)), formats=["PNG"]) as image:
        grey = np.asarray(image.convert("L"))[::-1]
    cells = np.select([grey > UNKNOWN_GREY, grey < UNKNOWN_GREY], [FREE, OCCUPIED], UNKNOWN)
    return Grid(cells.astype(np.int8), view.resolution_m, view.origin)


def _draw_coverage(view: GridView, grid: Grid) -> CoverageView:
    swept, to_do = (np.count_nonzero(grid.cells == value) for value in (OCCUPIED, FREE))
    swept_m2, total_m2 = (round(n * grid.resolution_m**2, 2) for n in (swept, swept + to_do))
    return CoverageView(**dict(view), swept_m2=swept_m2, total_m2=total_m2)


def moving_in_map(moving: dict[int, Floats], poses: deque[tuple[int, Pose2]]) -> list[MovingView]:
    """The newest tracks whose scan has a pose. Older ones than every pose are not shown."""
    for stamp_ns, pose in reversed(poses):
        if (rows := moving.get(stamp_ns)) is not None:
            vectors = pose.apply(rows[:, :2]), Pose2(yaw=pose.yaw).apply(rows[:, 3:5])
            return [
                MovingView(
                    id=number,
                    position=(x, y),
                    velocity_mps=(vx, vy),
                    radius_m=radius_m,
                    position_sigma_m=sigma_m,
                    velocity_sigma_mps=sigma_mps,
                )
                for x, y, vx, vy, radius_m, sigma_m, sigma_mps, number in (
                    np.column_stack((*vectors, rows[:, 5:])).round(3).tolist()
                )
            ]
    return []


def frontiers_of(grid: Grid) -> Floats:
    """Free cells next to unknown ones, except along noisy walls and single beams."""
    cells = np.pad(grid.cells, 1, constant_values=UNKNOWN)
    unknown = cells == UNKNOWN
    borders_unknown = (
        unknown[:-2, 1:-1] | unknown[2:, 1:-1] | unknown[1:-1, :-2] | unknown[1:-1, 2:]
    )
    rows, columns = np.nonzero(borders_unknown & (grid.cells == FREE))
    neighbours = np.array([cells[rows + i, columns + j] for i in range(3) for j in range(3)])
    is_open = (
        (neighbours != OCCUPIED).all(axis=0)
        & ((neighbours == UNKNOWN).sum(axis=0) >= 3)
        & ((neighbours == FREE).sum(axis=0) >= 5)
    )
    points = grid.centres(rows[is_open], columns[is_open])
    return points[np.unique(points // FRONTIER_SPACING_M, axis=0, return_index=True)[1]]


def downsample(points: Floats, max_points: int) -> list[Point]:
    kept = np.linspace(0, len(points) - 1, min(len(points), max_points)).round().astype(int)
    return list(map(tuple, points[kept].round(3).tolist()))
