"""The `registry` node: runs the training pipeline when there is new evidence and no motion.

Reads `odom`, `mission` and the evidence catalog. Writes the generation pointer. Serves
`train`, `list_models`, `show_model`, `import_model`, `approve_model` and `roll_back_model`.
"""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from qualia_core.errors import QualiaError
from qualia_core.sensors.readings import Odometry
from qualia_core.state.run import Run
from qualia_core.storage.files import write_atomically
from qualia_jepa_runtime.registry.registry import Registry
from qualia_jepa_runtime.training.scheduler import TrainingScheduler, torch_problem
from qualia_ros import topics
from qualia_ros.odometry_subscription import OdometrySubscription
from qualia_ros.services import answering
from qualia_ros.stack_node import StackNode
from qualia_ros.topics import Service


class RegistryNode(StackNode):
    sections = ("learning",)

    def __init__(self, name: str, run: Run) -> None:
        super().__init__(name, run)
        self._registry = registry = Registry(run.home)
        self._scheduler = TrainingScheduler(
            [sys.executable, "-m", "qualia_jepa_runtime.training.worker", str(run.folder)],
            self.settings.learning.deadline_s,
            self.log_info,
            time.monotonic_ns(),
            registry.note_cut_short,
        )
        self._problem = ""
        self._odometry: Any = None
        self.subscribe(topics.MISSION, self._on_mission)
        self.every(0.5, self._poll)
        self.every(30.0, registry.pin_evidence)  # the catalog may have been rebuilt

        self.serve(topics.TRAIN, self._on_train)
        serve, now = self._serve_json, time.time_ns
        serve(topics.LIST_MODELS, lambda _: registry.overview())
        serve(topics.SHOW_MODEL, lambda r: registry.details(r.name))
        serve(topics.IMPORT_MODEL, lambda r: registry.details(registry.submit(bytes(r.file))))
        serve(topics.APPROVE_MODEL, lambda r: registry.approve(r.generation, r.by, now()))
        serve(
            topics.ROLL_BACK_MODEL,
            lambda r: registry.roll_back(r.generation, r.reason, now(), r.by),
        )

    def problem(self) -> str:
        return self._problem

    def halt(self) -> None:
        self._scheduler.stop()

    def finish(self) -> None:
        self._registry.close()

    def _serve_json(self, service: Service, answer: Callable[[Any], BaseModel]) -> None:
        def handle(request: Any, response: Any) -> Any:
            with answering(response):
                response.json = answer(request).model_dump_json()
            return response

        self.serve(service, handle)

    def _on_train(self, _request: Any, response: Any) -> Any:
        """Train when the robot is next at rest, even if nothing would start by itself."""
        response.message = torch_problem()
        if not response.message:
            try:
                write_atomically(self.run.improve_request, str(time.monotonic_ns()).encode())
                response.success = True
            except OSError as error:
                response.message = f"cannot store the request: {error}"
        return response

    def _on_odometry(self, odometry: Odometry) -> None:
        self._scheduler.on_odometry(odometry, time.monotonic_ns())

    def _on_mission(self, mission: Any) -> None:
        self._scheduler.on_mission(mission.id, mission.status == "running")
        self._schedule()

    def _poll(self) -> None:
        try:
            self._registry.sync_pointer()
            self._scheduler.pipeline_is_busy = self._registry.is_improving()
            self._scheduler.on_waiting(self._registry.waiting())
            with suppress(FileNotFoundError):
                self._scheduler.on_request(self.run.improve_request.read_text())
            trains = self._scheduler.check_torch() and self.settings.learning.automatic
            if trains and (sha256 := self._registry.newest_seal()):
                self._scheduler.on_seal(sha256)
            self._problem = ""
        except (QualiaError, OSError) as error:
            self._problem = str(error)
        self._schedule()

    def _schedule(self) -> None:
        """Odometry is a busy topic, so it is subscribed to only while it matters."""
        self._scheduler.poll(time.monotonic_ns())
        if self._scheduler.needs_odometry and not self._odometry:
            self._odometry = OdometrySubscription(self, self._on_odometry)
        elif self._odometry and not self._scheduler.needs_odometry:
            self._odometry.close()
            self._odometry = None
