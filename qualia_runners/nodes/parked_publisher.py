"""`drive`'s `parked` topic, by which the other nodes know that they may slow down."""

import math
import time

from std_msgs.msg import Bool

from qualia_core.geometry.pose import REST
from qualia_core.sensors.parking import ParkingDetector
from qualia_ros import topics
from qualia_ros.stack_node import PARKED_REPEAT_S, StackNode
from qualia_runners.safety.drive_core import DriveCore


class ParkedPublisher:
    """A robot that somebody is watching does not count as parked, so that the view stays live."""

    def __init__(self, node: StackNode, core: DriveCore) -> None:
        self._node, self._core = node, core
        # Another simulator's clock may run at any speed, and a replay must lose no scan.
        is_paced = node.run.source == "sim" or not node.settings.ros.use_sim_time
        after_s = node.settings.ros.park_after_s * is_paced
        self._detector = ParkingDetector(after_s, time.monotonic_ns())
        self._publisher = node.publisher(topics.PARKED)
        self._watched_topic = node.ros.resolve_topic_name(topics.MOVING_OBSTACLES.name)
        self._is_watched = self._parked = False
        self._repeat_s = math.inf
        self._publisher.publish(Bool(data=False))
        node.every(1.0, self._count_viewers)

    def update(self) -> None:
        """Call it after each decision."""
        seen, now_ns = self._core.guard.perception, time.monotonic_ns()
        decision = self._core.loop.decision
        is_driven = decision.teleop or decision.velocity not in (None, REST)
        busy = bool(self._core.commands.hold.running) or is_driven or self._is_watched
        pose = seen.newest.pose if seen.newest else None
        parked = self._detector.update(now_ns, pose, seen.scan, busy=busy)
        if parked != self._parked or time.monotonic() > self._repeat_s:
            self._parked = parked
            self._repeat_s = time.monotonic() + PARKED_REPEAT_S if parked else math.inf
            self._publisher.publish(Bool(data=parked))
            self._node.on_parked(parked)

    def _count_viewers(self) -> None:
        self._is_watched = bool(self._node.ros.count_subscribers(self._watched_topic))
