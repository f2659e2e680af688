"""The `mission_broker` node.

Reads `mission_report`, `goal_pose`, `pose`, `lost`, `map`, `keyframe_poses`, `battery_state`,
`arm_state` and, while a mission is stopping, `odom`. Writes `mission`, `site` and each `site.json`,
and reports to the braid. Serves `submit_mission`, `control_mission` and `edit_site`, and Nav2's
actions that move the robot.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
from std_msgs.msg import String

from qualia_braid.strand import Strand
from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import NS_PER_S, Pose2
from qualia_core.missions import (
    SOURCES,
    Ending,
    MissionProgress,
    MissionRequest,
    Outcome,
    Source,
    refusing_invalid,
)
from qualia_core.state import given_map
from qualia_core.state.flags import ArmSwitch
from qualia_core.state.run import EXPLORE_FRONTIER, Run, RunOutcome
from qualia_core.state.site import Site
from qualia_core.state.site_edits import write_through
from qualia_core.storage.database import DISK_ERRORS
from qualia_ros import cdr, convert_missions, topics
from qualia_ros.arm_state import ArmStateSubscriber
from qualia_ros.battery_subscriber import BatterySubscriber
from qualia_ros.nav2.frames import FrameLookup
from qualia_ros.nav2.interface import Nav2Interface
from qualia_ros.nav2.results import GoalError
from qualia_ros.odometry_subscription import OdometrySubscription
from qualia_ros.services import answering
from qualia_ros.stack_node import StackNode
from qualia_ros.tasks import Steps, Tasks
from qualia_ros.topics import Service
from qualia_runners.missions.battery import WayBack
from qualia_runners.missions.behaviors.base import BehaviorRequest
from qualia_runners.missions.broker import Broker
from qualia_runners.missions.monitors import SILENT_S, PoseMonitor, RestMonitor
from qualia_runners.missions.reachability import rule_out
from qualia_runners.missions.readiness import Readiness
from qualia_runners.missions.scheduling import LOW_BATTERY
from qualia_runners.missions.site_editor import SiteEditor
from qualia_runners.missions.store import MissionStore, StoredMission
from qualia_runners.nodes.dock_learner import DockLearner
from qualia_runners.nodes.mission_actions import MissionActions
from qualia_runners.nodes.nav2_services import Nav2Services
from qualia_runners.nodes.task_devices import TaskDevices

TICK_S, MAX_TICK_S = 0.1, 5.0
PRUNE_S = 600.0


class BrokerNode(StackNode):
    follows_clock, sections = True, ("missions", "battery", "docking")

    def __init__(self, name: str, run: Run) -> None:
        super().__init__(name, run)
        self._missions = self.publisher(topics.MISSION)
        self._strand = Strand(run.home.outbox(name), run.settings.agent.address, run.has_agent)
        self._store = MissionStore(run.home.missions, run.id, owner=True)
        self._site = SiteEditor(run.site_path, partial(write_through, run))
        self._arming = ArmStateSubscriber(self, self._tick)
        self._sites = self.publisher(topics.SITE)
        self._published_site: Site | None = None
        self._raw_map: cdr.RawMap | None = None
        self._maps = 0
        self._rest: tuple[str, RestMonitor, Any] | None = None
        self._ticked_ns = 0
        self._logged: dict[str, str] = {}

        own_pose = "pose" in run.nodes
        # On a saved map the robot is lost until `pose` finds it, unless it is under way.
        under_way = any(
            entry.status == "running" for entry in self._store.open_ones() if entry.run_id == run.id
        )
        self._poses = PoseMonitor(
            on_saved_map=run.map_path is not None,
            is_found=under_way or not (own_pose and run.map_path),
            # Another SLAM may publish a pose only when the robot has moved.
            silent_s=SILENT_S * max(run.speed, 1) if own_pose else math.inf,
        )
        self._readiness = Readiness(self._poses)
        if under_way:
            self._poses.expect_poses()
        if own_pose and not run.map_path:
            self._site.set_default_home(Pose2())
        self._devices = TaskDevices(self)
        self._core = Broker(
            self.settings,
            self._store,
            self._strand.report,
            self._site,
            self._poses,
            self._arming.read(),
            time.monotonic_ns(),
            home=run.home.path,
            folder=run.folder,
            devices=self._devices,
        )
        self._core.work.on_result = self._devices.publish
        self.queue = self._core.queue
        self.queue.rule_out = self._rule_out
        self._battery, self._readings = BatterySubscriber(self), 0
        self.queue.on_change = self._publish_mission
        self._tick()
        for entry in self.queue.missions[:1] or self._store.recent(1):
            self._publish_mission(entry)

        self._tasks, self._frames = Tasks(self), FrameLookup(self)
        self._actions = MissionActions(self, self, self._frames)
        self._services = Nav2Services(self, self.why_not_ready, self._end_goals, self._grid)
        self._nav2 = Nav2Interface(
            self, self._tasks, self._actions.runners, self._services.handlers
        )
        self.every(1.0, self._end_goals_that_cannot_run)
        self.subscribe(topics.MISSION_REPORT, self._on_report)
        self.subscribe(topics.GOAL_POSE, lambda goal: self._tasks.start(self._on_goal(goal)))
        self.subscribe_decoded(topics.POSE, lambda data: (cdr.pose(data), data), self._on_pose)
        self.subscribe(topics.LOST, self._on_lost)
        if not run.has_fixed_map:
            self.subscribe_decoded(topics.MAP, cdr.occupancy_grid, self._on_map)
        self.subscribe(topics.KEYFRAME_POSES, self._on_keyframes)
        self._serve(topics.SUBMIT_MISSION, self._submit)
        self._serve(topics.CONTROL_MISSION, self._control)
        self._serve(topics.EDIT_SITE, self._edit)
        DockLearner(self, self._tasks, self._site, lambda: self._core.charging.contact)
        self.every(TICK_S, self._on_timer)
        self.every(PRUNE_S, self._store.prune)

    def problem(self) -> str:
        charging = self._core.charging
        battery_problem = LOW_BATTERY if charging.is_low and not charging.contact else ""
        if charging.is_silent:
            battery_problem = f"{self.settings.ros.battery_topic} has stopped"
        is_behind = self.queue.writer.is_behind
        store_problem = "cannot store the missions: is the disk full?" if is_behind else ""
        return self._strand.problem or store_problem or battery_problem or self._nav2.problem()

    def finish(self) -> None:
        if self.run.is_ending():  # restarted alone, the broker resumes instead
            self.queue.end_run()
            self._work_on(0)
        elif not self.will_restart:
            self._end_goals("mission_broker has shut down", Ending.NOT_READY)
        self._core.handover.interrupt()
        self._nav2.close()
        self._strand.close()
        self._store.close()

    def site(self) -> Site:
        return self._site.site

    def can_dock(self) -> bool:
        return self._core.kinds.can_dock

    def why_not_ready(self, *, to_dock: bool = False) -> str:
        """Why a ROS action's goal could not run now."""
        if self.run.source == "player":
            return "a replay takes no missions"
        if self._core.charging.is_low and not to_dock:
            return LOW_BATTERY
        arming = self._arming
        return self._readiness.problem(
            time.monotonic(), arming.read(), hears_drive=arming.hears_drive
        )

    def mission_with_key(self, key: str) -> StoredMission | None:
        return self._store.with_key(key)

    def submit_goal(self, request: BehaviorRequest, key: str, first_leg: int) -> StoredMission:
        self._tick()
        return self._core.submit_goal(request, key, first_leg)

    def cancel_goal(self, mission_id: str, reason: str) -> None:
        with self._stopping_on_disk_errors(), suppress(RefusedError):  # it may be ending already
            self.queue.control(mission_id, "cancel", reason)

    def _end_goals(self, reason: str, code: Ending = Ending.HALTED) -> None:
        with self._stopping_on_disk_errors():
            self.queue.end_goals(reason, code)

    @contextmanager
    def _stopping_on_disk_errors(self) -> Iterator[None]:
        """A client cannot be told that its cancel has failed, so the robot is stopped instead."""
        try:
            yield
        except DISK_ERRORS as error:
            ArmSwitch(self.run).latch_stop(f"the end of a goal could not be stored: {error}")

    def _end_goals_that_cannot_run(self) -> None:
        hears_drive = self._arming.hears_drive
        problem = self._readiness.lasting_problem(time.monotonic(), hears_drive=hears_drive)
        if problem := problem or self._nav2.problem():
            self._end_goals(problem, Ending.NOT_READY)

    def _serve(self, service: Service, handle: Callable[[Any, Any], None]) -> None:
        def respond(request: Any, response: Any) -> Any:
            with answering(response):
                if 0 < request.expires_ns < time.monotonic_ns():
                    raise RefusedError(ErrorCode.EXPIRED, "the request has expired")
                handle(request, response)
            return response

        self.serve(service, respond)

    def _submit(self, request: Any, response: Any) -> None:
        order, key = convert_missions.order_from(request.order), request.idempotency_key or None
        if (source := request.source or "ros") not in SOURCES:
            raise RefusedError(ErrorCode.INVALID, f"source: give one of {', '.join(SOURCES)}")
        entry = self._enqueue(order, source, key, interactive=request.interactive)
        response.mission = convert_missions.mission(entry)

    def _control(self, request: Any, response: Any) -> None:
        self._tick()  # a stop that came first must show as a pause, even if this resumes
        if request.action == "confirm":
            which = request.id, request.leg, request.task
            entry = self.queue.find(self._core.work.confirm(*which, request.reason))
        else:
            entry = self._core.control(request.id, request.action, request.reason)
        response.mission = convert_missions.mission(entry)

    def _edit(self, request: Any, response: Any) -> None:
        response.warnings = self._site.edit(request.kind, request.name, request.json)
        self._publish_site()
        for warning in response.warnings:
            self.warn(warning)

    def _enqueue(
        self,
        order: MissionRequest,
        source: Source,
        key: str | None = None,
        *,
        interactive: bool = True,
    ) -> StoredMission:
        if self.run.source == "player":
            raise RefusedError(ErrorCode.CONFLICT, "a replay takes no missions")
        self._tick()
        return self._core.submit(order, key, interactive=interactive, source=source)

    def _on_map(self, raw: cdr.RawMap | None) -> None:
        self._raw_map, self._maps = raw, self._maps + 1

    def _grid(self) -> Grid | None:
        if self.run.has_fixed_map:
            return given_map.load(self.run)
        return self._raw_map.grid() if self._raw_map else None

    def _rule_out(self, request: BehaviorRequest) -> Outcome | None:
        if not (grid := self._grid()):
            return None
        footprint = Footprint(self.settings.robot)
        site, robot, grows = self._site.site, self._site.robot, self.run.map_grows(self._maps)
        return rule_out(request, grid, site, robot, footprint, map_grows=grows)

    def _on_goal(self, message: Any) -> Steps[None]:
        try:
            if problem := self._nav2.problem():
                raise RefusedError(ErrorCode.CONFLICT, problem)
            [(x, y, yaw)] = (yield from self._frames.in_map([message])).tolist()
            with refusing_invalid():
                fields = {"kind": "goto", "x": x, "y": y, "yaw": yaw}
                self._enqueue(MissionRequest.model_validate(fields), "rviz")
        except (RefusedError, GoalError) as error:
            self.warn(f"goal_pose refused: {error}")

    def _on_report(self, message: Any) -> None:
        self._readiness.on_explore(message.problem, time.monotonic())
        self._actions.report = message
        if message.dock:
            self._core.charging.way_back = WayBack(message.dock, message.dock_m, message.dock_s)
        if not message.id:
            return
        self._tick()
        if message.id == EXPLORE_FRONTIER:  # `explore` opens it by reporting on it
            # Arming alone must not start a real robot.
            self.queue.open_frontier(paused=self.run.source == "robot")
        report = MissionProgress.model_validate(message, from_attributes=True)
        report = self._core.work.on_report(message.id, report, time.time_ns())
        missed = dict(zip(message.missed, message.missed_codes, strict=False))
        self.queue.on_report(message.id, report, missed)

    def _on_pose(self, decoded: tuple[cdr.StampedPose, bytes]) -> None:
        pose, nav2 = decoded[0].pose, self._nav2
        self._poses.on_pose(pose)
        has_rival = bool(nav2.rival) or "amcl" in nav2.other_nodes
        self._services.on_pose(pose, decoded[1], has_rival=has_rival)
        self._site.robot = self._poses.pose
        if self._site.robot:
            self._site.set_default_home(self._site.robot)

    def _on_lost(self, message: Any) -> None:
        self._poses.on_flag(lost=message.data)
        self._services.is_lost = message.data
        self._tick()

    def _on_keyframes(self, message: Any) -> None:
        self._site.follow(np.array(message.poses).reshape(-1, 3))

    def _on_timer(self) -> None:
        charging, battery = self._core.charging, self._battery
        is_new, self._readings = battery.count != self._readings, battery.count
        if is_new and self.run.source != "player" and (reading := battery.latest()):
            was_low = charging.is_low
            charging.on_reading(reading)
            if charging.is_low and not was_low:
                self.warn(LOW_BATTERY)
        elif battery.is_stale:
            charging.on_silence()
        self._tick()

    def _tick(self) -> None:
        now_ns, before_ns = self.now_ns(), self._ticked_ns
        self._ticked_ns = now_ns
        elapsed_s = min(max(now_ns - before_ns, 0) / NS_PER_S, MAX_TICK_S) if before_ns else 0
        arming, at_rest = self._arming.read(), self._is_at_rest()
        self._core.tick(
            elapsed_s, arming, time.monotonic_ns(), at_rest=at_rest, unix_ns=time.time_ns()
        )
        self._readiness.is_parked = self._core.conditions.is_parked_by_command
        self._work_on(elapsed_s)
        self._publish_site()

    def _work_on(self, elapsed_s: float) -> None:
        work, pose = self._core.work, self._poses.pose
        work.tick(self._devices.moment(elapsed_s, pose, needs_odometry=work.needs_odometry))

    def _publish_site(self) -> None:
        if (site := self._site.site) is not self._published_site:
            self._published_site = site
            self._sites.publish(String(data=site.unanchored().model_dump_json()))

    def _is_at_rest(self) -> bool:
        """Subscribes to odometry, a busy topic, only while a mission waits to end."""
        stopping = next((entry.id for entry in self.queue.missions[:1] if entry.stopping), None)
        if self._rest and self._rest[0] != stopping:
            self._rest[2].close()
            self._rest = None
        if stopping and not self._rest:
            monitor = RestMonitor()
            subscription = OdometrySubscription(self, lambda o: monitor.update(o, self.now_ns()))
            self._rest = stopping, monitor, subscription
        return bool(self._rest and self._rest[1].at_rest)

    def _publish_mission(self, entry: StoredMission) -> None:
        """Publish a change. The last message is always the mission that has the robot."""
        self._missions.publish(convert_missions.mission(entry))
        for head in self.queue.missions[:1]:
            if head.id != entry.id:
                self._missions.publish(convert_missions.mission(head))
        if not entry.stopping and self._logged.get(entry.id) != str(entry):
            (self.warn if entry.status == "failed" else self.log_info)(str(entry))
        self._logged[entry.id] = str(entry)
        if not entry.is_open:
            del self._logged[entry.id]
        if not self.queue.missions and not self.run.outcome():
            with suppress(RefusedError):
                frontier = self._store.find(EXPLORE_FRONTIER)
                succeeded = frontier.status == "completed"
                self.run.save_outcome(RunOutcome(succeeded=succeeded, summary=str(frontier)))
