"""Scan odometry's local map: a sliding window of key scans, with dynamic points removed."""

from collections import deque

import numpy as np

from qualia_core.geometry.pose import Pose2
from qualia_core.sensors.scans import Scan
from qualia_runners.scan_matching.free_space import FreeSpace
from qualia_runners.scan_matching.icp import Surfels
from qualia_runners.scan_matching.point_cloud import Cloud, transform

MAX_KEY_SCANS = 20


class LocalMap:
    def __init__(self, scan: Scan, cloud: Cloud, pose: Pose2) -> None:
        self._points = transform(cloud, pose)
        self._source = np.zeros(len(cloud), np.int64)  # the number of each point's key scan
        self._count = 0
        self.free_spaces = deque([(FreeSpace(scan), pose)], maxlen=MAX_KEY_SCANS)
        self._newest = cloud
        self.surfels = Surfels(self._points, pose)
        self._static: Surfels | None = None

    def add(self, scan: Scan, cloud: Cloud, pose: Pose2) -> None:
        free_space = FreeSpace(scan)
        self._count += 1
        keep = ~free_space.contains(self._points, pose.inverse())
        keep &= self._source > self._count - MAX_KEY_SCANS
        self._points = np.concatenate((self._points.compress(keep, axis=0), transform(cloud, pose)))
        self._source = np.concatenate((self._source[keep], np.full(len(cloud), self._count)))
        self.free_spaces.append((free_space, pose))
        self._newest = cloud
        self.surfels = Surfels(self._points, pose)
        self._static = None

    def static_surfels(self) -> Surfels:
        """The surfels of the earlier key scans that are not in the newest one's free space."""
        if self._static is None:
            older = self._points[: -len(self._newest)] if self._count else self._points
            self._static = Surfels(older, self.free_spaces[-1][1])
        return self._static

    def conflict(self, scan: Scan, cloud: Cloud, pose: Pose2) -> float:
        """The fractions of a scan and of the newest key scan in each other's free space, summed.

        A scan of a new area also has few inliers, but only a scan at the wrong pose conflicts.
        """
        free_space, key_pose = self.free_spaces[-1]
        key_from_base = key_pose.inverse() @ pose
        key_inside = FreeSpace(scan).fraction_inside(self._newest, key_from_base.inverse())
        return key_inside + free_space.fraction_inside(cloud, key_from_base)
