"""Where a run has placed the robot in a saved map, kept so that a restarted `pose` carries on."""

import math
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import Pose2
from qualia_core.mapfiles import Trajectory
from qualia_runners.slam.slam import Estimate

CRUMB = np.dtype([("stamp_ns", "<i8"), ("map_from_base", "<f8", 3), ("map_from_odom", "<f8", 3)])
_NOWHERE = Pose2(math.nan, math.nan, math.nan)


class PoseLog:
    def __init__(self, run_folder: Path) -> None:
        self._path = run_folder / "breadcrumbs.bin"

    def drop(self, estimate: Estimate) -> None:
        poses = (
            (_NOWHERE,) * 2 if estimate.lost else (estimate.map_from_base, estimate.map_from_odom)
        )
        # A full disk must not stop the robot, and may have left part of a crumb.
        with suppress(OSError), self._path.open("ab") as file:
            if torn := file.tell() % CRUMB.itemsize:
                file.truncate(file.tell() - torn)
            file.write(np.array([(estimate.stamp_ns, *poses)], CRUMB).tobytes())

    def map_from_odom(self) -> Pose2 | None:
        """As it last was, unless the robot was lost."""
        last = self._placed(self._all()[-1:])
        return Pose2(*last["map_from_odom"][0].tolist()) if len(last) else None

    def trajectory(self) -> Trajectory:
        placed = self._placed(self._all())
        poses = map(Pose2._make, placed["map_from_base"].tolist())
        return list(zip(placed["stamp_ns"].tolist(), poses, strict=True))

    def _all(self) -> NDArray[np.void]:
        return np.fromfile(self._path, CRUMB) if self._path.exists() else np.empty(0, CRUMB)

    @staticmethod
    def _placed(crumbs: NDArray[np.void]) -> NDArray[np.void]:
        return crumbs.compress(np.isfinite(crumbs["map_from_base"][:, 0]))
