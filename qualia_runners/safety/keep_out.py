"""Keep-out zones for the guard: a virtual fence, as obstacle points along each outline."""

import math

import numpy as np

from qualia_core.geometry.polygons import Region
from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.state.site import Site

REFRESH_M = 0.25  # of travel, before the near part of the fence is looked up again


class KeepOut:
    """Only the part of the fence that is near the robot is transformed for each decision."""

    def __init__(self, site: Site) -> None:
        zones = [zone.region.rings for zone in site.zones.values()]
        rings = [ring for zone in zones for ring in zone]
        self._zone_of_ring = np.repeat(np.arange(len(zones)), [len(zone) for zone in zones])
        rims = [Region([ring]).rim for ring in rings]
        self._rim = np.vstack([np.empty((0, 2)), *rims])
        self._ring_of_point = np.repeat(np.arange(len(rims)), [len(rim) for rim in rims])
        self._all_rings = Region(rings)
        if rings:  # builds the polygons now, and not on the guard's thread
            self._all_rings.rings_around(0, 0)
        self._centre, self._covered_m = (0.0, 0.0), -math.inf
        self._near, self._ring_of_near = self._rim[:0], self._ring_of_point[:0]

    def __bool__(self) -> bool:
        return bool(len(self._rim))

    def fence(self, map_from_base: Pose2, reach_m: float = 8.0) -> tuple[Floats, bool]:
        """The near outlines in the base's frame, and whether the robot stands within a zone.

        The enclosing ring is then left out, so that an operator can drive the robot out.
        """
        x, y, _ = map_from_base
        if math.dist(self._centre, (x, y)) + reach_m > self._covered_m:
            self._centre, self._covered_m = (x, y), reach_m + REFRESH_M
            near = np.flatnonzero(np.abs(self._rim[:, 0] - x) < self._covered_m)
            near = near[np.hypot(*(self._rim[near] - (x, y)).T) < self._covered_m]
            self._near, self._ring_of_near = self._rim[near], self._ring_of_point[near]

        in_ring = self._all_rings.rings_around(x, y)
        in_zone = np.bincount(self._zone_of_ring, in_ring) % 2 == 1
        left_out = in_ring & in_zone[self._zone_of_ring]
        fence = self._near[~left_out[self._ring_of_near]] if left_out.any() else self._near
        return map_from_base.inverse().apply(fence), bool(in_zone.any())
