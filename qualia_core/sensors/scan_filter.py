"""The scan filter: a driver's ranges become beams in the base's frame."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import Floats
from qualia_core.sensors.readings import RawScan
from qualia_core.sensors.scans import Scan
from qualia_core.sensors.tf_tree import SensorExtrinsics
from qualia_core.settings import Settings

MAX_RANGE_M = 200.0
MAX_BEAMS = 20_000
MAX_TILT_DEG = 30
MAX_MOUNT_M = 10
USABLE_RANGE = 0.995  # some drivers report no return as just under `range_max`


@dataclass(frozen=True, eq=False)
class _BeamGeometry:
    """Where a lidar's beams point. `order` sorts the driver's ranges anticlockwise, like these."""

    order: slice
    bearings: Floats
    floor_scale: Floats
    """Each beam's length on the floor per metre of range, or NaN in a blind sector."""


class ScanFilter:
    def __init__(self, settings: Settings) -> None:
        self._lidar = settings.lidar
        self._footprint = Footprint(settings.robot)

    def fault(self, raw: RawScan, mount: SensorExtrinsics) -> str | None:
        """Why a scan is unusable, if it is."""
        if not 0 < len(raw.ranges) <= MAX_BEAMS:
            return f"no beams, or more than {MAX_BEAMS:,}"
        if not (math.isfinite(raw.angle_min + raw.angle_increment) and raw.angle_increment):
            return "no beam angles"
        if max(abs(raw.angle_min), abs(raw.angle_increment) * (len(raw.ranges) - 1)) > 2 * math.tau:
            return "beam angles of more than two turns"
        if math.hypot(*mount.origin) > MAX_MOUNT_M:
            return f"the lidar is mounted over {MAX_MOUNT_M} m from the base"
        if abs(mount.cos_tilt) < math.cos(math.radians(MAX_TILT_DEG)):
            return f"the lidar is tilted by more than {MAX_TILT_DEG}°"
        return None

    def clean(self, raw: RawScan, mount: SensorExtrinsics) -> Scan:
        """Every driver's code for no return becomes +inf, for `NoReturnFilter` to classify."""
        blind_deg = self._lidar.blind_sectors_deg
        beams = _geometry(mount, raw.angle_min, raw.angle_increment, len(raw.ranges), blind_deg)
        max_m = raw.range_max_m if 0 < raw.range_max_m < MAX_RANGE_M else MAX_RANGE_M
        min_m = min(max(1e-3, raw.range_min_m), max_m)
        measured = raw.ranges[beams.order]
        returned = (measured >= np.float32(min_m)) & (measured < np.float32(USABLE_RANGE * max_m))
        ranges = np.where(returned, measured, np.inf) * beams.floor_scale
        too_close = np.isneginf(measured) & np.isinf(ranges)
        ranges[too_close] = np.nan

        close = (ranges < self._footprint.reach_m + math.hypot(*mount.origin)).nonzero()[0]
        if close.size:
            x = mount.origin[0] + ranges[close] * np.cos(beams.bearings[close])
            y = mount.origin[1] + ranges[close] * np.sin(beams.bearings[close])
            ranges[close[self._footprint.gap_m(x, y) < 0]] = np.nan
        return Scan(
            raw.stamp_ns,
            mount.origin,
            beams.bearings.copy(),
            ranges,
            min(self._lidar.clear_range_m, max_m),
            min_m,
            max_m,
            tuple(beams.bearings[too_close].tolist()),
        )


def mirrored(step: float, mount: SensorExtrinsics) -> bool:
    """Whether beams that are `step` apart run clockwise, seen from above."""
    return step * mount.cos_tilt < 0


@lru_cache(maxsize=32)
def _geometry(
    mount: SensorExtrinsics, first: float, step: float, beams: int, blind_deg: tuple[float, ...]
) -> _BeamGeometry:
    order = slice(None, None, -1 if mirrored(step, mount) else 1)
    angles = (first + step * np.arange(beams))[order]
    projected = np.cos(angles) * complex(*mount.x_axis) + np.sin(angles) * complex(*mount.y_axis)
    bearings = np.unwrap(np.angle(projected))
    floor_scale = np.abs(projected)
    for start, end in zip(blind_deg[::2], blind_deg[1::2], strict=True):
        floor_scale[(np.degrees(bearings) - start) % 360 <= (end - start) % 360] = np.nan
    return _BeamGeometry(order, bearings, floor_scale)
