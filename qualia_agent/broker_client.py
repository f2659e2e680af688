"""The agent's line to the broker's ROS services."""

import threading
import time
import uuid
from typing import Any

from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.missions import Mission, MissionRequest
from qualia_ros import convert_missions, topics
from qualia_ros.base_node import StackNode

ATTEMPTS, ATTEMPT_S = 4, 2.0


class RosBrokerClient:
    def __init__(self, node: StackNode) -> None:
        self.is_closed = False
        self._submit = node.client(topics.SUBMIT_MISSION)
        self._control = node.client(topics.CONTROL_MISSION)
        self._edit = node.client(topics.EDIT_SITE)

    def submit(self, order: MissionRequest, key: str, *, interactive: bool) -> Mission:
        key = key or uuid.uuid4().hex
        answer = self._ask(
            self._submit,
            order=convert_missions.order(order),
            idempotency_key=key,
            interactive=interactive,
        )
        return convert_missions.mission_from(answer.mission)

    def control(self, mission_id: str, action: str) -> Mission:
        return convert_missions.mission_from(
            self._ask(self._control, id=mission_id, action=action).mission
        )

    def edit(self, kind: str, name: str, json: str) -> list[str]:
        return list(self._ask(self._edit, kind=kind, name=name, json=json).warnings)

    def _ask(self, client: Any, **fields: object) -> Any:
        """Call a service from a request's thread, while the main thread takes the answer.

        A server that is restarting misses the call, so it is repeated. It must be safe to repeat.
        Each call expires well before we give up on it, so that a refusal is not acted on later.
        """
        for _ in range(ATTEMPTS):
            expires_ns = time.monotonic_ns() + round(ATTEMPT_S / 2 * NS_PER_S)
            answered = threading.Event()
            call = client.call_async(client.srv_type.Request(**fields, expires_ns=expires_ns))
            call.add_done_callback(lambda _, answered=answered: answered.set())
            if answered.wait(ATTEMPT_S):
                if not (answer := call.result()).error:
                    return answer
                if (code := convert_missions.error_from(answer.code)) is not ErrorCode.EXPIRED:
                    raise RefusedError(code, answer.error)
            client.remove_pending_request(call)
            if self.is_closed:
                break
        raise RefusedError(
            ErrorCode.UNAVAILABLE, "the mission broker does not answer; `qualia stop` needs none"
        )
