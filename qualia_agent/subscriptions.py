"""Subscribes to the topics shown to the operator; to high-rate ones only while a client views."""

import math
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np
from rclpy.serialization import deserialize_message

from qualia_agent.scene import SceneCache
from qualia_agent.status import NO_GUARD_OUTPUT, StatusCollector
from qualia_core.geometry.pose import Pose2
from qualia_core.sensors.readings import Odometry
from qualia_core.sensors.scans import Observation
from qualia_core.state import given_map
from qualia_ros import convert, convert_missions, convert_moving, topics
from qualia_ros.battery_subscriber import BatterySubscriber
from qualia_ros.sensor_subscriber import SensorSubscriber
from qualia_ros.stack_node import StackNode
from qualia_ros.tf_listener import TfListener
from qualia_ros.topics import Topic, interface

Value = TypeVar("Value")
MAX_SHOWN_CELLS = 16_000_000  # of a saved map: 200 × 200 m at 5 cm
VIEWER_TIMEOUT_S = 10.0


class Subscriptions:
    def __init__(self, node: StackNode, scene: SceneCache, status: StatusCollector) -> None:
        self._node, self._scene, self._status = node, scene, status
        self._viewed_s = -math.inf
        self._sensors: SensorSubscriber | None = None
        self._tf: TfListener | None = None
        self._map_from_odom: Pose2 | None = None
        if node.run.has_fixed_map:
            scene.on_map(partial(given_map.overview, node.run, MAX_SHOWN_CELLS))
            scene.grid = partial(given_map.load, node.run)
        else:
            self._subscribe_lazily(topics.MAP, convert.grid_from, scene.on_map)
        self._subscribe_lazily(topics.COVERAGE, convert.grid_from, scene.on_coverage)
        self._subscribe_lazily(topics.PLAN, convert.points_from, partial(setattr, scene, "plan"))
        self._subscribe_lazily(topics.TRAIL, lambda t: np.reshape(t.data, (-1, 2)), scene.on_trail)
        node.subscribe(topics.LOST, self._on_lost)
        node.subscribe(topics.MISSION, self._on_mission)
        battery = BatterySubscriber(node)
        node.every(1.0, lambda: status.on_battery(battery.latest()))
        self._high_rate: list[Any] = []
        node.every(0.25, self._update_subscriptions)

    def on_view(self) -> None:
        """Record that a client is viewing. Thread-safe."""
        self._viewed_s = time.monotonic()
        if self._node.is_dozing:
            self._node.stay_awake()
            self._node.soon(self._update_subscriptions)

    def _subscribe_lazily(
        self,
        topic: Topic,
        decode: Callable[[Any], Value],
        store: Callable[[Callable[[], Value]], None],
    ) -> None:
        """Pass each message on as a function, which deserializes it when first called."""

        def update(data: bytes) -> None:
            store(cache(lambda: decode(deserialize_message(data, interface(topic.type_name)))))

        self._node.subscribe(topic, update, raw=True)

    def _update_subscriptions(self) -> None:
        node, is_viewed = self._node, time.monotonic() - self._viewed_s < VIEWER_TIMEOUT_S
        if is_viewed and not self._sensors:
            self._sensors = SensorSubscriber(
                node, on_observation=self._on_scan, on_odometry=self._on_odometry, passive=True
            )
            self._high_rate = [
                node.subscribe(topics.DRIVE_STATUS, self._on_drive_status),
                node.subscribe(topics.MOVING_OBSTACLES, self._on_moving),
            ]
            if "pose" in node.run.nodes:
                self._high_rate.append(node.subscribe(topics.POSE, self._on_pose))
            else:
                self._tf = TfListener(
                    node, lambda latest: setattr(self, "_map_from_odom", latest.map_from_odom)
                )
        elif self._sensors and not is_viewed:
            self._sensors.close()
            if self._tf:
                self._tf.close()
            self._sensors = self._tf = None
            for subscription in self._high_rate:
                node.ros.destroy_subscription(subscription)
            self._scene.poses.clear()
            self._status.guard_output = NO_GUARD_OUTPUT

    def _on_odometry(self, odometry: Odometry) -> None:
        if self._tf:
            self._tf.on_odometry(odometry)

    def _on_scan(self, observation: Observation) -> None:
        self._scene.scans.append(observation.scan)
        if self._map_from_odom and observation.odom_from_base:
            pose = self._map_from_odom @ observation.odom_from_base
            self._scene.poses.append((observation.scan.stamp_ns, pose))

    def _on_pose(self, message: Any) -> None:
        stamp_ns = convert.stamp_ns(message.header.stamp)
        self._scene.poses.append((stamp_ns, convert.pose_from(message.pose.pose)))

    def _on_lost(self, message: Any) -> None:
        self._scene.lost = self._status.lost = message.data

    def _on_moving(self, message: Any) -> None:
        stamp_ns = convert.stamp_ns(message.header.stamp)
        self._scene.moving.append((stamp_ns, convert_moving.rows_from(message)))

    def _on_drive_status(self, status: Any) -> None:
        self._status.guard_output = {field: getattr(status, field) for field in NO_GUARD_OUTPUT}

    def _on_mission(self, message: Any) -> None:
        self._status.mission = convert_missions.mission_from(message)
