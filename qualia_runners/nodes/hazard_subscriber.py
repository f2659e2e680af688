"""Subscribes to `hazard` however it is published: as a stream, once, or transient-local."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from rclpy.qos import DurabilityPolicy, ReliabilityPolicy

from qualia_ros import topics
from qualia_ros.base_node import BaseNode
from qualia_ros.stack_node import StackNode
from qualia_ros.topics import Delivery
from qualia_runners.safety.hazard_latch import CONFIRM_CLEAR_S, HazardLatch


class HazardSubscriber:
    """No single QoS both matches every publisher and loses nothing, so it subscribes with three."""

    def __init__(
        self,
        node: StackNode,
        on_hazard: Callable[[bool], None] = lambda _: None,
        side_node: BaseNode | None = None,
        on_heard: Callable[[], None] = lambda: None,
    ) -> None:
        self._on_heard = on_heard
        self._node, receiver = node, side_node or node
        self._publishers = partial(receiver.publishers_of, topics.HAZARD)
        timer = receiver.ros.create_timer(CONFIRM_CLEAR_S, lambda: self.latch.on_timer())
        timer.cancel()
        self.latch: HazardLatch = HazardLatch(node.run, on_hazard, timer, self._has_several_nodes)
        reliable = replace(topics.HAZARD, delivery=Delivery.RELIABLE)
        receiver.subscribe(reliable, lambda message: self.latch.on_report(message.data))
        receiver.subscribe(topics.HAZARD, self._on_best_effort)
        self._cancel_polling = node.every(0.25, self._subscribe_if_transient_local)
        self.latch.read_flag()

    def _on_best_effort(self, message: Any) -> None:
        """A reliable publisher's messages come here too, perhaps late, and perhaps not all."""
        self._on_heard()
        if self.latch.is_change(message.data):
            offered = {end.qos_profile.reliability for end in self._publishers()}
            if offered != {ReliabilityPolicy.RELIABLE}:
                self.latch.on_report(message.data)

    def _has_several_nodes(self) -> bool:
        """By name, since a killed node stays on the graph beside its replacement."""
        return len({(end.node_namespace, end.node_name) for end in self._publishers()}) > 1

    def _subscribe_if_transient_local(self) -> None:
        """Subscribing sooner would make every other publisher warn of a QoS mismatch."""
        offered = {end.qos_profile.durability for end in self._publishers()}
        if DurabilityPolicy.TRANSIENT_LOCAL in offered:
            self._cancel_polling()
            latched = replace(topics.HAZARD, delivery=Delivery.LATCHED)
            self._node.subscribe(latched, lambda message: self.latch.on_old_report(message.data))
