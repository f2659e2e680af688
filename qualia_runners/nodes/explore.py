"""The `explore` node: opens `explore-frontier`, and executes whichever mission is running.

Reads `mission`, `map`, `map → odom`, `pose`, `scan`, `odom`, `model_alarm`, `site`, `arm_state` and
the `obstacles` node's topics. Writes `cmd_vel_request`, `plan`, `moving_obstacles`, `belief_risk`,
`mission_report` and the topics for viewers. Serves Nav2's planning actions and costmap services.
"""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseStamped
from pydantic import ValidationError
from qualia.msg import MissionReport, Visit

from qualia_braid.belief.pace import STALE_FACTOR
from qualia_core.geometry.pose import NS_PER_MS, NS_PER_S, Pose2, Velocity
from qualia_core.missions import GOAL_PREFIX
from qualia_core.sensors.readings import Odometry
from qualia_core.sensors.scans import Observation
from qualia_core.settings import Settings
from qualia_core.settings.live import COUPLING_SCALE
from qualia_core.settings.robot import Robot
from qualia_core.state import given_map
from qualia_core.state.run import EXPLORE_FRONTIER, Run
from qualia_ros import cdr, convert, convert_missions, topics
from qualia_ros.arm_state import ArmStateSubscriber
from qualia_ros.battery_subscriber import BatterySubscriber
from qualia_ros.nav2.results import NOT_READY, GoalError
from qualia_ros.parameters import LiveSettings
from qualia_ros.sensor_subscriber import SensorSubscriber
from qualia_ros.site_subscriber import SiteSubscriber
from qualia_ros.stack_node import StackNode
from qualia_ros.tf_listener import TfListener
from qualia_runners.calibration import calibrator
from qualia_runners.docking.lane import DockingVelocity
from qualia_runners.localization.active_search import Seeker
from qualia_runners.missions.runner import MissionRunner
from qualia_runners.missions.warm_up import warm_up
from qualia_runners.navigation.path import Path
from qualia_runners.navigation.queries import PlanningQueries, Scene
from qualia_runners.navigation.robot_state import RobotState
from qualia_runners.nodes.calibration_publisher import CalibrationPublisher
from qualia_runners.nodes.coverage_publisher import CoveragePublisher
from qualia_runners.nodes.fly_prior_dial import FlyPriorDial
from qualia_runners.nodes.moving_publisher import MovingPublisher
from qualia_runners.nodes.obstacles_subscriber import ObstaclesSubscriber
from qualia_runners.nodes.planning_actions import PlanningActions
from qualia_runners.nodes.viewer_topics import ViewerTopics
from qualia_runners.tracking.moving_obstacles import MovingObstacleTracker

STALE_NS = 3 * NS_PER_S  # of `map → odom`
SCAN_TIMEOUT_NS = 1200 * NS_PER_MS  # longer than the guard's
FEEDBACK_NS = 90 * NS_PER_MS
FINE_POSES, THINNING = 400, 8  # the rest of a long plan is thinned, since each pose is slow to send


class ExploreNode(StackNode):
    follows_clock, sections = True, ("robot", "lidar", "navigation", "missions", "fly")
    warm_up = staticmethod(warm_up)

    def __init__(self, name: str, run: Run) -> None:
        super().__init__(name, run)
        self._requests = self.publisher(topics.CMD_VEL_REQUEST)
        self._docking_goals = self.publisher(topics.DOCKING_GOAL)
        self._plans = self.publisher(topics.PLAN)
        self._reports = self.publisher(topics.MISSION_REPORT)
        self._tracker = MovingObstacleTracker()
        self._moving = MovingPublisher(self)
        self._coverage = CoveragePublisher(self)
        self._prior, self._arming = FlyPriorDial(self), ArmStateSubscriber(self)
        self._runner = runner = MissionRunner(
            self.settings, self.warn, self.log_error, folder=run.folder / "missions"
        )
        self._battery = BatterySubscriber(self)
        self._seeker = Seeker(self.settings)
        self._site = SiteSubscriber(self, runner.on_site)
        self._queries = queries = PlanningQueries(self.settings)
        self._live = LiveSettings(self, self._configure)
        self._live.start_from(COUPLING_SCALE, self._prior.stored_scale)
        self._prior.follow()
        self._obstacles = ObstaclesSubscriber(self) if self.settings.obstacles.topics else None
        self._nav2 = PlanningActions(self, queries, self._scene, self._clear).interface
        self._viewers = ViewerTopics(
            self, runner, queries, self._scene, lambda: bool(self._nav2.rival)
        )
        self._state: RobotState | None = None
        self._scanned_ns = self._reported_ns = 0
        self._robot_in_drive = run.settings.robot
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
            on_sweep = None
            if "pose" not in run.nodes:  # which would calibrate the lidar
                calibrator.warm_up()
                on_sweep = CalibrationPublisher(self, may_delay=False).on_sweep
            self._sensors = SensorSubscriber(
                self, on_observation=self._on_scan, on_odometry=self._on_odometry, on_sweep=on_sweep
            )
            self.subscribe_decoded(topics.POSE, cdr.pose, self._on_pose)
            if run.has_fixed_map:
                runner.on_map(given_map.load(run))
            else:
                self.subscribe_decoded(topics.MAP, cdr.occupancy_grid, self._on_map)
            self.subscribe(topics.MISSION, self._on_mission)
            self.subscribe(topics.MODEL_ALARM, lambda alarm: self._runner.on_alarm(alarm.data))
            self.subscribe(topics.GUARD_SETTINGS, self._on_guard_settings)
            self.every(0.5, self._publish_report)
            self.every(0.25, self._halt_without_scans)

    def problem(self) -> str:
        if not (tf := self._tf):
            return ""
        waiting = "waiting for the mission broker" if self._must_open_frontier else ""
        tf_problem = "" if "pose" in self.run.nodes else tf.problem()
        own = self.run.settings.robot
        differences = ", ".join(
            f"robot.{k} = {v}" for k, v in self._robot_in_drive if v != getattr(own, k)
        )
        mismatch = differences and f"drive has {differences}: give both computers the same settings"
        mismatch = mismatch or self._source_problem()
        return self._sensors.problem() or waiting or self._awaited(tf) or tf_problem or mismatch

    def halt(self) -> None:
        if self._runner.pause():
            self._publish(Velocity(), None)

    def finish(self) -> None:
        self._nav2.close()

    def _awaited(self, tf: TfListener) -> str:
        edge = f"transform {self.settings.ros.map_frame} → {tf.listener.frames.tf_frame}"
        awaited = {
            "a map": self._runner.grid is None,
            edge: tf.listener.latest(self.now_ns()) is None,
            f"a new {edge}: the last is stale": self._map_from_odom() is None,
            "scans": not self._state or self._has_no_scans,
        }
        return next((f"waiting for {what}" for what, absent in awaited.items() if absent), "")

    @property
    def _has_no_scans(self) -> bool:
        return self.now_ns() - self._scanned_ns > SCAN_TIMEOUT_NS

    def _halt_without_scans(self) -> None:
        """So that the mission replans when they come back, and does not count as stuck."""
        if self._has_no_scans:
            self.halt()

    def _scene(self) -> Scene:
        runner, problem = self._runner, self._awaited(self._tf) if self._tf else "it is a replay"
        if problem or not (runner.grid and self._state):
            raise GoalError(NOT_READY, f"explore is not ready: {problem}")
        runner.risk, grows = self._prior.risk, self.run.map_grows(self._maps)
        return Scene(runner.grid, grows, runner.site, runner.situation(self._state))

    def _configure(self, settings: Settings) -> None:
        self._runner.configure(settings)
        self._queries.configure(settings)
        self.soon(self._prior.follow)

    def _on_guard_settings(self, message: Any) -> None:
        with suppress(ValidationError):
            self._robot_in_drive = Robot.model_validate_json(message.data)

    def _map_from_odom(self) -> Pose2 | None:
        return self._tf.listener.fresh(self.now_ns(), self._timeout_ns) if self._tf else None

    def _source_problem(self) -> str:
        return self._obstacles.problem() if self._obstacles else ""

    def _clear(self) -> None:
        self._runner.clear_obstacles()
        if self._obstacles:
            self._obstacles.clear_far()

    def _on_odometry(self, odometry: Odometry) -> None:
        assert self._tf
        self._tf.on_odometry(odometry)
        if self._obstacles:
            self._obstacles.remembered.on_odometry(odometry)

    def _on_pose(self, stamped: cdr.StampedPose) -> None:
        self._pose_sigma_m = math.sqrt(stamped.position_variance_m2)

    def _on_map(self, raw: cdr.RawMap | None) -> None:
        if raw:
            self._maps += 1
            self._runner.on_map(raw.grid(), grows=self.run.map_grows(self._maps))

    def _on_mission(self, message: Any) -> None:
        mission = convert_missions.mission_from(message)
        self._must_open_frontier = False
        self._seeker.on_mission(mission)
        was_executed = self._runner.on_mission(mission)
        if not self._runner.mission:
            self.halt()
        if was_executed and self.settings.fly.adapt and mission.status in ("completed", "failed"):
            self._live.set({COUPLING_SCALE: self._prior.adapted(failed=mission.status == "failed")})

    def _on_scan(self, observation: Observation) -> None:
        self.health_tracker.on_output()  # standing still for a reason is not a stall
        is_tracking, self._scanned_ns = self._track(observation), self.now_ns()
        runner, odometry = self._runner, self._sensors.pipeline.odometry
        if not (odometry and (map_from_odom := self._map_from_odom())):
            self.halt()
            self._seek(observation)
            return
        sigma_m = self._pose_sigma_m
        moving = self._tracker.obstacles(map_from_odom) if is_tracking else ()
        state = RobotState.at_newest_odometry(observation, odometry, map_from_odom, sigma_m, moving)
        if self._obstacles:
            state = replace(state, remembered=self._obstacles.remembered.points(map_from_odom))
        self._state = state
        runner.on_battery(self._battery.latest(), state.map_from_base)
        is_ready = runner.is_ready and self._site.is_known and not self._source_problem()
        if is_ready and self._arming.read().may_move:
            self._drive(state)
        else:
            self.halt()
            runner.surroundings.update(state, idle=True)
        self._viewers.on_scan(state)
        self._coverage.update(runner.swept)

    def _seek(self, observation: Observation) -> None:
        may_move = self._site.is_known and self._arming.read().may_move
        charging = bool((battery := self._battery.latest()) and battery.charging)
        velocity = self._seeker.step(
            self.now_ns(), observation, self._runner.site, may_move=may_move, charging=charging
        )
        if velocity is not None:
            self._publish(velocity, None)

    def _drive(self, state: RobotState) -> None:
        runner = self._runner
        leg, runner.risk = runner.report.leg, self._prior.risk
        velocity = runner.step(self.now_ns(), state)
        self._publish(velocity, runner.path)
        gives_feedback = runner.started_id.startswith(f"{GOAL_PREFIX}-")
        is_due = gives_feedback and self.now_ns() - self._reported_ns > FEEDBACK_NS
        if is_due or runner.report.outcome or runner.report.holding or runner.report.leg != leg:
            self._publish_report()

    def _track(self, observation: Observation) -> bool:
        """Only for a mission or a subscriber, so that a parked robot pays nothing."""
        is_wanted = self._moving.is_wanted
        if not (is_wanted or self._runner.mission or self._viewers.wants_people):
            return False
        self._tracker.update(observation)
        if is_wanted:
            moving = self._tracker.obstacles((observation.odom_from_base or Pose2()).inverse())
            base_frame = self._sensors.pipeline.base_frame
            self._moving.publish(observation.scan.stamp_ns, base_frame, moving)
        return True

    def _publish(self, velocity: Velocity, path: Path | None) -> None:
        if isinstance(velocity, DockingVelocity) and (odometry := self._sensors.pipeline.odometry):
            header, docked = (
                convert.header(odometry.stamp_ns, odometry.frame),
                velocity.odom_from_docked,
            )
            self._docking_goals.publish(PoseStamped(header=header, pose=convert.pose(docked)))
        self._requests.publish(convert.twist(velocity))
        if path is not self._path:
            self._path = path
            poses = np.column_stack((path.points, path.yaws)) if path else np.empty((0, 3))
            poses = np.vstack((poses[:FINE_POSES], poses[FINE_POSES:][::-THINNING][::-1]))
            self._plans.publish(convert.path(self.stamp_ns(), self.settings.ros.map_frame, poses))

    def _publish_report(self) -> None:
        """Reports are repeated, so that the broker may miss any of them."""
        runner, report, self._reported_ns = self._runner, MissionReport(), self.now_ns()
        if runner.started_id:
            now = runner.feedback
            report = MissionReport(
                id=runner.started_id,
                **runner.report.model_dump(exclude={"visits"}),
                visits=[Visit(**visit.model_dump()) for visit in runner.report.visits],
                remaining_m=float(now.remaining_m),
                speed_mps=float(now.speed_mps),
                recoveries=now.recoveries,
                missed=list(now.missed),
                missed_codes=list(now.missed.values()),
            )
        elif self._must_open_frontier:
            report.id = EXPLORE_FRONTIER
        if runner.way_back:
            report.dock, report.dock_m, report.dock_s = runner.way_back
        if self._state and self._tf:
            report.pose[:] = self._state.map_from_base
        report.problem = (self._awaited(self._tf) or self._source_problem()) if self._tf else ""
        self._reports.publish(report)
