"""Draws the map in braille, which gives each character two by four square dots."""

import base64
import io
import math
from itertools import groupby

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from rich.text import Text

from qualia_agent.schemas import MapView, Scene
from qualia_agent.tui import palette
from qualia_core.geometry.pose import Floats

_BLANK = 0x2800
_DOTS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])
_ARROWS = "→↗↑↖←↙↓↘"
_UNKNOWN = 205


class _Window:
    """Fits a rectangle of the map into some characters, with north up."""

    def __init__(self, corners: Floats, columns: int, rows: int, finest_m: float) -> None:
        self.columns, self.rows = columns, rows
        self._size = np.array([2 * columns, 4 * rows])
        low, high = corners.min(axis=0), corners.max(axis=0)
        self.dot_m = max(float(((high - low) / (self._size - 1)).max()), finest_m)
        self._centre, self._step = (low + high) / 2, np.array([self.dot_m, -self.dot_m])

    def dots(self, points: Floats) -> NDArray[np.int64]:
        """The (x, y) of the dots that these points fall on, less those out of sight."""
        dots = np.floor((points - self._centre) / self._step + self._size / 2)
        inside: NDArray[np.int64] = dots[((dots >= 0) & (dots < self._size)).all(axis=1)]
        return inside.astype(np.int64)

    def braille(self, points: Floats) -> NDArray[np.int64]:
        x, y = self.dots(points).T
        lit = np.zeros((4 * self.rows, 2 * self.columns), np.int64)
        lit[y, x] = 1
        cells = lit.reshape(self.rows, 4, self.columns, 2)
        return np.asarray(np.einsum("rycx,yx->rc", cells, _DOTS))

    def centres(self) -> Floats:
        """The middle of each character, as (rows, columns, 2)."""
        x, y = np.meshgrid(2 * np.arange(self.columns) + 1, 4 * np.arange(self.rows) + 2)
        return np.asarray((np.dstack((x, y)) - self._size / 2) * self._step + self._centre)


class Chart:
    def __init__(self, view: MapView) -> None:
        self.revision = view.revision
        self._view = view
        with Image.open(io.BytesIO(base64.b64decode(view.png)), formats=["PNG"]) as image:
            grey = np.asarray(image.convert("L"))[::-1]
        self._free = grey > _UNKNOWN
        self._walls = self._places(np.argwhere(grey < _UNKNOWN))
        known = grey != _UNKNOWN
        spans = [np.flatnonzero(known.any(axis=axis)) for axis in (1, 0)]
        ends = [span[[0, -1]] if len(span) else (0, 0) for span in spans]
        self._corners = self._places(np.array(ends).T)

    @property
    def size_m(self) -> tuple[float, float]:
        width_m, height_m = self._corners[1] - self._corners[0] + self._view.resolution_m
        return float(width_m), float(height_m)

    def draw(self, scene: Scene | None, columns: int, rows: int) -> list[Text]:
        robot = scene.robot if scene else None
        here = np.reshape([(robot.x, robot.y)] if robot else [], (-1, 2))
        window = _Window(np.vstack((self._corners, here)), columns, rows, self._view.resolution_m)
        plan = _traced(np.reshape(scene.plan if scene else [], (-1, 2)), window.dot_m)
        glyphs = np.full((rows, columns), " ")
        inks = np.full((rows, columns), palette.WALL, object)
        for points, ink in (
            (np.reshape(self._view.frontiers, (-1, 2)), palette.WARY),
            (self._walls, palette.WALL),
            (plan, palette.ACCENT),
        ):
            dots = window.braille(points)
            glyphs[dots > 0], inks[dots > 0] = [chr(_BLANK + d) for d in dots[dots > 0]], ink
        for x, y in window.dots(plan[-1:]):
            glyphs[y // 4, x // 2], inks[y // 4, x // 2] = "◆", palette.ACCENT
        inks[self._is_floor(window.centres())] += f" on {palette.FLOOR}"
        if scene and robot:
            arrow = _ARROWS[round(robot.yaw / math.tau * 8) % 8]
            glyph, ground = ("?", palette.BAD) if scene.lost else (arrow, palette.GOOD)
            for x, y in window.dots(here):
                glyphs[y // 4, x // 2] = glyph
                inks[y // 4, x // 2] = f"bold {palette.BACKGROUND} on {ground}"
        return [_line(*row) for row in zip(glyphs.tolist(), inks.tolist(), strict=True)]

    def _places(self, cells: NDArray[np.int64]) -> Floats:
        return np.asarray((cells[:, ::-1] + 0.5) * self._view.resolution_m + self._view.origin)

    def _is_floor(self, points: Floats) -> NDArray[np.bool_]:
        cells = np.floor((points - self._view.origin) / self._view.resolution_m).astype(int)
        inside = ((cells >= 0) & (cells < self._free.shape[::-1])).all(axis=-1)
        floor: NDArray[np.bool_] = np.zeros_like(inside)
        floor[inside] = self._free[cells[inside][:, 1], cells[inside][:, 0]]
        return floor


def _traced(path: Floats, step_m: float) -> Floats:
    """Points along a path, close enough to draw an unbroken line."""
    if len(path) < 2:
        return path
    way_m = np.concatenate(([0], np.hypot(*np.diff(path, axis=0).T).cumsum()))
    at_m = np.linspace(0, way_m[-1], min(int(way_m[-1] / step_m) + 2, 10_000))
    return np.column_stack([np.interp(at_m, way_m, axis) for axis in path.T])


def _line(glyphs: list[str], inks: list[str]) -> Text:
    runs = groupby(zip(glyphs, inks, strict=True), key=lambda cell: cell[1])
    return Text.assemble(*(("".join(glyph for glyph, _ in run), ink) for ink, run in runs))
