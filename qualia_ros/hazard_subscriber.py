"""Hears `hazard` however it is published: as a stream, once, or latched before we started."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from rclpy.qos import DurabilityPolicy, ReliabilityPolicy

from qualia_core.state.flags import ArmSwitch
from qualia_core.storage.files import set_flag
from qualia_ros import topics
from qualia_ros.base_node import Endpoints, StackNode
from qualia_ros.topics import Delivery

SETTLE_S = 1.0  # for a sensor that is still active to say so again
SEVERAL_PUBLISHERS = (
    "a hazard was reported, and several nodes publish that topic, so it may still be active. "
    "Check the robot's bumpers and cliff sensors, then arm it"
)


class HazardSubscriber:
    """No one QoS both matches every publisher and loses nothing, so it has three subscriptions.

    The last word is also kept in the run's folder, for a node that was down when it was said.

    rclpy does not say who sent a message. So if several nodes publish, one sensor's false may
    follow another's true, and the hazard ends in a stop, which only an operator can release.
    """

    def __init__(
        self,
        node: StackNode,
        on_hazard: Callable[[bool], None] = lambda _: None,
        urgent: Endpoints | None = None,
    ) -> None:
        self._node, self._on_hazard = node, on_hazard
        self._flag = node.run.folder / "hazard"
        self._heard = self._flagged = False
        self._from_latch = False
        self._ears = urgent or node
        self._settling = self._ears.ros.create_timer(SETTLE_S, self._end_in_a_stop)
        self._settling.cancel()
        self._ears.subscribe(replace(topics.HAZARD, delivery=Delivery.RELIABLE), self._hear)
        self._ears.subscribe(topics.HAZARD, self._hear_best_effort)
        self._stop_looking = node.every(0.25, self._look_for_a_latch)
        self.read_flag()

    def read_flag(self) -> None:
        """Until this node has heard for itself, it goes by what the other has heard."""
        if not self._heard and self._flag.exists() != self._flagged:
            self._flagged = not self._flagged
            self._on_hazard(self._flagged)

    def _hear(self, message: Any) -> None:
        self._from_latch = False
        is_informative = not self._heard or message.data != self._flagged
        if message.data:
            self._settling.cancel()
        elif self._flagged and self._has_several_nodes():
            self._settling.reset()
        self._heard, self._flagged = True, message.data
        if self._settling.is_canceled():
            self._on_hazard(message.data)
            if is_informative:
                set_flag(self._flag, raised=message.data)

    def _end_in_a_stop(self) -> None:
        self._settling.cancel()
        with suppress(OSError):  # the hazard then lasts until the next false
            ArmSwitch(self._node.run).stop(SEVERAL_PUBLISHERS)
            self._on_hazard(False)
            set_flag(self._flag, raised=False)

    def _hear_best_effort(self, message: Any) -> None:
        """A reliable publisher's messages come here too, perhaps late, and perhaps not all."""
        if not self._heard or message.data != self._flagged:
            offered = {end.qos_profile.reliability for end in self._publishers()}
            if offered != {ReliabilityPolicy.RELIABLE}:
                self._hear(message)

    def _hear_latched(self, message: Any) -> None:
        """It may be old, so it clears only a hazard that came this way."""
        if message.data != self._flagged and (message.data or self._from_latch):
            self._hear(message)
            self._from_latch = True

    def _publishers(self) -> Any:
        ros = self._ears.ros
        return ros.get_publishers_info_by_topic(ros.resolve_topic_name(topics.HAZARD.name))

    def _has_several_nodes(self) -> bool:
        """By name, since a node that was killed stays on the graph beside its successor."""
        return len({(end.node_namespace, end.node_name) for end in self._publishers()}) > 1

    def _look_for_a_latch(self) -> None:
        """Subscribing sooner would have every other publisher warn of a QoS mismatch."""
        offered = {end.qos_profile.durability for end in self._publishers()}
        if DurabilityPolicy.TRANSIENT_LOCAL in offered:
            self._stop_looking()
            latched = replace(topics.HAZARD, delivery=Delivery.LATCHED)
            self._node.subscribe(latched, self._hear_latched)
