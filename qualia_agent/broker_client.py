"""The agent's client for the mission broker's ROS services."""

import threading
import time
import uuid
from typing import Any

from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.missions import Mission, MissionRequest
from qualia_ros import convert_missions, topics
from qualia_ros.base_node import StackNode

MAX_ATTEMPTS, CALL_TIMEOUT_S = 4, 2.0


class RosBrokerClient:
    def __init__(self, node: StackNode) -> None:
        self.is_closed = False
        self._submit = node.client(topics.SUBMIT_MISSION)
        self._control = node.client(topics.CONTROL_MISSION)
        self._edit = node.client(topics.EDIT_SITE)

    def submit(self, order: MissionRequest, key: str, *, interactive: bool) -> Mission:
        key = key or uuid.uuid4().hex
        response = self._call(
            self._submit,
            order=convert_missions.order(order),
            idempotency_key=key,
            interactive=interactive,
        )
        return convert_missions.mission_from(response.mission)

    def control(self, mission_id: str, action: str) -> Mission:
        return convert_missions.mission_from(
            self._call(self._control, id=mission_id, action=action).mission
        )

    def edit(self, kind: str, name: str, json: str) -> list[str]:
        return list(self._call(self._edit, kind=kind, name=name, json=json).warnings)

    def _call(self, client: Any, **fields: object) -> Any:
        """Call a service from an HTTP worker thread. The ROS executor receives the response.

        A server that is restarting misses the call, so it is retried, and must be idempotent.
        Each attempt expires well before its timeout, so that the broker cannot carry out a request
        which the agent has already reported as failed.
        """
        for _ in range(MAX_ATTEMPTS):
            expires_ns = time.monotonic_ns() + round(CALL_TIMEOUT_S / 2 * NS_PER_S)
            done = threading.Event()
            future = client.call_async(client.srv_type.Request(**fields, expires_ns=expires_ns))
            future.add_done_callback(lambda _, done=done: done.set())
            if done.wait(CALL_TIMEOUT_S):
                if not (response := future.result()).error:
                    return response
                if (code := convert_missions.error_from(response.code)) is not ErrorCode.EXPIRED:
                    raise RefusedError(code, response.error)
            client.remove_pending_request(future)
            if self.is_closed:
                break
        raise RefusedError(
            ErrorCode.UNAVAILABLE,
            "the mission broker does not answer; `qualia stop` works without it",
        )
