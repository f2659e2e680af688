"""Draws a rehearsal on its map: the site, each variant's track, and the spots where they fail."""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from qualia_core.geometry.grid import FREE, OCCUPIED, Grid
from qualia_core.geometry.pose import Floats
from qualia_core.text import printable
from qualia_runners.missions.behaviors.cover import CoverRequest
from qualia_sim.rehearsal.report import Report, Summary
from qualia_sim.rehearsal.scenario import Scenario
from qualia_sim.rehearsal.text import MAX_SPOTS

SIDE_PX, MIN_WIDTH_PX, CAPTION_PX, FONT_PX, LABEL_GAP_PX = 900, 640, 64, 14, 14
MARGIN_M = 2.5
FLOOR, WALL, UNMAPPED = (255, 255, 255), (50, 50, 50), (215, 215, 215)
SUCCEEDED, FAILED, SPOT, PLACE = "#0072b2", "#e69f00", "#c1121f", "#222"
KEEP_OUT, SLOW, TO_COVER = (193, 18, 31, 50), (240, 228, 66, 90), (0, 158, 115, 50)
_HALO: dict[str, Any] = {"stroke_width": 2, "stroke_fill": "white"}
KEY = "Blue: succeeded. Orange: failed, at a number. Red: keep out. Yellow: slow. Green: cover."


def draw(report: Report, scenario: Scenario) -> bytes:
    """A PNG. Two settings are drawn side by side, at one scale."""
    sides = [report, *filter(None, [report.against])]
    goals = filter(None, (each.resolve(scenario.site) for each in scenario.request.route))
    points = [point for side in sides for variant in side.variants for point in variant.track]
    points += [(at.x, at.y) for side in sides for at in side.spots]
    view = _View(np.array(points + [(at.x, at.y) for at in goals]))
    letters = ("A: ", "B: ") if report.against else ("",)
    panels = [
        _panel(view, scenario, side, f"{report.title}\n{letter}{_headline(side)}\n{KEY}")
        for letter, side in zip(letters, sides, strict=True)
    ]
    whole = Image.fromarray(np.hstack([np.asarray(panel) for panel in panels]))
    whole.save(png := io.BytesIO(), "PNG")
    return png.getvalue()


class _View:
    def __init__(self, shown: Floats) -> None:
        size_m = np.ptp(shown, axis=0) + 2 * MARGIN_M
        self.scale = SIDE_PX / float(size_m.max())
        self.width = max(math.ceil(size_m[0] * self.scale), MIN_WIDTH_PX)
        self.height = math.ceil(size_m[1] * self.scale) + CAPTION_PX
        middle = (shown.min(axis=0) + shown.max(axis=0)) / 2
        self._corner = middle + np.array([-self.width, self.height + CAPTION_PX]) / 2 / self.scale

    def pixels(self, points: ArrayLike) -> list[tuple[float, float]]:
        offsets = (np.asarray(points, float) - self._corner) * (self.scale, -self.scale)
        return [(x, y) for x, y in offsets.tolist()]

    def background(self, grid: Grid) -> Image.Image:
        """Where a pixel is wider than a cell it takes several samples, so that no wall is lost."""
        rows, columns = np.indices((self.height, self.width)).reshape(2, -1)
        count = min(math.ceil(1 / (self.scale * grid.resolution_m)), 8)
        cells = np.full(len(rows), np.iinfo(np.int8).min, np.int8)
        for part in (np.arange(count) + 0.5) / count:
            points = self._corner + np.column_stack((columns + part, -rows - part)) / self.scale
            np.maximum(cells, grid.at(points), out=cells)
        colours = np.full((len(cells), 3), UNMAPPED, np.uint8)
        colours[cells == FREE], colours[cells == OCCUPIED] = FLOOR, WALL
        return Image.fromarray(colours.reshape(self.height, self.width, 3))


def _panel(view: _View, scenario: Scenario, side: Summary, caption: str) -> Image.Image:
    image, site, font = view.background(scenario.grid), scenario.site, _font()
    pen = ImageDraw.Draw(image, "RGBA")

    def dot(x: float, y: float, radius_px: int, colour: str) -> tuple[float, float]:
        [(u, v)] = view.pixels([(x, y)])
        pen.ellipse((u - radius_px, v - radius_px, u + radius_px, v + radius_px), colour, "white")
        return u, v

    for zones, colour in (site.slow_zones, SLOW), (site.zones, KEEP_OUT):
        for zone in zones.values():
            _fill(image, [view.pixels(ring) for ring in zone.region.rings], colour)
    if isinstance(scenario.request, CoverRequest) and scenario.request.area:
        _fill(image, [view.pixels(scenario.request.area)], TO_COVER)
    for variant in sorted(side.variants, key=lambda each: not each.succeeded):
        pen.line(view.pixels(variant.track), SUCCEEDED if variant.succeeded else FAILED, 2)

    marks = {
        (at.x, at.y): str(each) for each in scenario.request.route if (at := each.resolve(site))
    }
    named = [*site.places.items(), *((name, dock.pose) for name, dock in site.docks.items())]
    marks |= {(at.x, at.y): name for name, at in named}
    start = scenario.start.x, scenario.start.y
    marks[start] = f"{marks[start]} (start)" if start in marks else "start"
    for (x, y), name in marks.items():
        u, v = dot(x, y, 5, PLACE)
        label = _drawable(name)
        is_cut = view.width / 2 < u < view.width < u + LABEL_GAP_PX + pen.textlength(label, font)
        offset_px, anchor = (-LABEL_GAP_PX, "rm") if is_cut else (LABEL_GAP_PX, "lm")
        pen.text((u + offset_px, v), label, PLACE, font, anchor, **_HALO)
    for number, spot in reversed(list(enumerate(side.spots, start=1))):
        centre = dot(spot.x, spot.y, 11 if number <= MAX_SPOTS else 4, SPOT)
        pen.text(centre, str(number) * (number <= MAX_SPOTS), "white", font, "mm")

    pen.rectangle((0, 0, view.width, CAPTION_PX), "white")
    pen.multiline_text((8, 6), "\n".join(map(_drawable, caption.split("\n"))), PLACE, font)
    pen.line((view.width - 1, 0, view.width - 1, view.height), PLACE)
    bar_m = 10 ** math.floor(math.log10(200 / view.scale))
    pen.line((10, view.height - 10, 10 + bar_m * view.scale, view.height - 10), PLACE, 3)
    pen.text((10, view.height - 14), f"{bar_m:g} m", PLACE, font, "ld", **_HALO)
    return image


def _fill(
    image: Image.Image, rings: Sequence[list[tuple[float, float]]], colour: tuple[int, ...]
) -> None:
    """By the even-odd rule, as a zone's holes are. The edges between rings cancel out."""
    outline = [point for ring in rings for point in (*ring, ring[0], rings[0][0])]
    ImageDraw.Draw(image, "RGBA").polygon(outline, colour)


def _headline(side: Summary) -> str:
    time = f", in {side.time.mean_s:.1f} s on average" if side.time else ""
    return f"{side.success.count} of {side.success.runs} succeeded{time} ({side.settings})"


def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Pillow's own font has few letters beyond ASCII."""
    try:
        return ImageFont.truetype("DejaVuSans.ttf", FONT_PX - 1)
    except OSError:
        font = ImageFont.load_default()
        return font.font_variant(size=FONT_PX) if isinstance(font, ImageFont.FreeTypeFont) else font


def _drawable(text: str) -> str:
    return printable(text.replace("→", ">"))[:200]
