"""Fault injection for the simulator, to test the world model's fault detection."""

import struct
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import BaseModel

from qualia_core.errors import QualiaError
from qualia_core.geometry.pose import Pose2
from qualia_core.sensors.readings import RawScan
from qualia_core.state.run import Run
from qualia_core.storage.files import read_model, write_model
from qualia_sim.raycast import largest_region, random_pose
from qualia_sim.world import World

FAULTS = ("none", "stuck", "slipping", "kidnapped", "loose")
GRIP = {"stuck": 0.0, "slipping": 0.5}
"""The fraction of the wheels' motion by which the base really moves."""
WOBBLE_RAD = 0.12  # of a lidar that has come loose: scans still match, but surprise the model
KIDNAP_M = 2.0  # at least, if the building has room
KIDNAP_TRIES = 100
COMMAND = struct.Struct("<ddI")
"""One tick of `commands.bin`: a velocity, and how many faults have been requested."""


class FaultyWorld(World):
    """Deterministic like `World`, given the same faults at the same ticks."""

    fault = "none"

    def inject(self, fault: str) -> None:
        """A fault lasts until the next one, except a kidnap, which is a single jump."""
        self.fault = fault
        if fault == "kidnapped":
            random = np.random.default_rng(self.now_ns)
            floor = largest_region(self.walls.wall_distance_m() > self.body.reach_m)
            poses = [random_pose(self.walls.plan, floor, random) for _ in range(KIDNAP_TRIES)]
            self.truth = max(poses, key=self._kidnap_score)

    def _kidnap_score(self, pose: Pose2) -> tuple[float, float]:
        gap_m = min(self.clearance_m(pose), self.body.reach_m)
        return gap_m, min(pose.distance_m(self.truth), KIDNAP_M)

    def _move(self, pose: Pose2) -> None:
        if self.fault in GRIP:
            step = self.truth.inverse() @ pose
            pose = self.truth @ Pose2(*(GRIP[self.fault] * part for part in step))
        super()._move(pose)

    def _scans(self, before: Pose2) -> list[RawScan]:
        scans = super()._scans(before)
        if self.fault != "loose":
            return scans
        wobble = np.random.default_rng(self.now_ns).uniform(-WOBBLE_RAD, WOBBLE_RAD)
        return [replace(scan, angle_min=scan.angle_min + wobble) for scan in scans]


class FaultRequests(BaseModel):
    """The faults requested of a live simulator, in order."""

    version: Literal[1] = 1
    faults: tuple[str, ...] = ()


def requested_faults(run: Run) -> tuple[str, ...]:
    path = run.folder / "faults.json"
    return read_model(path, FaultRequests).faults if path.exists() else ()


def request_fault(run: Run, fault: str) -> None:
    if not run.has("sim"):
        raise QualiaError("only a simulated robot can be given a fault")
    if fault not in FAULTS:
        raise QualiaError(f"there is no fault {fault!r}; there are {', '.join(FAULTS)}")
    write_model(run.folder / "faults.json", FaultRequests(faults=(*requested_faults(run), fault)))
