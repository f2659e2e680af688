"""The pose graph: keyframes, the edges between them, and walks along those edges."""

import heapq
import math
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.jit import kernel
from qualia_core.sensors.scans import Scan
from qualia_runners.scan_matching.covariance import PoseWithCovariance
from qualia_runners.scan_matching.free_space import FreeSpace
from qualia_runners.scan_matching.icp import Surfels
from qualia_runners.scan_matching.point_cloud import Cloud, concatenate

Ids = NDArray[np.int64]

SWEPT_BY = 3

EDGE = np.dtype(
    [
        ("ends", "<i8", 2),
        ("pose", "<f8", 3),  # of the second end, seen from the first
        ("information", "<f8", (3, 3)),  # in the second end's frame
        ("covariance", "<f8", (3, 3)),  # likewise, and finite even along a bare corridor
        ("matched", "<i8"),  # 1 if it comes from a match alone, and so could be wrong
    ]
)


class Rows:
    """An array that grows at its end."""

    def __init__(self, dtype: Any) -> None:
        self._buffer = np.empty(64, dtype)
        self.all = self._buffer[:0]

    def extend(self, rows: Any) -> None:
        count, total = len(self.all), len(self.all) + len(rows)
        if total > len(self._buffer):
            self._buffer = np.concatenate(
                (self.all, np.empty_like(self._buffer, shape=(total, *self.all.shape[1:])))
            )
        self._buffer[count:total] = rows
        self.all = self._buffer[:total]


class PoseGraph:
    def __init__(self) -> None:
        self.scans: list[Scan] = []
        self.clouds: list[Cloud] = []
        self._covariances: list[Floats] = []
        self._swept: deque[tuple[int, FreeSpace]] = deque(maxlen=SWEPT_BY)
        self._poses = Rows((np.float64, 3))
        self._edges = Rows(EDGE)
        # Each keyframe's edges, as a linked list of half edges: 2 × the edge + which end.
        self._first_half = Rows(np.int64)
        self._next_half = Rows(np.int64)

    def __len__(self) -> int:
        return len(self.scans)

    @property
    def poses(self) -> Floats:
        return self._poses.all

    @property
    def edges(self) -> NDArray[np.void]:
        return self._edges.all

    def pose(self, keyframe: int) -> Pose2:
        return Pose2(*self.poses[keyframe].tolist())

    def uncertain(self, keyframe: int) -> PoseWithCovariance:
        """A keyframe's pose, as unsure of the first keyframe as it was when it was made."""
        return PoseWithCovariance(self.pose(keyframe), self._covariances[keyframe])

    def add_keyframe(self, scan: Scan, cloud: Cloud, place: PoseWithCovariance) -> int:
        self.scans.append(scan)
        self.clouds.append(cloud)
        self._covariances.append(place.covariance)
        self._poses.extend([place.pose])
        self._first_half.extend([-1])
        return len(self) - 1

    def add_edge(self, edge: tuple[Any, ...] | np.void) -> None:
        """Add a row of `EDGE`."""
        self._edges.extend([edge])
        for end in edge[0]:
            self._next_half.extend([self._first_half.all[end]])
            self._first_half.all[end] = len(self._next_half.all) - 1

    def sweep(self, keyframe: int) -> None:
        """Rid a keyframe, and the few before it, of passers-by: what the others saw through."""
        pose, sight = self.pose(keyframe), FreeSpace(self.scans[keyframe])
        for other, other_sight in self._swept:
            other_from_own = self.pose(other).inverse() @ pose
            self._drop(keyframe, other_sight.sees_through(self.clouds[keyframe], other_from_own))
            self._drop(other, sight.sees_through(self.clouds[other], other_from_own.inverse()))
        self._swept.append((keyframe, sight))

    def _drop(self, keyframe: int, gone: NDArray[np.bool_]) -> None:
        if 0 < np.count_nonzero(gone) < len(gone) / 3:  # any more, and it is the pose that is wrong
            self.clouds[keyframe] = self.clouds[keyframe].compress(~gone, axis=0)

    def surfels(self, keyframes: Ids) -> Surfels:
        """The surfaces that some keyframes saw, centred on the first of them."""
        points = concatenate([self.clouds[k] for k in keyframes.tolist()], self.poses[keyframes])
        return Surfels(points, self.pose(keyframes[0]))

    def within(self, place: Pose2, radius_m: float, without: Iterable[int]) -> tuple[Ids, Floats]:
        """The keyframes near a place, and how far off each is."""
        squared = (self.poses[:, 0] - place.x) ** 2 + (self.poses[:, 1] - place.y) ** 2
        squared[list(without)] = np.inf
        near = np.flatnonzero(squared < radius_m**2)
        return near, np.sqrt(squared[near])

    def around(self, start: int, hops: int, most: int, *, without: Iterable[int] = ()) -> Ids:
        """The keyframes fewest edges away from `start`, itself first."""
        shut = np.zeros(len(self), np.bool_)
        shut[list(without)] = True
        links = self._first_half.all, self._next_half.all
        return _breadth_first(self.edges, links, shut, start, hops, most)

    def doubts(
        self, anchor: int, anchor_from_base: PoseWithCovariance, wanted: Ids
    ) -> tuple[Floats, Ids]:
        """How unsure the base is of each wanted keyframe, and over how many edges.

        The covariance is summed along the surest path, and is in the base's frame.
        """
        base = self.pose(anchor) @ anchor_from_base.pose
        links = self._first_half.all, self._next_half.all
        covariances, hops = _surest_paths(
            self.edges, links, self.poses, anchor, (base.x, base.y, base.yaw), wanted
        )
        return covariances + anchor_from_base.covariance, hops


@kernel
def _breadth_first(
    edges: Any, links: tuple[Ids, Ids], shut: NDArray[np.bool_], start: int, hops: int, most: int
) -> Ids:
    found = np.empty(min(most, len(shut)), np.int64)
    found[0], shut[start] = start, True
    done, count = 0, 1
    for _ in range(hops):
        for keyframe in found[done:count]:
            half = links[0][keyframe]
            while half >= 0 and count < len(found):
                other = edges[half // 2].ends[1 - half % 2]
                if not shut[other]:
                    found[count], shut[other] = other, True
                    count += 1
                half = links[1][half]
            done += 1
    return found[:count]


@kernel
def _surest_paths(
    edges: Any,
    links: tuple[Ids, Ids],
    poses: Floats,
    start: int,
    base: tuple[float, float, float],
    wanted: Ids,
) -> tuple[Floats, Ids]:
    """Dijkstra's algorithm, where an edge's length is the doubt that it casts on the base."""
    slots = np.full(len(poses), -1, np.int64)
    for slot in range(len(wanted)):
        slots[wanted[slot]] = slot
    covariances, hops = np.empty((len(wanted), 3, 3)), np.empty(len(wanted), np.int64)
    costs, depths = np.full(len(poses), np.inf), np.empty(len(poses), np.int64)
    sums = np.empty((len(poses), 6))
    costs[start], depths[start] = 0.0, 0
    for entry in range(6):
        sums[start, entry] = 0.0
    heap, missing = [(0.0, start)], len(wanted)
    while missing:
        cost, keyframe = heapq.heappop(heap)
        if cost > costs[keyframe]:
            continue
        if slots[keyframe] >= 0:
            for entry, source in enumerate((0, 1, 2, 1, 3, 4, 2, 4, 5)):
                covariances[slots[keyframe], entry // 3, entry % 3] = sums[keyframe, source]
            hops[slots[keyframe]] = depths[keyframe]
            missing -= 1
        half = links[0][keyframe]
        while half >= 0:
            edge = edges[half // 2]
            other, half = edge.ends[1 - half % 2], links[1][half]
            if costs[other] <= cost:
                continue
            doubt = _carried(edge.covariance, poses[edge.ends[1]], base)
            longer = cost + doubt[0] + doubt[3] + 25 * doubt[5]
            if longer < costs[other]:
                costs[other], depths[other] = longer, depths[keyframe] + 1
                for entry in range(6):
                    sums[other, entry] = sums[keyframe, entry] + doubt[entry]
                heapq.heappush(heap, (longer, other))
    return covariances, hops


@kernel
def _carried(
    c: Floats, pose: Floats, base: tuple[float, float, float]
) -> tuple[float, float, float, float, float, float]:
    """The upper triangle of a covariance in `pose`'s frame, carried into `base`'s."""
    dx, dy = pose[0] - base[0], pose[1] - base[1]
    u = math.cos(base[2]) * dy - math.sin(base[2]) * dx
    v = -math.cos(base[2]) * dx - math.sin(base[2]) * dy
    cos, sin = math.cos(pose[2] - base[2]), math.sin(pose[2] - base[2])
    xx = cos * cos * c[0, 0] - 2 * cos * sin * c[0, 1] + sin * sin * c[1, 1]
    xy = cos * sin * (c[0, 0] - c[1, 1]) + (cos * cos - sin * sin) * c[0, 1]
    yy = c[0, 0] + c[1, 1] - xx
    xt, yt, tt = cos * c[0, 2] - sin * c[1, 2], sin * c[0, 2] + cos * c[1, 2], c[2, 2]
    return (
        xx + 2 * u * xt + u * u * tt,
        xy + u * yt + v * xt + u * v * tt,
        xt + u * tt,
        yy + 2 * v * yt + v * v * tt,
        yt + v * tt,
        tt,
    )
