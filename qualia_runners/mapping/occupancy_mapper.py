"""The occupancy grid, drawn from keyframes and redrawn where they move."""

import math

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.grid import MAX_CELLS, OCCUPIED, Grid
from qualia_core.geometry.pose import Floats, Pose2, wrap
from qualia_core.sensors.scans import Scan
from qualia_runners.mapping import rasterize
from qualia_runners.mapping.keyframes import GraphUpdate
from qualia_runners.mapping.phantom_floor import erase_phantoms
from qualia_runners.mapping.rasterize import TILE
from qualia_runners.mapping.scan_polygon import outlines_of, placed

LEVER_M = 5.0
SPARE_TILES = 8
FURTHEST_M = 1e6

Box = tuple[int, int, int, int]
"""Left, bottom, and one past right and top."""
NOWHERE = (0, 0, 0, 0)


class OccupancyMapper:
    """Evidence is clamped, so the newest scans decide a cell and the order of drawing matters.

    A keyframe that moves therefore cannot be rubbed out: its tiles are wiped and drawn again.
    """

    def __init__(self, resolution_m: float, *, slack_cells: float = 0.5) -> None:
        """A keyframe is redrawn once what it saw has moved by `slack_cells`."""
        self._slack_m = slack_cells * resolution_m
        self.resolution_m = resolution_m
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.clipped = False
        self._scans: list[Scan] = []
        self._poses = np.empty((0, 3))  # where each keyframe is drawn, or is about to be
        self._boxes = np.empty((0, 4), np.int64)  # the tiles that it covers there
        self._drawn = 0
        self._canvas: Box = NOWHERE
        self._evidence = np.zeros((0, 0), np.int8)
        self._stale = np.zeros((0, 0), np.bool_)
        self._grid: Grid | None = None

    def apply(self, update: GraphUpdate) -> bool:
        """Take an update. False, changing nothing, if earlier keyframes were missed."""
        known = len(self._scans)
        if max(update.first_scan, update.first_pose) > known:
            return False
        if update.first_scan == 0 == update.first_pose:
            self._start_afresh()
            known = 0
        total = update.first_pose + len(update.poses)
        if total < known or (update.first_scan < known and update.scans):
            return False  # from a graph that has parted ways with ours
        self._scans += update.scans
        self._poses = np.concatenate((self._poses, np.full((total - known, 3), np.nan)))
        self._boxes = np.concatenate((self._boxes, np.zeros((total - known, 4), np.int64)))

        shift = update.poses - self._poses[update.first_pose :]
        turn = np.abs(wrap(shift[:, 2]))
        moved_m = np.hypot(shift[:, 0], shift[:, 1]) + LEVER_M * turn
        for offset in np.flatnonzero(~(moved_m <= self._slack_m)):  # NaN for a new keyframe
            self._place(update.first_pose + int(offset), Pose2(*update.poses[offset].tolist()))
        return True

    def grid(self) -> Grid | None:
        """The map, cropped to what is known. None until something is."""
        if self._draw(self._canvas) or self._grid is None:
            rows = np.flatnonzero(self._evidence.any(axis=1))
            if not len(rows):
                return None
            columns = np.flatnonzero(self._evidence.any(axis=0))
            evidence = self._evidence[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
            cells = (evidence > 0).view(np.int8)
            cells *= OCCUPIED
            cells -= (evidence == 0).view(np.int8)
            left, bottom = self._canvas[0] * TILE + columns[0], self._canvas[1] * TILE + rows[0]
            stood_on = np.nan_to_num(self._poses[:, 1::-1]).clip(-FURTHEST_M, FURTHEST_M)
            stood_on = stood_on // self.resolution_m - (bottom, left)
            erase_phantoms(
                cells, np.ascontiguousarray(evidence), stood_on.astype(np.int64, order="C")
            )
            origin = float(left * self.resolution_m), float(bottom * self.resolution_m)
            self._grid = Grid(cells, self.resolution_m, origin)
        return self._grid

    def compare(self, scan: Scan, pose: Pose2) -> tuple[int, set[tuple[int, int]]]:
        """How many unknown cells a scan would reveal, and which known ones it contradicts."""
        box = self._room_for(scan, pose)
        if box == NOWHERE:
            return 0, set()
        self._draw(box)
        self._grid = None
        presumed, _, dense = self._on_canvas(scan, pose)
        unseen, cells = rasterize.compare(self._evidence, presumed, dense)
        cells += self._canvas[1] * TILE, self._canvas[0] * TILE
        return unseen, set(map(tuple, cells.tolist()))

    def _place(self, keyframe: int, pose: Pose2) -> None:
        box = self._room_for(self._scans[keyframe], pose)
        if keyframe < self._drawn:
            self._tiles(self._stale, tuple(self._boxes[keyframe].tolist()))[:] = True
            self._tiles(self._stale, box)[:] = True
        self._poses[keyframe], self._boxes[keyframe] = pose, box

    def _room_for(self, scan: Scan, pose: Pose2) -> Box:
        """The tiles that a scan covers, once the canvas holds them."""
        outline = outlines_of(scan).presumed
        if not len(outline):
            return NOWHERE
        if sum(map(abs, pose)) < FURTHEST_M:
            left, bottom, right, top = rasterize.bounds(placed(outline, *pose, self.resolution_m))
            box = (
                (left - 2) // TILE,
                (bottom - 2) // TILE,
                (right + 1) // TILE + 1,
                (top + 1) // TILE + 1,
            )
            if self._make_room(box):
                return box
        self.clipped = True
        return NOWHERE

    def _tiles(self, tiles: NDArray[np.bool_], box: Box) -> NDArray[np.bool_]:
        if box == NOWHERE:
            return tiles[:0]
        left, bottom = self._canvas[:2]
        return tiles[box[1] - bottom : box[3] - bottom, box[0] - left : box[2] - left]

    def _make_room(self, box: Box) -> bool:
        """Grow the canvas to hold a box, with room to spare, unless that would pass the limit."""
        old = self._canvas if self._evidence.size else box
        needed = min(old[0], box[0]), min(old[1], box[1]), max(old[2], box[2]), max(old[3], box[3])
        if needed == self._canvas:
            return True
        for spare in (max(SPARE_TILES, math.isqrt(self._stale.size) // 8), 0):
            left, bottom, right, top = (
                edge + outward * spare * (edge != was)
                for edge, was, outward in zip(needed, old, (-1, -1, 1, 1), strict=True)
            )
            if (right - left) * (top - bottom) * TILE**2 <= MAX_CELLS:
                break
        else:
            return False
        evidence = np.zeros(((top - bottom) * TILE, (right - left) * TILE), np.int8)
        height, width = self._evidence.shape
        row, column = (old[1] - bottom) * TILE, (old[0] - left) * TILE
        evidence[row : row + height, column : column + width] = self._evidence
        stale = np.zeros((top - bottom, right - left), np.bool_)
        row, column, height, width = row // TILE, column // TILE, *self._stale.shape
        stale[row : row + height, column : column + width] = self._stale
        self._canvas, self._evidence, self._stale = (left, bottom, right, top), evidence, stale
        return True

    def _draw(self, box: Box) -> bool:
        """Bring the tiles of a box up to date, and say whether that changed anything."""
        wiped = np.zeros_like(self._stale)
        self._tiles(wiped, box)[:] = self._tiles(self._stale, box)
        changed = self._drawn < len(self._scans)
        if wiped.any():
            changed = True
            self._stale &= ~wiped
            self._wipe(wiped)
            boxes = self._boxes[: self._drawn]
            near = (boxes[:, :2] < box[2:]).all(axis=1) & (boxes[:, 2:] > box[:2]).all(axis=1)
            for keyframe in np.flatnonzero(near):
                self._draw_keyframe(int(keyframe), wiped)
        fresh = ~self._stale
        for new in range(self._drawn, len(self._scans)):
            self._draw_keyframe(new, fresh)
        self._drawn = len(self._scans)
        return changed

    def _wipe(self, tiles: NDArray[np.bool_]) -> None:
        rows, columns = tiles.shape
        self._evidence.reshape(rows, TILE, columns, TILE).swapaxes(1, 2)[tiles] = 0

    def _draw_keyframe(self, keyframe: int, tiles: NDArray[np.bool_]) -> None:
        if not self._tiles(tiles, tuple(self._boxes[keyframe].tolist())).any():
            return
        scan, pose = self._scans[keyframe], Pose2(*self._poses[keyframe].tolist())
        rasterize.draw(self._evidence, tiles, *self._on_canvas(scan, pose))

    def _on_canvas(self, scan: Scan, pose: Pose2) -> tuple[Floats, Floats, rasterize.Circle]:
        """A scan's outlines, and the circle in which it misses nothing, in the canvas's cells."""
        outlines = outlines_of(scan)
        cell_m, (left, bottom, *_) = self.resolution_m, self._canvas
        base = Pose2(pose.x - left * TILE * cell_m, pose.y - bottom * TILE * cell_m, pose.yaw)
        lidar = base @ Pose2(*scan.origin)
        presumed = proven = placed(outlines.presumed, *base, cell_m)
        if outlines.proven is not outlines.presumed:
            proven = placed(outlines.proven, *base, cell_m)
        rasterize.clip_no_return_beams(self._evidence, presumed, lidar.x / cell_m, lidar.y / cell_m)
        return presumed, proven, (lidar.x / cell_m, lidar.y / cell_m, outlines.dense_m / cell_m)


def warm_up() -> None:
    """Compile or load every kernel, so that the first keyframe does not wait for it."""
    mapper = OccupancyMapper(0.1)
    scan = Scan(0, (0.0, 0.0), np.linspace(-1, 1, 90), np.ones(90), 1.0)
    mapper.apply(GraphUpdate(0, (scan,), 0, np.zeros((1, 3))))
    mapper.grid()
