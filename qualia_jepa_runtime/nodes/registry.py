"""The `registry` node: runs the chain when there is new evidence and the robot is at rest.

Reads `odom`, `mission` and the evidence catalog. Writes the generation pointer. Serves
`list_models`, `show_model`, `import_model`, `approve_model` and `roll_back_model`.
"""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from qualia_core.errors import QualiaError
from qualia_core.sensors.from_messages import odometry_from
from qualia_core.state.run import Run
from qualia_jepa_runtime.registry.pins import newest_seal
from qualia_jepa_runtime.registry.registry import Registry
from qualia_jepa_runtime.training.scheduler import TrainingScheduler
from qualia_ros import topics
from qualia_ros.base_node import StackNode
from qualia_ros.topics import Service


class RegistryNode(StackNode):
    def __init__(self, name: str, run: Run) -> None:
        super().__init__(name, run)
        self._registry = registry = Registry(run.home)
        self._schedule = TrainingScheduler(
            [sys.executable, "-m", "qualia_jepa_runtime.training.worker", str(run.folder)],
            self.settings.learning.deadline_s,
            self.log_info,
            time.monotonic_ns(),
        )
        self._problem = ""
        self.subscribe(topics.ODOM, self._on_odometry)
        self.subscribe(topics.MISSION, self._on_mission)
        self.every(0.5, self._poll)
        self.every(30.0, registry.keep_evidence)  # the catalog may have been rebuilt

        self._offer(topics.LIST_MODELS, lambda _: registry.overview())
        self._offer(topics.SHOW_MODEL, lambda asked: registry.details(asked.name))
        self._offer(
            topics.IMPORT_MODEL, lambda asked: registry.details(registry.submit(bytes(asked.file)))
        )
        self._offer(
            topics.APPROVE_MODEL,
            lambda asked: registry.approve(asked.generation, asked.by, time.time_ns()),
        )
        self._offer(
            topics.ROLL_BACK_MODEL,
            lambda asked: registry.roll_back(asked.generation, asked.reason, time.time_ns()),
        )

    def problem(self) -> str:
        return self._problem

    def halt(self) -> None:
        self._schedule.stop()

    def finish(self) -> None:
        self._registry.close()

    def _offer(self, service: Service, answer: Callable[[Any], BaseModel]) -> None:
        def handle(request: Any, response: Any) -> Any:
            try:
                response.json = answer(request).model_dump_json()
            except (QualiaError, OSError) as error:
                response.error = str(error)
            return response

        self.serve(service, handle)

    def _on_odometry(self, message: Any) -> None:
        self._schedule.on_odometry(odometry_from(message), time.monotonic_ns())

    def _on_mission(self, mission: Any) -> None:
        self._schedule.on_mission(mission.id, mission.status == "running")
        self._schedule.poll(time.monotonic_ns())

    def _poll(self) -> None:
        try:
            self._registry.sync_pointer()
            self._schedule.chain_is_busy = self._registry.is_improving()
            self._schedule.on_waiting(self._registry.waiting())
            with suppress(FileNotFoundError):
                self._schedule.on_request(self.run.improve_request.read_text())
            trains = self._schedule.check_torch() and self.settings.learning.automatic
            if trains and (seal := newest_seal(self.run.home)):
                self._schedule.on_seal(seal.sha256)
            self._problem = ""
        except (QualiaError, OSError) as error:
            self._problem = str(error)
        self._schedule.poll(time.monotonic_ns())
