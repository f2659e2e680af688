"""The `mission_broker` node.

Reads `mission_report`, `goal_pose`, `pose`, `lost`, `map`, `keyframe_poses`, `battery_state` and,
while a mission is stopping, `odom`. Writes `mission`, `site` and each `site.json`, and reports to
the braid. Serves `submit_mission`, `control_mission` and `edit_site`.
"""

import math
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from std_msgs.msg import String

from qualia_braid.strand import Strand
from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import NS_PER_S, Pose2
from qualia_core.missions import MissionProgress, MissionRequest, Outcome, refusing_invalid
from qualia_core.sensors.from_messages import odometry_from
from qualia_core.state import flags
from qualia_core.state.run import EXPLORE_FRONTIER, Run, RunOutcome
from qualia_core.state.site import Site
from qualia_core.state.site_edits import write_through
from qualia_ros import cdr, convert, convert_missions, topics
from qualia_ros.base_node import StackNode
from qualia_ros.topics import Service
from qualia_runners.missions.battery import BatteryPolicy
from qualia_runners.missions.behaviors.base import BehaviorRequest
from qualia_runners.missions.kinds import MissionKinds
from qualia_runners.missions.monitors import SILENT_S, PoseMonitor, RestMonitor
from qualia_runners.missions.queue import LOW_BATTERY, Conditions, MissionQueue
from qualia_runners.missions.reachability import rule_out
from qualia_runners.missions.site_editor import SiteEditor
from qualia_runners.missions.store import MissionStore, StoredMission

TICK_S, MAX_TICK_S = 0.1, 5.0


class BrokerNode(StackNode):
    follows_clock = True

    def __init__(self, name: str, run: Run) -> None:
        super().__init__(name, run)
        self._missions = self.publisher(topics.MISSION)
        self._strand = Strand(run.home.outbox(name), run.settings.agent.address, run.has_agent)
        self._store = MissionStore(run.home.missions, run.id, owner=True)
        self._site = SiteEditor(run.site_path, partial(write_through, run))
        self._switch = flags.ArmSwitch(run)
        self._raw_map: cdr.RawMap | None = None
        self._maps = 0
        self._kinds = MissionKinds(self.settings)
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
        if under_way:
            self._poses.expect_poses()
        if own_pose and not run.map_path:
            self._site.set_default_home(Pose2())
        self._queue = MissionQueue(self._store, self._strand.report, self._conditions(0))
        self._queue.rule_out = self._rule_out
        flag, replay = run.folder / "battery_low", run.source == "player"
        self._battery = BatteryPolicy(self.settings.battery, self._queue, flag, replay=replay)
        self._queue.on_change = self._publish_mission
        self._tick()
        for entry in self._queue.missions[:1] or self._store.recent(1):
            self._publish_mission(entry)

        self.subscribe(topics.MISSION_REPORT, self._on_report)
        self.subscribe(topics.GOAL_POSE, self._on_goal)
        self.subscribe_decoded(topics.POSE, cdr.pose, self._on_pose)
        self.subscribe(topics.LOST, self._on_lost)
        self.subscribe_decoded(topics.MAP, cdr.occupancy_grid, self._on_map)
        self.subscribe(topics.KEYFRAME_POSES, self._on_keyframes)
        self.subscribe(topics.BATTERY, self._on_battery)
        self._serve(topics.SUBMIT_MISSION, self._submit)
        self._serve(topics.CONTROL_MISSION, self._control)
        self._serve(topics.EDIT_SITE, self._edit)
        self.every(TICK_S, self._tick)
        self._sites = self.publisher(topics.SITE)
        self._published_site: Site | None = None
        self.every(1.0, self._publish_site)

    def problem(self) -> str:
        return self._strand.problem or (LOW_BATTERY if self._queue.battery_low else "")

    def finish(self) -> None:
        if self.run.is_ending():  # restarted alone, the broker resumes instead
            self._queue.end_run()
        self._strand.close()
        self._store.close()

    def _serve(self, service: Service, handle: Callable[[Any, Any], None]) -> None:
        def respond(request: Any, response: Any) -> Any:
            try:
                if 0 < request.expires_ns < time.monotonic_ns():
                    raise RefusedError(ErrorCode.EXPIRED, "the request has expired")
                with refusing_invalid():
                    handle(request, response)
                code, text = None, ""
            except RefusedError as error:
                code, text = error.code, str(error)
            except (OSError, sqlite3.OperationalError) as error:
                code, text = ErrorCode.UNAVAILABLE, f"cannot store that: {error}"
            response.code, response.error = convert_missions.SERVICE_CODES[code], text
            return response

        self.serve(service, respond)

    def _submit(self, request: Any, response: Any) -> None:
        order, key = convert_missions.order_from(request.order), request.idempotency_key or None
        entry = self._enqueue(order, key, interactive=request.interactive)
        response.mission = convert_missions.mission(entry)

    def _control(self, request: Any, response: Any) -> None:
        self._tick()  # a stop that came first must show as a pause, even if this resumes
        entry = self._queue.control(request.id, request.action, request.reason)
        response.mission = convert_missions.mission(entry)

    def _edit(self, request: Any, response: Any) -> None:
        response.warnings = self._site.edit(request.kind, request.name, request.json)
        for warning in response.warnings:
            self.warn(warning)

    def _enqueue(
        self, order: MissionRequest, key: str | None = None, *, interactive: bool = True
    ) -> StoredMission:
        request = self._kinds.validate(order)
        if self.run.source == "player":
            raise RefusedError(ErrorCode.CONFLICT, "a replay takes no missions")
        self._tick()
        return self._queue.submit(request, self._site.site, key, interactive=interactive)

    def _on_map(self, raw: cdr.RawMap | None) -> None:
        self._raw_map, self._maps = raw, self._maps + 1

    def _rule_out(self, request: BehaviorRequest) -> Outcome | None:
        if not self._raw_map:
            return None
        grid, footprint = self._raw_map.grid(), Footprint(self.settings.robot)
        site, robot, grows = self._site.site, self._site.robot, self.run.map_grows(self._maps)
        return rule_out(request, grid, site, robot, footprint, map_grows=grows)

    def _on_goal(self, message: Any) -> None:
        frame = self.settings.ros.map_frame
        try:
            if message.header.frame_id.lstrip("/") not in (frame, ""):
                raise RefusedError(ErrorCode.INVALID, f"it must be in the {frame} frame")
            goal = convert.pose_from(message.pose)
            with refusing_invalid():
                self._enqueue(MissionRequest(kind="goto", **goal._asdict()))
        except RefusedError as error:
            self.warn(f"goal_pose refused: {error}")

    def _on_report(self, message: Any) -> None:
        self._tick()
        if message.id == EXPLORE_FRONTIER:  # `explore` opens it by reporting on it
            # Arming alone must not start a real robot.
            self._queue.open_frontier(paused=self.run.source == "robot")
        report = MissionProgress.model_validate(message, from_attributes=True)
        self._queue.on_report(message.id, report)

    def _on_pose(self, stamped: cdr.StampedPose) -> None:
        self._poses.on_pose(stamped.pose)
        self._site.robot = self._poses.pose
        if self._site.robot:
            self._site.set_default_home(self._site.robot)

    def _on_lost(self, message: Any) -> None:
        self._poses.on_flag(lost=message.data)
        self._tick()

    def _on_keyframes(self, message: Any) -> None:
        self._site.follow(np.array(message.poses).reshape(-1, 3))

    def _on_battery(self, message: Any) -> None:
        self._tick()
        was_low, site, robot = self._queue.battery_low, self._site.site, self._site.robot
        charging = message.power_supply_status == message.POWER_SUPPLY_STATUS_CHARGING
        self._battery.on_reading(
            message.percentage, message.voltage, site, robot, charging=charging
        )
        if self._queue.battery_low and not was_low:
            self.warn(LOW_BATTERY)

    def _tick(self) -> None:
        now_ns, before_ns = self.now_ns(), self._ticked_ns
        self._ticked_ns = now_ns
        elapsed_s = min(max(now_ns - before_ns, 0) / NS_PER_S, MAX_TICK_S) if before_ns else 0
        self._queue.tick(elapsed_s, self._conditions(elapsed_s, at_rest=self._is_at_rest()))
        self._site.robot = self._poses.pose

    def _conditions(self, elapsed_s: float, *, at_rest: bool = False) -> Conditions:
        switch = self._switch.read()
        return Conditions(
            armed=switch.may_move,
            lost=self._poses.is_lost_after(elapsed_s),
            at_rest=at_rest,
            relocalizing=self._poses.is_relocalizing,
            last_halt_ns=switch.last_halt_ns,
            steady_ns=time.monotonic_ns(),
        )

    def _publish_site(self) -> None:
        if (site := self._site.site) is not self._published_site:
            self._published_site = site
            self._sites.publish(String(data=site.unanchored().model_dump_json()))

    def _is_at_rest(self) -> bool:
        """Subscribes to odometry, a busy topic, only while a mission waits to end."""
        stopping = next((entry.id for entry in self._queue.missions[:1] if entry.stopping), None)
        if self._rest and self._rest[0] != stopping:
            self.ros.destroy_subscription(self._rest[2])
            self._rest = None
        if stopping and not self._rest:
            monitor = RestMonitor()
            subscription = self.subscribe(
                topics.ODOM, lambda m: monitor.update(odometry_from(m), self.now_ns())
            )
            self._rest = stopping, monitor, subscription
        return bool(self._rest and self._rest[1].at_rest)

    def _publish_mission(self, entry: StoredMission) -> None:
        """Publish a change. The last message is always the mission that has the robot."""
        self._missions.publish(convert_missions.mission(entry))
        for head in self._queue.missions[:1]:
            if head.id != entry.id:
                self._missions.publish(convert_missions.mission(head))
        if not entry.stopping and self._logged.get(entry.id) != str(entry):
            self.log_info(str(entry))
        self._logged[entry.id] = str(entry)
        if not entry.is_open:
            del self._logged[entry.id]
        if not self._queue.missions and not self.run.outcome():
            with suppress(RefusedError):
                frontier = self._store.find(EXPLORE_FRONTIER)
                succeeded = frontier.status == "completed"
                self.run.save_outcome(RunOutcome(succeeded=succeeded, summary=str(frontier)))
