"""Feeds a node's `SensorPipeline` from the robot's topics."""

import math
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import ValidationError
from rclpy.qos import DurabilityPolicy, ReliabilityPolicy

from qualia_core.geometry.pose import NS_PER_MS
from qualia_core.sensors.calibration import Calibration, OnSweep
from qualia_core.sensors.pipeline import SensorPipeline
from qualia_core.sensors.readings import Odometry, RawCloud, RawScan, Reading, Transform
from qualia_core.sensors.scans import Observation
from qualia_core.sensors.throttle import Throttle
from qualia_ros import cdr, convert, topics
from qualia_ros.batches import Batch
from qualia_ros.lidar_subscription import FlattenedScans, LidarSubscription
from qualia_ros.odometry_subscription import OdometrySubscription
from qualia_ros.stack_node import StackNode
from qualia_ros.topics import Topic

SCAN_TIMEOUT_S = 2.0
SCAN_PERIOD_NS, GUARD_SCAN_PERIOD_NS = 100 * NS_PER_MS, 50 * NS_PER_MS
ODOMETRY_PERIOD_NS = 25 * NS_PER_MS
GYRO_DEPTH = 1000  # a whole batch
ACK_AHEAD_NS = 1600 * NS_PER_MS  # a batch and a half, from the last scan but one
UNBUFFERED_DEPTH = 4  # enough that lidars which share a topic do not displace each other
_DECODERS: dict[str, Callable[[bytes, str], RawScan | RawCloud]] = {
    topics.LASER_SCAN: cdr.scan,
    topics.MULTI_ECHO_SCAN: cdr.multi_echo_scan,
    topics.POINT_CLOUD: cdr.cloud,
}


class SensorSubscriber:
    """Subscribes to the lidars, odometry and `tf_static`, and to the high-rate `tf` if needed.

    With `on_observation`, scans wait for their odometry. A node that cannot wait passes its own
    pipeline and a reading callback as `unbuffered`, and has only a short queue.
    Fast streams are thinned, except in a replay: for the guard, scans to its own rate.
    A node that dozes gets one scan of each batch, and acknowledges those of the next in advance.
    A `passive` node is not expected to produce output, and `sim` and `player` do not wait for it.
    """

    def __init__(
        self,
        node: StackNode,
        *,
        on_observation: Callable[[Observation], None] = lambda _: None,
        on_odometry: Callable[[Odometry], None] = lambda _: None,
        unbuffered: tuple[SensorPipeline, Callable[[Reading], None]] | None = None,
        on_sweep: OnSweep | None = None,
        with_gyro: bool = False,
        scan_depth: int = topics.SCAN.depth,
        passive: bool = False,
    ) -> None:
        self.pipeline, self._add = unbuffered or (
            SensorPipeline(node.settings, with_odometry=node.run.has_odometry, on_sweep=on_sweep),
            self._synchronize,
        )
        self._node = node
        self._on_observation, self._odometry_callback = on_observation, on_odometry
        self._scan_s, self._stamp_ns = -math.inf, 0
        self._dropped: Counter[str] = Counter()
        self._dropping = "", -math.inf
        self._was_waiting = False
        self._passive, acknowledges = passive, node.run.source != "robot" and not passive
        self._ack = node.publisher(topics.SCAN_TAKEN) if acknowledges else None
        self._tf = self._subscribe_tf() if node.run.source == "player" else None
        playing = node.run.source == "player"
        scan_ns = GUARD_SCAN_PERIOD_NS if unbuffered else SCAN_PERIOD_NS
        self._scan_throttle = Throttle(0 if playing else scan_ns)
        self._odometry_throttle = Throttle(0 if playing or unbuffered else ODOMETRY_PERIOD_NS)
        self._flattened = FlattenedScans(node) if unbuffered and node.name == "drive" else None
        gyro = topics.gyro(node.settings.ros, playing=playing) if with_gyro else None
        if not gyro:  # only SLAM uses it, so the other nodes do not miss it
            self.pipeline.gyro = None
        self._subscriptions = (
            node.subscribe_decoded(
                topics.TF_STATIC, partial(cdr.transforms, static=True), self._on_tf
            ),
            node.subscribe(topics.CALIBRATION, self._on_calibration),
            gyro and node.subscribe_decoded(replace(gyro, depth=GYRO_DEPTH), cdr.imu, self._add),
        )
        odometry_depth = UNBUFFERED_DEPTH + 1 if unbuffered else topics.ODOM.depth
        self._odometry = OdometrySubscription(node, self._on_odometry, odometry_depth)
        self._lidars = {
            name: LidarSubscription(
                node,
                replace(topic, depth=UNBUFFERED_DEPTH if unbuffered else scan_depth),
                partial(self._subscribe_lidar, name),
                takes_clouds=self._flattened is not None,
            )
            for name, topic in topics.lidars(node.settings.ros).items()
        }
        self._cancel_timer = node.every(0.5, self._poll)

    def close(self) -> None:
        self._cancel_timer()
        self._odometry.close()
        for lidar in self._lidars.values():
            lidar.close()
        for subscription in filter(None, (*self._subscriptions, self._tf)):
            self._node.ros.destroy_subscription(subscription)

    def problem(self) -> str:
        if self._scan_timed_out():
            return f"no scan on {self._node.ros.resolve_topic_name(topics.SCAN.name)}"
        if self._was_waiting and self.pipeline.waiting_for:
            return f"waiting for {self.pipeline.waiting_for}{self._qos_mismatch()}"
        if problem := self.pipeline.problem:
            return problem
        dropping, at_s = self._dropping
        return dropping if time.monotonic() - at_s < SCAN_TIMEOUT_S else ""

    def flush(self) -> None:
        for observation in self.pipeline.flush():
            self._on_observation(observation)

    def _scan_timed_out(self) -> bool:
        return time.monotonic() - self._scan_s > SCAN_TIMEOUT_S

    def _is_sampling(self) -> bool:
        return self._node.is_dozing and self._node.is_batched(topics.SCAN)

    def _synchronize(self, reading: Reading) -> None:
        for observation in self.pipeline.add(reading):
            self._on_observation(observation)

    def _subscribe_lidar(self, name: str, topic: Topic) -> Any:
        decode = _DECODERS[topic.type_name]
        scans = self._node.subscribe_decoded(topic, lambda data: decode(data, name), self._on_scan)
        if self._node.is_batched(topic):
            self._node.ros.batched[scans] = Batch.SAMPLE
        return scans

    def _on_scan(self, scan: RawScan | RawCloud) -> None:
        passes = self._scan_throttle.passes(f"{scan.topic} {scan.frame}", scan.stamp_ns)
        if passes and not self._passive:
            self._node.health_tracker.on_input(time.monotonic_ns())
        if isinstance(scan, RawScan):
            if passes:
                self._add(scan)
        elif (passes or self._flattened) and (flat := self.pipeline.flatten(scan)):
            self._add(flat[1])
            if self._flattened:
                self._flattened.publish(self._lidars[scan.topic].flattened, *flat)
        if not scan.topic:
            self._scan_s, self._stamp_ns = time.monotonic(), scan.stamp_ns
            if self._ack and not self._is_sampling():
                self._ack.publish(convert.header(scan.stamp_ns, self._node.name))

    def _on_odometry(self, reading: Odometry) -> None:
        if not self._odometry_throttle.passes("", reading.stamp_ns):
            return
        before = self.pipeline.odometry
        self._add(reading)
        if (odometry := self.pipeline.odometry) and odometry is not before:
            self._odometry_callback(odometry)

    def _on_calibration(self, message: Any) -> None:
        with suppress(ValidationError):  # another program's, on a topic of this name
            self.pipeline.apply(Calibration.model_validate_json(message.data))

    def _on_tf(self, edges: list[Transform]) -> None:
        for edge in edges:
            if edge.frame != self._node.settings.ros.map_frame:
                self._add(edge)

    def _subscribe_tf(self) -> Any:
        return self._node.subscribe_decoded(topics.TF, cdr.transforms, self._on_tf)

    def _poll(self) -> None:
        self._subscribe_tf_if_needed()
        self._count_dropped()
        self._request_scan()
        if self._ack and self._is_sampling():
            self._ack.publish(convert.header(self._stamp_ns + ACK_AHEAD_NS, self._node.name))

    def _count_dropped(self) -> None:
        impossible = self.pipeline.impossible
        dropped = Counter({f"impossible {kind}": n for kind, n in impossible.items()})
        dropped.update({f"scans ({why})": n for why, n in self.pipeline.dropped.items()})
        for what in dropped - self._dropped:
            self._dropping = f"dropped {what}: {dropped[what]} so far", time.monotonic()
        self._dropped = dropped

    def _subscribe_tf_if_needed(self) -> None:
        waiting = self.pipeline.wants_tf
        if waiting and self._was_waiting and not self._tf:
            self._tf = self._subscribe_tf()
        self._was_waiting = waiting

    def _request_scan(self) -> None:
        """Signal readiness to `sim` or `player`, since either node may have just started."""
        if self._ack and self._scan_timed_out() and self._node.is_recorded():
            self._ack.publish(convert.header(0, self._node.name))

    def _qos_mismatch(self) -> str:
        """Describe a tf publisher with incompatible QoS. Scans and odometry match any QoS."""
        for topic in (topics.TF_STATIC, topics.TF):
            for pub in self._node.publishers_of(topic):
                offers = f"; QoS mismatch: {pub.node_name} publishes {topic.name} as"
                if pub.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT:
                    return f"{offers} best-effort, not reliable"
                is_volatile = pub.qos_profile.durability == DurabilityPolicy.VOLATILE
                if is_volatile and topic is topics.TF_STATIC:
                    return f"{offers} volatile, not transient-local"
        return ""
