"""The surfaces of the last few views, less whatever has walked away since."""

from collections import deque

import numpy as np

from qualia_core.geometry.pose import Pose2
from qualia_core.sensors.scans import Scan
from qualia_runners.scan_matching.free_space import FreeSpace
from qualia_runners.scan_matching.icp import Surfels
from qualia_runners.scan_matching.point_cloud import Cloud, transform

VIEWS = 20


class LocalMap:
    def __init__(self, scan: Scan, cloud: Cloud, pose: Pose2) -> None:
        self._points = transform(cloud, pose)
        self._born = np.zeros(len(cloud), np.int64)
        self._count = 0
        self.sights: deque[tuple[FreeSpace, Pose2]] = deque([(FreeSpace(scan), pose)], maxlen=VIEWS)
        self._newest = cloud
        self.surfels = Surfels(self._points, pose)
        self._settled: Surfels | None = None

    def add(self, scan: Scan, cloud: Cloud, pose: Pose2) -> None:
        sight = FreeSpace(scan)
        self._count += 1
        stays = ~sight.sees_through(self._points, pose.inverse())
        stays &= self._born > self._count - VIEWS
        self._points = np.concatenate(
            (self._points.compress(stays, axis=0), transform(cloud, pose))
        )
        self._born = np.concatenate((self._born[stays], np.full(len(cloud), self._count)))
        self.sights.append((sight, pose))
        self._newest = cloud
        self.surfels = Surfels(self._points, pose)
        self._settled = None

    def settled(self) -> Surfels:
        """The surfaces of earlier views that the newest has not seen through."""
        if self._settled is None:
            older = self._points[: -len(self._newest)] if self._count else self._points
            self._settled = Surfels(older, self.sights[-1][1])
        return self._settled

    def conflict(self, scan: Scan, cloud: Cloud, pose: Pose2) -> float:
        """How much a scan at `pose` and the newest view see through each other's points.

        A scan of somewhere new fits badly too, but only a misplaced one conflicts.
        """
        sight, view_pose = self.sights[-1]
        view_from_base = view_pose.inverse() @ pose
        theirs = FreeSpace(scan).sees_through(self._newest, view_from_base.inverse())
        ours = sight.sees_through(cloud, view_from_base)
        return float(
            np.count_nonzero(theirs) / len(theirs) + np.count_nonzero(ours) / max(len(ours), 1)
        )
