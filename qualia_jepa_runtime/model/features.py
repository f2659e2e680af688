"""The model's inputs: any lidar's scan as a ring of log-ranges, and the motion between scans."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import NS_PER_MS, Pose2
from qualia_core.sensors.scans import Observation, Scan

Array = NDArray[np.float32]

BINS = 128
RANGE_M = (0.1, 12.0)
STEP_NS = 180 * NS_PER_MS  # two scans of a 10 Hz lidar, whatever its jitter
MAX_STEP_NS = 1500 * NS_PER_MS
MIN_MOTION_M, MAX_MOTION_M = 0.04, 1.0  # less is standing still, and more is an odometry jump
LEVER_M = 0.5  # converts a rotation to a distance


def range_features(scan: Scan) -> Array:
    """Log-ranges around the lidar, counterclockwise from ahead. NaN where it has no beams."""
    valid = ~np.isnan(scan.ranges)
    ranges = scan.ranges[valid]
    logs = np.log(np.minimum(np.maximum(ranges, RANGE_M[0]), RANGE_M[1]))
    # Linear interpolation between two bins preserves motions that are smaller than a bin.
    positions = scan.bearings[valid] * (BINS / math.tau) - 0.5
    below = np.floor(positions)
    bins = np.concatenate((below, below + 1)).astype(int) % BINS
    trust = np.where(np.isinf(ranges), 0.01, 1.0)  # among hits, inf is a dropout
    above = trust * (positions - below)
    weights = np.concatenate((trust - above, above))
    total = np.bincount(bins, weights, BINS)
    sums = np.bincount(bins, weights * np.concatenate((logs, logs)), BINS)
    return (sums / np.where(total > 0, total, np.nan)).astype(np.float32)


def motion_m(motion: Pose2) -> float:
    """Translation and rotation as one distance, in metres."""
    return math.hypot(motion.x, motion.y, LEVER_M * motion.yaw)


def is_driving(action: Pose2) -> bool:
    return motion_m(action) >= MIN_MOTION_M


@dataclass(frozen=True, eq=False)
class Frame:
    stamp_ns: int
    features: Array
    odom_from_lidar: Pose2
    """Actions are the lidar's own motion, so a model does not depend on where that is mounted."""

    @classmethod
    def of(cls, observation: Observation) -> "Frame":
        scan, base = observation.scan, observation.odom_from_base or Pose2()
        return cls(scan.stamp_ns, range_features(scan), base @ Pose2(*scan.origin))

    def action_to(self, later: "Frame") -> Pose2:
        return self.odom_from_lidar.inverse() @ later.odom_from_lidar


class FrameHistory(deque[Frame]):
    """Recent frames in arrival order, since stamps can jump backwards."""

    def __init__(self) -> None:
        super().__init__(maxlen=128)

    def start_for(self, frame: Frame) -> Frame | None:
        """The frame to predict from: `STEP_NS` earlier, or more if the robot moves slowly."""
        still = None
        for earlier in reversed(self):
            if (age_ns := abs(frame.stamp_ns - earlier.stamp_ns)) > MAX_STEP_NS:
                break
            if age_ns >= STEP_NS:
                if (length := motion_m(earlier.action_to(frame))) >= MIN_MOTION_M:
                    return earlier if length <= MAX_MOTION_M else None
                still = still or earlier
        return still


@dataclass(frozen=True, eq=False)
class Steps:
    """Transitions, one per row: range features, odometry (x, y, yaw), the next range features."""

    before: Array
    action: Array
    after: Array

    def __len__(self) -> int:
        return len(self.action)

    def __getitem__(self, rows: NDArray[np.intp] | NDArray[np.bool_] | slice) -> "Steps":
        return Steps(self.before[rows], self.action[rows], self.after[rows])
