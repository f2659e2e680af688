"""`drive`'s `arm`, `disarm` and `stop` services, and its `arm_state` topic."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from qualia_core.errors import ErrorCode, QualiaError, RefusedError
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.state.flags import ArmState
from qualia_ros import topics
from qualia_ros.arm_state import PERIOD_S, arm_state
from qualia_ros.base_node import BaseNode
from qualia_ros.battery_subscriber import BatterySubscriber
from qualia_ros.services import answering
from qualia_ros.stack_node import StackNode
from qualia_runners.safety.drive_core import DriveCore

ARM_WITHIN_NS = 3 * NS_PER_S // 2  # less than a client waits before it reports a failure


class ArmServer:
    """`stop` is served on the side node's thread."""

    def __init__(self, node: StackNode, core: DriveCore, side_node: BaseNode) -> None:
        self._node, self._core = node, core
        self._publisher = node.publisher(topics.ARM_STATE)
        self._published: ArmState | None = None
        self._published_s = -math.inf
        side_node.serve(topics.STOP, self._on_stop)
        node.serve(topics.ARM, self._trigger(self._arm))
        node.serve(topics.DISARM, self._trigger(core.switch.disarm))
        node.serve(topics.ARM_SINCE, self._on_arm_since)
        if node.run.arms_itself:
            node.subscribe(topics.LOST, self._on_lost)
        if node.run.arms_itself and node.settings.docking.dock_command:
            node.every(1.0, partial(self._arm_if_docked, BatterySubscriber(node)))

    def publish_if_due(self) -> None:
        """At each change, and regularly, by which the others know that `drive` is in reach."""
        state, now_s = self._core.arm_state, time.monotonic()
        if self._published and self._published.armed and not state.armed:
            self._node.soon(self._store_disarm)
        if state != self._published or now_s - self._published_s >= PERIOD_S:
            self._published, self._published_s = state, now_s
            self._publisher.publish(arm_state(state))

    def _on_lost(self, message: Any) -> None:
        if not message.data:
            self._arm_at_start("localized")

    def _arm_if_docked(self, battery: BatterySubscriber) -> None:
        """Such a base may keep its lidar off there. It is localized once it has undocked."""
        if (reading := battery.latest()) and reading.charging:
            self._arm_at_start("on its dock")

    def _arm_at_start(self, why: str) -> None:
        if self._core.switch.arm_at_start():
            self._node.log_info(f"armed by waking.arm, now that the robot is {why}")
            self._refresh()

    def _store_disarm(self) -> None:
        """Another process may have latched it."""
        if self._core.switch.has_latched_disarm:
            self._core.switch.store_disarm()

    def _arm(self, asked_ns: int | None = None) -> None:
        if self._node.run.source == "player":
            raise RefusedError(ErrorCode.CONFLICT, "a replay has no robot to arm")
        if asked_ns and not 0 <= time.monotonic_ns() - asked_ns < ARM_WITHIN_NS:
            raise RefusedError(ErrorCode.EXPIRED, "not armed: the request came too late")
        self._core.switch.arm(asked_ns)

    def _trigger(self, act: Callable[[], None]) -> Callable[[Any, Any], Any]:
        def handle(_request: Any, response: Any) -> Any:
            try:
                act()
                response.success = True
            except QualiaError as error:
                response.message = str(error)
            except OSError as error:
                response.message = f"cannot store the arming: {error}"
            self._refresh()
            return response

        return handle

    def _on_arm_since(self, request: Any, response: Any) -> Any:
        with answering(response):
            if request.read_ns:
                self._arm(request.read_ns)
        response.read_ns = time.monotonic_ns()
        self._refresh()
        response.state = arm_state(self._core.arm_state)
        return response

    def _on_stop(self, _request: Any, response: Any) -> Any:
        response.success, response.message = True, self._core.stop("the stop service was called")
        self._node.soon(self._refresh)
        return response

    def _refresh(self) -> None:
        self._core.read_switch()
        self.publish_if_due()
