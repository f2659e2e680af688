"""The `explore` node: opens `explore-frontier`, and carries out whichever mission is running.

Reads `mission`, `map`, `map → odom`, `pose`, `scan`, `odom`, `model_alarm` and the run's
`site.json`. Writes `cmd_vel_request`, `plan`, `belief_risk` and `mission_report`.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from qualia.msg import MissionReport

from qualia_braid.belief.pace import STALE_FACTOR
from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import NS_PER_MS, NS_PER_S, Floats, Pose2, Velocity
from qualia_core.missions import Mission
from qualia_core.sensors.scans import Observation, Scan
from qualia_core.state import flags
from qualia_core.state.run import EXPLORE_FRONTIER, Run
from qualia_core.state.site import SiteWatcher
from qualia_ros import convert, convert_missions, topics
from qualia_ros.base_node import StackNode
from qualia_ros.sensor_subscriber import SensorSubscriber
from qualia_ros.tf_listener import TfListener
from qualia_runners.missions.behaviors.base import Step
from qualia_runners.missions.behaviors.explore import warm_up
from qualia_runners.missions.executor import MissionExecutor
from qualia_runners.nodes.fly_prior_parameter import FlyPriorParameter

STALE_NS = 3 * NS_PER_S  # of `map → odom`


class ExploreNode(StackNode):
    follows_clock = has_parameters = True
    warm_up = staticmethod(warm_up)

    def __init__(self, name: str, run: Run) -> None:
        super().__init__(name, run)
        self._requests = self.publisher(topics.CMD_VEL_REQUEST)
        self._plans = self.publisher(topics.PLAN)
        self._reports = self.publisher(topics.MISSION_REPORT)
        self._caution = FlyPriorParameter(self)
        self._site = SiteWatcher(run.site_path)
        self._switchboard = flags.ArmSwitch(run)
        self._must_open_frontier = not run.map_path
        self._mission: Mission | None = None
        """The one that has the robot, while it is running."""
        self._pilot: MissionExecutor | None = None
        self._driving = False
        self._grid: Grid | None = None
        held_ns = STALE_FACTOR * run.settings.belief.pace_ms * NS_PER_MS  # by the pace gate
        self._timeout_ns = max(STALE_NS, held_ns + NS_PER_S)
        self._pose_sigma_m = 0.0
        self._path: Floats | None = None
        self._goals_set_aside = 0

        self._localization = None
        if run.source == "player":  # a recorded robot goes where it went
            self._feed = SensorSubscriber(self, on_observation=self._steer)
        else:
            self._localization = TfListener(self)
            self._feed = SensorSubscriber(
                self, on_observation=self._steer, on_odometry=self._localization.on_odometry
            )
            self.subscribe(topics.POSE, self._on_pose)
            self.subscribe(topics.MAP, self._on_map)
            self.subscribe(topics.MISSION, self._on_mission)
            self.subscribe(topics.MODEL_ALARM, self._on_alarm)
            self.every(0.5, self._tell_broker)

    def problem(self) -> str:
        if not (localization := self._localization):
            return ""
        frames, heard = localization.listener.frames, localization.listener.latest(self.now_ns())
        edge = f"transform {self.settings.ros.map_frame} → {frames.tf_frame}"
        awaited = {
            "the mission broker": self._must_open_frontier,
            "a map": self._grid is None,
            edge: heard is None,
            f"a new {edge}: the last is stale": self._map_from_odom() is None,
        }
        waiting = next((f"waiting for {what}" for what, absent in awaited.items() if absent), "")
        unnamed = "" if "pose" in self.run.nodes else localization.problem()
        return self._feed.problem() or waiting or unnamed

    def halt(self) -> None:
        self._rest()

    def _map_from_odom(self) -> Pose2 | None:
        feed = self._localization
        return feed.listener.fresh(self.now_ns(), self._timeout_ns) if feed else None

    def _on_pose(self, message: Any) -> None:
        self._pose_sigma_m = math.sqrt(np.trace(convert.covariance_from(message)[:2, :2]))

    def _on_map(self, message: Any) -> None:
        if message.data:
            self._grid = convert.grid_from(message)
            if self._pilot:
                self._pilot.on_map(self._grid)

    def _on_alarm(self, alarm: Any) -> None:
        if self._pilot and alarm.data != "kidnapped":  # finding itself again is `pose`'s job
            self._pilot.activity.alarm()

    def _on_mission(self, message: Any) -> None:
        mission = convert_missions.mission_from(message)
        self._must_open_frontier = False
        if mission.is_driving:
            self._mission = mission
        elif self._mission and mission.id == self._mission.id:
            self._mission = None
            self._rest()
        if self._pilot and self._pilot.mission_id == mission.id and not mission.is_open:
            if mission.status in ("completed", "failed"):
                self._caution.adapt(failed=mission.status == "failed")
            self._pilot = None

    def _tell_broker(self) -> None:
        """Reports are repeated, so that the broker may miss any of them."""
        if self._pilot:
            fields = self._pilot.report.model_dump()
            self._reports.publish(MissionReport(id=self._pilot.mission_id, **fields))
        elif self._must_open_frontier:
            self._reports.publish(MissionReport(id=EXPLORE_FRONTIER))

    def _ready_pilot(self) -> MissionExecutor | None:
        """The running mission's pilot, with the newest site and caution, if it may drive."""
        if not (self._mission and self._grid and self._switchboard.read().may_move):
            return None
        site_changed = self._site.refresh()
        if not self._pilot or self._pilot.mission_id != self._mission.id:
            self._pilot = MissionExecutor(
                self.settings, self._caution.risk, self._mission, background=True
            )
            self._pilot.on_site(self._site.site)
            self._pilot.on_map(self._grid)
            self._goals_set_aside = 0
        elif site_changed:
            self._pilot.on_site(self._site.site)
        self._pilot.activity.risk = self._caution.risk
        return None if self._pilot.report.outcome else self._pilot

    def _steer(self, observation: Observation) -> None:
        self.health_tracker.produced()  # standing still for a reason is no stall
        pilot, odometry = self._ready_pilot(), self._feed.synchronizer.odometry
        if not (pilot and odometry and (map_from_odom := self._map_from_odom())):
            self._rest()
            return
        if not self._driving:
            self._driving = True
            pilot.activity.resume(self.now_ns())
        # A scan is a sweep old when it arrives, so steer from where odometry says we are now.
        since_scan = odometry.pose.inverse() @ (observation.odom_from_base or odometry.pose)
        leg = pilot.report.leg
        step = pilot.step(
            self.now_ns(),
            map_from_odom @ odometry.pose,
            odometry.velocity,
            _carried(observation.scan, since_scan),
            self._pose_sigma_m,
        )
        self._requests.publish(convert.twist(step.velocity))
        self._report(step)
        if step.outcome or pilot.report.leg != leg:
            self._tell_broker()

    def _rest(self) -> None:
        if self._driving:
            self._driving = False
            self._requests.publish(convert.twist(Velocity()))
            self._show(None)

    def _report(self, step: Step) -> None:
        self._show(step.path)
        for goal in step.set_aside[self._goals_set_aside :]:
            self.warn(f"goal at ({goal.x:.1f}, {goal.y:.1f}) is set aside: {goal.reason}")
        self._goals_set_aside = len(step.set_aside)

    def _show(self, path: Floats | None) -> None:
        if path is not self._path:
            self._path = path
            points = np.empty((0, 2)) if path is None else path
            self._plans.publish(convert.path(self.stamp_ns(), self.settings.ros.map_frame, points))


def _carried(scan: Scan, base_from_old_base: Pose2) -> Scan:
    x, y, yaw = base_from_old_base @ Pose2(*scan.origin)
    return replace(scan, origin=(x, y), bearings=scan.bearings + yaw)
