"""Judges the beams that have no return, with the stack's own filter."""

import numpy as np

from qualia_cli.doctor.findings import SCAN, Finding
from qualia_cli.doctor.observations import Observations
from qualia_core.geometry.pose import Floats, wrap
from qualia_core.sensors.no_return import Mask, NoReturnFilter, beam_step
from qualia_core.sensors.scan_filter import ScanFilter
from qualia_core.sensors.tf_tree import SensorExtrinsics
from qualia_core.settings import Settings

SCANS = 30
BLIND_DEG = 20  # the guard sees across a narrower gap


def judge_misses(
    heard: Observations, settings: Settings, name: str, mount: SensorExtrinsics
) -> Finding | None:
    cleaner, misses, last = ScanFilter(settings), NoReturnFilter(), heard.scans[-1].reading
    for arrival in heard.scans[-SCANS:]:
        if not cleaner.fault(arrival.reading, mount):
            cleaned = cleaner.clean(arrival.reading, mount)
            scan = misses.judge(cleaned, None)
    if scan.empty:
        nothing = f"next to none of the {len(last.ranges)} beams on {name} hits anything"
        if np.isinf(scan.ranges).any():
            return SCAN.warning(
                f"{nothing}: if its {scan.range_max_m:g} m reach no wall, it can only be driven "
                "by hand",
                "stand the robot within range of a wall. If it is, uncover the lidar",
            )
        return SCAN.failed(
            f"{nothing}, so the guard allows no motion",
            "uncover the lidar, see that it spins, and stand the robot within range of a wall",
        )
    silent = np.isinf(cleaned.ranges) & np.isnan(scan.ranges)
    first, count = _longest_run(silent, circular=beam_step(scan) * len(silent) > 6.2)
    if np.degrees(count * beam_step(scan)) <= BLIND_DEG:
        return None
    ends: Floats = np.degrees(wrap(scan.bearings[[first, (first + count - 1) % len(silent)]]))
    return SCAN.warning(
        f"no beam on {name} returns from {ends[0]:.0f}° to {ends[1]:.0f}° (0 is ahead), and the "
        "guard does not drive that way until one does",
        "if that is open floor, turn the robot once. If the lidar is covered or cropped there, "
        f"set lidar.blind_sectors_deg: [{ends[0] % 360:.0f}.0, {ends[1] % 360:.0f}.0]",
    )


def _longest_run(marked: Mask, *, circular: bool) -> tuple[int, int]:
    """Its first index, and its length."""
    edges = np.flatnonzero(np.diff(np.tile(marked, 1 + circular), prepend=False, append=False))
    runs = ((int(a), int(b - a)) for a, b in edges.reshape(-1, 2))
    return max(runs, key=lambda run: run[1], default=(0, 0))
