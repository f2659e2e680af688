"""Draws the map in braille, which gives each character two by four square dots."""

import math
from collections.abc import Iterable
from itertools import groupby

import numpy as np
from numpy.typing import NDArray
from rich.text import Text

from qualia_agent.scene import grid_of
from qualia_agent.schemas import GridView, MapView, SceneView
from qualia_agent.tui import palette
from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN, Grid
from qualia_core.geometry.pose import Floats
from qualia_core.state.site import Site, Zone

_BLANK = 0x2800
_DOTS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])
_ARROWS = "→↗↑↖←↙↓↘"


class _Viewport:
    """Fits a rectangle of the map into a grid of characters, with y up."""

    def __init__(self, corners: Floats, columns: int, rows: int, min_dot_m: float) -> None:
        self.columns, self.rows = columns, rows
        self._size = np.array([2 * columns, 4 * rows])
        low, high = corners.min(axis=0), corners.max(axis=0)
        self.dot_m = max(float(((high - low) / (self._size - 1)).max()), min_dot_m)
        self._centre, self._step = (low + high) / 2, np.array([self.dot_m, -self.dot_m])

    def dots(self, points: Floats) -> NDArray[np.int64]:
        """The (x, y) of the dots that these points fall on, without those outside the viewport."""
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
        """The centre of each character, row by row."""
        x, y = np.meshgrid(2 * np.arange(self.columns) + 1, 4 * np.arange(self.rows) + 2)
        return np.asarray((np.c_[x.flat, y.flat] - self._size / 2) * self._step + self._centre)


class Overlay:
    """What is drawn over the map: the site, and the floor that has been swept."""

    def __init__(self) -> None:
        self.on_site(Site())
        self.swept: Grid | None = None
        self.coverage_revision = ""

    def on_site(self, site: Site) -> None:
        self.site = site
        self.zones, self.slow_zones = _rims(site.zones.values()), _rims(site.slow_zones.values())
        self.docks = np.reshape([dock.base_pose[:2] for dock in site.docks.values()], (-1, 2))

    def on_coverage(self, view: GridView) -> None:
        self.swept, self.coverage_revision = grid_of(view), view.revision


class BrailleMap:
    def __init__(self, view: MapView) -> None:
        self.revision = view.revision
        self._frontiers = np.reshape(view.frontiers, (-1, 2))
        self._grid = grid_of(view)
        cells = self._grid.cells
        self._walls = self._grid.centres(*np.nonzero(cells == OCCUPIED))
        spans = [np.flatnonzero((cells != UNKNOWN).any(axis=axis)) for axis in (1, 0)]
        ends = [span[[0, -1]] if len(span) else (0, 0) for span in spans]
        self._corners = self._grid.centres(*np.array(ends))

    @property
    def size_m(self) -> tuple[float, float]:
        width_m, height_m = self._corners[1] - self._corners[0] + self._grid.resolution_m
        return float(width_m), float(height_m)

    def draw(
        self, scene: SceneView | None, overlay: Overlay, columns: int, rows: int
    ) -> list[Text]:
        robot = scene.robot if scene else None
        position = np.reshape([(robot.x, robot.y)] if robot else [], (-1, 2))
        viewport = _Viewport(
            np.vstack((self._corners, position)), columns, rows, self._grid.resolution_m
        )
        plan = _resample(np.reshape(scene.plan if scene else [], (-1, 2)), viewport.dot_m)
        glyphs = np.full((rows, columns), " ")
        styles = np.full((rows, columns), palette.WALL, object)
        for points, style in (
            (self._frontiers, palette.WARN),
            (overlay.slow_zones, palette.SLOW),
            (overlay.zones, palette.BAD),
            (self._walls, palette.WALL),
            (plan, palette.ACCENT),
        ):
            dots = viewport.braille(points)
            glyphs[dots > 0], styles[dots > 0] = [chr(_BLANK + d) for d in dots[dots > 0]], style
        for x, y in viewport.dots(plan[-1:]):
            glyphs[y // 4, x // 2], styles[y // 4, x // 2] = "◆", palette.ACCENT
        for x, y in viewport.dots(overlay.docks):
            glyphs[y // 4, x // 2], styles[y // 4, x // 2] = "D", f"bold {palette.GOOD}"
        centres = viewport.centres()
        floor = (self._grid.at(centres) == FREE).reshape(rows, columns)
        if overlay.swept:
            swept = (overlay.swept.at(centres) == OCCUPIED).reshape(rows, columns)
            styles[swept] += f" on {palette.SWEPT}"
            floor &= ~swept
        styles[floor] += f" on {palette.FLOOR}"
        if scene and robot:
            arrow = _ARROWS[round(robot.yaw / math.tau * 8) % 8]
            glyph, background = ("?", palette.BAD) if scene.lost else (arrow, palette.GOOD)
            for x, y in viewport.dots(position):
                glyphs[y // 4, x // 2] = glyph
                styles[y // 4, x // 2] = f"bold {palette.BACKGROUND} on {background}"
        return [_line(*row) for row in zip(glyphs.tolist(), styles.tolist(), strict=True)]


def _rims(zones: Iterable[Zone]) -> Floats:
    return np.vstack([np.empty((0, 2)), *(zone.region.rim for zone in zones)])


def _resample(path: Floats, step_m: float) -> Floats:
    """Resample a path densely enough to draw an unbroken line."""
    if len(path) < 2:
        return path
    length_m = np.concatenate(([0], np.hypot(*np.diff(path, axis=0).T).cumsum()))
    at_m = np.linspace(0, length_m[-1], min(int(length_m[-1] / step_m) + 2, 10_000))
    return np.column_stack([np.interp(at_m, length_m, axis) for axis in path.T])


def _line(glyphs: list[str], styles: list[str]) -> Text:
    runs = groupby(zip(glyphs, styles, strict=True), key=lambda cell: cell[1])
    return Text.assemble(*(("".join(glyph for glyph, _ in run), style) for style, run in runs))
