"""The `drive` node: the stack's only source of motion.

Reads `cmd_vel_request`, `cmd_vel_teleop`, `cmd_vel_operator`, `hazard`, `scan`, `odom`, `pose`,
`lost`, `mission` and `model_alarm`. Writes `cmd_vel`, `drive_status` and the ledger. Serves `arm`
and `stop`. `hazard` and `stop` have a thread of their own.
"""

import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from qualia.msg import DriveStatus

from qualia_braid.belief.arena import Arena, BeliefClock
from qualia_core.geometry.pose import NS_PER_MS, NS_PER_S, Velocity
from qualia_core.sensors.readings import Odometry, RawScan, Reading
from qualia_core.state.flags import ArmSwitch
from qualia_core.state.run import Run
from qualia_core.state.site import SiteWatcher
from qualia_core.storage.shared_memory import attach
from qualia_ros import convert, topics
from qualia_ros.base_node import StackNode
from qualia_ros.cmd_vel import CmdVelPublisher
from qualia_ros.hazard_subscriber import HazardSubscriber
from qualia_ros.sensor_subscriber import SensorSubscriber
from qualia_ros.tf_listener import TfListener
from qualia_runners.safety import restart_state
from qualia_runners.safety.command_output import CommandOutput
from qualia_runners.safety.drive_loop import PERIOD_NS, DriveLoop
from qualia_runners.safety.guard import Decision
from qualia_runners.safety.keep_out import KeepOut
from qualia_runners.safety.mission_hold import MissionHold
from qualia_runners.safety.reasons import GuardReason

STATUS_S, IDLE_STATUS_S = 0.09, 1.0
SIDEWAYS_MPS, SIDEWAYS_S = 0.01, 2.0
ORDINARY_REASONS = (None, GuardReason.OBSTACLE, GuardReason.DISARMED)


class DriveNode(StackNode):
    follows_clock = True

    def __init__(self, name: str, run: Run) -> None:
        super().__init__(name, run)
        self._arena = Arena(attach(run.shm_name))
        self._belief = BeliefClock(self._arena, time.monotonic_ns())
        self._switches = ArmSwitch(run)
        self._last_halt_ns = self._switches.read().last_halt_ns
        self._loop = DriveLoop(self.settings, self._carry_out)
        self._guard = guard = self._loop.guard
        self._base = CmdVelPublisher(self)
        self._output = CommandOutput(self._arena, self._base, time.monotonic_ns)
        self._hold = MissionHold()
        self._statuses = self.publisher(topics.DRIVE_STATUS)
        self._control_mission = self.caller(topics.CONTROL_MISSION)
        self._told: tuple[object, ...] = ()
        self._told_s = self._sideways_s = -math.inf
        self._ticked_ns = 0
        self._page_wish = Velocity()
        self._lost = self._hazard = self._has_odometry = False

        urgent = self.side_node("stop")
        urgent.serve(topics.STOP, self._stop)
        self._hazards = HazardSubscriber(self, self._on_hazard, urgent)
        self._localization = None if "pose" in run.nodes else TfListener(self)
        self._feed = SensorSubscriber(
            self, on_odometry=self._on_odometry, at_once=(self._loop.synchronizer, self._on_reading)
        )
        self.subscribe(topics.CMD_VEL_REQUEST, self._on_request)
        self.subscribe_to_either_twist(topics.TELEOP, lambda _, message: self._on_teleop(message))
        self.subscribe(topics.OPERATOR, self._on_operator)
        self.subscribe(topics.MODEL_ALARM, lambda alarm: guard.alarm(alarm.data, self.now_ns()))
        self.subscribe(replace(topics.POSE, depth=1), self._on_pose)
        self.subscribe(topics.LOST, self._on_lost)
        self.subscribe(topics.MISSION, self._on_mission)
        self.serve(topics.ARM, self._arm)

        # Many zones take long to read, and the guard must not wait for that.
        self._site, self._reader = SiteWatcher(run.site_path), ThreadPoolExecutor(1)
        self._reading: Future[None] = self._reader.submit(self._read_zones)
        self._reading.result()
        self.every(0.25, self._poll)

    def problem(self) -> str:
        if self.run.source == "player":
            return ""
        reason = "" if (reported := self._reported()).code in ORDINARY_REASONS else reported.reason
        return self._feed.problem() or self._base.problem() or reason

    def step(self) -> None:
        """Ticks follow the control clock, and go on in real time if a simulated one is slower."""
        wait_ns = self._ticked_ns + PERIOD_NS - time.monotonic_ns()
        if not self.settings.ros.use_sim_time:
            wait_ns = self._loop.due_ns - self.now_ns()
        if wait_ns <= 0 or self.now_ns() >= self._loop.due_ns:
            self._tick()
            wait_ns = 0
        self.spin_once(wait_ns / NS_PER_S)

    def halt(self) -> None:
        if self._loop.decision.velocity is not None:
            self._loop.decision = Decision(Velocity(), GuardReason.SHUTTING_DOWN, teleop=False)
            self._carry_out(self._loop.decision)

    def _tick(self) -> None:
        self._ticked_ns, guard = time.monotonic_ns(), self._guard
        self._ignoring_disk_errors(self._hazards.read_flag)
        self._output.catch_up()
        self._read_switches()
        if self._localization and (heard := self._localization.listener.latest(self.now_ns())):
            guard.on_localization(heard.map_from_odom, heard.heard_ns or self.now_ns())
        guard.has_base = self._base.connected or self._base.is_forced
        if self._output.moving:
            guard.resend_zeros()
        self._loop.belief_lag_ms = self._belief.age_ns(self._ticked_ns) / NS_PER_MS
        self._loop.tick(self.now_ns())
        if guard.fault and guard.armed:  # latched, so that a restart cannot lift it
            self.warn(guard.fault)
            self._latch_stop(guard.fault)
        self.health_tracker.produced()

    def _read_switches(self) -> None:
        guard = self._guard
        switches = self._switches.read()
        if switches.last_halt_ns != self._last_halt_ns:
            self._last_halt_ns, guard.armed = switches.last_halt_ns, False
            self._hold.halt()
            guard.request(Velocity(), self.now_ns())
        guard.stopped, guard.armed = bool(switches.stop), switches.may_move

    def _on_reading(self, reading: Reading) -> None:
        if now_ns := self.now_ns():  # zero until `/clock` has come
            self._loop.on_reading(reading, now_ns, self.stamp_ns())
        elif not isinstance(reading, RawScan | Odometry):
            self._loop.synchronizer.add(reading)
        if isinstance(reading, RawScan):
            restart_state.store(self._guard.surroundings, self._arena)

    def _on_odometry(self, odometry: Odometry) -> None:
        self._base.on_odometry(odometry)
        if self._localization:
            self._localization.on_odometry(odometry)
        if not self._has_odometry:
            self._has_odometry = True
            restart_state.restore(self._guard.surroundings, self._arena)
            if "pose" in self.run.nodes:
                self._guard.expect_pose(self.now_ns())

    def _on_hazard(self, active: bool) -> None:
        """Only its onset sends zero, so that an operator can back off while it lasts."""
        onset, self._hazard = active and not self._hazard, active
        tell = self._output.halt if onset else self._output.defer
        tell(lambda: self._guard.hazard(active, self.now_ns()))

    def _on_request(self, message: Any) -> None:
        wish = Velocity() if self._hold.held else self._velocity_from(message)
        self._guard.request(wish, self.now_ns())

    def _on_teleop(self, message: Any) -> None:
        wish = self._velocity_from(message)
        if wish != Velocity() or self._page_wish == Velocity():  # an idle gamepad gives way
            self._guard.teleop(wish, self.now_ns())
            self._page_wish = Velocity()

    def _on_operator(self, message: Any) -> None:
        self._page_wish = self._velocity_from(message)
        self._guard.teleop(self._page_wish, self.now_ns())

    def _velocity_from(self, message: Any) -> Velocity:
        if abs(getattr(message, "twist", message).linear.y) > SIDEWAYS_MPS:
            if time.monotonic() - self._sideways_s > SIDEWAYS_S:
                self.warn(GuardReason.SIDEWAYS_IGNORED.value)
            self._sideways_s = time.monotonic()
        return convert.velocity_from(message)

    def _on_pose(self, message: Any) -> None:
        stamp_ns = convert.stamp_ns(message.header.stamp) + self._loop.synchronizer.clock_offset_ns
        pose = convert.pose_from(message.pose.pose)
        self._guard.on_pose(stamp_ns, pose, self.now_ns(), lost=self._lost)

    def _on_lost(self, message: Any) -> None:
        self._lost = message.data
        self._guard.on_lost(self.now_ns(), lost=self._lost)

    def _on_mission(self, mission: Any) -> None:
        self._read_switches()  # the halt that a pause answers must be seen before it
        if mission.status != "queued":  # as a running one is while the robot is lost
            running = mission.status == "running" and not mission.stopping
            self._hold.on_mission(mission.id, running=running)

    def _arm(self, _request: Any, response: Any) -> Any:
        if self.run.source == "player":
            response.message = "a replay has no robot to arm"
            return response
        try:
            self._switches.arm()
            response.success = True
        except OSError as error:
            response.message = f"cannot store the arming: {error}"
        return response

    def _stop(self, _request: Any, response: Any) -> Any:
        response.success, response.message = True, self._latch_stop("the stop service was called")
        return response

    def _latch_stop(self, reason: str) -> str:
        """Latch in memory, send zero, and only then store. Returns a warning, if that failed."""
        self._switches.latch_stop(reason)
        self._output.halt(lambda: None)  # the next tick reads the latch
        try:
            self._switches.store_stop()
        except OSError as error:
            self.warn(warning := f"the stop cannot be stored, so it ends with this run: {error}")
            return warning
        return ""

    def _read_zones(self) -> None:
        if self._site.refresh():
            self._guard.keep_out = KeepOut(self._site.site)

    def _poll(self) -> None:
        if self._hold.taken_over:
            self._control_mission(
                id=self._hold.running, action="pause", reason="an operator took the wheel"
            )
        if (done := self._reading).done():
            self._reading = self._reader.submit(self._read_zones)
            done.result()

    def _reported(self) -> Decision:
        decision = self._loop.decision
        if not decision.code and time.monotonic() - self._sideways_s < SIDEWAYS_S:
            return replace(decision, code=GuardReason.SIDEWAYS_IGNORED)
        return decision

    def _carry_out(self, decision: Decision) -> None:
        self._output.send(decision.velocity)
        if decision.teleop:
            self._hold.take_over()
        velocity = decision.velocity or Velocity()
        reported = self._reported()
        gist = (
            reported.code,
            reported.detail,
            self._guard.armed,
            decision.teleop,
            velocity == Velocity(),
        )
        period_s = IDLE_STATUS_S if decision.velocity is None else STATUS_S
        if gist != self._told or time.monotonic() - self._told_s > period_s:
            self._told, self._told_s = gist, time.monotonic()
            status = DriveStatus(
                stamp=convert.stamp(self.stamp_ns()),
                linear_mps=float(velocity.linear_mps),
                angular_radps=float(velocity.angular_radps),
                reason=reported.reason,
                code=reported.code.name.lower() if reported.code else "",
                armed=self._guard.armed,
                teleop=decision.teleop,
            )
            self._statuses.publish(status)
