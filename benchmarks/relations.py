"""Scores a trajectory against known relative poses.

    python -m benchmarks.relations DIR/trajectory.tum LOG.relations

The measure is that of Kümmerle et al., "On measuring the accuracy of SLAM algorithms" (2009).
"""

import argparse
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from qualia_core.geometry.pose import NS_PER_S, Pose2
from qualia_core.mapfiles import Trajectory, load_trajectory

STAMP_TOLERANCE_S = 0.002
FAR_APART_S = 30.0

Relation = tuple[float, float, Pose2]
"""Two stamps in seconds, and the pose at the second seen from the first."""


@dataclass(frozen=True)
class Score:
    """Mean errors over `count` relations, and over the `far_count` more than 30 s apart."""

    metres: float
    degrees: float
    count: int
    far_metres: float
    far_degrees: float
    far_count: int

    def __str__(self) -> str:
        return (
            f"{self.metres:.4f} m, {self.degrees:.3f}° over {self.count} relations; "
            f"{self.far_metres:.4f} m, {self.far_degrees:.3f}° over the {self.far_count} "
            f"more than {FAR_APART_S:.0f} s apart"
        )


def score(trajectory: Trajectory, relations_path: Path) -> Score:
    """Score against a file of `t1 t2 x y z roll pitch yaw` lines."""
    rows = np.loadtxt(relations_path, ndmin=2).tolist()
    relations = ((first, second, Pose2(x, y, yaw)) for first, second, x, y, *_, yaw in rows)
    return score_relations(trajectory, relations)


def score_relations(trajectory: Trajectory, relations: Iterable[Relation]) -> Score:
    """Relations that do not have both ends on a pose are left out."""
    stamps_s = np.array([stamp_ns / NS_PER_S for stamp_ns, _ in trajectory])

    def pose_at(stamp_s: float) -> Pose2 | None:
        nearest = int(np.abs(stamps_s - stamp_s).argmin())
        on_time = abs(stamps_s[nearest] - stamp_s) <= STAMP_TOLERANCE_S
        return trajectory[nearest][1] if on_time else None

    errors, far_errors = [], []
    for first_s, second_s, truth in relations:
        first, second = pose_at(first_s), pose_at(second_s)
        if first is not None and second is not None:
            errors.append(truth.inverse() @ first.inverse() @ second)
            if abs(second_s - first_s) > FAR_APART_S:
                far_errors.append(errors[-1])
    return Score(*_means(errors), *_means(far_errors))


def _means(errors: list[Pose2]) -> tuple[float, float, int]:
    if not errors:
        return math.nan, math.nan, 0
    x, y, yaw = np.array(errors).T
    return float(np.hypot(x, y).mean()), math.degrees(np.abs(yaw).mean()), len(errors)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Print a trajectory's mean relation error.")
    parser.add_argument("trajectory", type=Path)
    parser.add_argument("relations", type=Path)
    arguments = parser.parse_args()
    print(score(load_trajectory(arguments.trajectory), arguments.relations))
