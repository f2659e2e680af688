"""Floor plans whose doors and passages are 0 to 20 cm wider than the robot."""

import math
from dataclasses import dataclass

import numpy as np

from qualia_core.geometry.grid import FREE, OCCUPIED, Grid

CELL_M = 0.02
SPARE_M = 0.2
ROOM_M, DOOR_DEPTH_M, PASSAGE_M = (2.6, 3.6), 0.1, (0.8, 2.0)
SLANT_RAD = math.radians(30)
LINKS = ((0, 1), (1, 2), (3, 4), (4, 5), (0, 3), (1, 4), (2, 5))  # two rows of three rooms


@dataclass(frozen=True)
class Gap:
    x: float
    y: float
    yaw: float
    """The direction through it."""
    width_m: float


def narrow_plan(seed, robot_width_m=0.4):
    """Six rooms, joined by six gaps. Returns the plan and the gaps.

    A door goes straight through a thin wall, and a passage through a thick one at a slant. The
    map's cells follow the robot's random heading at the start, so doors meet them at any angle too.
    """
    random = np.random.default_rng([seed, 20])
    walls_m = random.permutation([DOOR_DEPTH_M, *random.uniform(*PASSAGE_M, 2)])
    xs, ys = _spans(random, walls_m[:2]), _spans(random, walls_m[2:])
    shape = round(ys[-1, 1] / CELL_M) + 5, round(xs[-1, 1] / CELL_M) + 5
    y, x = (np.indices(shape) + 0.5) * CELL_M
    free = _within(x, xs) & _within(y, ys)

    gaps = []
    for first, second in random.permutation(LINKS)[:-1]:
        row, column = divmod(first, 3)
        if along_x := second == first + 1:
            wall, side, ahead, aside = (xs[column, 1], xs[column + 1, 0]), ys[row], x, y
        else:
            wall, side, ahead, aside = (ys[0, 1], ys[1, 0]), xs[column], y, x
        width_m = robot_width_m + random.uniform(0, SPARE_M)
        if wall[1] - wall[0] > 2 * DOOR_DEPTH_M:
            slant, across = random.uniform(-SLANT_RAD, SLANT_RAD), side.mean()
            stair_m = CELL_M * (math.cos(slant) + abs(math.sin(slant)))  # what the cells would cut
        else:
            width_m, slant, stair_m = _snapped(width_m), 0.0, 0.0
            across = _snapped(random.uniform(side[0] + 0.3, side[1] - 0.3 - width_m)) + width_m / 2
        middle = sum(wall) / 2
        off_m = (aside - across) * math.cos(slant) - (ahead - middle) * math.sin(slant)
        free |= _within(ahead, [wall]) & (np.abs(off_m) < (width_m + stair_m) / 2)
        pose = (middle, across, slant) if along_x else (across, middle, math.pi / 2 - slant)
        gaps.append(Gap(*map(float, pose), float(width_m)))
    return Grid(np.where(free, FREE, OCCUPIED).astype(np.int8), CELL_M, (0.0, 0.0)), gaps


def _spans(random, walls_m):
    """Where each room begins and ends, along one axis."""
    lengths_m = [(wall_m, random.uniform(*ROOM_M)) for wall_m in (5 * CELL_M, *walls_m)]
    return _snapped(np.cumsum(lengths_m)).reshape(-1, 2)


def _snapped(length_m):
    return np.round(length_m / CELL_M) * CELL_M


def _within(values, spans):
    return np.any([(low < values) & (values < high) for low, high in spans], axis=0)
