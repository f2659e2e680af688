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
from pydantic import ValidationError
from rclpy.serialization import deserialize_message
from std_msgs.msg import String

from qualia_braid.strand import Strand
from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import NS_PER_S, Pose2
from qualia_core.missions import MissionProgress, MissionRequest
from qualia_core.sensors.from_messages import odometry_from
from qualia_core.state import flags
from qualia_core.state.run import EXPLORE_FRONTIER, Run, RunOutcome
from qualia_core.state.site import Site
from qualia_core.state.site_edits import write_through
from qualia_core.storage.files import explain, set_flag
from qualia_ros import convert, convert_missions, topics
from qualia_ros.base_node import StackNode
from qualia_ros.topics import Service, interface
from qualia_runners.missions.monitors import SILENT_S, BatteryMonitor, PoseMonitor, RestMonitor
from qualia_runners.missions.queue import Conditions, MissionQueue
from qualia_runners.missions.reachability import rule_out
from qualia_runners.missions.site_editor import SiteEditor
from qualia_runners.missions.store import MissionStore, StoredMission

TICK_S, MAX_TICK_S = 0.1, 5.0
AT_HOME_M = 0.3


class BrokerNode(StackNode):
    follows_clock = True

    def __init__(self, name: str, run: Run) -> None:
        super().__init__(name, run)
        self._missions = self.publisher(topics.MISSION)
        self._strand = Strand(run.home.outbox(name), run.settings.agent.address, run.has_agent)
        self._book = MissionStore(run.home.missions, run.id, owner=True)
        self._keeper = SiteEditor(run.site_path, partial(write_through, run))
        self._switchboard = flags.ArmSwitch(run)
        self._raw_map: bytes | None = None
        self._low_flag = run.folder / "battery_low"
        self._battery = BatteryMonitor(self.settings.battery, is_low=self._low_flag.exists())
        self._rest: tuple[str, RestMonitor, Any] | None = None
        self._ticked_ns = 0
        self._said: dict[str, str] = {}

        own_pose = "pose" in run.nodes
        # On a saved map the robot is lost until `pose` says otherwise, unless it is under way.
        under_way = any(
            entry.status == "running" for entry in self._book.open_ones() if entry.run_id == run.id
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
            self._keeper.settle(Pose2())
        self._broker = MissionQueue(self._book, self._strand.report, self._conditions(0))
        self._broker.rule_out = self._rule_out
        self._broker.battery_low = self._battery.is_low
        self._broker.on_change = self._announce
        self._tick()
        for entry in self._broker.queue[:1] or self._book.recent(1):
            self._announce(entry)

        self.subscribe(topics.MISSION_REPORT, self._hear)
        self.subscribe(topics.GOAL_POSE, self._on_goal)
        self.subscribe(topics.POSE, self._on_pose)
        self.subscribe(topics.LOST, self._on_lost)
        self.subscribe(topics.MAP, partial(setattr, self, "_raw_map"), raw=True)
        self.subscribe(topics.KEYFRAME_POSES, self._on_keyframes)
        self.subscribe(topics.BATTERY, self._on_battery)
        self._serve(topics.SUBMIT_MISSION, self._submit)
        self._serve(topics.CONTROL_MISSION, self._control)
        self._serve(topics.EDIT_SITE, self._edit)
        self.every(TICK_S, self._tick)
        self._sites = self.publisher(topics.SITE)
        self._shown_site: Site | None = None
        self.every(1.0, self._show_site)

    def problem(self) -> str:
        return self._strand.problem or ("the battery is low" if self._battery.is_low else "")

    def finish(self) -> None:
        if self.run.is_ending():  # restarted alone, the broker resumes instead
            self._broker.end_run()
        self._strand.close()
        self._book.close()

    def _serve(self, service: Service, handle: Callable[[Any, Any], None]) -> None:
        def answer(request: Any, response: Any) -> Any:
            try:
                if 0 < request.expires_ns < time.monotonic_ns():
                    raise RefusedError(ErrorCode.EXPIRED, "the request has expired")
                handle(request, response)
                code, text = None, ""
            except ValidationError as error:
                code, text = ErrorCode.INVALID, explain(error)
            except RefusedError as error:
                code, text = error.code, str(error)
            except (OSError, sqlite3.OperationalError) as error:
                code, text = ErrorCode.UNAVAILABLE, f"cannot store that: {error}"
            response.code, response.error = convert_missions.SERVICE_CODES[code], text
            return response

        self.serve(service, answer)

    def _submit(self, request: Any, response: Any) -> None:
        order, key = convert_missions.order_from(request.order), request.idempotency_key or None
        entry = self._queue(order, key, interactive=request.interactive)
        response.mission = convert_missions.mission(entry)

    def _control(self, request: Any, response: Any) -> None:
        self._tick()  # a stop that came first must show as a pause, even if this resumes
        entry = self._broker.control(request.id, request.action, request.reason)
        response.mission = convert_missions.mission(entry)

    def _edit(self, request: Any, response: Any) -> None:
        response.warnings = self._keeper.edit(request.kind, request.name, request.json)
        for warning in response.warnings:
            self.warn(warning)

    def _queue(
        self, order: MissionRequest, key: str | None = None, *, interactive: bool = True
    ) -> StoredMission:
        if self.run.source == "player":
            raise RefusedError(ErrorCode.CONFLICT, "a replay takes no missions")
        self._tick()
        return self._broker.submit(order, self._keeper.site, key, interactive=interactive)

    def _rule_out(self, order: MissionRequest) -> str:
        if self._raw_map is None:
            return ""
        message = deserialize_message(self._raw_map, interface(topics.MAP.type_name))
        if not message.data:
            return ""
        grid, half_width_m = convert.grid_from(message), Footprint(self.settings.robot).half_width_m
        return rule_out(order, grid, self._keeper.site, self._keeper.robot, half_width_m)

    def _on_goal(self, message: Any) -> None:
        frame = self.settings.ros.map_frame
        try:
            if message.header.frame_id.lstrip("/") not in (frame, ""):
                raise RefusedError(ErrorCode.INVALID, f"it must be in the {frame} frame")
            self._queue(MissionRequest(kind="goto", **convert.pose_from(message.pose)._asdict()))
        except ValidationError as error:
            self.warn(f"goal_pose refused: {explain(error)}")
        except RefusedError as error:
            self.warn(f"goal_pose refused: {error}")

    def _hear(self, message: Any) -> None:
        self._tick()
        if message.id == EXPLORE_FRONTIER:  # `explore` opens it by reporting on it
            # Arming alone never sends a real robot off.
            self._broker.open_frontier(paused=self.run.source == "robot")
        report = MissionProgress(
            **{name: getattr(message, name) for name in MissionProgress.model_fields}
        )
        self._broker.on_report(message.id, report)

    def _on_pose(self, message: Any) -> None:
        self._poses.on_pose(convert.pose_from(message.pose.pose))
        self._keeper.robot = self._poses.pose
        if self._keeper.robot:
            self._keeper.settle(self._keeper.robot)

    def _on_lost(self, message: Any) -> None:
        self._poses.on_flag(lost=message.data)
        self._tick()

    def _on_keyframes(self, message: Any) -> None:
        self._keeper.follow(np.array(message.poses).reshape(-1, 3))

    def _on_battery(self, message: Any) -> None:
        was_low = self._battery.is_low
        self._battery.update(message.percentage, message.voltage)
        self._broker.battery_low = self._battery.is_low
        if self._battery.is_low and not was_low and self.run.source != "player":
            self._tick()
            self.warn("the battery is low")
            robot, home = self._keeper.robot, self._keeper.site.home
            at_home = robot and home and math.dist(robot[:2], (home.x, home.y)) < AT_HOME_M
            charging = message.power_supply_status == message.POWER_SUPPLY_STATUS_CHARGING
            if self._broker.queue or not (at_home or charging):
                self._broker.send_home()
        set_flag(self._low_flag, raised=self._battery.is_low)

    def _tick(self) -> None:
        now_ns, before_ns = self.now_ns(), self._ticked_ns
        self._ticked_ns = now_ns
        elapsed_s = min(max(now_ns - before_ns, 0) / NS_PER_S, MAX_TICK_S) if before_ns else 0
        self._broker.tick(elapsed_s, self._conditions(elapsed_s, at_rest=self._is_at_rest()))
        self._keeper.robot = self._poses.pose

    def _conditions(self, elapsed_s: float, *, at_rest: bool = False) -> Conditions:
        switches = self._switchboard.read()
        return Conditions(
            armed=switches.may_move,
            lost=self._poses.is_lost_after(elapsed_s),
            at_rest=at_rest,
            relocalising=self._poses.is_relocalising,
            last_halt_ns=switches.last_halt_ns,
            steady_ns=time.monotonic_ns(),
        )

    def _show_site(self) -> None:
        if (site := self._keeper.site) is not self._shown_site:
            self._shown_site = site
            self._sites.publish(String(data=site.released().model_dump_json()))

    def _is_at_rest(self) -> bool:
        """Listens to odometry, a busy topic, only while a mission waits to end."""
        stopping = next((entry.id for entry in self._broker.queue[:1] if entry.stopping), None)
        if self._rest and self._rest[0] != stopping:
            self.ros.destroy_subscription(self._rest[2])
            self._rest = None
        if stopping and not self._rest:
            watch = RestMonitor()
            listening = self.subscribe(
                topics.ODOM, lambda m: watch.update(odometry_from(m), self.now_ns())
            )
            self._rest = stopping, watch, listening
        return bool(self._rest and self._rest[1].at_rest)

    def _announce(self, entry: StoredMission) -> None:
        """Publish a change. The last word on the topic is always the mission that has the robot."""
        self._missions.publish(convert_missions.mission(entry))
        for head in self._broker.queue[:1]:
            if head.id != entry.id:
                self._missions.publish(convert_missions.mission(head))
        if not entry.stopping and self._said.get(entry.id) != str(entry):
            self.log_info(str(entry))
        self._said[entry.id] = str(entry)
        if not entry.is_open:
            del self._said[entry.id]
        if not self._broker.queue and not self.run.outcome():
            with suppress(RefusedError):
                frontier = self._book.find(EXPLORE_FRONTIER)
                succeeded = frontier.status == "completed"
                self.run.conclude(RunOutcome(succeeded=succeeded, summary=str(frontier)))
