"""The `pose` node: SLAM, or localization in a saved map.

Subscribes to `scan`, `odom`, tf, `site` and `initialpose`. Publishes `pose` and `map → odom`
through the pace gate, and `keyframes`, `keyframe_poses`, `trail`, `lost` and `calibration`
directly. Saves the pose graph as it grows, the last pose, and `trajectory.tum` at the end.
"""

import math
from array import array
from typing import Any

import numpy as np
from std_msgs.msg import Bool, Float64MultiArray

from qualia_core.geometry.pose import MAX_COORDINATE_M, NS_PER_MS
from qualia_core.mapfiles import save_trajectory
from qualia_core.sensors.readings import Transform
from qualia_core.sensors.scans import Observation
from qualia_core.settings import Settings
from qualia_core.state.run import Run
from qualia_core.state.site import Site
from qualia_ros import convert, topics
from qualia_ros.paced_node import PacedNode
from qualia_ros.sensor_subscriber import SensorSubscriber
from qualia_ros.site_subscriber import SiteSubscriber
from qualia_ros.tf_listener import TfListener
from qualia_runners.calibration.calibrator import warm_up as warm_up_calibration
from qualia_runners.localization.localizer import warm_up as warm_up_localizer
from qualia_runners.localization.pose_core import PoseCore
from qualia_runners.mapping.keyframes import GraphUpdate
from qualia_runners.nodes import convert_keyframes
from qualia_runners.nodes.calibration_publisher import CalibrationPublisher
from qualia_runners.slam.slam import Estimate, warm_up

TF_LEAD_NS = 200 * NS_PER_MS  # as in AMCL, so that a lookup at the present need not extrapolate
PARKED_TF_LEAD_NS = 1600 * NS_PER_MS  # until after the next batch
TRAIL_S = 1.0


class PoseNode(PacedNode[Estimate]):
    sections = ("lidar", "belief")

    @staticmethod
    def warm_up(settings: Settings) -> None:
        warm_up()
        warm_up_calibration()

    def __init__(self, name: str, run: Run) -> None:
        super().__init__(name, run)
        if run.map_path:
            warm_up_localizer()
        docks = list(Site.load(run.site_path).docks.values()) if run.map_path else []
        self._core = PoseCore(run, docks, background=True)
        self._slam, self._localizer = self._core.slam, self._core.localizer
        self._poses = self.publisher(topics.POSE)
        self._tf = self.publisher(topics.TF)
        self._keyframes = self.publisher(topics.KEYFRAMES)
        self._keyframe_poses = self.publisher(topics.KEYFRAME_POSES)
        self._all_poses = np.empty((0, 3))
        self._trails = self.publisher(topics.TRAIL)
        self.every(TRAIL_S, self._publish_trail)
        self._lost_flags = self.publisher(topics.LOST)
        self._lost: bool | None = None
        self._tf_check = TfListener(self, only_checking=True)
        self._calibration = CalibrationPublisher(self, may_delay=True)
        self._sensors = SensorSubscriber(
            self,
            on_observation=self._on_observation,
            on_odometry=self._tf_check.on_odometry,
            on_sweep=self._calibration.on_sweep,
            with_gyro=True,
        )
        self.subscribe(topics.INITIAL_POSE, self._on_initial_pose)
        if slam := self._slam:
            self.subscribe(topics.KEYFRAMES_WANTED, lambda _: self._send_graph(slam.whole_graph()))
            self._send_graph(slam.whole_graph())
        if localizer := self._localizer:
            SiteSubscriber(self, lambda site: localizer.set_docks(list(site.docks.values())))
        if self._core.starts_lost:
            self._publish_lost(lost=True)

    def problem(self) -> str:
        lost = self._why_lost() if self._lost else ""
        unsaved = self._slam.problem if self._slam else ""
        problem = self._sensors.problem() or lost or unsaved
        return problem or self.gate.problem or self._tf_check.problem()

    def publish(self, result: Estimate) -> None:
        frame = self.settings.ros.map_frame
        stamp_ns, pose = result.stamp_ns, result.map_from_base
        self._poses.publish(convert.pose_with_covariance(stamp_ns, frame, pose, result.covariance))
        if self.run.has_odometry:
            if not self._tf_check.listener.frames_are_known(self.now_ns()):
                return
            frames = self._tf_check.listener.frames
            child = frames.tf_frame
            pose = result.map_from_odom @ frames.tf_from_topic(stamp_ns).inverse()
        else:
            child = self._sensors.pipeline.base_frame
        lead_ns = PARKED_TF_LEAD_NS if self.is_dozing else TF_LEAD_NS
        edge = Transform.planar(stamp_ns + lead_ns, frame, child, pose)
        self._tf.publish(convert.transforms([edge]))

    def finish(self) -> None:
        self._sensors.flush()
        if self.run.is_ending() and (trajectory := self._core.finish()):
            self._send_graph(self._slam.take_update() if self._slam else None)
            save_trajectory(self.run.map_folder / "trajectory.tum", trajectory)
            loops = f" and closed {self._slam.loops_closed} loops" if self._slam else ""
            self.log_info(f"placed {len(trajectory)} scans{loops}")
        self._core.close()

    def _on_observation(self, observation: Observation) -> None:
        odometry = self._sensors.pipeline.odometry
        estimate = self._core.track(observation, odometry.pose if odometry else None)
        if self._localizer and self._localizer.take_refusal():
            why = "the scans match the map no better there than at the current pose"
            if estimate.lost:
                why = "the scans do not match the map near that pose"
            self.warn(f"initialpose refused: {why}")
        if estimate.lost:
            self.stay_awake()
        if estimate.lost != self._lost:
            if self._lost:
                self._log_found(estimate)
            self._publish_lost(lost=bool(estimate.lost))
        if self._localizer and estimate.lost:
            self.health_tracker.on_output()  # no pose while lost is intended, and not a stall
        else:
            self.offer(estimate)
        if self._slam:
            self._send_graph(self._slam.take_update())

    def _log_found(self, estimate: Estimate) -> None:
        (x, y, yaw), source = estimate.map_from_base, self._localizer and self._localizer.source
        how = f", {source.value}" if source else ""
        self.log_info(f"found at ({x:.2f}, {y:.2f}), facing {math.degrees(yaw):.0f}°{how}")

    def _publish_lost(self, *, lost: bool) -> None:
        self._lost = lost
        self._lost_flags.publish(Bool(data=lost))
        if lost:
            self.warn(self._why_lost())

    def _publish_trail(self) -> None:
        if (trail := self._core.take_trail()) is not None:
            self._trails.publish(Float64MultiArray(data=array("d", trail.tobytes())))

    def _why_lost(self) -> str:
        return f"lost: {self._core.why_lost.value}"

    def _on_initial_pose(self, message: Any) -> None:
        self.stay_awake()
        pose, frame = convert.pose_from(message.pose.pose), self.settings.ros.map_frame
        if not self._localizer:
            self.warn("initialpose ignored: this run builds a new map, and has no --map")
        elif message.header.frame_id.lstrip("/") not in ("", frame):
            self.warn(f"initialpose refused: it is in {message.header.frame_id!r}, not {frame!r}")
        elif not all(abs(part) <= MAX_COORDINATE_M for part in pose):
            self.warn(f"initialpose refused: {tuple(pose)} is not a valid pose")
        else:
            self._localizer.set_initial_pose(pose)

    def _send_graph(self, update: GraphUpdate | None) -> None:
        if update and len(update.poses):
            self._keyframes.publish(convert_keyframes.graph_update(update))
            self._all_poses = np.concatenate((self._all_poses[: update.first_pose], update.poses))
            poses_only = GraphUpdate(0, (), 0, self._all_poses)
            self._keyframe_poses.publish(convert_keyframes.graph_update(poses_only))
