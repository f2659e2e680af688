"""The `jepa_runtime` node: serves the active model.

Reads `scan`, `odom`, `pose`, `lost` and the generation pointer. Writes its belief slot,
`model_tick` and, once the model is approved, `model_alarm`. Calls `roll_back_model`.
"""

import time
from dataclasses import asdict
from typing import Any

from qualia.msg import ModelTick
from std_msgs.msg import String

from qualia_braid.belief.arena import Arena
from qualia_braid.strand import Strand
from qualia_core.errors import QualiaError
from qualia_core.sensors.scans import Observation
from qualia_core.state.run import Run
from qualia_core.storage.shared_memory import attach
from qualia_jepa_runtime.inference.runtime import Runtime
from qualia_jepa_runtime.registry.paths import ModelFolder
from qualia_ros import cdr, convert, topics
from qualia_ros.sensor_subscriber import SensorSubscriber
from qualia_ros.stack_node import StackNode

SCAN_BACKLOG = 100  # scans queue up during a swap, which uses the disk, and none may be lost


class RuntimeNode(StackNode):
    sections = ("lidar",)

    def __init__(self, name: str, run: Run) -> None:
        super().__init__(name, run)
        self._folder = ModelFolder(run.home)
        self._strand = Strand(run.home.outbox(name), run.settings.agent.address, run.has_agent)
        arena = Arena(attach(run.shm_name))
        self._runtime = Runtime(self._folder, arena, self._strand.report, self.log_info, self.warn)
        self._ticks = self.publisher(topics.MODEL_TICK)
        self._alarms = self.publisher(topics.MODEL_ALARM)
        self._roll_back = self.request_sender(topics.ROLL_BACK_MODEL)
        self._pointer_problem = ""
        self._sensors = SensorSubscriber(
            self, on_observation=self._on_observation, scan_depth=SCAN_BACKLOG
        )
        self.subscribe_decoded(topics.POSE, cdr.pose, self._on_pose)
        self.subscribe(topics.LOST, self._on_lost)
        self.every(0.25, self._follow_pointer)

    def problem(self) -> str:
        if rollback := self._runtime.rollback:
            return f"generation {rollback.generation}: {rollback.reason}"
        return self._pointer_problem or self._sensors.problem() or self._strand.problem

    def finish(self) -> None:
        self._strand.close()

    def _follow_pointer(self) -> None:
        try:
            self._runtime.follow(self._folder.pointer())
            self._pointer_problem = ""
        except QualiaError as error:
            self._pointer_problem = str(error)
        if rollback := self._runtime.rollback:
            self._roll_back(**asdict(rollback), by=self.name)

    def _on_pose(self, stamped: cdr.StampedPose) -> None:
        self._runtime.scan_match.on_pose(stamped.stamp_ns, stamped.pose)

    def _on_lost(self, message: Any) -> None:
        self._runtime.scan_match.lost = message.data

    def _on_observation(self, observation: Observation) -> None:
        tick = self._runtime.tick(observation, time.monotonic_ns())
        stamp = convert.stamp(observation.scan.stamp_ns)
        self._ticks.publish(ModelTick(stamp=stamp, **vars(tick)))
        if tick.alarm and tick.approved:
            self._alarms.publish(String(data=tick.alarm))
        self.health_tracker.on_output()
