"""Constant-velocity Kalman filters, and the association of segments with them.

A track is measured by one body, or by the midpoint of two legs, which moves steadily although
each leg stops and swings. Both axes share one covariance.
"""

import math

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import Floats
from qualia_core.jit import kernel
from qualia_runners.tracking.segments import MAX_LENGTH_M, Indices, Points, Records

TRAIL = 4
TRACK = np.dtype(
    [
        ("id", "i8"),
        ("position", "c16"),
        ("velocity", "c16"),
        ("pp", "f8"),  # along either axis: the position's variance,
        ("pv", "f8"),  # its covariance with the velocity,
        ("vv", "f8"),  # and the velocity's variance
        ("radius_m", "f8"),  # covers all its recent hits
        ("part_m", "f8"),  # the radius of one segment in full view: a leg's, or the body's
        ("start", "c16"),  # where it was first seen
        ("trail", "c16", (TRAIL,)),  # one hit from each of the last scans, or NaN
        ("sightings", "i8"),
        ("evidence", "f8"),  # of motion, summed over recent scans
        ("unseen_s", "f8"),
        ("still_s", "f8"),  # since the last evidence of motion
        ("confirmed", "i8"),
    ]
)

ACCELERATION_M2PS3 = 0.12  # the spectral density of a walker's acceleration
FIRST_SPEED_MPS = 1.0  # the standard deviation of a new track's velocity
CENTER_M, PAIR_M, ONE_LEG_M = 0.025, 0.035, 0.14  # standard deviations of a measurement
GATE = 13.0  # a squared Mahalanobis distance
SWERVE_M = 0.06  # widens the gate, so that a sudden turn or stop does not lose the track
MAX_LEG_M = 0.13  # a radius
MAX_STRIDE_M, USUAL_STRIDE_M, USUAL_STANCE_M = 0.9, 0.5, 0.2
PAIR_BONUS, TENTATIVE_COST = 4.0, 3.0
WALKING_MPS = 0.4
MAX_RADIUS_M, SHRINK_S = 0.9, 2.0

MIN_SIGHTINGS, MIN_EVIDENCE, EVIDENCE_DECAY = 3, 1.7, 0.85
VACATED = 0.9  # the evidence in a scan that sees through where the track was
MIN_SPEED_MPS, MIN_TRAVEL_M = 0.15, 0.08
MAX_UNSEEN_S, MAX_TENTATIVE_UNSEEN_S = 1.2, 0.25
GONE_FACTOR = 4.0  # time counts this much faster while the lidar sees through a track
MAX_PAUSE_S, BRIEF_PAUSE_S, BRIEF_TRAVEL_M = 5.0, 1.0, 0.5
MAX_TRACKS = 200


@kernel
def predict(tracks: Records, dt: float) -> None:
    noise = ACCELERATION_M2PS3 * dt
    for track in tracks:
        track["position"] += track["velocity"] * dt
        track["pp"] += 2 * dt * track["pv"] + dt * dt * (track["vv"] + noise / 3)
        track["pv"] += dt * (track["vv"] + noise / 2)
        track["vv"] += noise


@kernel
def associate(tracks: Records, segments: Records, lidar: complex) -> Indices:
    """Each track's segments, as two indices: -1 for none. The likeliest matches go first."""
    options = np.empty((8 * len(tracks) + 64, 4))  # cost, track, segment, second segment
    near = np.empty(len(segments), np.int64)
    count = 0
    for index in range(len(tracks)):
        track, found = tracks[index], 0
        reach_m2 = (MAX_STRIDE_M / 2 + 3 * math.sqrt(track["pp"])) ** 2
        may_stand = track["confirmed"] and abs(track["velocity"]) < WALKING_MPS
        for a in range(len(segments)):
            segment = segments[a]
            is_free = not segment["static"] or (may_stand and segment["length_m"] <= MAX_LENGTH_M)
            if is_free and _squared(segment["center"] - track["position"]) < reach_m2:
                near[found] = a
                found += 1
        for i in range(found):
            for j in range(i + 1):
                cost = _cost(tracks, index, segments, near[i], near[j], lidar)
                if cost < math.inf and count < len(options):
                    options[count, 0], options[count, 1] = cost, index
                    options[count, 2], options[count, 3] = near[i], near[j]
                    count += 1

    matches, taken = np.full((len(tracks), 2), -1, np.int64), np.full(len(segments), 0, np.int64)
    while count:
        best = kept = 0
        for option in range(count):
            best = option if options[option, 0] < options[best, 0] else best
        index, a, b = int(options[best, 1]), int(options[best, 2]), int(options[best, 3])
        matches[index, 0], matches[index, 1], taken[a], taken[b] = a, b, 1, 1
        for option in range(count):
            clashes = taken[int(options[option, 2])] or taken[int(options[option, 3])]
            if options[option, 1] != index and not clashes:
                for column in range(4):
                    options[kept, column] = options[option, column]
                kept += 1
        count = kept
    return matches


@kernel
def _squared(vector: complex) -> float:
    return vector.real**2 + vector.imag**2


@kernel
def _are_legs(segments: Records, a: int, b: int) -> bool:
    thin = max(segments[a]["length_m"], segments[b]["length_m"]) < 2 * MAX_LEG_M
    return bool(thin and _squared(segments[a]["center"] - segments[b]["center"]) < MAX_STRIDE_M**2)


@kernel
def _cost(tracks: Records, index: int, segments: Records, a: int, b: int, lidar: complex) -> float:
    """Twice the negative log-likelihood of a match, or inf outside the gate."""
    track = tracks[index]
    cost = 0.0 if track["confirmed"] else TENTATIVE_COST
    if a != b:
        if track["part_m"] > MAX_LEG_M or not _are_legs(segments, a, b):
            return math.inf
        stride, speed_mps = segments[a]["center"] - segments[b]["center"], abs(track["velocity"])
        cost += _squared(stride) / USUAL_STRIDE_M**2 - PAIR_BONUS
        if speed_mps > WALKING_MPS:  # legs that are far apart sideways belong to two people
            across_m = abs((stride * track["velocity"].conjugate()).imag) / speed_mps
            cost += (max(across_m - USUAL_STANCE_M, 0.0) / (USUAL_STANCE_M / 2)) ** 2
    center, variance = _measurement(segments, a, b, track["part_m"], lidar)
    variance += track["pp"] + SWERVE_M**2
    distance = _squared(center - track["position"]) / variance
    return cost + distance + 2 * math.log(variance) if distance < GATE else math.inf


@kernel
def _measurement(
    segments: Records, a: int, b: int, part_m: float, lidar: complex
) -> tuple[complex, float]:
    """The center that one segment or two give, and its variance."""
    segment = segments[a]
    center, radius_m = segment["center"], segment["radius_m"]
    spacing_m = 2 * radius_m / (segment["end"] - segment["first"])
    variance = spacing_m**2 / 12
    if a != b:
        return (center + segments[b]["center"]) / 2, variance + PAIR_M**2
    if part_m < MAX_LEG_M:  # the other leg is hidden, or the two look like one
        return center, variance + (ONE_LEG_M if radius_m < 1.5 * part_m else ONE_LEG_M / 2) ** 2
    missing_m = part_m - radius_m
    if missing_m > 0 and (segment["left_hidden"] or segment["right_hidden"]):
        side = segment["left_hidden"] - segment["right_hidden"]
        center += missing_m * complex(0.65, side) * (center - lidar) / abs(center - lidar)
        missing_m *= 0.3 if side else 0.8
    return center, variance + CENTER_M**2 + missing_m**2 + (0.1 * radius_m) ** 2


@kernel
def correct(
    tracks: Records,
    matches: Indices,
    segments: Records,
    points: Points,
    vacated: NDArray[np.bool_],
    lidar: complex,
    dt: float,
) -> None:
    """Update each track with its segments, and with the evidence that it moves."""
    for index in range(len(tracks)):
        track, a, b = tracks[index], matches[index, 0], matches[index, 1]
        has_left = False
        for age in range(TRAIL - 1, -1, -1):
            has_left |= vacated[index, age]
            track["trail"][age] = track["trail"][age - 1] if age else complex(math.nan, 0.0)
        track["evidence"] *= EVIDENCE_DECAY
        track["still_s"] += dt
        if a < 0:
            track["unseen_s"] += dt * (GONE_FACTOR if vacated[index, TRAIL] else 1.0)
            continue
        center, variance = _measurement(segments, a, b, track["part_m"], lidar)
        error, total = center - track["position"], track["pp"] + variance
        if _squared(error) > GATE / 2 * total:  # a maneuver, which the old velocity says little of
            track["vv"] += WALKING_MPS**2
            track["pv"] += WALKING_MPS**2 * dt
            track["pp"] += (WALKING_MPS * dt) ** 2
            total = track["pp"] + variance
        track["position"] += track["pp"] / total * error
        track["velocity"] += track["pv"] / total * error
        track["vv"] -= track["pv"] ** 2 / total
        track["pv"] *= variance / total
        track["pp"] *= variance / total
        track["radius_m"] *= math.exp(-dt / SHRINK_S)
        _on_sighting(tracks, index, segments, a, b, points, VACATED * has_left)


@kernel
def _on_sighting(
    tracks: Records, index: int, segments: Records, a: int, b: int, points: Points, vacated: float
) -> None:
    """Update a track's size, and confirm it once it has clearly moved."""
    track = tracks[index]
    track["sightings"] += 1
    track["unseen_s"] = 0.0
    reach_m2 = track["radius_m"] ** 2
    for part in (a, b):
        segment = segments[part]
        for hit in range(segment["first"], segment["end"]):
            reach_m2 = max(reach_m2, _squared(points[hit] - track["position"]))
        if segment["end"] - segment["first"] > 1:
            track["trail"][0] = points[(segment["first"] + segment["end"]) // 2]
        is_whole = not (segment["left_hidden"] or segment["right_hidden"])
        if is_whole or segment["radius_m"] > track["part_m"]:
            gain = max(0.1, 0.5 / track["sightings"])
            track["part_m"] += gain * (segment["radius_m"] - track["part_m"])
    track["radius_m"] = min(max(math.sqrt(reach_m2), track["part_m"]), MAX_RADIUS_M)

    appeared = segments[a]["appeared"] + (segments[b]["appeared"] if a != b else 0.0)
    evidence = min(appeared, 1.0) + vacated
    track["evidence"] += evidence
    if evidence >= 0.5:
        track["still_s"] = 0.0
    track["confirmed"] |= (
        track["sightings"] >= MIN_SIGHTINGS
        and track["evidence"] >= MIN_EVIDENCE
        and abs(track["velocity"]) > MIN_SPEED_MPS
        and abs(track["position"] - track["start"]) > MIN_TRAVEL_M
    )


@kernel
def renew(
    tracks: Records, matches: Indices, segments: Records, points: Points, lidar: complex, ids: int
) -> tuple[Records, int]:
    """Drop the tracks that have ended, and start one, numbered from `ids`, on each new segment."""
    renewed = np.empty(len(tracks) + len(segments), TRACK)
    spare = np.empty(len(segments), np.bool_)
    for a in range(len(segments)):
        spare[a] = not segments[a]["static"]
    count, confirmed, usual_part_m = 0, 0, 0.0
    for index in range(len(tracks)):
        track = tracks[index]
        if matches[index, 0] >= 0:
            spare[matches[index, 0]] = spare[matches[index, 1]] = False
        if not _has_ended(tracks, index):
            renewed[count] = track
            count += 1
            if track["confirmed"]:
                confirmed += 1
                usual_part_m += (track["part_m"] - usual_part_m) / confirmed

    for a in range(len(segments)):
        if not spare[a] or count >= MAX_TRACKS:
            continue
        segment, b, stride_m2 = segments[a], a, math.inf
        # Most of a body may be hidden. Then it is probably like the others in view.
        is_whole = not (segment["left_hidden"] or segment["right_hidden"])
        part_m = max(segment["radius_m"], 0.0 if is_whole else usual_part_m)
        for other in range(a + 1, len(segments) if part_m < MAX_LEG_M else 0):
            apart_m2 = _squared(segments[other]["center"] - segment["center"])
            if spare[other] and apart_m2 < stride_m2 and _are_legs(segments, a, other):
                b, stride_m2 = other, apart_m2
        spare[b] = False
        center, variance = _measurement(segments, a, b, part_m, lidar)
        track = renewed[count]
        track["id"], track["position"], track["start"], track["velocity"] = ids, center, center, 0j
        track["pp"], track["pv"], track["vv"] = variance, 0.0, FIRST_SPEED_MPS**2
        track["radius_m"], track["part_m"] = 0.0, part_m
        track["sightings"], track["confirmed"], track["evidence"], track["still_s"] = 0, 0, 0.0, 0.0
        for age in range(TRAIL):
            track["trail"][age] = complex(math.nan, 0.0)
        _on_sighting(renewed, count, segments, a, b, points, 0.0)
        count, ids = count + 1, ids + 1
    return renewed[:count], ids


@kernel
def _has_ended(tracks: Records, index: int) -> bool:
    track = tracks[index]
    for other in tracks:  # two tracks on one body
        is_better = (other["confirmed"], other["sightings"]) > (
            track["confirmed"],
            track["sightings"],
        )
        if is_better and other["unseen_s"] <= track["unseen_s"]:
            alike = not track["confirmed"] or _squared(other["velocity"] - track["velocity"]) < 0.25
            if alike and _squared(other["position"] - track["position"]) < other["radius_m"] ** 2:
                return True
    if not track["confirmed"]:
        return bool(track["unseen_s"] > MAX_TENTATIVE_UNSEEN_S)
    has_walked = abs(track["position"] - track["start"]) > BRIEF_TRAVEL_M
    pause_s = MAX_PAUSE_S if has_walked else BRIEF_PAUSE_S
    return bool(track["unseen_s"] > MAX_UNSEEN_S or track["still_s"] > pause_s)


@kernel
def erase_hits(
    tracks: Records, bearings: Floats, ranges: Floats, lidar: complex, ahead_s: float, pad_m: float
) -> int:
    """Set to NaN each range that ends on a track that has shown motion. Returns how many."""
    erased = 0
    for track in tracks:
        if track["confirmed"] or track["evidence"] >= 1:
            ray = track["position"] + track["velocity"] * ahead_s - lidar
            distance_m, radius_m = abs(ray), track["radius_m"] + pad_m
            for beam in range(len(ranges)):
                if abs(ranges[beam] - distance_m) < radius_m:
                    hit = ranges[beam] * complex(math.cos(bearings[beam]), math.sin(bearings[beam]))
                    if _squared(hit - ray) < radius_m**2:
                        ranges[beam] = math.nan
                        erased += 1
    return erased
