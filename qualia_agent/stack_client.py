"""What the HTTP routes ask of the other nodes, carried by ROS."""

from array import array
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from qualia_core.errors import QualiaError
from qualia_core.settings.live import COUPLING_SCALE
from qualia_core.state import dial
from qualia_core.state.arm_view import drive_is_elsewhere, has_drive
from qualia_core.state.flags import ArmState, ArmSwitch
from qualia_jepa_runtime.registry.records import Generation, ModelDetails, Pointer
from qualia_ros import clients, topics
from qualia_ros.clients import Caller
from qualia_ros.parameters import LiveSettings
from qualia_ros.stack_node import StackNode


class RosDriveClient:
    """Only `read` and `latch_stop` never block."""

    def __init__(self, caller: Caller, read: Callable[[], ArmState]) -> None:
        self._read, self._caller = read, caller
        self._run, self._switch = caller.run, ArmSwitch(caller.run)

    def read(self) -> ArmState:
        return self._read()

    def latch_stop(self) -> None:
        self._switch.latch_stop()

    def complete_stop(self) -> str:
        warning = self._switch.store_stop_or_warn()
        return clients.stop(self._caller) if drive_is_elsewhere(self._run) else warning

    def arm(self, asked_ns: int) -> ArmState:
        if has_drive(self._run):
            return clients.arm(self._caller, asked_ns)
        self._switch.arm(asked_ns)
        return self.read()

    def disarm(self) -> ArmState:
        if not self._switch.latch_disarm() or drive_is_elsewhere(self._run):
            clients.disarm(self._caller)
        return self.read()._replace(armed=False)


class RosRegistryClient:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    def train(self) -> None:
        self._caller.retrying(lambda: self._caller.call("registry", topics.TRAIN))

    def submit(self, data: bytes) -> ModelDetails:
        return ModelDetails.model_validate_json(
            self._call(topics.IMPORT_MODEL, file=array("B", data))
        )

    def approve(self, generation: int, by: str) -> Generation:
        answer = self._call(topics.APPROVE_MODEL, generation=generation, by=by)
        return Generation.model_validate_json(answer)

    def roll_back(self, generation: int, reason: str, by: str) -> Pointer:
        answer = self._call(topics.ROLL_BACK_MODEL, generation=generation, reason=reason, by=by)
        return Pointer.model_validate_json(answer)

    def _call(self, service: topics.Service, **fields: Any) -> str:
        return clients.call_registry(self._caller, service, **fields)


class RosDial:
    """A change goes to `explore` as any live setting's does, and waits for it if it is down."""

    def __init__(self, node: StackNode, live: LiveSettings) -> None:
        self._node, self._live = node, live
        with suppress(QualiaError, OSError):  # `explore` reports that
            live.start_from(COUPLING_SCALE, dial.coupling_scale(node.run))

    def get(self) -> float:
        return self._node.settings.fly.coupling_scale

    def set(self, scale: float) -> None:
        self._node.on_main_thread(lambda: self._live.set({COUPLING_SCALE: scale})).result()
