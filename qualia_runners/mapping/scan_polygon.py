"""The polygon that a scan saw to be free, and the surfaces along its edge."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import Floats
from qualia_core.jit import kernel
from qualia_core.sensors.scans import Scan
from qualia_runners.mapping.keyframes import MAX_RANGE_M, beams_of

Outline = NDArray[np.float32]
"""Corners in the base's frame: x, y, kind, and the unit vector into the surface there, or zero."""

GUESS = 0  # on a beam that met nothing
OPEN = 1
LONE = 2  # a hit that stands out in front of the beams on both sides: a thin leg, or speckle
HIT = 3
WALL = 4  # a hit that a surface joins to the corner before it

THINNEST_M = 0.04  # where beams are further apart than this, they can pass a table leg by
FACE_M = 0.06  # anything narrower has no direction to speak of
NOISE_M = 0.012
MAX_JOIN_M = 0.5
WIDEST_WEDGE = math.radians(4)
STANDS_OUT_M = 0.1


class Outlines(NamedTuple):
    presumed: Outline
    """All the floor that the scan suggests, with its misses and the gaps between its beams."""
    proven: Outline
    """The floor that beams crossed on their way to a hit. `presumed` itself, if that is all."""
    dense_m: float
    """The range within which the scan would have hit anything that is there."""


@lru_cache(maxsize=256)  # a redraw asks for the same few again and again
def outlines_of(scan: Scan) -> Outlines:
    bearings, ranges = beams_of(scan)
    step = abs(bearings[-1] - bearings[0]) / (len(ranges) - 1) if len(ranges) > 1 else 0.0
    step = max(float(step), 1e-4)
    origin = np.array([*scan.origin, 0, 0, 0], np.float32)
    widest = max(WIDEST_WEDGE, 1.5 * step)
    proven = presumed = _outline(bearings, ranges, float(scan.clear_range_m), widest) + origin
    if len(presumed) and not np.isfinite(ranges).all():
        one_dropout = min(max(2.5 * step, WIDEST_WEDGE / 4), widest)
        proven = _outline(bearings, ranges, 0.0, one_dropout) + origin
    return Outlines(presumed, proven, THINNEST_M / step)


@kernel
def _outline(bearings: Floats, ranges: Floats, clear_m: float, widest: float) -> Outline:
    """Free space reaches, between two beams, to the surface they share or else the nearer end."""
    ends = np.empty((len(ranges) + 1, 5))  # cos, sin, range, whether it hit, bearing
    count = 0
    for beam in range(len(ranges)):
        if ranges[beam] > 0:
            ends[count, 0], ends[count, 1] = math.cos(bearings[beam]), math.sin(bearings[beam])
            ends[count, 2] = min(ranges[beam] if ranges[beam] < math.inf else clear_m, MAX_RANGE_M)
            ends[count, 3], ends[count, 4] = ranges[beam] < MAX_RANGE_M, bearings[beam]
            count += 1
    outline = np.empty((3 * count, 5), np.float32)
    corners = 0
    for this in range(count):
        last = (this - 1) % count
        kind = HIT if ends[this, 3] else GUESS
        apart = abs((ends[this, 4] - ends[last, 4] + math.pi) % math.tau - math.pi)
        if apart < widest and count > 3 and _joined(ends, count, this):
            kind = WALL
        else:
            if kind == HIT and count > 3 and _stands_out(ends, count, this):
                kind = LONE
            reach = min(ends[last, 2], ends[this, 2]) if apart < widest else 0.0
            for beam in (last, this):
                outline[corners, 0] = reach * ends[beam, 0]
                outline[corners, 1] = reach * ends[beam, 1]
                outline[corners, 2] = OPEN if ends[beam, 3] else GUESS
                corners += 1
        outline[corners, 0] = ends[this, 2] * ends[this, 0]
        outline[corners, 1] = ends[this, 2] * ends[this, 1]
        outline[corners, 2] = kind
        corners += 1
    _find_inward(outline[:corners])
    return outline[:corners]


@kernel
def _stands_out(ends: Floats, count: int, this: int) -> bool:
    for other in ((this - 1) % count, (this + 1) % count):
        if ends[other, 3] and ends[other, 2] < ends[this, 2] + STANDS_OUT_M:
            return False
    return not _joined(ends, count, (this + 1) % count)


@kernel
def _find_inward(outline: Outline) -> None:
    count = len(outline)
    for index in range(count):
        first = last = index
        while (
            outline[first, 2] == WALL
            and _gap(outline, first, index) < FACE_M
            and first > index - count
        ):
            first -= 1
        while (
            last + 1 < count
            and outline[last + 1, 2] == WALL
            and _gap(outline, last, index) < FACE_M
        ):
            last += 1
        width = _gap(outline, first, last)
        scale = 1 / width if width > FACE_M else 0.0
        outline[index, 3] = (outline[last, 1] - outline[first, 1]) * scale
        outline[index, 4] = (outline[first, 0] - outline[last, 0]) * scale


@kernel
def _gap(outline: Outline, a: int, b: int) -> float:
    return math.sqrt((outline[a, 0] - outline[b, 0]) ** 2 + (outline[a, 1] - outline[b, 1]) ** 2)


@kernel
def _joined(ends: Floats, count: int, this: int) -> bool:
    """Whether a hit and the one before it are close, or in line with a third."""
    last = (this - 1) % count
    if not (ends[this, 3] and ends[last, 3]):
        return False
    x, y = ends[this, 2] * ends[this, 0], ends[this, 2] * ends[this, 1]
    dx, dy = ends[last, 2] * ends[last, 0] - x, ends[last, 2] * ends[last, 1] - y
    gap = math.sqrt(dx * dx + dy * dy)
    spacing = math.sqrt(max(gap**2 - (ends[this, 2] - ends[last, 2]) ** 2, 0.0))  # across the beams
    if gap < min(max(2 * spacing, 0.1), MAX_JOIN_M / 2):
        return True
    if gap > MAX_JOIN_M:
        return False
    for third in ((this - 2) % count, (this + 1) % count):
        ex, ey = ends[third, 2] * ends[third, 0] - x, ends[third, 2] * ends[third, 1] - y
        spaced_alike = 0.4 * gap**2 < (ex - dx / 2) ** 2 + (ey - dy / 2) ** 2 - gap**2 < 3 * gap**2
        if ends[third, 3] and spaced_alike and abs(dx * ey - dy * ex) < 0.04 * gap:
            return True
    return False


@kernel
def placed(outline: Outline, x: float, y: float, yaw: float, resolution_m: float) -> Floats:
    """An outline at a pose, in cells: each corner's x, y and kind, and the x and y of its hit.

    A cell is free if its centre is inside the outline, so a hit belongs half a cell further in.
    Hits outweigh misses, so range noise would also draw a wall nearer than it is.
    """
    cos, sin = math.cos(yaw), math.sin(yaw)
    corners = np.empty((len(outline), 5))
    for index in range(len(outline)):
        for column, depth_m in ((0, NOISE_M), (3, NOISE_M + resolution_m / 2)):
            own_x = outline[index, 0] + depth_m * outline[index, 3]
            own_y = outline[index, 1] + depth_m * outline[index, 4]
            corners[index, column] = (x + cos * own_x - sin * own_y) / resolution_m
            corners[index, column + 1] = (y + sin * own_x + cos * own_y) / resolution_m
        corners[index, 2] = outline[index, 2]
    return corners
