"""Free-space evidence of motion: a hit where a recent scan saw through, or a place now vacated.

A wall that seems to slide as the view changes gives neither.
"""

import math

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import Floats
from qualia_core.jit import kernel
from qualia_runners.tracking.segments import MAX_LENGTH_M, Points, Records

BINS = 1440
VIEW = np.dtype(
    [
        ("lidar", "c16"),
        ("step", "f8"),  # between beams
        ("blur", "f8"),  # how far a bearing may be wrong
        ("margin_m", "f8"),  # how far a range may be wrong
        ("range_m", "f4", (BINS,)),  # of the nearest beam to each bearing; 0 if that is unknown
        ("free_m", "f4", (BINS,)),  # of the shorter of the valid beams on either side
    ]
)

AGES = (1, 2, 3, 5, 8, 12, 16)  # the earlier scans that each new one is compared with
SETTLED_AGE = 8  # a surface that was there this long ago is static
MARGIN_M = 0.03
BLUR, BLUR_PER_TURN = 0.004, 0.2  # deskewing is only as good as the odometry
DRIFT = 0.02  # of the distance between two scans
MAX_GAP = math.radians(6)  # the space between valid beams that are further apart is unknown
FADING = 0.75  # the fraction of the lidar's range within which a body would return a beam
DARK_M = 1.5  # a surface that gave no return may begin to give one within this range
MAX_SAMPLES = 8  # of a segment's hits
WALL_STRIDE = 8
MAX_WALL_CONFLICT = 0.2
LONE_HIT = 0.25  # the weight of a segment of one hit, which may be speckle or a thin post


class ScanHistory:
    def __init__(self) -> None:
        self._views = np.zeros(AGES[-1] + 1, VIEW)
        self._newest = 0
        self.is_aligned = True
        """Whether the walls of the last two scans agree. If not, the given poses were wrong."""

    def add(
        self,
        bearings: Floats,
        ranges: Floats,
        lidar: complex,
        *,
        step: float,
        noise_m: float,
        turn: float,
        range_max_m: float,
    ) -> None:
        """`turn` is the robot's rotation during the scan."""
        self._newest = (self._newest + 1) % len(self._views)
        errors = BLUR + BLUR_PER_TURN * abs(turn), MARGIN_M + 3 * noise_m
        _draw(self._views, self._newest, bearings, ranges, lidar, step, *errors, range_max_m)

    def label(self, points: Points, segments: Records) -> None:
        """Fill in `appeared` and `static` for the segments of the newest scan."""
        self.is_aligned = _label(self._views, self._newest, points, segments)

    def are_vacated(self, trails: Points) -> NDArray[np.bool_]:
        """Which of the (n, m) points, which recent scans hit, the newest one sees through."""
        return _are_vacated(self._views, self._newest, trails, self.is_aligned)


@kernel
def _draw(
    views: Records,
    slot: int,
    bearings: Floats,
    ranges: Floats,
    lidar: complex,
    step: float,
    blur: float,
    margin_m: float,
    range_max_m: float,
) -> None:
    view = views[slot]
    view["lidar"], view["step"], view["blur"], view["margin_m"] = lidar, step, blur, margin_m
    range_m, free_m = view["range_m"], view["free_m"]
    for at in range(BINS):
        range_m[at] = free_m[at] = 0
    last, last_m = -math.inf, 0.0
    for index in range(len(ranges) + 1):  # the first beam again, to close the circle
        beam = index % len(ranges)
        if not ranges[beam] > 0:
            continue
        bearing = bearings[beam] + math.tau * (index - beam) / len(ranges)
        this_m = ranges[beam] if ranges[beam] < math.inf else FADING * range_max_m
        measured_m = this_m if ranges[beam] < math.inf else -this_m  # negative: no return
        for turned in range(_bin(bearing - step / 2), _bin(bearing + step / 2) + 1):
            range_m[turned % BINS] = measured_m
        if bearing - last < max(MAX_GAP, 1.5 * step):
            for turned in range(_bin(last), _bin(bearing) + 1):
                old_m, new_m = free_m[turned % BINS], min(this_m, last_m)
                free_m[turned % BINS] = min(old_m, new_m) if old_m else new_m
        last, last_m = bearing, this_m


@kernel
def _bin(bearing: float) -> int:
    return math.floor(bearing * (BINS / math.tau))


@kernel
def _compare(views: Records, slot: int, other: int, point: complex) -> tuple[bool, bool]:
    """Whether one scan saw through a point that another hit, and whether it hit it too."""
    view, source = views[slot], views[other]
    ray, moved = point - view["lidar"], source["lidar"] - view["lidar"]
    distance_m = math.sqrt(ray.real**2 + ray.imag**2) + 1e-6
    margin_m = view["margin_m"] + DRIFT * math.sqrt(moved.real**2 + moved.imag**2)
    at = _bin(math.atan2(ray.imag, ray.real))
    measured_m = view["range_m"][at % BINS]
    if abs(measured_m) < distance_m + margin_m:
        return False, measured_m > max(distance_m - margin_m, 0.0)
    if measured_m < 0 and min(distance_m, abs(point - source["lidar"])) < DARK_M:
        return False, False
    spread = _bin(min(0.5 * margin_m / distance_m, 1.0) + max(view["blur"], source["blur"]))
    for near in range(at - spread, at + spread + 1):
        free_m = view["free_m"][near % BINS]
        if free_m < distance_m + margin_m:
            return False, free_m > max(distance_m - margin_m, 0.0)
    return True, False


@kernel
def _walls_agree(views: Records, slot: int, newest: int, points: Points, segments: Records) -> bool:
    seen = crossed = 0
    for segment in segments:
        if segment["length_m"] > MAX_LENGTH_M:
            stride = max(WALL_STRIDE, len(points) // 40)
            for hit in range(segment["first"], segment["end"], stride):
                is_free, is_hit = _compare(views, slot, newest, points[hit])
                seen, crossed = seen + (is_free or is_hit), crossed + is_free
    return crossed <= max(2.0, MAX_WALL_CONFLICT * seen)


@kernel
def _label(views: Records, newest: int, points: Points, segments: Records) -> bool:
    usable = np.empty(len(views), np.bool_)
    for age in AGES:
        usable[age] = _walls_agree(views, (newest - age) % len(views), newest, points, segments)
    for segment in segments:
        if segment["length_m"] > MAX_LENGTH_M:
            segment["static"] = 1
            continue
        count = segment["end"] - segment["first"]
        samples = min(count, MAX_SAMPLES)
        appeared = settled = 0
        for sample in range(samples):
            point = points[segment["first"] + (2 * sample + 1) * count // (2 * samples)]
            was_free = was_there = False
            for age in AGES:
                if usable[age] and not (was_free and count > 1):
                    is_free, is_hit = _compare(views, (newest - age) % len(views), newest, point)
                    was_free, was_there = (
                        was_free | is_free,
                        was_there | is_hit & (age >= SETTLED_AGE),
                    )
            # Sparse beams pass a thin post as often as they hit it.
            was_free &= count > 1 or not was_there
            appeared, settled = appeared + was_free, settled + (was_there and not was_free)
        segment["appeared"] = 1.0 if appeared > 1 else LONE_HIT * appeared
        segment["static"] = appeared == 0 and settled > 0.6 * samples
    return bool(usable[1])


@kernel
def _are_vacated(views: Records, newest: int, trails: Points, aligned: bool) -> NDArray[np.bool_]:
    vacated = np.empty(trails.shape, np.bool_)
    for track in range(len(trails)):
        for age in range(trails.shape[1]):
            point, then = trails[track, age], (newest - age - 1) % len(views)
            known = aligned and not math.isnan(point.real)
            vacated[track, age] = known and _compare(views, newest, then, point)[0]
    return vacated
