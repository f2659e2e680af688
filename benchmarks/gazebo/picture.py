"""The stack's map under the house's true outlines, with the true path, the places and the zone."""

import numpy as np
from PIL import Image, ImageDraw

from benchmarks.gazebo.house import CORNER, SIZE_M
from qualia_core.geometry.grid import FREE, OCCUPIED

PIXELS_PER_M = 60
BLUE, GREEN, ORANGE, RED = (0, 110, 220), (0, 140, 60), (240, 140, 0), (220, 30, 30)


def draw(path, house, grid, world_from_map, poses, places=None, zone=None):
    """Black is the true house at the lidar's height, and orange is what lies below that."""
    low = np.minimum(CORNER, poses[:, :2].min(axis=0) - 0.5)
    high = np.maximum(np.add(CORNER, SIZE_M), poses[:, :2].max(axis=0) + 0.5)
    width, height = ((high - low) * PIXELS_PER_M).astype(int)

    def pixels(points):
        return ((np.asarray(points) - (low[0], high[1])) * (1, -1) * PIXELS_PER_M).ravel().tolist()

    rows, columns = np.indices((height, width)).reshape(2, -1) + 0.5
    centres = np.column_stack((columns, -rows)) / PIXELS_PER_M + (low[0], high[1])
    cells = grid.at(world_from_map.inverse().apply(centres)).reshape(height, width)
    grey = np.select([cells == FREE, cells == OCCUPIED], [255, 130], 215).astype(np.uint8)
    image = Image.fromarray(grey).convert("RGB")
    pen = ImageDraw.Draw(image)
    if zone is not None:
        pen.polygon(pixels(zone), (255, 215, 215), RED)
    pen.point(pixels(house.solid), ORANGE)
    pen.point(pixels(house.seen), "black")
    pen.line(pixels(poses[:, :2]), BLUE, 2)
    pen.circle(pixels(poses[0, :2]), 5, BLUE)
    for name, place in (places or {}).items():
        x, y = pixels(place)
        pen.circle((x, y), 6, None, GREEN, 2)
        pen.text((x, y - 10), name, GREEN, anchor="mb", font_size=15)
    image.save(path, optimize=True)
