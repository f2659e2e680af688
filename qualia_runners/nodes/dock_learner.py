"""The `mission_broker` node's `add_dock` service. It takes scans only while it is learning."""

import time
from collections.abc import Callable
from typing import Any

from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.geometry.pose import Pose2
from qualia_core.sensors.scans import Scan
from qualia_ros import topics
from qualia_ros.services import DeferredService, Respond, answering
from qualia_ros.stack_node import StackNode
from qualia_ros.tasks import Steps, Tasks
from qualia_runners.docking.learning import ScansAtRest, learn_dock, warnings_about
from qualia_runners.missions.site_editor import DockBody, SiteEditor

POLL_S = 0.5
TIMEOUT_S = 10.0


class DockLearner:
    def __init__(
        self, node: StackNode, tasks: Tasks, site: SiteEditor, charging: Callable[[], bool | None]
    ) -> None:
        self._node, self._tasks, self._site, self._charging = node, tasks, site, charging
        service_type = topics.interface(topics.ADD_DOCK.type_name)
        self._service = DeferredService(node, service_type, topics.ADD_DOCK.name)
        node.every(POLL_S, self._poll)

    def _poll(self) -> None:
        for request, respond in self._service.take():
            self._tasks.start(self._answer(request, respond))

    def _answer(self, request: Any, respond: Respond) -> Steps[None]:
        response, settings = self._service.type.Response(), self._node.settings
        with answering(response):
            if 0 < request.expires_ns < time.monotonic_ns():
                raise RefusedError(ErrorCode.EXPIRED, "the request has expired")
            body = DockBody.model_validate_json(request.json or "{}")
            self._pose()
            scans = [] if settings.docking.dock_command else (yield from self._gather())
            dock = learn_dock(scans, self._pose(), settings, body.backwards)
            warnings = warnings_about(dock, charging=self._charging())
            response.warnings = warnings + self._site.set_dock(request.name, dock)
        respond(response)

    def _pose(self) -> Pose2:
        if not self._site.robot:
            raise RefusedError(
                ErrorCode.CONFLICT, "the robot does not know where it is: give it its pose first"
            )
        return self._site.robot

    def _gather(self) -> Steps[list[Scan]]:
        from qualia_ros.sensor_subscriber import SensorSubscriber  # large, and seldom needed

        gathered, deadline_s = ScansAtRest(), time.monotonic() + TIMEOUT_S
        sensors = SensorSubscriber(self._node, on_observation=gathered.add, passive=True)
        try:
            while not gathered.is_complete and time.monotonic() < deadline_s:
                yield
            return gathered.take(sensors.problem())
        finally:
            sensors.close()
