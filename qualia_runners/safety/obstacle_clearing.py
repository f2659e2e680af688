"""The rules that clear a remembered obstacle point. Each returns a mask of the points to remove.

`old` are the points that the newest scan has not matched, and `new` are its hits.
"""

import math

import numpy as np

from qualia_core.geometry.pose import Floats
from qualia_runners.safety.leg_tracker import MAX_EXTENT_M
from qualia_runners.safety.obstacle_points import (
    MATCH_M,
    MIN_RETURNS,
    MIN_WIDTH_M,
    Mask,
    Points,
    ScanComparison,
    downsampled,
    gaps_m,
)

MOVING_TIMEOUT_S = 10.0
REMOVED_S, MIN_HIT_RATE, SAME_OBJECT_M = 2.0, 0.6, 0.2
OPENING_S = 1.0
SAME_SPOT_M, BESIDE_M = 0.01, 0.07
BACKED_OFF_M, BACKED_OFF_RAD = 0.1, math.radians(25)
BLUR_M, BLUR_S = 0.03, 1.0


def seen_through(old: Points, view: ScanComparison) -> Mask:
    """Ray tracing: every beam that could hit the point ends beyond it, except for dropouts.

    Inside `range_min` that counts only for a point that has cast a shadow, or lies beside one that
    has: not every lidar's beams are blocked there.
    """
    spacings_m = view.step * view.ranges
    fits_between_beams = (old["extent_m"] < 2 * spacings_m) & (spacings_m > MIN_WIDTH_M)
    through: Mask = np.isfinite(view.measured) & (view.measured > view.ranges) & ~fits_between_beams
    if through.any():
        through &= view.is_passed & ~view.is_shaded
    if not view.too_near.any():
        old["shadows"] = 0
        return through

    shadows = np.where(view.is_shaded, old["shadows"] + 1, old["shadows"] * (old["shadows"] > 1))
    shadows *= view.too_near
    unproven = np.flatnonzero(view.too_near & (shadows < 2) & (old["returns"] >= MIN_RETURNS))
    shadows[unproven[gaps_m(old["at"][unproven], old["at"][shadows > 1]) < MATCH_M]] = 2
    old["shadows"] = shadows
    through[unproven] &= shadows[unproven] > 1
    return through


def moved_away(old: Points, new: Points, view: ScanComparison, passed: Mask, now_s: float) -> Mask:
    """Where a walker was, or has just `passed`, once the beam there does not hit it.

    Inside `range_min` no beam can tell, so the walker must be seen to be well clear of it.
    """
    old["moving"] |= passed
    expired = (now_s - old["seen_s"] > MOVING_TIMEOUT_S) & ~view.too_near
    gone: Mask = old["moving"] & (view.absent | expired)
    if (inside := passed & view.too_near).any():
        gone[inside] = gaps_m(old["at"][inside], new["at"]) > SAME_OBJECT_M
    return gone


def removed(old: Points, new: Points, view: ScanComparison, now_s: float) -> Mask:
    """An object that returned steadily to a robot at rest, and then stopped, has been removed.

    If a wall stopped returning too, the lidar has been covered instead. What blocks the beams
    inside `range_min` has only come nearer.
    """
    gone = np.zeros(len(old), bool)
    if not old["at_rest"].any():
        return gone
    stopped = old["at_rest"] & (old["hit_rate"] > MIN_HIT_RATE) & view.absent
    stopped &= now_s - old["seen_s"] > REMOVED_S
    walls = np.count_nonzero(stopped & (old["extent_m"] > MAX_EXTENT_M))
    if walls < MIN_RETURNS <= np.count_nonzero(stopped):
        recent = np.concatenate((new["at"], old["at"][now_s - old["seen_s"] < REMOVED_S]))
        stopped[stopped] = gaps_m(old["at"][stopped], recent) > SAME_OBJECT_M / 2
        if np.count_nonzero(stopped) >= MIN_RETURNS:
            gone = gaps_m(old["at"], old["at"][stopped]) < SAME_OBJECT_M
            gone &= (view.measured > view.ranges) & ~(view.too_near & view.is_shaded)
    return gone


def stepped_back(
    old: Points, new: Points, view: ScanComparison, lidar: complex, now_s: float
) -> Mask:
    """Something wide came up to a standing lidar's `range_min`, and nothing shows there now.

    Had it come nearer, its sides would reach out of that zone and return. A thin thing's would not.
    """
    gone: Mask = view.too_near & (np.abs(lidar - old["seen_from"]) < SAME_SPOT_M)
    gone &= (old["seen_s"] > 0) & (now_s - old["seen_s"] > MOVING_TIMEOUT_S)  # not a restored one
    if gone.any():
        at, wide = old["at"][gone], old["at"][gone & (old["extent_m"] > BESIDE_M)]
        is_uncovered = np.isfinite(view.scan.ranges).any()
        gone[gone] = (
            is_uncovered & (gaps_m(at, wide) < BESIDE_M) & (gaps_m(at, new["at"]) > BESIDE_M)
        )
    return gone


def opened(old: Points, view: ScanComparison, through: Mask, now_s: float) -> Mask:
    """A door with nothing in range behind a part of it. The rest has just been seen `through`.

    All of it returned steadily, and a cover lets no beam return from beyond. If the robot was
    moving, the part may be a dark one, so it waits for `backed_off_from`.
    """
    unseen_s = now_s - old["seen_s"]
    stopped = (old["hit_rate"] > MIN_HIT_RATE) & (unseen_s < OPENING_S)
    if (stopped := stopped & view.silent).any():
        edge = stopped & (old["opened"] | through & (view.measured > view.ranges + SAME_OBJECT_M))
        while edge.any():  # region growing, along the surface
            old["opened"] |= edge
            rest = stopped & ~old["opened"]
            rest[rest] = gaps_m(old["at"][rest], old["at"][edge]) < SAME_OBJECT_M / 2
            edge = rest
    gone: Mask = old["opened"] & old["at_rest"] & (unseen_s > REMOVED_S) & (view.beams >= 0)
    return gone


def backed_off_from(old: Points, view: ScanComparison, lidar: complex, returned_s: Floats) -> Mask:
    """A surface that stopped returning at close range would return once the lidar backs off.

    `returned_s` is when each beam's bearing last returned. A wall may be hidden by a cover instead,
    so it is cleared only on a bearing that has returned since, or if it is a door that `opened`.
    """
    gone: Mask = view.absent | view.silent & old["opened"]
    gone &= np.abs(lidar - old["seen_from"]) > BACKED_OFF_M
    if not gone.any():
        return gone
    retreat = (lidar - old["seen_from"]) * np.exp(-1j * np.angle(old["seen_from"] - old["at"]))
    gone &= (retreat.real > BACKED_OFF_M) & (np.abs(np.angle(retreat)) < BACKED_OFF_RAD)
    gone &= view.is_passed & (old["hit_rate"] > MIN_HIT_RATE)
    is_uncovered = returned_s[view.beams] > old["seen_s"] + 1
    is_uncovered[gone] |= gaps_m(old["at"][gone], old["at"][old["opened"]]) < MATCH_M
    gone &= (old["extent_m"] < MAX_EXTENT_M) | is_uncovered
    return gone


def blurred(old: Points, new: Points, view: ScanComparison, now_s: float) -> Mask:
    """Misplaced copies of a visible surface, such as a turn leaves beside a door's edge.

    Points next to others that are further from any hit begin a dark surface, and are kept.
    """
    blur: Mask = (old["error_m"] > BLUR_M) & (now_s - old["seen_s"] > BLUR_S)
    blur &= (view.measured > view.ranges) & ~view.too_near
    if blur.any():
        blur &= old["fringe"] | np.isfinite(view.measured) & ~view.is_shaded
    if blur.any():
        hits = downsampled(new.compress(new["returns"] >= MIN_RETURNS))["at"]
        reach_m = old["error_m"] + MATCH_M
        candidates = np.flatnonzero(blur | view.missed & (old["returns"] >= MIN_RETURNS))
        apart = candidates[gaps_m(old["at"][candidates], hits) >= reach_m[candidates]]
        blur[apart] = False
        blur[blur] = gaps_m(old["at"][blur], old["at"][apart[view.missed[apart]]]) > reach_m[blur]
    return blur
