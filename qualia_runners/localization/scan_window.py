"""Aggregates recent scans into one cloud, and detects a discontinuity between two scans."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import Pose2
from qualia_core.sensors.scans import Scan
from qualia_runners.scan_matching.free_space import FreeSpace
from qualia_runners.scan_matching.point_cloud import Cloud, transform

PATCH_M = 0.1
FLAT_OVER = 3  # points on either side: across these, the normals on a person differ widely
FLAT_COS = math.cos(math.radians(20))
MAX_CHANGED_FRACTION = 0.3


@dataclass(frozen=True, eq=False)
class AggregatedCloud:
    """Points on surfaces, in the base's frame."""

    cloud: Cloud
    origins: NDArray[np.float32]
    """The lidar's (x, y) for each point."""
    flat: NDArray[np.bool_]

    def select(self, rows: NDArray[np.intp]) -> AggregatedCloud:
        return AggregatedCloud(self.cloud[rows], self.origins[rows], self.flat[rows])

    def moved(self, pose: Pose2) -> AggregatedCloud:
        """In the parent frame of `pose`."""
        origins = pose.apply(self.origins.astype(float)).astype(np.float32)
        return AggregatedCloud(transform(self.cloud, pose), origins, self.flat)


class PosedScan:
    """One scan, at its pose in scan odometry's `track` frame."""

    def __init__(self, scan: Scan, cloud: Cloud, pose: Pose2) -> None:
        self.pose, self.free_space, self.lidar = pose, FreeSpace(scan), Pose2(*scan.origin)
        normals = cloud[:, 2:]
        before, after = (np.roll(normals, shift, axis=0) for shift in (FLAT_OVER, -FLAT_OVER))
        flat = np.minimum((normals * before).sum(axis=1), (normals * after).sum(axis=1)) > FLAT_COS
        origins = np.full((len(cloud), 2), scan.origin, np.float32)
        self.points = AggregatedCloud(cloud, origins, flat)

    def in_free_space(self, other: PosedScan) -> NDArray[np.bool_]:
        """Which points of another scan lie in this one's free space."""
        return self.free_space.contains(other.points.cloud, self.pose.inverse() @ other.pose)

    def is_discontinuous(self, last: PosedScan) -> bool:
        """Whether the scene has changed suddenly, as it does when the robot is kidnapped."""
        removed, added = self.in_free_space(last), last.in_free_space(self)
        changed = removed.sum() / max(len(removed), 1) + added.sum() / max(len(added), 1)
        return bool(changed > MAX_CHANGED_FRACTION)


def aggregate(scans: Sequence[PosedScan]) -> AggregatedCloud:
    """Merge scans in the last one's frame: one point per cell, with dynamic points removed."""
    base_from_track = scans[-1].pose.inverse()
    clouds, origins, flats = [], [], []
    for posed in reversed(scans):
        pose, points = base_from_track @ posed.pose, posed.points
        keep = ~np.any([other.in_free_space(posed) for other in scans], axis=0)
        clouds.append(transform(points.cloud[keep], pose))
        origins.append(np.full((len(clouds[-1]), 2), (pose @ posed.lidar)[:2], np.float32))
        flats.append(points.flat[keep])
    cloud = np.concatenate(clouds)
    _, first = np.unique(np.floor(cloud[:, :2] / PATCH_M) @ (1, 1j), return_index=True)
    return AggregatedCloud(cloud, np.concatenate(origins), np.concatenate(flats)).select(first)
