"""The base class of every node: topics and services from the table, and logging."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message, serialize_message

from qualia_core.errors import QualiaError
from qualia_core.sensors.cloud_to_scan import FLATTENED
from qualia_core.state.run import Run
from qualia_core.storage.database import DISK_ERRORS
from qualia_core.text import printable
from qualia_ros import cdr, topics
from qualia_ros.batches import Batch, BatchingNode
from qualia_ros.executor import RoundRobinExecutor
from qualia_ros.topic_monitor import TopicMonitor
from qualia_ros.topics import Delivery, Service, Topic, interface

Value = TypeVar("Value")
HIDDEN_NODE_OPTIONS = {"start_parameter_services": False, "enable_rosout": False}
STREAM_TYPES = {
    *(topic.type_name for topic in (topics.ODOM, topics.TF, topics.BATTERY, topics.DIAGNOSTICS)),
    *(topics.IMU, *topics.LIDAR_TYPES),
}


class BaseNode:
    """An rclpy node in the stack's namespace, with the topics and services of the table."""

    def __init__(self, name: str, run: Run, topic_monitor: TopicMonitor, **options: object) -> None:
        self.name = name
        self.run = run
        self.settings = run.settings
        namespace = "/" + self.settings.ros.namespace.lstrip("/")
        self.ros = BatchingNode(
            name,
            cli_args=[
                "--ros-args",
                "-r",
                f"__node:={run.graph_name(name)}",
                "-r",
                f"__ns:={namespace}",
            ],
            **options,
        )
        self.created_s = time.monotonic()
        self.topic_monitor = topic_monitor
        self._subscribed: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
        self._disk_problem = "", 0.0
        self._last_warning = ""

    def publisher(self, topic: Topic) -> Any:
        publisher = self.ros.create_publisher(interface(topic.type_name), topic.name, _qos(topic))
        publish, label = publisher.publish, self._label(topic)

        def count_and_publish(message: Any) -> None:
            self.topic_monitor.sent[label] += 1
            publish(message)

        publisher.publish = count_and_publish
        return publisher

    def subscribe(self, topic: Topic, callback: Callable[[Any], object], raw: bool = False) -> Any:
        qos = _qos(topic)
        if topic.delivery is Delivery.SENSOR and not self._is_lossless(topic):
            qos.reliability = ReliabilityPolicy.BEST_EFFORT
        label = self._label(topic)

        def count_and_call(message: Any) -> None:
            self.topic_monitor.received[label] += 1
            started_s = time.monotonic()
            self._ignoring_disk_errors(callback, message)
            self.topic_monitor.busy_s += time.monotonic() - started_s

        subscription = self.ros.create_subscription(
            interface(topic.type_name),
            topic.name,
            qos_profile=qos,
            callback=count_and_call,
            raw=raw,
        )
        self._subscribed[subscription] = label
        if self.is_batched(topic):
            self.ros.batched[subscription] = Batch.ALL
        return subscription

    def is_batched(self, topic: Topic) -> bool:
        """Whether its messages may wait for the next batch while the robot is parked."""
        return topic.type_name in STREAM_TYPES and topic.delivery is not Delivery.LATCHED

    def subscribe_decoded(
        self, topic: Topic, decode: Callable[[bytes], Value], callback: Callable[[Value], object]
    ) -> Any:
        """For a high-rate or a large topic, with one of the decoders in `cdr`."""
        deliver = partial(deliver_decoded, topic, decode, callback, warn=self._warn_once)
        return self.subscribe(topic, deliver, raw=True)

    def subscribed(self) -> set[str]:
        return {self._subscribed[s] for s in self.ros.all_subscriptions if s in self._subscribed}

    def received_by(self, subscription: Any) -> int:
        """How many messages its topic has brought."""
        return self.topic_monitor.received[self._subscribed[subscription]]

    def publishers_of(self, topic: Topic) -> Any:
        """The discovered publishers of a topic, as rclpy's `TopicEndpointInfo`."""
        return self.ros.get_publishers_info_by_topic(self.ros.resolve_topic_name(topic.name))

    def serve(self, service: Service, handler: Callable[[Any, Any], Any]) -> Any:
        return self.ros.create_service(interface(service.type_name), service.name, handler)

    def log_debug(self, text: str) -> None:
        self.ros.get_logger().debug(self._log_line(text))

    def log_info(self, text: str) -> None:
        self.ros.get_logger().info(self._log_line(text))

    def warn(self, text: str) -> None:
        self.ros.get_logger().warning(self._log_line(text))

    def log_error(self, text: str) -> None:
        self.ros.get_logger().error(self._log_line(text))

    def _log_line(self, text: str) -> str:
        """Escaped, since it may quote any ROS message."""
        return f"qualia-{self.name}: {printable(text)}"

    def _is_lossless(self, topic: Topic) -> bool:
        """`sim` and `player` publish reliably, so subscribe reliably and lose no reading."""
        ros = self.settings.ros
        sensors = (*topics.lidars(ros).values(), topics.ODOM, topics.gyro(ros, playing=True))
        is_theirs = any(topic.name == each.name for each in sensors if each)
        return self.run.source != "robot" and (is_theirs or topic.name.endswith(FLATTENED))

    def _label(self, topic: Topic) -> str:
        """Traffic is counted by the remapped name. `Twist` and `TwistStamped` never match."""
        name = str(self.ros.resolve_topic_name(topic.name))
        name = name.removeprefix(self.ros.get_namespace().rstrip("/") + "/")
        return f"{name} (stamped)" if topic.type_name == topics.TWIST_STAMPED else name

    def _warn_once(self, text: str) -> None:
        if text != self._last_warning:
            self._last_warning = text
            self.warn(text)

    def _ignoring_disk_errors(self, callback: Callable[..., object], *arguments: object) -> None:
        """A disk error aborts the callback and is reported in health. The node keeps running."""
        try:
            callback(*arguments)
        except DISK_ERRORS as error:
            self._disk_problem = f"cannot write: {error}", time.monotonic()


class SideNode(BaseNode):
    """A second node, with its own executor and thread: no other callback can delay its own."""

    def __init__(self, name: str, run: Run, topic_monitor: TopicMonitor) -> None:
        super().__init__(name, run, topic_monitor, **HIDDEN_NODE_OPTIONS)
        self.error: Exception | None = None
        """The exception from a callback that ended the thread."""
        self._executor = RoundRobinExecutor()
        self._executor.add_node(self.ros)
        self._thread = threading.Thread(target=self._spin, name=name, daemon=True)
        self._stopping = False
        self._stop_signal = self.ros.create_guard_condition(lambda: None)

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def shutdown(self) -> None:
        self._stopping = True
        self._stop_signal.trigger()
        if self._thread.is_alive():
            self._thread.join()
        self._executor.shutdown()
        self.ros.destroy_node()

    def _spin(self) -> None:
        try:
            while not self._stopping:
                self._executor.spin_once()
        except Exception as error:
            self.error = error


def deliver_decoded(
    topic: Topic,
    decode: Callable[[bytes], Value],
    callback: Callable[[Value], object],
    data: bytes,
    warn: Callable[[str], None] = lambda _: None,
) -> None:
    """A damaged message is dropped, as the middleware would drop it. So is one that is refused."""
    try:
        if not data.startswith(cdr.LITTLE_ENDIAN):
            data = serialize_message(deserialize_message(data, interface(topic.type_name)))
        value = decode(data)
    except QualiaError as error:
        warn(f"dropped a message on {topic.name}: {error}")
        return
    except (*cdr.DECODE_ERRORS, RuntimeError):
        return
    callback(value)


def _qos(topic: Topic) -> Any:
    qos = QoSProfile(depth=topic.depth, reliability=ReliabilityPolicy.RELIABLE)
    if topic.delivery is Delivery.LATCHED:
        qos.durability = DurabilityPolicy.TRANSIENT_LOCAL
    return qos
