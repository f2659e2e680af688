"""Global localization: finds and scores the poses at which the scans match a map."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from qualia_core.geometry.grid import FREE
from qualia_core.geometry.pose import Pose2, wrap
from qualia_runners.localization.reference_map import MatchScore, ReferenceMap
from qualia_runners.localization.scan_window import AggregatedCloud
from qualia_runners.scan_matching.correlative import Window, search
from qualia_runners.scan_matching.icp import Match

SECTORS = 8  # of yaw, searched separately, since a room's centre matches at several headings
PEAKS = 24
COARSE_POINTS, MAX_HYPOTHESES = 150, 24
MAX_COARSE = 1000  # before they are thinned, which bounds the memory
SAME_POSE = 0.3

# These count points, and each point stands for 10 cm of surface.
MIN_INLIERS = 60
MIN_SUPPORT = 4.0
MIN_MARGIN, GUESSED_MARGIN = 12.0, 6.0  # the second, near the last pose or a dock
MIN_POINTS = 20
SMALL_MARGIN = 4.0


@dataclass(frozen=True, eq=False)
class PoseHypothesis:
    match: Match
    score: MatchScore

    def beats(self, other: "PoseHypothesis", *, is_guessed: bool = False) -> bool:
        """An imperfect match may be a similar place, so it needs a larger margin.

        Moved furniture adds to every pose's cost, so their difference grows only as its root.
        Walls that are not there are the mark of another place, and count in full.
        """
        own = self.score
        doubt = 3 * math.sqrt(own.cost) + own.missing
        margin = min(doubt, 2 * (own.cost + own.in_shadow), 0.2 * own.total)
        return other.score.cost > own.cost + (GUESSED_MARGIN if is_guessed else MIN_MARGIN) + margin

    def fits_better_than(self, other: "PoseHypothesis") -> bool:
        """By more than noise would explain."""
        return other.score.cost > 1.2 * self.score.cost + SMALL_MARGIN

    def is_plausible(self) -> bool:
        """Enough for a pose that something else speaks for."""
        score = self.score
        fits, misfits = score.inliers + score.in_shadow, score.outliers - score.in_shadow
        return fits >= max(MIN_POINTS, 0.4 * score.total, 3 * misfits)

    def is_acceptable(self, *, is_guessed: bool = False) -> bool:
        """Small rooms look alike in any building, so a smaller cloud must match better."""
        score = self.score
        allowed = min(0.4, score.inliers / 1000) * score.inliers
        supported = self.match.support >= MIN_SUPPORT
        if is_guessed and supported and score.inliers >= MIN_INLIERS and self.is_plausible():
            return True
        return supported and score.inliers >= MIN_INLIERS and score.cost <= allowed


def pose_distance(a: Pose2, b: Pose2) -> float:
    """Metres plus radians."""
    return a.distance_m(b) + abs(wrap(a.yaw - b.yaw))


def refine(reference: ReferenceMap, points: AggregatedCloud, guess: Pose2) -> PoseHypothesis:
    match = reference.surfels(guess).match(points.cloud, guess)
    return PoseHypothesis(match, reference.score(points, match.pose))


def local_search(
    reference: ReferenceMap, points: AggregatedCloud, guess: Pose2, window: Window
) -> list[PoseHypothesis]:
    """The refined guess, and then the other hypotheses in a window around it."""
    peaks = search(points.cloud, reference.surfels(guess).cloud, guess, window, PEAKS // 3)
    return [refine(reference, points, pose) for pose in (guess, *peaks)]


def search_everywhere(
    reference: ReferenceMap,
    points: AggregatedCloud,
    is_wanted: Callable[[Pose2], bool] = lambda _: True,
) -> list[PoseHypothesis]:
    """Distinct hypotheses, the best first, from each block of the map whose centre `is_wanted`."""
    sparse = points.select(np.arange(0, len(points.cloud), 1 + len(points.cloud) // COARSE_POINTS))
    coarse: list[PoseHypothesis] = []
    for centre, window in _windows(reference, is_wanted):
        peaks = search(points.cloud, reference.surfels(centre).cloud, centre, window, PEAKS)
        coarse += [refine(reference, sparse, peak) for peak in peaks]
        if len(coarse) > MAX_COARSE:
            coarse = best_distinct(coarse)
    in_order = sorted(best_distinct(coarse), key=lambda h: reference.part_at(h.match.pose))
    return best_distinct([refine(reference, points, h.match.pose) for h in in_order])


def best_distinct(hypotheses: list[PoseHypothesis]) -> list[PoseHypothesis]:
    kept: list[PoseHypothesis] = []
    for found in sorted(hypotheses, key=lambda found: found.score.cost):
        if all(pose_distance(found.match.pose, other.match.pose) > SAME_POSE for other in kept):
            kept.append(found)
        if len(kept) == MAX_HYPOTHESES:
            break
    return kept


def _windows(
    reference: ReferenceMap, is_wanted: Callable[[Pose2], bool]
) -> Iterator[tuple[Pose2, Window]]:
    """A window for the free space of each block of the map, at each sector of yaw."""
    grid, side = reference.grid, reference.block_cells
    for row in range(0, grid.cells.shape[0], side):
        for column in range(0, grid.cells.shape[1], side):
            middle = grid.centres(np.array([row + side // 2]), np.array([column + side // 2]))
            if not is_wanted(Pose2(*middle[0])):
                continue
            floor = grid.cells[row : row + side, column : column + side] == FREE
            if not floor.any():
                continue
            rows, columns = (np.flatnonzero(floor.any(axis=axis))[[0, -1]] for axis in (1, 0))
            low, high = grid.centres(row + rows, column + columns)
            (x, y), (x_m, y_m) = ((low + high) / 2).tolist(), ((high - low) / 2).tolist()
            for sector in range(SECTORS):
                yaw = (sector + 0.5) * math.tau / SECTORS
                yield Pose2(x, y, yaw), Window(x_m, y_m, math.pi / SECTORS)
