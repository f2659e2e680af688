"""The robot's own motion over the last few seconds: wheel odometry, corrected by ICP.

Raw odometry would make walls seem to move, and `map → odom` is late and can jump.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from qualia_core.geometry.pose import Pose2, wrap
from qualia_core.sensors.scans import Observation, Scan
from qualia_runners.scan_matching.icp import STRONG_SUPPORT, Surfels
from qualia_runners.scan_matching.point_cloud import Cloud, cloud_of, transform
from qualia_runners.scan_matching.wheel_odometry import WheelOdometry

KEY_SCANS, KEY_SCAN_EVERY = 3, 3
PARKED = 1e-4  # metres plus radians
PRIOR_WEIGHT = 2.0  # in points
MIN_INLIERS = 30  # more than a person or two can give
MIN_TURN = 0.02  # a smaller turn says little of the odometry's scale
TURN_GAIN = 0.3


class EgoMotion:
    def __init__(self, without_moving: Callable[[Scan, Pose2], Scan]) -> None:
        self._without_moving = without_moving
        self._wheels = WheelOdometry()
        self._turn_scale = 1.0
        self._pose = self._motion = Pose2()
        self._last_scan: Scan | None = None
        self._key_scans: deque[Cloud] = deque(maxlen=KEY_SCANS)
        self._surfels: Surfels | None = None
        self._since_key_scan = KEY_SCAN_EVERY

    def track(self, observation: Observation, *, trust_rest: bool) -> Pose2:
        """The base's pose. With `trust_rest`, no scan is matched while the wheels stand still."""
        step, before = self._wheels.step(observation), self._pose
        self._since_key_scan += 1
        if not (trust_rest and step and sum(map(abs, step)) < PARKED):
            motion = step._replace(yaw=step.yaw * self._turn_scale) if step else self._motion
            self._pose = self._match(observation.scan, before @ motion)
            if step and abs(step.yaw) > MIN_TURN:  # a skid-steered base turns less than it reports
                scale = min(max(wrap(self._pose.yaw - before.yaw) / step.yaw, 0.5), 1.5)
                self._turn_scale += TURN_GAIN * (scale - self._turn_scale)
        self._motion, self._last_scan = before.inverse() @ self._pose, observation.scan
        return self._pose

    def _match(self, scan: Scan, guess: Pose2) -> Pose2:
        if self._last_scan and self._since_key_scan >= KEY_SCAN_EVERY:
            static = cloud_of(self._without_moving(self._last_scan, self._pose))
            self._key_scans.append(transform(static, self._pose))
            self._surfels = Surfels(np.concatenate(self._key_scans), self._pose)
            self._since_key_scan = 0
        if not self._surfels:
            return guess
        match = self._surfels.match(cloud_of(scan), guess, PRIOR_WEIGHT, min_support=STRONG_SUPPORT)
        return match.pose if np.count_nonzero(match.inliers) >= MIN_INLIERS else guess
