"""The robot and its map, made ready to draw. The node's thread feeds it, and requests read it."""

import base64
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable

import numpy as np

from qualia_agent.schemas import MapView, Point, Pose, Scene
from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN, Grid
from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.mapfiles import encode_picture
from qualia_core.sensors.scans import Scan
from qualia_core.settings import Settings

MAX_SCAN_POINTS, MAX_PLAN_POINTS, MAX_MAP_POINTS = 400, 200, 3000
FRONTIER_SPACING_M = 0.15
REDRAW_S = 1.0
NOWHERE: Floats = np.empty((0, 2))
_Revision = tuple[str, Callable[[], Grid]]


class SceneCache:
    """Large messages come as functions, which decode them only if somebody looks."""

    def __init__(self, settings: Settings) -> None:
        self.lost = False
        self.plan: Callable[[], Floats] = lambda: NOWHERE
        self.trail: Callable[[], Floats] = lambda: NOWHERE
        self.scans: deque[Scan] = deque(maxlen=8)
        self.poses: deque[tuple[int, Pose2]] = deque(maxlen=8)
        """Each under the stamp of its scan."""
        self._footprint = _thinned(Footprint(settings.robot).outline(), MAX_PLAN_POINTS)
        self._newest: _Revision | None = None
        self._shown: _Revision | None = None
        self._shown_s = -REDRAW_S
        self._drawing, self._drawn = threading.Lock(), ("", b"")

    def on_map(self, grid: Callable[[], Grid]) -> None:
        self._newest = secrets.token_hex(4), grid

    def scene(self) -> Scene:
        scans, poses = {scan.stamp_ns: scan for scan in self.scans.copy()}, self.poses.copy()
        paired = [(scans[stamp_ns], pose) for stamp_ns, pose in poses if stamp_ns in scans]
        hits = paired[-1][1].apply(paired[-1][0].hits) if paired and not self.lost else NOWHERE
        return Scene(
            robot=Pose(**poses[-1][1]._asdict()) if poses else None,
            lost=self.lost,
            footprint=self._footprint,
            scan=_thinned(hits, MAX_SCAN_POINTS),
            plan=_thinned(self.plan(), MAX_PLAN_POINTS),
            map_revision=shown[0] if (shown := self._on_show()) else "",
        )

    def grid(self) -> Grid:
        return _some(self._newest)[1]()

    def map_json(self) -> bytes:
        """A `MapView`, drawn once for all who ask."""
        with self._drawing:
            revision, grid = _some(self._on_show())
            if revision != self._drawn[0]:
                self._drawn = revision, self._draw(revision, grid()).model_dump_json().encode()
            return self._drawn[1]

    def _on_show(self) -> _Revision | None:
        if self._newest is not self._shown and time.monotonic() - self._shown_s >= REDRAW_S:
            self._shown, self._shown_s = self._newest, time.monotonic()
        return self._shown

    def _draw(self, revision: str, grid: Grid) -> MapView:
        return MapView(
            revision=revision,
            origin=grid.origin,
            resolution_m=grid.resolution_m,
            width=grid.cells.shape[1],
            height=grid.cells.shape[0],
            png=base64.b64encode(encode_picture(grid, "PNG")).decode(),
            frontiers=_thinned(frontiers_of(grid), MAX_MAP_POINTS),
            trail=_thinned(self.trail(), MAX_MAP_POINTS),
        )


def frontiers_of(grid: Grid) -> Floats:
    """Where floor meets the unknown, away from the ragged edges of walls and of single beams."""
    cells = np.pad(grid.cells, 1, constant_values=UNKNOWN)
    unknown = cells == UNKNOWN
    beside = unknown[:-2, 1:-1] | unknown[2:, 1:-1] | unknown[1:-1, :-2] | unknown[1:-1, 2:]
    rows, columns = np.nonzero(beside & (grid.cells == FREE))
    around = np.array([cells[rows + i, columns + j] for i in range(3) for j in range(3)])
    is_open = (
        (around != OCCUPIED).all(axis=0)
        & ((around == UNKNOWN).sum(axis=0) >= 3)
        & ((around == FREE).sum(axis=0) >= 5)
    )
    points = grid.centres(rows[is_open], columns[is_open])
    return points[np.unique(points // FRONTIER_SPACING_M, axis=0, return_index=True)[1]]


def _some(map_: _Revision | None) -> _Revision:
    if map_ is None:
        raise RefusedError(ErrorCode.NOT_FOUND, "there is no map yet")
    return map_


def _thinned(points: Floats, most: int) -> list[Point]:
    kept = np.linspace(0, len(points) - 1, min(len(points), most)).round().astype(int)
    return list(map(tuple, points[kept].round(3).tolist()))
