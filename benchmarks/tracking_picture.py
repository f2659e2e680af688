"""A picture of a log's tracks: every path on the map, and then single scans at even times."""

import colorsys

import numpy as np
from PIL import Image, ImageDraw

from qualia_core.geometry.grid import OCCUPIED

COLUMNS, ROWS, PIXELS_PER_M, MARGIN_M = 4, 2, 45, 0.5
TRAIL_S = 2.0


class Panel:
    def __init__(self, grid, title):
        self._corner = np.add(grid.origin, (-MARGIN_M, MARGIN_M))
        self._corner[1] += len(grid.cells) * grid.resolution_m
        size_m = np.array(grid.cells.shape[::-1]) * grid.resolution_m + 2 * MARGIN_M
        self.image = Image.new("RGB", tuple((size_m * PIXELS_PER_M).astype(int)), "white")
        self._pen = ImageDraw.Draw(self.image)
        self._pen.rectangle([0, 0, *self.image.size], outline="silver")
        self._pen.text((6, 4), title, "black")

    def disc(self, point, radius_m, **style):
        pixel, radius = self._pixels(point), radius_m * PIXELS_PER_M
        self._pen.ellipse([*(pixel - radius), *(pixel + radius)], **style)

    def line(self, points, color, width=1):
        self._pen.line(self._pixels(points).ravel().tolist(), color, width)

    def _pixels(self, points):
        return (np.asarray(points) - self._corner) * (PIXELS_PER_M, -PIXELS_PER_M)


def color_of(number):
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(number * 0.618 % 1, 1, 0.8))


def picture_of(grid, steps, paths):
    """A track has its disc, its last two seconds, and a thick line to where it will be in one."""
    panels = [Panel(grid, "the map, and every track")]
    for number, path in paths.items():
        panels[0].line(path[:, :2], color_of(number))
    for point in grid.centres(*np.nonzero(grid.cells == OCCUPIED)):
        panels[0].disc(point, 0.03, fill="black")
    for index in np.linspace(0, len(steps), COLUMNS * ROWS + 1).astype(int)[1:-1]:
        pose, scan, moving = steps[index]
        panels.append(panel := Panel(grid, f"scan {index}"))
        panel.disc(pose[:2], 0.08, fill="gray")
        for point in pose.apply(scan.hits):
            panel.disc(point, 0.02, fill="black")
        for track in moving:
            path, color = paths[track.id], color_of(track.id)
            ages_s = scan.stamp_ns / 1e9 - path[:, 2]
            panel.line(path[(ages_s >= 0) & (ages_s < TRAIL_S), :2], color)
            panel.disc(pose.apply(track.position), track.radius_m, outline=color, width=2)
            panel.line(pose.apply(track.position + np.outer((0, 1), track.velocity)), color, 3)
    width, height = panels[0].image.size
    image = Image.new("RGB", (COLUMNS * width, ROWS * height))
    for index, panel in enumerate(panels):
        image.paste(panel.image, (index % COLUMNS * width, index // COLUMNS * height))
    return image
