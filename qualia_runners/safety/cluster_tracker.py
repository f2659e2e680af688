"""Tracks scan clusters, to distinguish a person who left from a surface that stopped returning."""

import cmath
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import Floats

Ids = NDArray[np.int64]

CLUSTER_GAP_M = 0.2
PERSON_M = (0.07, 0.9)  # the extent of a cluster that is tracked
MATCH_GATE_M, WALKING_MPS, SWINGING_MPS = 0.2, 1.5, 2.5
SETTLED_S, PASSING_M = 1.25, 1.2
# A static cluster's centre shifts too: as parts stop returning, and as the robot goes round it.
SHIFT_FRACTION, SHIFT_PER_RAD, SHIFT_M = 0.5, 0.25, 0.06
MOVING_HOLD_S = 2.0
UNSEEN_S = 0.6  # before a track is dropped


@dataclass
class ClusterTrack:
    anchor: complex
    anchor_seen_from: complex
    centre: complex
    extent_m: float
    seen_s: float
    born_s: float
    moved_s: float = -math.inf
    jumps: int = 0
    """How often it was matched by distance alone. One such match may be a different object."""


class ClusterTracker:
    def __init__(self) -> None:
        self._tracks: dict[int, ClusterTrack] = {}
        self._last_id = 0

    def update(
        self,
        points: NDArray[np.complex128],
        lidar: complex,
        inherited: Ids,
        hidden: set[int],
        now_s: float,
    ) -> tuple[Ids, Floats]:
        """Each point's track (0 for none) and its cluster's extent. Points are in beam order.

        `inherited` is the track of the point that each replaces. The tracks in `hidden` went inside
        the lidar's minimum range, and may come out again at any time.
        """
        ids, extents_m = np.zeros(len(points), np.int64), np.zeros(len(points))
        if not len(points):
            return ids, extents_m
        starts = np.abs(points - np.concatenate((points[-1:], points[:-1]))) > CLUSTER_GAP_M
        clusters = starts.cumsum() % max(int(np.count_nonzero(starts)), 1)
        counts = np.bincount(clusters)
        centres = np.bincount(clusters, points.real) + 1j * np.bincount(clusters, points.imag)
        centres /= counts
        spans_m, previous = np.zeros(len(counts)), np.zeros(len(counts), np.int64)
        np.maximum.at(spans_m, clusters, 2 * np.abs(points - centres[clusters]))
        np.maximum.at(previous, clusters, inherited)

        tracked = ((counts > 2) & (spans_m > PERSON_M[0]) & (spans_m < PERSON_M[1])).nonzero()[0]
        free = {i: t for i, t in self._tracks.items() if now_s - t.seen_s < UNSEEN_S or i in hidden}
        self._tracks = dict(free)
        chosen = np.zeros(len(counts), np.int64)
        for cluster in sorted(tracked, key=lambda cluster: -previous[cluster]):
            centre, extent_m = complex(centres[cluster]), float(spans_m[cluster])
            number = int(previous[cluster]) or self._nearest(free, centre, now_s)
            if not (track := free.pop(number, None)):
                number = self._last_id = self._last_id + 1
                track = ClusterTrack(centre, lidar, centre, extent_m, now_s, now_s)
                self._tracks[number] = track
            elif not previous[cluster] and abs(centre - track.centre) > track.extent_m:
                track.anchor += (centre - track.centre) * (not track.jumps)
                track.jumps += 1
            track.centre, track.seen_s = centre, now_s
            track.extent_m = max(track.extent_m, extent_m)
            circled = cmath.phase((lidar - centre) * (track.anchor_seen_from - centre).conjugate())
            shift_m = (SHIFT_FRACTION + SHIFT_PER_RAD * abs(circled)) * track.extent_m + SHIFT_M
            if abs(centre - track.anchor) > shift_m:
                track.anchor, track.anchor_seen_from, track.moved_s = centre, lidar, now_s
            chosen[cluster] = number
        return chosen[clusters], spans_m[clusters]

    def moving(self, now_s: float) -> dict[int, ClusterTrack]:
        return {i: t for i, t in self._tracks.items() if now_s - t.moved_s < MOVING_HOLD_S}

    def _nearest(self, free: dict[int, ClusterTrack], centre: complex, now_s: float) -> int:
        """A passer-by never continues a settled track, which may be a dark object's."""
        passing = any(abs(t.centre - centre) < PASSING_M for t in self.moving(now_s).values())
        gaps_m = {}
        for number, track in free.items():
            settled = now_s - max(track.born_s, track.moved_s) > SETTLED_S
            speed_mps = WALKING_MPS if settled else SWINGING_MPS
            gate_m = MATCH_GATE_M + speed_mps * min(now_s - track.seen_s, 0.2)
            if abs(track.centre - centre) < gate_m and not (settled and passing):
                gaps_m[number] = abs(track.centre - centre)
        return min(gaps_m, key=gaps_m.__getitem__, default=0)
