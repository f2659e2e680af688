"""The agent's client for the mission broker's ROS services."""

import time
import uuid
from typing import Any

from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.missions import Mission, MissionRequest, Source
from qualia_ros import convert_missions, topics
from qualia_ros.clients import CALL_TIMEOUT_S, Caller, NoAnswerError
from qualia_ros.topics import Service

BROKER = "mission_broker"
LEARNING_TIMEOUT_S = 18.0  # a dock is learned from up to 10 s of scans


class RosBrokerClient:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    def submit(
        self, order: MissionRequest, key: str, source: Source, *, interactive: bool
    ) -> Mission:
        response = self._call(
            topics.SUBMIT_MISSION,
            order=convert_missions.order(order),
            idempotency_key=key or uuid.uuid4().hex,
            interactive=interactive,
            source=source,
        )
        return convert_missions.mission_from(response.mission)

    def control(self, mission_id: str, action: str) -> Mission:
        response = self._call(topics.CONTROL_MISSION, id=mission_id, action=action)
        return convert_missions.mission_from(response.mission)

    def confirm(self, mission_id: str, leg: int, task: int, note: str) -> Mission:
        fields: dict[str, Any] = {"id": mission_id, "leg": leg, "task": task, "reason": note}
        response = self._call(topics.CONTROL_MISSION, action="confirm", **fields)
        return convert_missions.mission_from(response.mission)

    def edit(self, kind: str, name: str, json: str) -> list[str]:
        service, timeout_s = topics.EDIT_SITE, CALL_TIMEOUT_S
        if kind == "docks" and json:
            service, timeout_s = topics.ADD_DOCK, LEARNING_TIMEOUT_S
        return list(self._call(service, timeout_s, kind=kind, name=name, json=json).warnings)

    def _call(self, service: Service, timeout_s: float = CALL_TIMEOUT_S, **fields: Any) -> Any:
        """Each attempt expires well before its timeout.

        So the broker cannot carry out a request which the agent has already reported as failed.
        """

        def attempt() -> Any:
            self._caller.connect(BROKER, service)
            expires_ns = time.monotonic_ns() + round(min(timeout_s / 2, 4) * NS_PER_S)
            shares_clock = self._caller.run.has(BROKER)
            return self._caller.call(
                BROKER, service, timeout_s=timeout_s, expires_ns=expires_ns * shares_clock, **fields
            )

        try:
            # A long call is made once, since the HTTP client would not wait for a second.
            return self._caller.retrying(attempt) if timeout_s == CALL_TIMEOUT_S else attempt()
        except NoAnswerError as error:
            raise RefusedError(
                ErrorCode.UNAVAILABLE,
                "the mission broker does not answer; `qualia stop` works without it",
            ) from error
