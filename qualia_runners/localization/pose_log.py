"""An append-only log of poses in a saved map, from which a restarted `pose` continues."""

import math
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import Pose2
from qualia_core.mapfiles import Trajectory
from qualia_runners.slam.slam import Estimate

RECORD = np.dtype([("stamp_ns", "<i8"), ("map_from_base", "<f8", 3), ("map_from_odom", "<f8", 3)])
_LOST = Pose2(math.nan, math.nan, math.nan)


class PoseLog:
    def __init__(self, run_folder: Path) -> None:
        self._path = run_folder / "breadcrumbs.bin"

    def append(self, estimate: Estimate) -> None:
        poses = (_LOST,) * 2 if estimate.lost else (estimate.map_from_base, estimate.map_from_odom)
        # A full disk must not stop the robot, and may have left a partial record.
        with suppress(OSError), self._path.open("ab") as file:
            if partial := file.tell() % RECORD.itemsize:
                file.truncate(file.tell() - partial)
            file.write(np.array([(estimate.stamp_ns, *poses)], RECORD).tobytes())

    def map_from_odom(self) -> Pose2 | None:
        """The last one logged. None if the robot was lost."""
        last = self._localized(slice(-1, None))
        return Pose2(*last["map_from_odom"][0].tolist()) if len(last) else None

    def trajectory(self) -> Trajectory:
        records = self._localized(slice(None))
        poses = map(Pose2._make, records["map_from_base"].tolist())
        return list(zip(records["stamp_ns"].tolist(), poses, strict=True))

    def _localized(self, rows: slice) -> NDArray[np.void]:
        records = np.fromfile(self._path, RECORD) if self._path.exists() else np.empty(0, RECORD)
        return records[rows].compress(np.isfinite(records[rows]["map_from_base"][:, 0]))
