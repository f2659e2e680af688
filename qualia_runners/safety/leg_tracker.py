"""Finds the floor that a leg or a body has passed over. Nobody walks through a solid object.

A cluster that vanishes as another appears nearby may be a leg that moved, or a dark object that
stopped returning beside a walker. So one such move proves nothing: it takes two, in line.
"""

import math
from dataclasses import dataclass
from itertools import compress, repeat

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.sensors.scans import Scan
from qualia_runners.safety.obstacle_points import CLUSTER_GAP_M, Mask, Positions, clusters

MOVE = np.dtype(
    [
        ("start", np.complex128),
        ("end", np.complex128),
        # The same two, but each is the opposite end if another place could have taken its part.
        ("sure_start", np.complex128),
        ("sure_end", np.complex128),
        ("radius_m", np.float64),
        ("at_s", np.float64),
    ]
)
Moves = NDArray[np.void]

APPROACH_M = 0.6  # a walker is followed from this far outside the radius
LEG_GAP_M, EDGE_GAP_M = 0.065, 0.09
MAX_EXTENT_M, STANDS_OUT_M = 0.9, 0.1
RADIUS_M, RADIUS_PER_EXTENT = (0.085, 0.2), 0.55  # from a leg to a body, round its visible side
SHIFT_M = 0.03  # noise in a cluster's centre
SWING_MPS, MAX_SWING_M = 3.2, 0.7
HIDDEN_S = 0.45  # for which a swinging leg may be out of sight
LINK_S, LINK_M = 1.5, 1.3  # between two moves: a stride, part of which may have been hidden
LINK_RAD, LINK_ASIDE_M = math.radians(25), 0.2  # by which either move may miss the other
RIVAL_RATIO = 1.3  # a move is in doubt if another to or from its places is under this much longer
MAX_MOVES = 256
WALKING_S = 2.0  # a cluster counts as a walker for this long after it has moved
_SIDES = np.array([[-1], [1]])


@dataclass(eq=False)
class Place:
    """Where a cluster stands. Its centre may shift within it, as parts of it stop returning."""

    at: complex
    extent_m: float
    seen_s: float
    has_stood: bool = False
    walked_s: float = -math.inf


class LegTracker:
    def __init__(self, radius_m: float) -> None:
        self.radius_m = radius_m
        self._places: list[Place] = []
        self._lost: list[Place] = []  # seen in one scan only, with no move from there yet
        self._moves: Moves = np.empty(0, MOVE)

    def update(
        self, scan: Scan, pose: Pose2, known: Mask, points: Positions, now_s: float
    ) -> tuple[Mask, Mask]:
        """Which beams hit a walker, and which of some points one has just passed over.

        The `known` beams hit a remembered surface that was hidden, or that returns now and then.
        """
        # 1. Find the clusters that are part of something small, and stand out at one end at least.
        beams = (scan.ranges < self.radius_m + APPROACH_M).nonzero()[0]
        ranges = scan.ranges[beams]
        lidar = complex(*(pose @ Pose2(*scan.origin))[:2])
        hits = lidar + ranges * np.exp(1j * (scan.bearings[beams] + pose.yaw))
        labels, centres, extents_m = clusters(hits, _widest_gaps_m(hits))
        beside = scan.ranges.take(beams + _SIDES, mode="wrap")
        stands_out = np.bincount(labels, (beside > ranges + STANDS_OUT_M).any(axis=0)) > 0
        objects, _, spans_m = clusters(hits, CLUSTER_GAP_M)
        on_a_wall = np.bincount(labels, spans_m[objects] > MAX_EXTENT_M) > 0
        small = (np.bincount(labels) > 1) & stands_out & ~on_a_wall

        # 2. Each is at a place of the last scan, or has reached one where nothing was known.
        places = self._places_of(centres[small], extents_m[small], now_s)
        left = [place for place in self._places if place not in places]
        left += [place for place in self._lost if abs(now_s - place.seen_s) < HIDDEN_S]
        is_new = np.bincount(labels, 0.5 - known[beams])[small] > 0
        reached = [place for place in compress(places, is_new) if not place.has_stood]
        moves = _possible_moves(left, reached, now_s)
        self._lost = [each for each in left if not (each.has_stood or each.at in moves["start"])]
        self._places, passed = places, np.zeros(len(points), bool)

        # 3. A move that is in line with an earlier one has swept the floor between the two.
        if len(moves):
            earlier = self._moves[np.abs(now_s - self._moves["at_s"]) < LINK_S]
            self._moves = np.concatenate((earlier, moves))[-MAX_MOVES:]
            first, second = _in_line(earlier[:, None], moves).nonzero()
            passed = _between(earlier[first], moves[second], points)
            for place in reached:
                if place.at in moves["sure_end"][second]:
                    place.walked_s = now_s

        is_walker, walking = np.zeros(len(centres), bool), np.zeros(len(scan.ranges), bool)
        is_walker[small] = [now_s - place.walked_s < WALKING_S for place in places]
        walking[beams] = is_walker[labels]
        return walking, passed

    def move_frame(self, turn: complex, shift: complex) -> None:
        """A correction of odometry is not motion."""
        for place in {*self._places, *self._lost}:
            place.at = place.at * turn + shift
        for field in ("start", "end", "sure_start", "sure_end"):
            self._moves[field] = self._moves[field] * turn + shift

    def _places_of(self, centres: Positions, extents_m: Floats, now_s: float) -> list[Place]:
        places = [*map(Place, centres.tolist(), extents_m.tolist(), repeat(now_s))]
        if self._places:
            nearest = np.abs(centres[:, None] - [old.at for old in self._places]).argmin(axis=1)
            for i, new in enumerate(places):
                old = self._places[nearest[i]]
                extent_m = max(new.extent_m, old.extent_m)
                if abs(new.at - old.at) < extent_m / 2 + SHIFT_M:
                    old.extent_m, old.seen_s, old.has_stood = extent_m, now_s, True
                    places[i] = old
        return places


def _widest_gaps_m(hits: Positions) -> Floats:
    """Before each hit, in a cluster. Two legs pass close, but a hit on an edge lies apart."""
    apart = np.abs(np.diff(np.concatenate((hits[-1:], hits[-1:], hits, hits[:1])))) > LEG_GAP_M
    return np.where(apart[:-2] | apart[2:], EDGE_GAP_M, LEG_GAP_M)


def _possible_moves(left: list[Place], reached: list[Place], now_s: float) -> Moves:
    """From each place that was left, to each within a leg's swing of it that was reached."""
    if not (left and reached):
        return np.empty(0, MOVE)
    starts, ends = (np.array([place.at for place in side]) for side in (left, reached))
    before_m, after_m = (np.array([place.extent_m for place in side]) for side in (left, reached))
    lengths_m = np.abs(ends - starts[:, None])
    swings_m = np.minimum([SWING_MPS * (now_s - place.seen_s) for place in left], MAX_SWING_M)
    i, j = (lengths_m < (swings_m + before_m / 2 + SHIFT_M)[:, None]).nonzero()
    moves = np.empty(len(i), MOVE)
    moves["start"], moves["end"], moves["at_s"] = starts[i], ends[j], now_s
    rivals_m = RIVAL_RATIO * lengths_m[i, j, None]
    moves["sure_start"] = np.where((lengths_m.T[j] < rivals_m).sum(axis=1) > 1, ends[j], starts[i])
    moves["sure_end"] = np.where((lengths_m[i] < rivals_m).sum(axis=1) > 1, starts[i], ends[j])
    extents_m = np.minimum(before_m[i], after_m[j])
    moves["radius_m"] = np.clip(RADIUS_PER_EXTENT * extents_m, *RADIUS_M)
    return moves


def _in_line(first: Moves, second: Moves) -> Mask:
    """Whether one leg could have made the first move, gone straight on, and made the second."""
    way, gap = second["end"] - first["start"], second["start"] - first["end"]
    linked: Mask = np.abs(gap) < np.minimum(SWING_MPS * (second["at_s"] - first["at_s"]), LINK_M)
    linked &= (gap * way.conj()).real > -SHIFT_M * np.abs(way)
    for move in (first, second):
        off = np.abs(np.angle((move["end"] - move["start"]) * way.conj()))
        linked &= (off < LINK_RAD) & (off * np.abs(way) < LINK_ASIDE_M)
    return linked


def _between(first: Moves, second: Moves, points: Positions) -> Mask:
    """The points in any capsule from a first move to its second."""
    offsets, ways = points[:, None] - first["sure_start"], second["sure_end"] - first["sure_start"]
    along = np.clip((offsets * ways.conj()).real / np.maximum(np.abs(ways) ** 2, 1e-9), 0, 1)
    radii_m = np.minimum(first["radius_m"], second["radius_m"])
    inside: Mask = np.logical_or.reduce(np.abs(offsets - along * ways) < radii_m, axis=1)
    return inside
