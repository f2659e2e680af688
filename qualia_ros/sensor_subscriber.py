"""Feeds a node's `ScanOdomSynchronizer` from the robot's topics."""

import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rclpy.qos import DurabilityPolicy, ReliabilityPolicy

from qualia_core.sensors.from_messages import odometry_from, scan_from, transforms_from
from qualia_core.sensors.readings import Odometry, Reading
from qualia_core.sensors.scans import Observation
from qualia_core.sensors.synchronizer import ScanOdomSynchronizer
from qualia_ros import convert, topics
from qualia_ros.base_node import StackNode

SILENCE_S = 2.0


def _ignore(_: object) -> None:
    pass


class SensorSubscriber:
    """Subscribes to `scan`, `odom` and `tf_static`, and to the busy `tf` only if it must.

    With `on_observation`, scans wait for their odometry. A node that cannot wait gives its own
    synchronizer, and a function that feeds it `at_once`; it gets only the newest of a backlog.
    An `onlooker` owes no output, and no stand-in waits for it.
    """

    def __init__(
        self,
        node: StackNode,
        *,
        on_observation: Callable[[Observation], None] = _ignore,
        on_odometry: Callable[[Odometry], None] = _ignore,
        at_once: tuple[ScanOdomSynchronizer, Callable[[Reading], None]] | None = None,
        passive: bool = False,
    ) -> None:
        self.synchronizer, self._add = at_once or (
            ScanOdomSynchronizer(node.settings, with_odometry=node.run.has_odometry),
            self._observe,
        )
        self._node = node
        self._on_observation, self._odometry_callback = on_observation, on_odometry
        self._scan_s = -math.inf
        self._dropped: Counter[str] = Counter()
        self._dropping = "", -math.inf
        self._was_waiting = False
        self._onlooker, is_awaited = passive, node.run.source != "robot" and not passive
        self._taken = node.publisher(topics.SCAN_TAKEN) if is_awaited else None
        self._tf = self._follow_tf() if node.run.source == "player" else None
        odom = replace(topics.ODOM, depth=5) if at_once else topics.ODOM
        scan = replace(topics.SCAN, depth=1) if at_once else topics.SCAN
        self._subscriptions = (
            node.subscribe(topics.TF_STATIC, lambda message: self._on_tf(message, static=True)),
            node.subscribe(odom, self._on_odometry),
            node.subscribe(scan, self._on_scan),
        )
        self._cancel_timer = node.every(0.5, self._poll)

    def close(self) -> None:
        self._cancel_timer()
        for subscription in filter(None, (*self._subscriptions, self._tf)):
            self._node.ros.destroy_subscription(subscription)

    def problem(self) -> str:
        if self._is_starved():
            return f"no scan on {self._node.ros.resolve_topic_name(topics.SCAN.name)}"
        if self._was_waiting and self.synchronizer.waiting_for:
            return f"waiting for {self.synchronizer.waiting_for}{self._mismatch()}"
        if self.synchronizer.clocks_disagree:
            return f"the base's clock is {self.synchronizer.clock_skew_s:+.1f} s from the lidar's"
        dropping, at_s = self._dropping
        return dropping if time.monotonic() - at_s < SILENCE_S else ""

    def flush(self) -> None:
        for observation in self.synchronizer.flush():
            self._on_observation(observation)

    def _is_starved(self) -> bool:
        return time.monotonic() - self._scan_s > SILENCE_S

    def _observe(self, reading: Reading) -> None:
        for observation in self.synchronizer.add(reading):
            self._on_observation(observation)

    def _on_scan(self, message: Any) -> None:
        self._scan_s = time.monotonic()
        if not self._onlooker:
            self._node.health_tracker.took_input(time.monotonic_ns())
        self._add(scan_from(message))
        if self._taken:
            message.header.frame_id = self._node.name
            self._taken.publish(message.header)

    def _on_odometry(self, message: Any) -> None:
        before = self.synchronizer.odometry
        self._add(odometry_from(message))
        if (odometry := self.synchronizer.odometry) and odometry is not before:
            self._odometry_callback(odometry)

    def _on_tf(self, message: Any, static: bool = False) -> None:
        for edge in transforms_from(message, static):
            if edge.frame != self._node.settings.ros.map_frame:
                self._add(edge)

    def _follow_tf(self) -> Any:
        return self._node.subscribe(topics.TF, self._on_tf)

    def _poll(self) -> None:
        self._look_further()
        self._count_dropped()
        self._ask_for_a_scan()

    def _count_dropped(self) -> None:
        dropped = Counter(
            {f"impossible {kind}": n for kind, n in self.synchronizer.impossible.items()}
        )
        dropped.update({f"scans ({why})": n for why, n in self.synchronizer.dropped.items()})
        for what in dropped - self._dropped:
            self._dropping = f"dropped {what}: {dropped[what]} so far", time.monotonic()
        self._dropped = dropped

    def _look_further(self) -> None:
        waiting = self.synchronizer.waiting_for is not None
        if waiting and self._was_waiting and not self._tf:
            self._tf = self._follow_tf()
        self._was_waiting = waiting

    def _ask_for_a_scan(self) -> None:
        """Tell the stand-in that we are ready, since either of us may have just started."""
        if self._taken and self._is_starved() and self._node.is_recorded():
            self._taken.publish(convert.header(0, self._node.name))

    def _mismatch(self) -> str:
        """Name a tf publisher whose QoS cannot reach us. Scans and odometry always can."""
        ros = self._node.ros
        for topic in (topics.TF_STATIC, topics.TF):
            for end in ros.get_publishers_info_by_topic(ros.resolve_topic_name(topic.name)):
                offers = f"; QoS mismatch: {end.node_name} publishes {topic.name} as"
                if end.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT:
                    return f"{offers} best-effort, not reliable"
                if (
                    topic is topics.TF_STATIC
                    and end.qos_profile.durability == DurabilityPolicy.VOLATILE
                ):
                    return f"{offers} volatile, not transient-local"
        return ""
