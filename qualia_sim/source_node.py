"""What `sim` and `player` share: a robot's topics, `/clock`, and lockstep with the stack."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rosgraph_msgs.msg import Clock

from qualia_core.sensors.readings import (
    Odometry,
    RawCloud,
    RawImu,
    RawRange,
    RawScan,
    Reading,
    SensorReading,
    Transform,
)
from qualia_core.settings.schema import FROM_TF
from qualia_core.state.run import Run
from qualia_ros import convert, topics
from qualia_ros.stack_node import StackNode

START_TIMEOUT_S = 180.0  # a first start compiles every kernel
MAX_CATCH_UP_S = 0.05  # how much lost time may be made up by running above the speed limit
_MESSAGES: dict[type, tuple[str, Callable[[Any], Any]]] = {
    RawScan: (topics.LASER_SCAN, convert.laser_scan),
    RawCloud: (topics.POINT_CLOUD, convert.point_cloud),
    RawRange: (topics.RANGE, convert.range_message),
}


class SourceNode(StackNode):
    """`--speed` is a maximum: the next scan waits until each reader has acknowledged the last.

    `readers` gives each node's timeout. After a timeout, a node is skipped until it acknowledges.
    """

    def __init__(
        self, name: str, run: Run, readers: dict[str, float], *, clouds: bool = False
    ) -> None:
        super().__init__(name, run)
        self._timeouts_s = {node: wait_s for node, wait_s in readers.items() if node in run.nodes}
        self._active: set[str] = set()
        self._unacked: set[str] = set()
        self._ahead_ns: dict[str, int] = {}
        """A dozing node acknowledges scans in advance, up to this stamp."""
        self._scan_stamp_ns = self._clock_ns = 0
        self._due_s = 0.0
        self._scanned_s = self._created_s = time.monotonic()
        self._started = False
        self._statics: dict[str, Transform] = {}
        ros = self.settings.ros
        sensors = topics.lidars(ros)
        if clouds:
            sensors[""] = replace(topics.SCAN, type_name=topics.POINT_CLOUD)
        self._sensor_topics = {name: self.publisher(topic) for name, topic in sensors.items()}
        gyro = topics.gyro(ros, playing=run.source == "player")
        self._gyro = gyro and self.publisher(gyro)
        self._odometry_topic = topics.TF if ros.odom_topic == FROM_TF else topics.ODOM
        self._odometry = None if ros.odom_topic == FROM_TF else self.publisher(topics.ODOM)
        self._tf = self.publisher(topics.TF)
        self._tf_static = self.publisher(topics.TF_STATIC)
        self._clock = self.publisher(topics.CLOCK)
        self.subscribe(topics.SCAN_TAKEN, self._on_ack)

    def wait_until_due(self, *, is_scan: bool) -> bool:
        """Spin once, waiting briefly if necessary. Returns whether the next reading is due."""
        self._started = self._started or self._readers_ready()
        if not self._started:
            wait_s = 0.1
        elif is_scan and self._unacked:
            wait_s = 0.1
            waited_s = time.monotonic() - self._scanned_s
            if late := {node for node in self._unacked if waited_s > self._timeouts_s[node]}:
                self.warn(f"continuing without {', '.join(sorted(late))}")
                self._active -= late
                self._unacked -= late
        else:
            wait_s = self._due_s - time.monotonic()
        self.spin_once(wait_s)
        return wait_s <= 0

    def delay_next(self, duration_s: float) -> None:
        """Delay the next reading by a duration of simulated time."""
        earliest_s = time.monotonic() - MAX_CATCH_UP_S
        self._due_s = max(self._due_s, earliest_s) + duration_s / self.run.speed

    def advance_clock(self, now_ns: int) -> None:
        if now_ns > self._clock_ns:  # a log's stamps may step back; a clock must not
            self._clock_ns = now_ns
            self._clock.publish(Clock(clock=convert.stamp(now_ns)))

    def emit(self, reading: Reading) -> None:
        if isinstance(reading, Transform) and reading.static:
            self._statics[reading.child_frame] = reading
            self._tf_static.publish(convert.transforms(self._statics.values()))
            return
        self.advance_clock(reading.stamp_ns)
        match reading:
            case RawScan(topic="") | RawCloud(topic=""):
                self._scan_stamp_ns = stamp_ns = reading.stamp_ns
                self._unacked = {n for n in self._active if self._ahead_ns.get(n, -1) < stamp_ns}
                self._scanned_s = time.monotonic()
                self._publish_sensor(reading)
            case RawImu():
                if self._gyro:
                    self._gyro.publish(convert.imu(reading))
            case Odometry(stamp_ns, frame, child_frame, pose):
                if self._odometry:
                    self._odometry.publish(convert.odometry(reading))
                edge = Transform.planar(stamp_ns, frame, child_frame, pose)
                self._tf.publish(convert.transforms([edge]))
            case Transform():
                self._tf.publish(convert.transforms([reading]))
            case _:
                self._publish_sensor(reading)

    def _publish_sensor(self, reading: SensorReading) -> None:
        type_name, to_message = _MESSAGES[type(reading)]
        if reading.topic not in self._sensor_topics:
            topic = topics.Topic(reading.topic, type_name)
            self._sensor_topics[reading.topic] = self.publisher(topic)
        self._sensor_topics[reading.topic].publish(to_message(reading))

    def _readers_ready(self) -> bool:
        ready = (
            self._active
            & self.subscribers_of(topics.SCAN)
            & self.subscribers_of(self._odometry_topic)
        )
        overdue = time.monotonic() > self._created_s + START_TIMEOUT_S
        return (ready == self._timeouts_s.keys() and self.is_recorded()) or overdue

    def _on_ack(self, header: Any) -> None:
        if header.frame_id in self._timeouts_s:
            self._active.add(header.frame_id)
        stamp_ns = convert.stamp_ns(header.stamp)
        is_ahead = self.run.source == "sim" and stamp_ns > self._scan_stamp_ns
        self._ahead_ns[header.frame_id] = stamp_ns if is_ahead else -1
        if is_ahead or stamp_ns in (self._scan_stamp_ns, 0):  # 0 asks for a scan
            self._unacked.discard(header.frame_id)
