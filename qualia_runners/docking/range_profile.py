"""What a lidar at rest sees, with the noise and the passers-by taken out."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import Floats
from qualia_core.sensors.no_return import beam_step
from qualia_core.sensors.scans import Scan

Positions = NDArray[np.complex128]

SPACING_M, MAX_STEP_M = 0.01, 0.015  # between the points of one surface
MAX_BINS = 720
MIN_RETURN_RATE = 0.35
NOISE_M, MAX_SPREAD_M = 0.02, 0.03
LINK_M, MAX_LINK_M = 0.025, 0.06  # neighbouring returns that are further apart are on two surfaces


class RangeProfile:
    """The median range on each bearing."""

    def __init__(self, scans: Sequence[Scan], footprint: Footprint) -> None:
        last = scans[-1]
        self.lidar, self.range_min_m = complex(*last.origin), last.range_min_m
        self._first = float(last.bearings[0])
        count = min(round(math.tau / max(beam_step(last), 1e-6)), MAX_BINS)
        self.step = math.tau / count
        bearings = np.concatenate([scan.bearings for scan in scans])
        ranges = np.concatenate([scan.ranges for scan in scans])
        bins = self._bins(bearings)
        self.ranges = np.full(count, np.nan)
        """NaN where nothing returns steadily."""
        self._bearings = self._first + self.step * np.arange(count)
        self._is_in_view = np.bincount(bins, minlength=count) > 0
        self._is_known = np.bincount(bins, ~np.isnan(ranges), count) > 0
        order = bins.argsort(kind="stable")
        for beams in np.split(order, np.flatnonzero(np.diff(bins[order])) + 1):
            self._measure(int(bins[beams[0]]), bearings[beams], ranges[beams], footprint)

    def surfaces(self, within_m: float) -> list[Positions]:
        """Each unbroken surface, as evenly spaced points in the base's frame."""
        near = self.ranges < within_m
        hits = (self.lidar + self.ranges * np.exp(1j * self._bearings))[near]
        links_m = np.clip(4 * self.step * self.ranges[near], LINK_M, MAX_LINK_M)
        if not len(starts := np.flatnonzero(np.abs(hits - np.roll(hits, 1)) > links_m)):
            starts = np.zeros(1, np.intp)
        pieces = np.split(np.roll(hits, -starts[0]), starts[1:] - starts[0])
        return [self._resampled(piece) for piece in pieces if len(piece) > 1]

    def is_seen_through(self, points: Positions) -> NDArray[np.bool_]:
        """Whether beams passed each point, and returned from beyond it."""
        rays = points - self.lidar
        free_m = np.minimum(
            self.ranges, np.minimum(np.roll(self.ranges, 1), np.roll(self.ranges, -1))
        )
        through: NDArray[np.bool_] = np.abs(rays) < free_m[self._bins(np.angle(rays))]
        return through

    def has_beams(self, bearings: Floats, *, known: bool) -> NDArray[np.bool_]:
        """With `known`, only beams that have returned, or are taken to be open."""
        mask = self._is_known if known else self._is_in_view
        return (mask | np.roll(mask, 1))[self._bins(bearings)]

    def _bins(self, bearings: Floats) -> NDArray[np.intp]:
        count = round(math.tau / self.step)
        return np.rint((bearings - self._first) / self.step).astype(np.intp) % count

    def _measure(self, index: int, bearings: Floats, ranges: Floats, footprint: Footprint) -> None:
        returns = np.sort(ranges[np.isfinite(ranges)])
        if len(returns) < MIN_RETURN_RATE * len(ranges):
            return
        low_m, range_m, high_m = returns[[len(returns) * part // 4 for part in (1, 2, 3)]]
        if range_m < self.range_min_m + NOISE_M or high_m - low_m > 2 * MAX_SPREAD_M:
            return
        self._bearings[index] = bearing = np.angle(np.exp(1j * bearings).sum())
        hit = self.lidar + range_m * np.exp(1j * np.array([bearing]))
        if range_m < 2 * footprint.reach_m and footprint.gap_m(hit.real, hit.imag)[0] < NOISE_M:
            # The scan filter has dropped the returns that noise put inside the outline.
            range_m = returns[max(len(returns) - (len(ranges) + 1) // 2, 0)]
        self.ranges[index] = range_m

    def _resampled(self, piece: Positions) -> Positions:
        """Near beams are millimetres apart, so they are averaged first, or noise adds length."""
        beam_m = self.step * float(np.median(np.abs(piece - self.lidar)))
        groups = np.array_split(piece, max(len(piece) // math.ceil(SPACING_M / beam_m), 2))
        corners = np.array([piece[0], *(group.mean() for group in groups[1:-1]), piece[-1]])
        along_m = np.concatenate(([0], np.abs(np.diff(corners)).cumsum()))
        even_m = np.linspace(0, along_m[-1], 2 + int(along_m[-1] / SPACING_M))
        points: Positions = np.interp(even_m, along_m, corners)
        return points
