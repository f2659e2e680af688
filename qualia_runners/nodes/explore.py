"""The `explore` node: opens `explore-frontier`, and executes whichever mission is running.

Reads `mission`, `map`, `map → odom`, `pose`, `scan`, `odom`, `model_alarm` and the run's
`site.json`. Writes `cmd_vel_request`, `plan`, `moving_obstacles`, `belief_risk` and
`mission_report`.
"""

import math
from typing import Any

import numpy as np
from qualia.msg import MissionReport

from qualia_braid.belief.pace import STALE_FACTOR
from qualia_core.geometry.pose import NS_PER_MS, NS_PER_S, Pose2, Velocity
from qualia_core.sensors.scans import Observation
from qualia_core.state.flags import ArmSwitch
from qualia_core.state.run import EXPLORE_FRONTIER, Run
from qualia_core.state.site import SiteWatcher
from qualia_ros import cdr, convert, convert_missions, topics
from qualia_ros.base_node import StackNode
from qualia_ros.sensor_subscriber import SensorSubscriber
from qualia_ros.tf_listener import TfListener
from qualia_runners.missions.runner import MissionRunner
from qualia_runners.missions.warm_up import warm_up
from qualia_runners.navigation.path import Path
from qualia_runners.navigation.robot_state import RobotState
from qualia_runners.nodes.fly_prior_parameter import FlyPriorParameter
from qualia_runners.nodes.moving_publisher import MovingPublisher
from qualia_runners.tracking.moving_obstacles import MovingObstacleTracker

STALE_NS = 3 * NS_PER_S  # of `map → odom`
FINE_POSES, THINNING = 400, 8  # the rest of a long plan is thinned, since each pose is slow to send


class ExploreNode(StackNode):
    follows_clock = has_parameters = True
    warm_up = staticmethod(warm_up)

    def __init__(self, name: str, run: Run) -> None:
        super().__init__(name, run)
        self._requests = self.publisher(topics.CMD_VEL_REQUEST)
        self._plans = self.publisher(topics.PLAN)
        self._reports = self.publisher(topics.MISSION_REPORT)
        self._tracker = MovingObstacleTracker()
        self._moving = MovingPublisher(self)
        self._prior, self._switch = FlyPriorParameter(self), ArmSwitch(run)
        self._runner = MissionRunner(self.settings, SiteWatcher(run.site_path), self.warn)
        self._must_open_frontier = not run.map_path
        held_ns = STALE_FACTOR * run.settings.belief.pace_ms * NS_PER_MS  # by the pace gate
        self._timeout_ns = max(STALE_NS, held_ns + NS_PER_S)
        self._pose_sigma_m, self._maps = 0.0, 0
        self._path: Path | None = None

        self._tf = None
        if run.source == "player":  # a replay cannot be steered
            self._sensors = SensorSubscriber(self, on_observation=self._on_scan)
        else:
            self._tf = TfListener(self)
            self._sensors = SensorSubscriber(
                self, on_observation=self._on_scan, on_odometry=self._tf.on_odometry
            )
            self.subscribe_decoded(topics.POSE, cdr.pose, self._on_pose)
            self.subscribe_decoded(topics.MAP, cdr.occupancy_grid, self._on_map)
            self.subscribe(topics.MISSION, self._on_mission)
            self.subscribe(topics.MODEL_ALARM, lambda alarm: self._runner.on_alarm(alarm.data))
            self.every(0.5, self._publish_report)

    def problem(self) -> str:
        if not (tf := self._tf):
            return ""
        edge = f"transform {self.settings.ros.map_frame} → {tf.listener.frames.tf_frame}"
        awaited = {
            "the mission broker": self._must_open_frontier,
            "a map": self._runner.grid is None,
            edge: tf.listener.latest(self.now_ns()) is None,
            f"a new {edge}: the last is stale": self._map_from_odom() is None,
        }
        waiting = next((f"waiting for {what}" for what, absent in awaited.items() if absent), "")
        tf_problem = "" if "pose" in self.run.nodes else tf.problem()
        return self._sensors.problem() or waiting or tf_problem

    def halt(self) -> None:
        if self._runner.pause():
            self._publish(Velocity(), None)

    def _map_from_odom(self) -> Pose2 | None:
        return self._tf.listener.fresh(self.now_ns(), self._timeout_ns) if self._tf else None

    def _on_pose(self, stamped: cdr.StampedPose) -> None:
        self._pose_sigma_m = math.sqrt(stamped.position_variance_m2)

    def _on_map(self, raw: cdr.RawMap | None) -> None:
        if raw:
            self._maps += 1
            self._runner.on_map(raw.grid(), grows=self.run.map_grows(self._maps))

    def _on_mission(self, message: Any) -> None:
        mission = convert_missions.mission_from(message)
        self._must_open_frontier = False
        was_executed = self._runner.on_mission(mission)
        if not self._runner.mission:
            self.halt()
        if was_executed and mission.status in ("completed", "failed"):
            self._prior.adapt(failed=mission.status == "failed")

    def _on_scan(self, observation: Observation) -> None:
        self.health_tracker.on_output()  # standing still for a reason is not a stall
        is_tracking = self._track(observation)
        runner, odometry = self._runner, self._sensors.synchronizer.odometry
        if not (odometry and (map_from_odom := self._map_from_odom())):
            self.halt()
            return
        sigma_m = self._pose_sigma_m
        moving = self._tracker.obstacles(map_from_odom) if is_tracking else ()
        state = RobotState.at_newest_odometry(observation, odometry, map_from_odom, sigma_m, moving)
        if not (runner.is_ready and self._switch.read().may_move):
            self.halt()
            runner.surroundings.update(state, idle=True)
            return
        leg, runner.risk = runner.report.leg, self._prior.risk
        velocity = runner.step(self.now_ns(), state)
        self._publish(velocity, runner.path)
        if runner.report.outcome or runner.report.leg != leg:
            self._publish_report()

    def _track(self, observation: Observation) -> bool:
        """Only for a mission or a subscriber, so that a parked robot pays nothing."""
        if not ((is_wanted := self._moving.is_wanted) or self._runner.mission):
            return False
        self._tracker.update(observation)
        if is_wanted:
            moving = self._tracker.obstacles((observation.odom_from_base or Pose2()).inverse())
            base_frame = self._sensors.synchronizer.base_frame
            self._moving.publish(observation.scan.stamp_ns, base_frame, moving)
        return True

    def _publish(self, velocity: Velocity, path: Path | None) -> None:
        self._requests.publish(convert.twist(velocity))
        if path is not self._path:
            self._path = path
            poses = np.column_stack((path.points, path.yaws)) if path else np.empty((0, 3))
            poses = np.vstack((poses[:FINE_POSES], poses[FINE_POSES:][::-THINNING][::-1]))
            self._plans.publish(convert.path(self.stamp_ns(), self.settings.ros.map_frame, poses))

    def _publish_report(self) -> None:
        """Reports are repeated, so that the broker may miss any of them."""
        if mission_id := self._runner.started_id:
            self._reports.publish(MissionReport(id=mission_id, **self._runner.report.model_dump()))
        elif self._must_open_frontier:
            self._reports.publish(MissionReport(id=EXPLORE_FRONTIER))
