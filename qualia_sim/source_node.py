"""What `sim` and `player` share: a robot's topics, a clock, and keeping in step with the stack."""

import time
from typing import Any

from rosgraph_msgs.msg import Clock

from qualia_core.sensors.readings import Odometry, RawScan, Reading, Transform
from qualia_core.state.run import Run
from qualia_ros import convert, topics
from qualia_ros.base_node import StackNode

START_TIMEOUT_S = 180.0  # a first start compiles every kernel
SLACK_S = 0.05  # how much lost time may be made up by running above the speed limit


class SourceNode(StackNode):
    """`--speed` is a ceiling: the next scan waits until each reader has taken the last.

    `readers` says how long each may take. One that overruns is not waited for again until it is
    heard from.
    """

    def __init__(self, name: str, run: Run, readers: dict[str, float]) -> None:
        super().__init__(name, run)
        self._patience_s = {node: wait_s for node, wait_s in readers.items() if node in run.nodes}
        self._awaited: set[str] = set()
        self._owing: set[str] = set()
        self._scan_stamp_ns = self._clock_ns = 0
        self._due_s = 0.0
        self._scanned_s = self._born_s = time.monotonic()
        self._started = False
        self._statics: dict[str, Transform] = {}
        self._scan_topic = self.publisher(topics.SCAN)
        self._odometry = self.publisher(topics.ODOM)
        self._tf = self.publisher(topics.TF)
        self._tf_static = self.publisher(topics.TF_STATIC)
        self._clock = self.publisher(topics.CLOCK)
        self.subscribe(topics.SCAN_TAKEN, self._on_taken)

    def may_go_on(self, *, to_scan: bool) -> bool:
        """Whether the next reading is due. If not, this has waited a little."""
        self._started = self._started or self._everyone_listens()
        if not self._started:
            wait_s = 0.1
        elif to_scan and self._owing:
            wait_s = 0.1
            waited_s = time.monotonic() - self._scanned_s
            if late := {node for node in self._owing if waited_s > self._patience_s[node]}:
                self.warn(f"going on without {', '.join(sorted(late))}")
                self._awaited -= late
                self._owing -= late
        else:
            wait_s = self._due_s - time.monotonic()
        self.spin_once(wait_s)
        return wait_s <= 0

    def let_pass(self, duration_s: float) -> None:
        """Hold the next reading back for a stretch of the robot's time."""
        self._due_s = max(self._due_s, time.monotonic() - SLACK_S) + duration_s / self.run.speed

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
            case RawScan():
                self._scan_stamp_ns, self._owing = reading.stamp_ns, set(self._awaited)
                self._scanned_s = time.monotonic()
                self._scan_topic.publish(convert.laser_scan(reading))
            case Odometry(stamp_ns, frame, child_frame, pose):
                self._odometry.publish(convert.odometry(reading))
                edge = Transform.planar(stamp_ns, frame, child_frame, pose)
                self._tf.publish(convert.transforms([edge]))
            case Transform():
                self._tf.publish(convert.transforms([reading]))

    def _everyone_listens(self) -> bool:
        ready = self._awaited & self.listeners(topics.SCAN) & self.listeners(topics.ODOM)
        overdue = time.monotonic() > self._born_s + START_TIMEOUT_S
        return (ready == self._patience_s.keys() and self.is_recorded()) or overdue

    def _on_taken(self, header: Any) -> None:
        if header.frame_id in self._patience_s:
            self._awaited.add(header.frame_id)
        if convert.stamp_ns(header.stamp) in (self._scan_stamp_ns, 0):  # 0 asks for a scan
            self._owing.discard(header.frame_id)
