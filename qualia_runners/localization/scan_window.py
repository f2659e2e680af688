"""What the robot has lately seen, and whether one scan still follows on from the last."""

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
FLAT_OVER = 3  # points on either side, across which a person's outline turns right round
FLAT_COS = math.cos(math.radians(20))
ABRUPT_FRACTION = 0.3


@dataclass(frozen=True, eq=False)
class AggregatedCloud:
    """Points on surfaces, in the base's frame."""

    cloud: Cloud
    lidars: NDArray[np.float32]
    """The (x, y) that each was seen from."""
    flat: NDArray[np.bool_]


class PosedScan:
    """One scan, at its pose in a frame that drifts but does not jump."""

    def __init__(self, scan: Scan, cloud: Cloud, pose: Pose2) -> None:
        self.pose, self.sight, self.lidar = pose, FreeSpace(scan), Pose2(*scan.origin)
        normals = cloud[:, 2:]
        before, after = (np.roll(normals, shift, axis=0) for shift in (FLAT_OVER, -FLAT_OVER))
        flat = np.minimum((normals * before).sum(axis=1), (normals * after).sum(axis=1)) > FLAT_COS
        lidars = np.full((len(cloud), 2), scan.origin, np.float32)
        self.seen = AggregatedCloud(cloud, lidars, flat)

    def passes(self, other: PosedScan) -> NDArray[np.bool_]:
        """Which of another's points these beams went right past."""
        return self.sight.sees_through(other.seen.cloud, self.pose.inverse() @ other.pose)

    def breaks_with(self, last: PosedScan) -> bool:
        """Whether the scene has changed all at once, as it does when the robot is carried off."""
        gone, come = self.passes(last), last.passes(self)
        return bool(
            gone.sum() / max(len(gone), 1) + come.sum() / max(len(come), 1) > ABRUPT_FRACTION
        )


def pooled(glimpses: Sequence[PosedScan]) -> AggregatedCloud:
    """One point to each patch of surface, seen from the last glimpse, less whatever has moved."""
    base_from_track = glimpses[-1].pose.inverse()
    clouds, lidars, flats = [], [], []
    for glimpse in reversed(glimpses):
        pose, seen = base_from_track @ glimpse.pose, glimpse.seen
        stays = ~np.any([other.passes(glimpse) for other in glimpses], axis=0)
        clouds.append(transform(seen.cloud[stays], pose))
        lidars.append(np.full((len(clouds[-1]), 2), (pose @ glimpse.lidar)[:2], np.float32))
        flats.append(seen.flat[stays])
    cloud = np.concatenate(clouds)
    _, first = np.unique(np.floor(cloud[:, :2] / PATCH_M) @ (1, 1j), return_index=True)
    return AggregatedCloud(
        cloud[first], np.concatenate(lidars)[first], np.concatenate(flats)[first]
    )
