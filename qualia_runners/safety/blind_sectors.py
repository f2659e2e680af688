"""The directions in which a scan shows nothing."""

import math
from functools import lru_cache

import numpy as np

from qualia_core.geometry.pose import Floats, wrap
from qualia_core.sensors.scans import Scan

BLIND_GAP = math.radians(20)  # a narrower gap between beams is a post or a dropout
TRAVEL_CONE = math.radians(40)  # either side of the direction of travel


@lru_cache(maxsize=1)
def blind_sectors(scan: Scan) -> list[tuple[float, float]]:
    """The middle and the half-width of each wide gap between the valid beams."""
    bearings: Floats = scan.bearings[~np.isnan(scan.ranges)] % math.tau
    bearings.sort(kind="stable")  # the quickest, as they are nearly in order
    if not len(bearings):
        return [(0.0, math.pi)]
    gaps = np.concatenate((bearings[1:], bearings[:1] + math.tau)) - bearings
    wide = (gaps > BLIND_GAP).nonzero()[0]
    return [(wrap(float(bearings[i] + gaps[i] / 2)), float(gaps[i] / 2)) for i in wide]


def blind_directions(scan: Scan) -> tuple[bool, bool]:
    """Whether ahead, and behind, is near a blind sector."""
    sectors = blind_sectors(scan)
    return (
        any(abs(middle) < half + TRAVEL_CONE for middle, half in sectors),
        any(math.pi - abs(middle) < half + TRAVEL_CONE for middle, half in sectors),
    )
