"""Where the robot last stood in a map, and what it saw there. It outlasts a power cut."""

import hashlib
import math
import os
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from qualia_core.errors import QualiaError
from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import MAX_COORDINATE_M, NS_PER_S, Pose2
from qualia_core.sensors.scans import Observation, Scan
from qualia_core.state.home import Home
from qualia_core.state.run import Run
from qualia_core.storage.files import read_model, write_atomically
from qualia_runners.slam.slam import Estimate

FILE = "last_pose.json"
"""In the folder of a run that builds a map."""
MAX_BEAMS = 720
MAX_MAPS = 50
CHECKED_M = 10.0
STILL_M, STILL_RAD, STILL_NS = 0.02, 0.015, NS_PER_S
DRIVEN_M = 0.3  # a short lidar soon sees little of what it saw
MIN_GAP_NS = NS_PER_S


def _on_earth(pose: Pose2) -> Pose2:
    if not all(abs(part) <= MAX_COORDINATE_M for part in pose):
        raise ValueError("it is not a valid pose")
    return pose


class LastPose(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    version: Literal[1] = 1
    map_checksum: int | None
    """Of the map around the pose. None if that map was still being built."""
    map_from_base: Annotated[Pose2, AfterValidator(_on_earth)]
    odom_from_base: Pose2 | None
    lidar: tuple[float, float]
    beams: list[tuple[float, float]] = Field(max_length=MAX_BEAMS)
    """The scan's bearings and ranges. A range of 0 is a beam with no hit."""

    @classmethod
    def of(cls, observation: Observation, pose: Pose2, grid: Grid | None) -> "LastPose":
        scan, odometry = observation.scan, observation.odom_from_base
        ranges = np.where(np.isfinite(scan.ranges) & (scan.ranges > 0), scan.ranges, 0)
        beams = np.column_stack((scan.bearings.round(4), ranges.round(3)))
        return cls(
            map_checksum=_checksum(grid, pose) if grid else None,
            map_from_base=pose,
            odom_from_base=odometry if odometry and math.isfinite(sum(odometry)) else None,
            lidar=scan.origin,
            beams=beams[:: 1 + (len(beams) - 1) // MAX_BEAMS or 1].tolist(),
        )

    def is_in(self, grid: Grid) -> bool:
        """Whether the map is unchanged. One that was edited or replaced may have another frame."""
        return self.map_checksum == _checksum(grid, self.map_from_base)

    @property
    def scan(self) -> Scan:
        bearings, ranges = np.reshape(self.beams, (-1, 2)).T
        return Scan(0, self.lidar, bearings, np.where(ranges > 0, ranges, np.nan), 0.0)


class LastPoseStore:
    """Writes when the robot comes to rest, and each second on its way. Parked, it does not."""

    def __init__(self, path: Path, grid: Grid | None = None, *, background: bool = False) -> None:
        self._path, self._grid = path, grid
        self._writer = ThreadPoolExecutor(1, "last-pose") if background else None
        self._newest: tuple[Observation, Pose2] | None = None
        self._rest: tuple[int, Pose2] | None = None
        self._stored: tuple[int, Pose2] | None = None

    def load(self) -> LastPose | None:
        """It is only a guess, so a damaged file counts as none."""
        try:
            return read_model(self._path, LastPose)
        except (QualiaError, OSError):
            return None

    def update(self, observation: Observation, estimate: Estimate) -> None:
        if estimate.lost or estimate.in_doubt or observation.scan.empty:
            self._newest = self._rest = None
            return
        now_ns, pose = estimate.stamp_ns, estimate.map_from_base
        self._newest = observation, pose
        if not (self._rest and pose.is_near(self._rest[1], STILL_M, STILL_RAD)):
            self._rest = now_ns, pose
        if self._is_due(now_ns, pose, is_still=abs(now_ns - self._rest[0]) >= STILL_NS):
            self._stored = now_ns, pose
            self._save()

    def close(self) -> None:
        self._save()
        if self._writer:
            self._writer.shutdown()

    def _is_due(self, now_ns: int, pose: Pose2, *, is_still: bool) -> bool:
        if not self._stored:
            return True
        stored_ns, stored = self._stored
        has_stopped = is_still and not pose.is_near(stored, STILL_M, STILL_RAD)
        is_far = pose.distance_m(stored) > DRIVEN_M
        return (has_stopped or is_far) and abs(now_ns - stored_ns) >= MIN_GAP_NS

    def _save(self) -> None:
        if self._newest and self._writer:  # an SD card may take a second
            self._writer.submit(self._write, *self._newest)
        elif self._newest:
            self._write(*self._newest)

    def _write(self, observation: Observation, pose: Pose2) -> None:
        with suppress(OSError):  # a full disk must not stop the robot
            self._path.parent.mkdir(exist_ok=True)
            last = LastPose.of(observation, pose, self._grid)
            write_atomically(self._path, last.model_dump_json().encode())


def path_for(home: Home, map_yaml: Path) -> Path:
    digest = hashlib.sha256(os.fsencode(map_yaml.resolve())).hexdigest()[:16]
    return home.path / "last_poses" / f"{digest}.json"


def follow_run(run: Run, map_yaml: Path) -> None:
    """Let a map that a run has just saved start from wherever that run's robot stops."""
    path, source = path_for(run.home, map_yaml), run.folder / FILE
    if run.map_path and not run.extend:
        source = path_for(run.home, run.map_path)
    if path != source:
        path.parent.mkdir(exist_ok=True)
        path.unlink(missing_ok=True)
        path.symlink_to(os.path.relpath(source, path.parent))


def prune(home: Home) -> None:
    """Keep the poses of the maps that were used last, and nothing of an interrupted write."""
    with suppress(OSError):
        paths = sorted((home.path / "last_poses").iterdir(), key=lambda p: -p.lstat().st_mtime)
        for rank, path in enumerate(paths):
            if rank >= MAX_MAPS or path.suffix == ".tmp":
                path.unlink()


def _checksum(grid: Grid, pose: Pose2) -> int:
    corners = np.array(pose[:2]) + np.array([[-CHECKED_M], [CHECKED_M]])
    (bottom, top), (left, right) = np.maximum(grid.index(corners), 0)
    frame = np.array([*grid.origin, grid.resolution_m]).round(6)
    return zlib.crc32(frame.tobytes() + grid.cells[bottom:top, left:right].tobytes())
