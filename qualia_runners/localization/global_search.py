"""Global localization: finds and scores the poses at which the scans match a map."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qualia_core.geometry.grid import FREE
from qualia_core.geometry.pose import Pose2, wrap
from qualia_runners.localization.reference_map import BLOCK_M, MatchScore, ReferenceMap
from qualia_runners.localization.scan_window import AggregatedCloud
from qualia_runners.scan_matching.correlative import Window, search
from qualia_runners.scan_matching.icp import Match

SECTORS = 8  # of yaw, searched separately, since a room's centre matches at several headings
PEAKS = 24
COARSE_POINTS, MAX_HYPOTHESES = 150, 24
SAME_POSE = 0.3

# These count points, and each point stands for 10 cm of surface.
MIN_INLIERS = 60
MIN_SUPPORT = 4.0
MIN_MARGIN = 12.0


@dataclass(frozen=True, eq=False)
class PoseHypothesis:
    match: Match
    score: MatchScore

    def beats(self, other: "PoseHypothesis") -> bool:
        """An imperfect match may be a similar place, so it needs a larger margin."""
        own = self.score.cost
        return other.score.cost > own + MIN_MARGIN + min(2 * own, 0.2 * self.score.total)

    def is_acceptable(self) -> bool:
        """Small rooms look alike in any building, so a smaller cloud must match better."""
        score = self.score
        allowed = min(0.4, score.inliers / 1000) * score.inliers
        supported = self.match.support >= MIN_SUPPORT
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


def search_everywhere(reference: ReferenceMap, points: AggregatedCloud) -> list[PoseHypothesis]:
    """Distinct hypotheses from the whole map, the best first."""
    sparse = points.select(np.arange(0, len(points.cloud), 1 + len(points.cloud) // COARSE_POINTS))
    coarse = [
        refine(reference, sparse, peak)
        for centre, window in _windows(reference)
        for peak in search(points.cloud, reference.surfels(centre).cloud, centre, window, PEAKS)
    ]
    return _best_distinct([refine(reference, points, h.match.pose) for h in _best_distinct(coarse)])


def _best_distinct(hypotheses: list[PoseHypothesis]) -> list[PoseHypothesis]:
    kept: list[PoseHypothesis] = []
    for found in sorted(hypotheses, key=lambda found: found.score.cost):
        if all(pose_distance(found.match.pose, other.match.pose) > SAME_POSE for other in kept):
            kept.append(found)
        if len(kept) == MAX_HYPOTHESES:
            break
    return kept


def _windows(reference: ReferenceMap) -> Iterator[tuple[Pose2, Window]]:
    """A window for the free space of each block of the map, at each sector of yaw."""
    grid = reference.grid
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
