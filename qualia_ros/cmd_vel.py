"""Speaks to the robot's base, in the type that it listens for and on its own clock."""

import threading
from dataclasses import replace
from typing import Any

from geometry_msgs.msg import TwistStamped

from qualia_core.geometry.pose import Velocity
from qualia_core.sensors.latency import Latency
from qualia_core.sensors.readings import Odometry
from qualia_ros import convert, topics
from qualia_ros.base_node import StackNode, twist_types


class CmdVelPublisher:
    """Publishes `cmd_vel` as `Twist` or `TwistStamped`: a base ignores the other, silently.

    A base judges a stamp by the clock that stamps its odometry. Any thread may `send`.
    """

    def __init__(self, node: StackNode) -> None:
        self._node = node
        self._lock = threading.Lock()
        self._publisher: Any = None
        self._type_name, self._frame = "", "base_link"
        self._clock = Latency(shared_clock=node.follows_clock and node.settings.ros.use_sim_time)
        self.connected = False
        self.is_forced = node.settings.ros.cmd_vel_type != "auto"
        """The type is set, so commands go out even to a base that the graph does not show."""
        if self.is_forced:
            self._advertise(f"geometry_msgs/msg/{node.settings.ros.cmd_vel_type}")
        node.every(0.25, self._match)

    def problem(self) -> str:
        if self.connected:
            return ""
        name = self._node.ros.resolve_topic_name(topics.CMD_VEL.name)
        return f"nobody listens for {self._type_name or 'a velocity'} on {name}"

    def on_odometry(self, odometry: Odometry) -> None:
        self._frame = odometry.child_frame
        self._clock.add(odometry.stamp_ns, self._node.now_ns(), self._node.stamp_ns())

    def send(self, velocity: Velocity) -> None:
        with self._lock:
            message = convert.twist(velocity)
            if self._type_name == topics.TWIST_STAMPED:
                stamp_ns = self._clock.sender_ns(self._node.now_ns(), self._node.stamp_ns())
                message = TwistStamped(header=convert.header(stamp_ns, self._frame), twist=message)
            if self._publisher:
                self._publisher.publish(message)

    def _match(self) -> None:
        ros = self._node.ros
        ends = ros.get_subscriptions_info_by_topic(ros.resolve_topic_name(topics.CMD_VEL.name))
        wanted = twist_types(end for end in ends if not end.node_name.startswith(topics.ONLOOKERS))
        if wanted and self._type_name not in wanted and not self.is_forced:
            self._advertise(min(wanted))
        self.connected = self._type_name in wanted and self._publisher.get_subscription_count() > 0

    def _advertise(self, type_name: str) -> None:
        with self._lock:
            if self._publisher:  # DDS lets a process give a topic only one type
                self._node.ros.destroy_publisher(self._publisher)
            self._publisher = self._node.publisher(replace(topics.CMD_VEL, type_name=type_name))
            self._type_name = type_name
