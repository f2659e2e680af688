"""The agent's client for the mission broker's ROS services."""

import time
import uuid
from typing import Any

from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.missions import Mission, MissionRequest
from qualia_ros import convert_missions, topics
from qualia_ros.clients import CALL_TIMEOUT_S, Caller, NoAnswerError
from qualia_ros.topics import Service

BROKER = "mission_broker"


class RosBrokerClient:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    def submit(self, order: MissionRequest, key: str, *, interactive: bool) -> Mission:
        response = self._call(
            topics.SUBMIT_MISSION,
            order=convert_missions.order(order),
            idempotency_key=key or uuid.uuid4().hex,
            interactive=interactive,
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
        return list(self._call(topics.EDIT_SITE, kind=kind, name=name, json=json).warnings)

    def _call(self, service: Service, **fields: Any) -> Any:
        """Each attempt expires well before its timeout.

        So the broker cannot carry out a request which the agent has already reported as failed.
        """

        def attempt() -> Any:
            self._caller.connect(BROKER, service)
            expires_ns = time.monotonic_ns() + round(CALL_TIMEOUT_S / 2 * NS_PER_S)
            shares_clock = self._caller.run.has(BROKER)
            return self._caller.call(
                BROKER, service, expires_ns=expires_ns * shares_clock, **fields
            )

        try:
            return self._caller.retrying(attempt)
        except NoAnswerError as error:
            raise RefusedError(
                ErrorCode.UNAVAILABLE,
                "the mission broker does not answer; `qualia stop` works without it",
            ) from error
