"""The `drive` node without ROS: the guard's loop, with the stop, arming and hazards around it."""

import time
from collections.abc import Callable
from typing import Protocol

from qualia_braid.belief.arena import Arena, BeliefClock
from qualia_core.geometry.pose import NS_PER_MS, REST
from qualia_core.sensors.readings import Odometry, RawScan, Reading
from qualia_core.state.flags import ArmSwitch
from qualia_core.state.run import Run
from qualia_runners.safety import restart_state
from qualia_runners.safety.command_mux import CommandMux
from qualia_runners.safety.command_output import Base, CommandOutput
from qualia_runners.safety.drive_loop import DriveLoop
from qualia_runners.safety.guard import NEVER_NS, Decision
from qualia_runners.safety.reasons import GuardReason
from qualia_runners.safety.status import StatusReporter


class DriveHost(Protocol):
    """The node. Its clock is read at each use, since reading the stop's file may block."""

    def now_ns(self) -> int: ...
    def stamp_ns(self) -> int: ...
    def warn(self, text: str) -> None: ...
    def publish_status(self, status: Decision, *, armed: bool) -> None: ...


class DriveCore:
    """`on_hazard` and `stop` may be called from another thread, while a decision is being made."""

    def __init__(
        self,
        run: Run,
        arena: Arena,
        base: Base,
        host: DriveHost,
        steady_ns: Callable[[], int] = time.monotonic_ns,
    ) -> None:
        self._run, self._arena, self._host, self._steady_ns = run, arena, host, steady_ns
        self._belief = BeliefClock(arena, steady_ns())
        self.switch = ArmSwitch(run)
        self.arm_state = self.switch.read()
        self.loop = DriveLoop(run.settings, self._send)
        self.guard = self.loop.guard
        if run.settings.robot.hazard_timeout_s and run.source == "robot":
            self.guard.hazard_heard_ns = NEVER_NS
        self.commands = CommandMux(self.guard)
        self.status = StatusReporter()
        self._output = CommandOutput(arena, base, steady_ns)
        self._hazard = self._has_odometry = False

    def tick(self) -> None:
        self._output.run_deferred()
        self.read_switch()
        if self._output.moving:
            self.guard.resend_zeros()
        self.loop.belief_lag_ms = self._belief.age_ns(self._steady_ns()) / NS_PER_MS
        self.loop.tick(self._host.now_ns())
        if self.guard.fault and self.guard.armed:  # latched, so that a restart cannot clear it
            self._host.warn(self.guard.fault)
            self.stop(self.guard.fault)

    def on_reading(self, reading: Reading) -> None:
        if now_ns := self._host.now_ns():  # zero until `/clock` has come
            self.loop.on_reading(reading, now_ns, self._host.stamp_ns())
        elif not isinstance(reading, RawScan | Odometry):
            self.loop.pipeline.add(reading)
        if isinstance(reading, RawScan):
            restart_state.store(self.guard.perception, self._arena)
        elif not self._has_odometry and self.loop.pipeline.odometry:
            self._has_odometry = True
            restart_state.restore(self.guard.perception, self._arena)
            if "pose" in self._run.nodes:
                self.guard.expect_pose(self._host.now_ns())

    def on_hazard(self, active: bool) -> None:
        """Only its onset sends zero, so that an operator can back off while it lasts."""
        onset, self._hazard = active and not self._hazard, active
        submit = self._output.halt if onset else self._output.defer
        submit(lambda: self.guard.hazard(active, self._host.now_ns()))

    def on_hazard_heard(self) -> None:
        """For each message, whatever it says. Any thread may call it."""
        if self.guard.hazard_heard_ns is not None:
            self.guard.hazard_heard_ns = self._host.now_ns()

    def on_mission(
        self, mission_id: str, status: str, *, stopping: bool, seeking: bool = False
    ) -> None:
        self.read_switch()  # the halt that caused a pause must be applied before the pause
        hold = self.commands.hold
        if seeking or status != "queued":  # as a running one is while the robot is lost
            hold.on_mission(mission_id, running=seeking or (status == "running" and not stopping))
        if hold.running in ("", mission_id):
            self.guard.seeking = seeking

    def stop(self, reason: str) -> str:
        """Latch in memory, send zero, and only then store. Returns a warning, if storing failed."""
        self.switch.latch_stop(reason)
        self._output.halt(lambda: None)  # the next tick reads the latch
        try:
            self.switch.store_stop()
        except OSError as error:
            warning = f"the stop cannot be stored, so it ends with this run: {error}"
            self._host.warn(warning)
            return warning
        return ""

    def shut_down(self) -> None:
        if self.loop.decision.velocity is not None:
            self.loop.decision = Decision(REST, GuardReason.SHUTTING_DOWN, teleop=False)
            self._send(self.loop.decision)

    def read_switch(self) -> None:
        """A stop or a disarm takes effect even if the robot was armed again since the last read."""
        guard, state = self.guard, self.switch.read()
        before, self.arm_state = self.arm_state, state
        if state.last_halt_ns != before.last_halt_ns:
            guard.armed = False
            self.commands.hold.halt()
            guard.request(REST, self._host.now_ns())
        guard.stopped, guard.armed = bool(state.stop), state.may_move

    def _send(self, decision: Decision) -> None:
        self._output.send(decision.velocity)
        if decision.teleop:
            self.commands.hold.take_over()
        if status := self.status.due(decision, self._steady_ns(), armed=self.guard.armed):
            self._host.publish_status(status, armed=self.guard.armed)
