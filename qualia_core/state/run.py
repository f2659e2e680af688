"""A run: one start of the stack, described in a file that each of its nodes reads."""

import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from qualia_core.errors import QualiaError
from qualia_core.settings import Settings
from qualia_core.state.home import Home
from qualia_core.state.site import SITE_FILE, MapPose
from qualia_core.storage.files import read_model, write_model
from qualia_core.storage.locks import hold_lock, lock_heartbeat, lock_holder

RobotSource = Literal["robot", "sim", "player"]
EXPLORE_FRONTIER = "explore-frontier"
"""The mission that a run opens by itself."""


class RunOutcome(BaseModel):
    """How the log, or the exploration, ended. `--until-done` waits for this."""

    succeeded: bool
    summary: str


@dataclass(frozen=True)
class Restarts:
    """How often a node has been started again in a run, and when that last was."""

    count: int = 0
    last_at: datetime | None = None


class Run(BaseModel):
    model_config = ConfigDict(frozen=True)

    version: Literal[1] = 1
    id: str
    home: Home
    settings: Settings
    nodes: tuple[str, ...]
    source: RobotSource
    source_path: Path | None
    """The floor plan or the log. A simulation without one generates its building."""
    map_path: Path | None = None
    """The YAML file of the map that the robot localizes in, if it does not build a new one."""
    extend: bool = False
    """Whether it continues mapping in that map."""
    initial_pose: MapPose | None = None
    """Roughly where the robot starts in that map."""
    has_odometry: bool
    speed: float
    seed: int
    shm_name: str
    launcher_pid: int
    ros_domain: int = 0
    started_unix_ns: int = Field(default_factory=time.time_ns)
    started_steady_ns: int = Field(default_factory=time.monotonic_ns)

    @staticmethod
    def new_id() -> str:
        # A board without a real-time clock can boot into the same second twice.
        return f"{datetime.now(timezone.utc):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"

    @classmethod
    def load(cls, folder: Path) -> "Run":
        return read_model(folder / "run.json", cls)

    @classmethod
    def live(cls, home: Home) -> "Run":
        """The run that is using a home now."""
        if not (run_id := home.live_run_id()):
            raise QualiaError(f"no stack is running in {home.path}")
        if not (home.run_folder(run_id) / "run.json").exists():
            raise QualiaError(f"the stack in {home.path} is still starting")
        return cls.load(home.run_folder(run_id))

    def save(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        write_model(self.folder / "run.json", self)

    def members(self) -> tuple[str, ...]:
        """The launcher's nodes, and those that have joined the run by themselves."""
        joined = {path.stem for path in self.folder.glob("*.pid")}
        return (*self.nodes, *sorted(joined.difference(self.nodes)))

    def has(self, node: str) -> bool:
        return node in self.nodes or node in self.members()

    @property
    def is_guard_only(self) -> bool:
        """Whether this is the robot's side of a stack whose other nodes may be on a laptop."""
        return "drive" in self.nodes and set(self.nodes) <= {
            "drive",
            "belief",
            "watchdog",
            "obstacles",
        }

    def graph_name(self, node: str) -> str:
        """Its name in ROS. The laptop has a `belief` of its own."""
        return "drive_belief" if node == "belief" and self.is_guard_only else node

    def map_grows(self, maps_received: int) -> bool:
        """Whether the robot is mapping. Another SLAM sends many maps, and a map server one."""
        return self.extend or not self.map_path if self.has("map") else maps_received > 1

    @property
    def has_fixed_map(self) -> bool:
        """Whether `map` only ever carries the given map, which a node can then read from disk."""
        return self.map_path is not None and not self.extend and "map" in self.nodes

    @property
    def arms_itself(self) -> bool:
        """Not while it builds a new map, which it would at once set out to explore."""
        return self.settings.waking.arm and self.map_path is not None and self.source == "robot"

    def has_agent(self) -> bool:
        """If the run has no agent, any server on the port belongs to another stack."""
        return bool(self.settings.agent.url) or self.has("agent")

    @property
    def folder(self) -> Path:
        return self.home.run_folder(self.id)

    @property
    def map_folder(self) -> Path:
        return self.home.path / "maps" / self.id

    @property
    def evidence_folder(self) -> Path:
        return self.home.evidence / self.id

    @property
    def given_map(self) -> Path:
        """The folder of `qualia_core.state.given_map`."""
        return self.folder / "given_map"

    @property
    def graph_path(self) -> Path:
        return self.folder / "graph.sqlite"

    @property
    def calibration_path(self) -> Path:
        return self.folder / "calibration.json"

    @property
    def environment_path(self) -> Path:
        """The variables by which the run's nodes find ROS and each other, as JSON."""
        return self.folder / "ros_environment.json"

    @property
    def improve_request(self) -> Path:
        """The registry's note of a request to train, until that has been served."""
        return self.folder / "improve"

    @property
    def site_path(self) -> Path:
        return self.map_folder / SITE_FILE

    @contextmanager
    def register_node(self, node: str) -> Iterator[Callable[[], None]]:
        """Register this process as `node`. Yields the function that sends a heartbeat."""
        starts, _ = self._starts_of(node)
        label = f"{os.getpid()} {starts + 1} {time.time_ns()}"
        with hold_lock(self.folder / f"{node}.pid", label) as heartbeat:
            yield heartbeat

    def restarts_of(self, node: str) -> Restarts:
        """Each process counts itself, so the count depends on no launcher and no other node."""
        starts, last_at = self._starts_of(node)
        return Restarts(starts - 1, last_at) if starts > 1 else Restarts()

    def _starts_of(self, node: str) -> tuple[int, datetime | None]:
        with suppress(OSError, ValueError, OverflowError):
            _, starts, started_ns = (self.folder / f"{node}.pid").read_text().split()
            return int(starts), datetime.fromtimestamp(int(started_ns) / 1e9, timezone.utc)
        return 0, None

    def pid_of(self, node: str) -> int | None:
        """The process ID of `node`. Unlike the ROS graph, it shows an exit immediately."""
        label = lock_holder(self.folder / f"{node}.pid")
        return int(label.split()[0]) if label else None

    def heartbeat_of(self, node: str) -> str:
        """A value that changes with each heartbeat of the node. Empty before the first."""
        return lock_heartbeat(self.folder / f"{node}.pid")

    def save_outcome(self, outcome: RunOutcome) -> None:
        write_model(self.folder / "outcome.json", outcome)

    def outcome(self) -> RunOutcome | None:
        path = self.folder / "outcome.json"
        return read_model(path, RunOutcome) if path.exists() else None

    def announce_end(self) -> None:
        """Mark the run as ending, so a node that gets a signal can check that all are stopping."""
        (self.folder / "ended").touch()

    def is_ending(self) -> bool:
        return (self.folder / "ended").exists()
