"""Checks the beams that have no return, using the stack's own filters."""

import numpy as np

from qualia_cli.doctor.findings import SCAN, Finding
from qualia_cli.doctor.observations import Observations
from qualia_core.geometry.pose import Floats, wrap
from qualia_core.sensors.no_return import Mask, NoReturnFilter, beam_step
from qualia_core.sensors.scan_filter import ScanFilter
from qualia_core.sensors.tf_tree import SensorExtrinsics
from qualia_core.settings import Settings

SCANS_USED = 30
MAX_GAP_DEG = 20  # the guard tolerates a sector without returns up to this width


def check_no_returns(
    observed: Observations, settings: Settings, name: str, mount: SensorExtrinsics
) -> Finding | None:
    scan_filter, no_returns = ScanFilter(settings), NoReturnFilter()
    for arrival in observed.scans[-SCANS_USED:]:
        if not scan_filter.fault(arrival.reading, mount):
            cleaned = scan_filter.clean(arrival.reading, mount)
            scan = no_returns.classify(cleaned, None)
    if scan.empty:
        nothing = f"almost none of the {len(arrival.reading.ranges)} beams on {name} has a return"
        if np.isinf(scan.ranges).any():
            return SCAN.warning(
                f"{nothing}: with no wall within its {scan.range_max_m:g} m range, the robot can "
                "only be driven by hand",
                "place the robot within range of a wall. If it already is, uncover the lidar",
            )
        return SCAN.failed(
            f"{nothing}, so the guard allows no motion",
            "uncover the lidar, check that it spins, and place the robot within range of a wall",
        )
    unknown = np.isinf(cleaned.ranges) & np.isnan(scan.ranges)
    first, count = _longest_run(unknown, circular=beam_step(scan) * len(unknown) > 6.2)
    if np.degrees(count * beam_step(scan)) <= MAX_GAP_DEG:
        return None
    ends: Floats = np.degrees(wrap(scan.bearings[[first, (first + count - 1) % len(unknown)]]))
    return SCAN.warning(
        f"no beam on {name} returns from {ends[0]:.0f}° to {ends[1]:.0f}° (0 is ahead), and the "
        "guard does not drive that way until one does",
        "if that is open floor, turn the robot once. If the lidar is covered or cropped there, "
        f"set lidar.blind_sectors_deg: [{ends[0] % 360:.0f}.0, {ends[1] % 360:.0f}.0]",
    )


def _longest_run(mask: Mask, *, circular: bool) -> tuple[int, int]:
    """The start index and length of the longest run of True."""
    edges = np.flatnonzero(np.diff(np.tile(mask, 1 + circular), prepend=False, append=False))
    runs = ((int(a), int(b - a)) for a, b in edges.reshape(-1, 2))
    return max(runs, key=lambda run: run[1], default=(0, 0))
