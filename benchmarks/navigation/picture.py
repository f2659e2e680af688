"""Draws a trial: the true world, the track coloured by speed, footprints, the plan and people."""

import colorsys
from itertools import pairwise

import numpy as np
import shapely
from PIL import Image, ImageDraw

from benchmarks.navigation.trial import TICK_S
from qualia_core.geometry.pose import Pose2

SIZE_PX, CAPTION_PX, MARGIN_M = 1000, 32, 1.5
FOOTPRINT_TICKS = 10
WALL, OUTLINE, PLAN, GOAL, PERSON = "#444", "#bbb", "#c0c", "#080", "#e80"
KEY = "track: blue at rest, red at top speed; purple: last plan; green: goals"


def draw(trial, caption):
    referee, track = trial.referee, trial.track
    shown = np.vstack(([pose[:2] for pose in track + trial.goals], referee.posts))
    low, high = shown.min(axis=0) - MARGIN_M, shown.max(axis=0) + MARGIN_M
    scale = SIZE_PX / (high - low).max()
    width, height = ((high - low) * scale).astype(int)
    image = Image.new("RGB", (max(width, 600), height + CAPTION_PX), WALL)
    pen = ImageDraw.Draw(image)

    def pixels(points):
        offsets = (np.array(points)[:, :2] - (low[0], high[1])) * (scale, -scale)
        return list(map(tuple, offsets + np.array([0, CAPTION_PX])))

    def disc(x, y, radius_m, **style):
        pen.ellipse(pixels([(x - radius_m, y + radius_m), (x + radius_m, y - radius_m)]), **style)

    def robot(pose, colour, width=1):
        pen.line(pixels(shapely.get_coordinates(referee.outline(pose))), colour, width)
        pen.line(pixels([pose, pose @ Pose2(0.15)]), colour, width)

    pen.polygon(pixels(trial.floor.exterior.coords), "white")
    for hole in trial.floor.interiors:
        pen.polygon(pixels(hole.coords), WALL)
    for x, y in referee.posts:
        disc(x, y, referee.post_radius_m, fill=WALL)
    for pose in track[::FOOTPRINT_TICKS]:
        robot(pose, OUTLINE)
    if len(trial.last_plan):
        pen.line(pixels(trial.plan_from_map.apply(trial.last_plan)), PLAN, 2)
    for before, after in pairwise(track):
        speed = before.distance_m(after) / TICK_S / trial.settings.robot.max_speed_mps
        colour = colorsys.hsv_to_rgb(2 / 3 * max(1 - speed, 0), 1, 220)
        pen.line(pixels([before, after]), tuple(map(int, colour)), 4)
    for goal in trial.goals:
        robot(goal, GOAL, 2)
    for person in trial.people:
        disc(*person, outline=PERSON, width=3)
    robot(trial.pictured_at or track[-1], "black", 2)
    pen.rectangle((0, 0, image.width, CAPTION_PX), "white")
    pen.text((4, 2), f"{' '.join(caption.split())}\n{KEY}", "black")
    return image
