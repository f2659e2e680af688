"""The `belief` node.

Reads `scan`, `odom`, `pose`, `plan` and `map`. Writes the belief slots and `belief`.
It also runs the `cmd_vel` watchdog, which saves the stack a process.
"""

import time
from typing import Any

import numpy as np
from qualia.msg import BeliefSummary

from qualia_braid.belief.arena import Arena, Layer
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.sensors.readings import Odometry
from qualia_core.sensors.scans import Observation
from qualia_core.state import given_map
from qualia_core.state.run import Run
from qualia_core.storage.shared_memory import attach
from qualia_ros import cdr, convert, topics
from qualia_ros.sensor_subscriber import SensorSubscriber
from qualia_ros.stack_node import StackNode
from qualia_runners.belief.layers import BeliefUpdater
from qualia_runners.nodes.watchdog import PARKED_PERIOD_S, DriveWatchdog

MAP_CELLS = 4_000_000  # enough for its area


class BeliefNode(StackNode):
    sections = ("lidar", "belief")

    def __init__(self, name: str, run: Run) -> None:
        super().__init__(name, run)
        arena = Arena(attach(run.shm_name))
        self._updater = BeliefUpdater(arena)
        self._sensors = SensorSubscriber(
            self, on_observation=self._on_scan, on_odometry=self._on_odometry
        )
        self.subscribe_decoded(topics.POSE, cdr.pose, self._on_pose)
        if not run.is_guard_only:  # they would come over the link, and the guard needs neither
            self.subscribe_decoded(topics.PLAN, cdr.path_points, self._updater.on_plan)
            if run.has_fixed_map:
                self._updater.on_map(given_map.overview(run, MAP_CELLS), time.monotonic_ns())
            else:
                self.subscribe(topics.MAP, self._on_map)
        self._summaries = self.publisher(topics.BELIEF)
        self.every(1.0, lambda: self._publish_summary(arena))
        self._watchdog = DriveWatchdog(self, arena)
        self._odometry: tuple[Odometry, float] | None = None
        pace_s = self.settings.belief.pace_ms / 1000 or 1.0
        self.every(1.0, self._keep_pace, min(PARKED_PERIOD_S, max(pace_s / 1.5, 0.02)))

    def problem(self) -> str:
        return self._sensors.problem()

    def _on_odometry(self, odometry: Odometry) -> None:
        self._odometry = odometry, time.monotonic()
        if not self.is_dozing:
            self._updater.on_odometry(odometry, time.monotonic_ns())
        self._watchdog.on_odometry(odometry)

    def _keep_pace(self) -> None:
        """Between batches it commits the newest odometry, for as long as that keeps coming."""
        if self.is_dozing and self._odometry:
            odometry, taken_s = self._odometry
            if time.monotonic() - taken_s < 1.5 * self.batch_s:
                self._updater.on_odometry(odometry, time.monotonic_ns())

    def _on_scan(self, observation: Observation) -> None:
        self._updater.on_scan(observation, time.monotonic_ns())
        self.health_tracker.on_output()

    def _on_pose(self, stamped: cdr.StampedPose) -> None:
        self._updater.on_pose(stamped.stamp_ns, stamped.pose, time.monotonic_ns())

    def _on_map(self, message: Any) -> None:
        self._updater.on_map(convert.grid_from(message), time.monotonic_ns())

    def _publish_summary(self, arena: Arena) -> None:
        summary = BeliefSummary(stamp=convert.stamp(self.stamp_ns()))
        for layer in Layer:
            belief = arena.read(layer)
            summary.free_energy[layer] = belief.free_energy if belief else np.nan
            summary.age_s[layer] = (
                (time.monotonic_ns() - belief.stamp_ns) / NS_PER_S if belief else np.nan
            )
        self._summaries.publish(summary)
