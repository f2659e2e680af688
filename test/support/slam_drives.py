"""Simulated drives around a small hall, and helpers that run SLAM on them."""

from dataclasses import replace
from functools import cache

import numpy as np

from benchmarks.drives import PINKIE, Drive, building, drive, path_through
from qualia_core.geometry.pose import Pose2
from qualia_core.sensors.scans import Observation

BRISK = replace(PINKIE, period_s=0.4)

# A hall 12 × 8 m around a core, with a side room behind a door in its east wall.
FLOORS = [(0, 0, 12, 8), (11, 0.5, 13, 1.5), (12.2, 0, 16, 4)]
FURNITURE = [(3, 2.5, 9, 5.5), (0, 3, 0.4, 4), (5, 0, 6.2, 0.3), (7, 7.6, 7.5, 8), (11.6, 5, 12, 7)]
DOOR = (12, 0.5, 12.1, 1.5)
LAP = [(1.5, 1.2), (10.5, 1.2), (10.5, 6.8), (1.5, 6.8)]


@cache
def hall(*extras):
    return building(FLOORS, [*FURNITURE, *extras])


@cache
def laps(count, seed=1, crowded=False) -> Drive:
    return drive(hall(), path_through(LAP * count + LAP[:2], BRISK), BRISK, seed, crowded=crowded)


def standing(walls, pose, scans, seed=1) -> list[Observation]:
    return drive(walls, [pose] * scans, PINKIE, seed).observations


def blinded(observation, value) -> Observation:
    ranges = np.full_like(observation.scan.ranges, value)
    return replace(observation, scan=replace(observation.scan, ranges=ranges))


def errors_m(truth, poses) -> np.ndarray:
    """How far each pose is from the truth, in a frame that starts at the first true pose."""
    start = truth[0].inverse()
    return np.array([(start @ a).distance_m(b) for a, b in zip(truth, poses, strict=True)])


def tracked(slam, observations) -> list[Pose2]:
    return [slam.track(observation).map_from_base for observation in observations]


def finished(slam) -> list[Pose2]:
    return [pose for _, pose in slam.finish()]
