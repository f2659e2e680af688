"""Long loops and false loops, in generated buildings with people walking about.

    python -m benchmarks.loops [--seeds N]

Exits 1 if a loop stays open or a false one is closed.
"""

import argparse
import math
import sys
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree

from benchmarks.drives import SPARSE, Drive, corridors, drive, path_through, twin_rooms
from benchmarks.relations import Score, score_relations
from qualia_core.geometry.pose import NS_PER_S, Pose2
from qualia_core.mapfiles import Trajectory
from qualia_runners.slam.slam import Slam

# Six blocks, circled so that corridors are met again head on, from behind and from the side.
TOUR = [
    *[(0, 0), (1, 0), (2, 0), (2, 1), (1, 1), (0, 1), (0, 0), (1, 0), (1, 1), (1, 2), (2, 2)],
    *[(3, 2), (3, 1), (3, 0), (2, 0), (2, 1), (2, 2), (1, 2), (0, 2), (0, 1), (1, 1), (2, 1)],
    *[(3, 1), (3, 2), (2, 2)],
]
SAME_PLACE_M = 1.0
LOOP_M = 50.0
CLOSED_M = 0.5


@dataclass(frozen=True)
class Verdict:
    driven_m: float
    odometry_drift_m: float
    score: Score
    returns: int
    """Unbroken stretches of the drive that pass where it had been 50 m or more before."""
    closed: int
    false_pairs: int
    """Pairs of scans that the estimate puts in one place, and that were over 2 m apart."""


def judge(run: Drive, trajectory: Trajectory) -> Verdict:
    """Relate each scan to the one four later, and to the first that was taken in its place."""
    truth, found = run.truth, [pose for _, pose in trajectory]
    driven_m = np.cumsum([0, *(a.distance_m(b) for a, b in pairwise(truth))])
    places = np.array(truth)[:, :2]
    firsts = map(min, KDTree(places).query_ball_point(places, SAME_PLACE_M))
    loops = [(a, b) for b, a in enumerate(firsts) if driven_m[b] - driven_m[a] > LOOP_M]
    pairs = [(a, a + 4) for a in range(len(truth) - 4)] + loops
    stamps_s = [stamp_ns / NS_PER_S for stamp_ns, _ in trajectory]
    relations = [(stamps_s[a], stamps_s[b], truth[a].inverse() @ truth[b]) for a, b in pairs]

    errors_m = np.array(
        [
            (truth[a].inverse() @ truth[b]).distance_m(found[a].inverse() @ found[b])
            for a, b in loops
        ]
    )
    returns = np.split(errors_m, np.flatnonzero(np.diff([b for _, b in loops]) > 1) + 1)
    a, b = KDTree(np.array(found)[:, :2]).query_pairs(SAME_PLACE_M, output_type="ndarray").T
    wheels = [observation.odom_from_base or Pose2() for observation in run.observations]
    return Verdict(
        driven_m=driven_m[-1],
        odometry_drift_m=max(map(Pose2.distance_m, truth, (truth[0] @ pose for pose in wheels))),
        score=score_relations(trajectory, relations),
        returns=len(returns),
        closed=sum(stretch.max(initial=-math.inf) < CLOSED_M for stretch in returns),
        false_pairs=int((np.hypot(*(places[a] - places[b]).T) > 2 * SAME_PLACE_M).sum()),
    )


def mapped(run: Drive) -> Trajectory:
    slam = Slam()
    for observation in run.observations:
        slam.track(observation)
    return slam.finish()


def main(seeds: int) -> bool:
    print("| Building | Seed | Driven | Odometry's drift | Returns closed | False loops ", end="")
    print("| Relation error | Loop relations alone |\n" + "|---" * 8 + "|")
    sound = True
    for name in ("Corridors", "Identical rooms"):
        for seed in range(1, seeds + 1):
            walls, route = corridors(TOUR, 76, seed) if name == "Corridors" else twin_rooms(16, 40)
            run = drive(walls, path_through(route, SPARSE), SPARSE, seed, crowded=True)
            verdict = judge(run, mapped(run))
            score = verdict.score
            print(
                f"| {name} | {seed} | {verdict.driven_m:,.0f} m | {verdict.odometry_drift_m:.0f} m "
                f"| {verdict.closed} of {verdict.returns} | {verdict.false_pairs or 'none'} "
                f"| {score.metres:.3f} m, {score.degrees:.2f}° | {score.far_metres:.3f} m |",
                flush=True,
            )
            sound &= verdict.closed == verdict.returns and not verdict.false_pairs
    return sound


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Map buildings with long loops and twin rooms.")
    parser.add_argument("--seeds", type=int, default=3)
    sys.exit(0 if main(parser.parse_args().seeds) else 1)
