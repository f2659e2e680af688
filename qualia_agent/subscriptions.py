"""Follows the topics that an operator sees. The busy ones are followed only while one watches."""

import math
import time
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import numpy as np
from rclpy.serialization import deserialize_message

from qualia_agent.scene import SceneCache
from qualia_agent.status import GuardOutput, StatusCollector
from qualia_core.geometry.pose import Pose2
from qualia_core.sensors.readings import Odometry
from qualia_core.sensors.scans import Observation
from qualia_ros import convert, convert_missions, topics
from qualia_ros.base_node import StackNode
from qualia_ros.sensor_subscriber import SensorSubscriber
from qualia_ros.tf_listener import TfListener
from qualia_ros.topics import Topic, interface

Value = TypeVar("Value")
ATTENTION_S = 10.0


class Subscriptions:
    def __init__(self, node: StackNode, scenery: SceneCache, pulse: StatusCollector) -> None:
        self._node, self._scenery, self._pulse = node, scenery, pulse
        self._watched_s = -math.inf
        self._feed: SensorSubscriber | None = None
        self._localization: TfListener | None = None
        self._map_from_odom: Pose2 | None = None
        self._lazily(topics.MAP, convert.grid_from, scenery.on_map)
        self._lazily(topics.PLAN, convert.points_from, lambda plan: setattr(scenery, "plan", plan))
        if not node.run.map_path:  # a saved map's keyframes were never driven
            self._lazily(
                topics.KEYFRAME_POSES,
                lambda graph: np.reshape(graph.poses, (-1, 3))[:, :2],
                lambda trail: setattr(scenery, "trail", trail),
            )
        node.subscribe(topics.LOST, lambda lost: setattr(scenery, "lost", lost.data))
        node.subscribe(topics.MISSION, self._on_mission)
        self._busy: list[Any] = []
        node.every(0.25, self._attend)

    def watch(self) -> None:
        """Somebody is looking. Any thread may say so."""
        self._watched_s = time.monotonic()

    def _lazily(
        self,
        topic: Topic,
        decode: Callable[[Any], Value],
        take: Callable[[Callable[[], Value]], None],
    ) -> None:
        def update(data: bytes) -> None:
            take(cache(lambda: decode(deserialize_message(data, interface(topic.type_name)))))

        self._node.subscribe(topic, update, raw=True)

    def _attend(self) -> None:
        node, is_watched = self._node, time.monotonic() - self._watched_s < ATTENTION_S
        if is_watched and not self._feed:
            self._feed = SensorSubscriber(
                node, on_observation=self._on_scan, on_odometry=self._on_odometry, passive=True
            )
            self._busy = [node.subscribe(topics.DRIVE_STATUS, self._on_decision)]
            if "pose" in node.run.nodes:
                self._busy.append(node.subscribe(topics.POSE, self._on_pose))
            else:
                self._localization = TfListener(
                    node, lambda latest: setattr(self, "_map_from_odom", latest.map_from_odom)
                )
        elif self._feed and not is_watched:
            self._feed.close()
            if self._localization:
                self._localization.close()
            self._feed = self._localization = None
            for subscription in self._busy:
                node.ros.destroy_subscription(subscription)
            self._scenery.poses.clear()
            self._pulse.guard_output = GuardOutput()

    def _on_odometry(self, odometry: Odometry) -> None:
        if self._localization:
            self._localization.on_odometry(odometry)

    def _on_scan(self, observation: Observation) -> None:
        self._scenery.scans.append(observation.scan)
        if self._map_from_odom and observation.odom_from_base:
            pose = self._map_from_odom @ observation.odom_from_base
            self._scenery.poses.append((observation.scan.stamp_ns, pose))

    def _on_pose(self, message: Any) -> None:
        stamp_ns = convert.stamp_ns(message.header.stamp)
        self._scenery.poses.append((stamp_ns, convert.pose_from(message.pose.pose)))

    def _on_decision(self, status: Any) -> None:
        self._pulse.guard_output = GuardOutput(*(getattr(status, f) for f in GuardOutput._fields))

    def _on_mission(self, message: Any) -> None:
        self._pulse.mission = convert_missions.mission_from(message)
