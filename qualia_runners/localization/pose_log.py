"""A bounded log of poses in a saved map, from which a restarted `pose` continues."""

import math
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.mapfiles import Trajectory
from qualia_core.storage.files import write_atomically
from qualia_runners.slam.slam import Estimate

RECORD = np.dtype([("stamp_ns", "<i8"), ("map_from_base", "<f8", 3), ("map_from_odom", "<f8", 3)])
MAX_RECORDS = 100_000
MOVED_M, MOVED_RAD = 0.02, 0.02
_LOST = Pose2(math.nan, math.nan, math.nan)


class PoseLog:
    """It takes a pose only if the robot has moved, unless it is to keep `every_scan` of a log."""

    def __init__(self, run_folder: Path, *, every_scan: bool = False) -> None:
        self._path, self._every_scan = run_folder / "breadcrumbs.bin", every_scan
        self._logged: Estimate | None = None
        self.position_count = 0
        """How many this process has logged."""

    def append(self, estimate: Estimate) -> None:
        if not self._every_scan and self._logged and _repeats(estimate, self._logged):
            return
        poses = (_LOST,) * 2 if estimate.lost else (estimate.map_from_base, estimate.map_from_odom)
        # A full disk must not stop the robot, and may have left a partial record.
        with suppress(OSError):
            with self._path.open("ab") as file:
                count, partial = divmod(file.tell(), RECORD.itemsize)
                if partial:
                    file.truncate(file.tell() - partial)
                file.write(np.array([(estimate.stamp_ns, *poses)], RECORD).tobytes())
            self._logged, self.position_count = estimate, self.position_count + 1
            if count >= MAX_RECORDS and not self._every_scan:
                write_atomically(self._path, _thinned(self._records()).tobytes())

    def map_from_odom(self) -> Pose2 | None:
        """The last one logged. None if the robot was lost."""
        last = _localized(self._records()[-1:])
        return Pose2(*last["map_from_odom"][0].tolist()) if len(last) else None

    def has_poses(self) -> bool:
        return bool(len(_localized(self._records())))

    def positions(self, count: int) -> Floats:
        """The newest ones. NaN where the robot was lost."""
        return np.array(self._records()["map_from_base"][-count:, :2])

    def trajectory(self) -> Trajectory:
        records = self._records()
        if len(records) > MAX_RECORDS and not self._every_scan:  # runs used not to thin their logs
            records = _thinned(records)
        records = _localized(records)
        poses = map(Pose2._make, records["map_from_base"].tolist())
        return list(zip(records["stamp_ns"].tolist(), poses, strict=True))

    def _records(self) -> NDArray[np.void]:
        count = self._path.stat().st_size // RECORD.itemsize if self._path.exists() else 0
        return np.memmap(self._path, RECORD, "r", shape=count) if count else np.empty(0, RECORD)


def _repeats(estimate: Estimate, logged: Estimate) -> bool:
    """Whether the robot stands where it did, and odometry still puts it there."""
    if estimate.lost or logged.lost:
        return estimate.lost == logged.lost
    pose = estimate.map_from_base
    resumed = logged.map_from_odom @ estimate.map_from_odom.between(pose)
    return all(pose.is_near(each, MOVED_M, MOVED_RAD) for each in (logged.map_from_base, resumed))


def _localized(records: NDArray[np.void]) -> NDArray[np.void]:
    return records.compress(np.isfinite(records["map_from_base"][:, 0]))


def _thinned(records: NDArray[np.void]) -> NDArray[np.void]:
    """The newest half of a full log, after a sample of the rest that is even in time."""
    older, newest = records[: -MAX_RECORDS // 2], records[-MAX_RECORDS // 2 :]
    stamps_ns = np.maximum.accumulate(older["stamp_ns"])
    stamps_ns -= stamps_ns[0]
    # Each stretch is twice as long once the run is, so that thinning again keeps the same poses.
    stretches = stamps_ns >> int(stamps_ns[-1] // (MAX_RECORDS // 4)).bit_length()
    return np.concatenate((older[np.flatnonzero(np.diff(stretches, prepend=-1))], newest))
