"""One scan as evidence of free floor, in the odometry frame."""

import math
from functools import cached_property

import numpy as np

from qualia_core.geometry.pose import Floats, Pose2, wrap
from qualia_core.sensors.no_return import beam_step, beams_towards
from qualia_core.sensors.scans import Scan
from qualia_runners.safety.blind_sectors import blind_sectors
from qualia_runners.safety.obstacle_points import MATCH_M, Mask, Positions, gaps_m, neighbours, xy

SIGHT_M = 2.5  # further off, an error in the heading misplaces the floor too much
BINS = 720
EDGE_M = 0.5  # a walker is this near to a blind sector for at least one scan
MOVED_M, MOVED_PER_RAD = 0.12, 0.3  # more than odometry's error explains
_DIRECTIONS = np.exp(1j * math.tau * np.arange(BINS) / BINS)


class FloorView:
    def __init__(self, scan: Scan, pose: Pose2, at_s: float, stood_s: float) -> None:
        self.scan, self.pose, self.at_s, self.stood_s = scan, pose, at_s, stood_s
        self.lidar = complex(*(pose @ Pose2(*scan.origin))[:2])
        self.step = max(beam_step(scan), math.tau / BINS)
        near = scan.ranges < SIGHT_M
        self._ranges, self._bearings = scan.ranges[near], scan.bearings[near]
        self.hits: Positions = self.lidar + self._ranges * np.exp(1j * (self._bearings + pose.yaw))
        self.lone: Mask = neighbours(scan)[near] < 2

    @cached_property
    def free_m(self) -> Floats:
        """How far the floor is free on each of the base's bearings. No return shows no floor."""
        ranges = np.where(np.isfinite(self.scan.ranges), self.scan.ranges, np.nan)
        nearest = ranges.copy()
        nearest[1:] = np.where(ranges[:-1] < nearest[1:], ranges[:-1], nearest[1:])
        nearest[:-1] = np.where(ranges[1:] < nearest[:-1], ranges[1:], nearest[:-1])
        _, beams = beams_towards(self.scan, xy(_DIRECTIONS) + self.scan.origin)
        return np.where(beams >= 0, nearest[beams] - MATCH_M / 2, np.nan)

    def moved_beside_blind_sector(self, earlier: "FloorView") -> Positions:
        """The hits at the edge of a blind sector, on floor that was open in an earlier view."""
        at_edge = np.zeros(len(self.hits), bool)
        for middle, half in blind_sectors(self.scan):
            off = np.abs(wrap(self._bearings - middle)) - half
            at_edge |= (off * self._ranges < EDGE_M) & (off < math.pi / 4)
        if not (at_edge := at_edge & ~self.lone).any():
            return self.hits[:0]
        turned = abs(wrap(self.pose.yaw - earlier.pose.yaw))
        errors_m = MOVED_M + MOVED_PER_RAD * turned * self._ranges[at_edge]
        hits = self.hits[at_edge]
        rays = hits - earlier.lidar
        aside = 1j * errors_m * np.exp(1j * np.angle(rays))
        rays = np.concatenate((rays, rays + aside, rays - aside)) * np.exp(-1j * earlier.pose.yaw)
        ranges, beams = beams_towards(earlier.scan, xy(rays) + earlier.scan.origin)
        was_open = (beams >= 0) & (earlier.scan.ranges[beams] > ranges + MOVED_M)
        moved: Mask = np.logical_and.reduce(was_open.reshape(3, -1))
        if moved.any():
            moved[moved] = gaps_m(hits[moved], earlier.hits[~earlier.lone]) > errors_m[moved]
        return hits[moved]


def seen_through(views: list[FloorView], points: Positions, within_m: float | Floats) -> Mask:
    """For each view (rows) and point, whether a beam passed the point and returned from beyond."""
    lidars = np.array([view.lidar for view in views])[:, None]
    yaws = np.array([view.pose.yaw for view in views])[:, None]
    min_m = np.array([view.scan.range_min_m for view in views])[:, None]
    rays = points - lidars
    ranges = np.abs(rays)
    bins = np.rint((np.angle(rays) - yaws) * (BINS / math.tau)).astype(np.intp) % BINS
    free_m = np.take_along_axis(np.array([view.free_m for view in views]), bins, axis=1)
    through: Mask = (ranges > min_m) & (ranges < free_m) & (ranges < within_m)
    return through
