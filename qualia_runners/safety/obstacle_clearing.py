"""The evidence on which a remembered point is given up. Each rule returns those that have gone.

`old` are the points that the newest scan has not met again, and `new` are its hits.
"""

import math

import numpy as np

from qualia_core.geometry.pose import Floats
from qualia_runners.safety.cluster_tracker import PERSON_M, Track
from qualia_runners.safety.obstacle_points import (
    CONFIRMED,
    SAME_M,
    THINNEST_M,
    Mask,
    Points,
    View,
    gaps_m,
    thinned,
)

MOVER_S = 10.0
LEFT_S, STEADY, SAME_THING_M = 2.0, 0.6, 0.2
BACKED_OFF_M, BACKED_OFF_RAD = 0.1, math.radians(25)
BLUR_M, BLUR_S = 0.03, 1.0


def seen_through(old: Points, view: View) -> Mask:
    """Every beam that could meet the point returns from beyond it, but for stray dropouts.

    Inside `range_min` that counts only for a point that has cast a shadow, or lies beside one that
    has: not every lidar's beams are blocked there.
    """
    shadows = np.where(view.is_shaded, old["shadows"] + 1, old["shadows"] * (old["shadows"] > 1))
    shadows *= view.too_near
    unproven = np.flatnonzero(view.too_near & (shadows < 2) & (old["returns"] >= CONFIRMED))
    shadows[unproven[gaps_m(old["at"][unproven], old["at"][shadows > 1]) < SAME_M]] = 2
    old["shadows"] = shadows

    spacings_m = view.step * view.ranges
    slips_between_beams = (old["extent_m"] < 2 * spacings_m) & (spacings_m > THINNEST_M)
    through: Mask = np.isfinite(view.measured) & view.is_passed
    through &= ~(view.is_shaded | slips_between_beams)
    through[unproven] &= shadows[unproven] > 1
    return through


def walked_off(old: Points, view: View, moving: dict[int, Track], now_s: float) -> Mask:
    """The trail of something that moves, and where it was last seen once that gives a miss."""
    gone = np.zeros(len(old), bool)
    for number, track in moving.items():
        its = old["track"] == number
        old["moving"] |= its
        gone |= its & (np.abs(old["at"] - track.centre) > track.extent_m / 2 + SAME_M)
    long_ago = (now_s - old["seen_s"] > MOVER_S) & ~view.too_near
    gone |= old["moving"] & (view.absent | long_ago)
    return gone


def left(old: Points, new: Points, view: View, now_s: float) -> Mask:
    """What returned steadily to a robot at rest, and then stopped, has gone as a whole.

    If a wall stopped too, the lidar has been covered instead.
    """
    stopped = old["at_rest"] & (old["steadiness"] > STEADY) & view.absent
    stopped &= now_s - old["seen_s"] > LEFT_S
    walls = np.count_nonzero(stopped & (old["extent_m"] > PERSON_M[1]))
    gone = np.zeros(len(old), bool)
    if walls < CONFIRMED <= np.count_nonzero(stopped):
        lately = np.concatenate((new["at"], old["at"][now_s - old["seen_s"] < LEFT_S]))
        stopped[stopped] = gaps_m(old["at"][stopped], lately) > SAME_THING_M / 2
        if np.count_nonzero(stopped) >= CONFIRMED:
            gone = gaps_m(old["at"], old["at"][stopped]) < SAME_THING_M
            gone &= view.measured > view.ranges
    return gone


def backed_off_from(old: Points, view: View, lidar: complex, returned_s: Floats) -> Mask:
    """A surface that went dark as the lidar came near returns again once it has backed off.

    `returned_s` is when each beam's bearing last returned. A wall may be hidden by a cover instead,
    so it goes only on a bearing that has worked since.
    """
    retreat = (lidar - old["seen_from"]) * np.exp(-1j * np.angle(old["seen_from"] - old["at"]))
    gone: Mask = (retreat.real > BACKED_OFF_M) & (np.abs(np.angle(retreat)) < BACKED_OFF_RAD)
    gone &= view.absent & view.is_passed & (old["steadiness"] > STEADY)
    gone &= (old["extent_m"] < PERSON_M[1]) | (returned_s[view.beams] > old["seen_s"] + 1)
    return gone


def blurred(old: Points, new: Points, view: View, now_s: float) -> Mask:
    """Misplaced copies of a surface that is in sight, as a turn leaves beside a door's edge.

    Points that lead on to others further from any hit are the start of a dark stretch, and stay.
    """
    passed = np.isfinite(view.measured) & (view.measured > view.ranges) & ~view.is_shaded
    blur: Mask = (passed | old["fringe"] & (view.measured > view.ranges)) & ~view.too_near
    blur &= (old["error_m"] > BLUR_M) & (now_s - old["seen_s"] > BLUR_S)
    if blur.any():
        hits, reach_m = thinned(new[new["returns"] >= CONFIRMED])["at"], old["error_m"] + SAME_M
        asked = np.flatnonzero(blur | view.missed & (old["returns"] >= CONFIRMED))
        apart = asked[gaps_m(old["at"][asked], hits) >= reach_m[asked]]
        blur[apart] = False
        blur[blur] = gaps_m(old["at"][blur], old["at"][apart[view.missed[apart]]]) > reach_m[blur]
    return blur
