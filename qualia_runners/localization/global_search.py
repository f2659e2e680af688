"""Looks for the places in a map that explain what the robot sees, and says when only one does."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from qualia_core.geometry.grid import FREE
from qualia_core.geometry.pose import Pose2, wrap
from qualia_runners.localization.reference_map import BLOCK_M, MatchScore, ReferenceMap
from qualia_runners.localization.scan_window import AggregatedCloud
from qualia_runners.scan_matching.correlative import Window, search
from qualia_runners.scan_matching.icp import Match

SECTORS = 8  # searched apart, since a room's centre fits at several headings
PEAKS = 24
ROUGH_POINTS, POLISHED = 150, 24
SAME_PLACE = 0.3

# Counts are of patches of surface, each 10 cm long.
MIN_FITS = 60
MIN_SUPPORT = 4.0
LEAD = 12.0


@dataclass(frozen=True, eq=False)
class PoseHypothesis:
    match: Match
    tally: MatchScore

    def beats(self, rival: "PoseHypothesis") -> bool:
        """A place that fits imperfectly may be one more look-alike, so it must lead by more."""
        own = self.tally.misfit
        return rival.tally.misfit > own + LEAD + min(2 * own, 0.2 * self.tally.total)

    def is_convincing(self) -> bool:
        """Small rooms are alike in any building, so the less is seen the better it must fit."""
        tally = self.tally
        allowed = min(0.4, tally.fit / 1000) * tally.fit
        firm = self.match.firmness >= MIN_SUPPORT
        return firm and tally.fit >= MIN_FITS and tally.misfit <= allowed


def apart(a: Pose2, b: Pose2) -> float:
    """Metres plus radians."""
    return a.distance_m(b) + abs(wrap(a.yaw - b.yaw))


def refine(atlas: ReferenceMap, seen: AggregatedCloud, guess: Pose2) -> PoseHypothesis:
    match = atlas.surfels(guess).match(seen.cloud, guess)
    return PoseHypothesis(match, atlas.tally(seen, match.pose))


def local_search(
    atlas: ReferenceMap, seen: AggregatedCloud, guess: Pose2, window: Window
) -> list[PoseHypothesis]:
    """The guess itself, settled, and then the other places in a window around it."""
    peaks = search(seen.cloud, atlas.surfels(guess).cloud, guess, window, PEAKS // 3)
    return [refine(atlas, seen, pose) for pose in (guess, *peaks)]


def search_everywhere(atlas: ReferenceMap, seen: AggregatedCloud) -> list[PoseHypothesis]:
    """Distinct places, the best first."""
    some = slice(None, None, 1 + len(seen.cloud) // ROUGH_POINTS)
    few = AggregatedCloud(seen.cloud[some].copy(), seen.lidars[some].copy(), seen.flat[some].copy())
    rough = [
        refine(atlas, few, peak)
        for centre, window in _windows(atlas)
        for peak in search(seen.cloud, atlas.surfels(centre).cloud, centre, window, PEAKS)
    ]
    return _best_apart([refine(atlas, seen, found.match.pose) for found in _best_apart(rough)])


def unique_best(candidates: Sequence[PoseHypothesis]) -> PoseHypothesis | None:
    """The best of the places that `anywhere` found, if there is no doubt about it."""
    if not candidates or not candidates[0].is_convincing():
        return None
    best, *rivals = candidates
    return best if all(map(best.beats, rivals)) else None


def _best_apart(candidates: list[PoseHypothesis]) -> list[PoseHypothesis]:
    kept: list[PoseHypothesis] = []
    for found in sorted(candidates, key=lambda found: found.tally.misfit):
        if all(apart(found.match.pose, other.match.pose) > SAME_PLACE for other in kept):
            kept.append(found)
        if len(kept) == POLISHED:
            break
    return kept


def _windows(atlas: ReferenceMap) -> Iterator[tuple[Pose2, Window]]:
    """The floor of each block of the map, at each sector of headings."""
    grid = atlas.grid
    side = math.ceil(BLOCK_M / grid.resolution_m)
    for row in range(0, grid.cells.shape[0], side):
        for column in range(0, grid.cells.shape[1], side):
            floor = grid.cells[row : row + side, column : column + side] == FREE
            if not floor.any():
                continue
            rows, columns = (np.flatnonzero(floor.any(axis=axis))[[0, -1]] for axis in (1, 0))
            low, high = grid.centres(row + rows, column + columns)
            (x, y), (x_m, y_m) = ((low + high) / 2).tolist(), ((high - low) / 2).tolist()
            for sector in range(SECTORS):
                yaw = (sector + 0.5) * math.tau / SECTORS
                yield Pose2(x, y, yaw), Window(x_m, y_m, math.pi / SECTORS)
