"""The cameras, services and odometry of the broker's waypoint tasks. Each is held only in use."""

import array
import math
import time
from collections import deque
from contextlib import suppress
from typing import Any

from rclpy.node import NodeNameNonExistentError
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import CompressedImage
from std_msgs.msg import String
from std_srvs.srv import Trigger

from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.geometry.pose import NS_PER_S, Pose2
from qualia_core.sensors.readings import Odometry
from qualia_core.waypoint_results import WaypointResult
from qualia_ros import convert, topics
from qualia_ros.odometry_subscription import OdometrySubscription
from qualia_ros.stack_node import StackNode
from qualia_runners.missions.monitors import RestMonitor
from qualia_runners.missions.tasks.devices import Answer, Frame, Moment, Picture

IMAGE, COMPRESSED_IMAGE = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
TRIGGER = topics.ARM.type_name
ODOMETRY_TIMEOUT_NS = NS_PER_S
MATCHING_S = 1.0
OWN_SERVICES = [each.name for each in vars(topics).values() if isinstance(each, topics.Service)]


class TaskDevices:
    def __init__(self, node: StackNode) -> None:
        self._node = node
        self._pictures = node.publisher(topics.PICTURES)
        self._results = node.publisher(topics.WAYPOINT_RESULTS)
        node.subscribe(topics.PICTURES_SAVED, self._on_saved)
        self._sent: Picture | None = None
        self._is_saved = False
        self._odometry: OdometrySubscription | None = None
        self._rest, self._odometry_ns = RestMonitor(), 0

    def moment(self, elapsed_s: float, pose: Pose2 | None, *, needs_odometry: bool) -> Moment:
        node = self._node
        if needs_odometry and not self._odometry:
            self._odometry = OdometrySubscription(node, self._on_odometry)
        elif self._odometry and not needs_odometry:
            self._odometry.close()
            self._odometry, self._rest = None, RestMonitor()
        at_rest = self._rest.at_rest and node.now_ns() - self._odometry_ns < ODOMETRY_TIMEOUT_NS
        return Moment(elapsed_s, node.stamp_ns(), time.time_ns(), pose, at_rest)

    def publish(self, result: WaypointResult) -> None:
        self._results.publish(String(data=result.model_dump_json()))
        if result.status in ("failed", "skipped"):
            self._node.warn(f"{result.mission} at {result.waypoint}: {result.reason}")

    def camera(self, topic: str) -> "_Camera":
        return _Camera(self._node.ros, topic)

    def call(self, service: str) -> "_Call":
        return _Call(self._node.ros, service)

    def check_service(self, service: str) -> None:
        _check_name(self._node.ros, service)

    def save(self, picture: Picture) -> None:
        self._sent, self._is_saved = picture, False
        header = convert.header(picture.stamp_ns, picture.frame_id)
        data = array.array("B", picture.data)
        self._pictures.publish(CompressedImage(header=header, format=picture.format, data=data))

    def is_saved(self, picture: Picture) -> bool:
        return self._is_saved and picture is self._sent

    def _on_saved(self, message: Any) -> None:
        self._is_saved |= self._sent is not None and message.data == self._sent.sha256

    def _on_odometry(self, odometry: Odometry) -> None:
        self._odometry_ns = self._node.now_ns()
        self._rest.update(odometry, self._odometry_ns)


class _Camera:
    """It bypasses the topic monitor: a camera that is hard to hear must not restart the broker."""

    def __init__(self, ros: Any, topic: str) -> None:
        self._ros, self._topic = ros, topic
        self._subscription: Any = None
        self._newest: deque[bytes] = deque(maxlen=1)
        self._problem = ""

    def take(self) -> Frame | None:
        if not self._subscription:
            self._subscribe()
        if not self._newest:
            return None
        try:
            image = deserialize_message(self._newest.pop(), self._subscription.msg_type)
        except RuntimeError:  # as the middleware would drop it
            return None
        stamp_ns, data = convert.stamp_ns(image.header.stamp), bytes(image.data)
        if isinstance(image, CompressedImage):
            return Frame(stamp_ns, image.header.frame_id, data)
        shape = image.width, image.height, image.step, bool(image.is_bigendian)
        return Frame(stamp_ns, image.header.frame_id, data, image.encoding, *shape)

    def problem(self) -> str:
        return self._problem

    def close(self) -> None:
        if self._subscription:
            self._ros.destroy_subscription(self._subscription)

    def _on_frame(self, data: bytes) -> None:
        self._newest.append(data)

    def _subscribe(self) -> None:
        """Reliably if the publishers allow, since a frame is hundreds of datagrams."""
        name = self._ros.resolve_topic_name(self._topic)
        publishers = self._ros.get_publishers_info_by_topic(name)
        if not (cameras := [p for p in publishers if p.topic_type in (IMAGE, COMPRESSED_IMAGE)]):
            self._problem = f"nothing publishes {name}"
            for other in publishers:
                self._problem = f"{name} carries {other.topic_type}, and not images"
            return
        self._problem = f"no frame came on {name}"
        qos = QoSProfile(depth=1, reliability=ReliabilityPolicy.RELIABLE)
        if any(camera.qos_profile.reliability != qos.reliability for camera in cameras):
            qos.reliability = ReliabilityPolicy.BEST_EFFORT
            self._problem += ": make its publisher reliable, or raise rmem_max"
        kind = topics.interface(cameras[0].topic_type)
        with suppress(RuntimeError):  # DDS refuses a second type for a topic of this process
            self._subscription = self._ros.create_subscription(
                kind, self._topic, self._on_frame, qos, raw=True
            )


class _Call:
    def __init__(self, ros: Any, service: str) -> None:
        self._ros, self._service = ros, service
        self._client: Any = None
        self._future: Any = None
        self._ready_s = math.inf

    def problem(self) -> str:
        """Nothing is sent before it is known who serves it, since a remapping may hide `arm`."""
        name = _check_name(self._ros, self._service)
        types = set()
        for node, namespace in self._ros.get_node_names_and_namespaces():
            with suppress(NodeNameNonExistentError, RuntimeError):  # it has just left
                served = dict(self._ros.get_service_names_and_types_by_node(node, namespace))
                if name in served and any(topics.ARM_SINCE.type_name in t for t in served.values()):
                    raise RefusedError(ErrorCode.INVALID, f"{name} is a service of a robot's guard")
                types.update(served.get(name, ()))
        if types != {TRIGGER}:
            other = min(types - {TRIGGER}, default="")
            return f"{name} is a {other}, and not a Trigger" if other else f"nothing serves {name}"
        self._client = self._client or self._ros.create_client(Trigger, self._service)
        is_ready = self._client.service_is_ready()
        self._ready_s = min(self._ready_s, time.monotonic()) if is_ready else math.inf
        return "" if is_ready else f"{name} cannot be reached"

    def is_matching(self) -> bool:
        return 0 <= time.monotonic() - self._ready_s < MATCHING_S

    def send(self) -> None:
        self._future = self._client.call_async(Trigger.Request())

    def answer(self) -> Answer | None:
        response = self._future.result() if self._future.done() else None
        return None if response is None else Answer(response.success, response.message)

    def close(self) -> None:
        if self._client:
            self._ros.destroy_client(self._client)


def _check_name(ros: Any, service: str) -> str:
    """Returns the service's full name, unless it is one of the stack's own."""
    name = str(ros.resolve_service_name(service))
    if name in map(ros.resolve_service_name, OWN_SERVICES):
        raise RefusedError(
            ErrorCode.INVALID, f"a task cannot call {name}, which is one of Qualia's own services"
        )
    return name
