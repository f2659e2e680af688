"""The stack's cores, publishing what their nodes would. A node can be held up, or killed."""

import json
from collections import deque
from dataclasses import replace

import numpy as np

from benchmarks.audit import tape
from qualia_core import __version__
from qualia_core.geometry.pose import NS_PER_MS, NS_PER_S, REST
from qualia_core.sensors.readings import Odometry, RawScan, Transform
from qualia_core.state.flags import ArmState
from qualia_ros import topics
from qualia_ros.health import HEARTBEAT_S
from qualia_runners.safety.status import StatusReporter
from qualia_sim.closed_loop import ClosedLoop
from qualia_sim.stack import SimulatedStack
from qualia_sim.world import TICK_NS

NODES = ("pose", "map", "belief", "explore", "drive", "mission_broker", "recorder", "agent")
HEARTBEAT_TICKS = round(HEARTBEAT_S * NS_PER_S / TICK_NS)
STALE_POSE_NS, STALE_SCAN_NS = 3 * NS_PER_S, 1200 * NS_PER_MS  # as in the `explore` node


class _Loop(ClosedLoop):
    stack = None

    def step_drive(self):
        if self.stack.is_up("drive"):
            self._drive.belief_lag_ms = self.stack.belief_lag_ms
            super().step_drive()

    def send(self, decision):
        super().send(decision)
        self.stack.on_decision(decision)

    def deliver(self, reading):
        if self.stack and (reading := self.stack.on_reading(reading)) is None:
            return []
        return super().deliver(reading)


class RecordedStack(SimulatedStack):
    """Leaves sealed evidence in the home, once it is closed.

    `alter_reading` and `alter_estimate` may be replaced. The first may return None, to lose one.
    """

    loop_type = _Loop

    def __init__(self, world, settings, home, map_yaml, started_ns=None, **options):
        self.alter_reading = self.alter_estimate = lambda each: each
        self.down_until_ns, self.problems = {}, {}
        self.pids = {name: 100 + number for number, name in enumerate(NODES)}
        self.pose_delay_ns, self.belief_lag_ms = 0, 0.0
        self._status, self._backlog, self._scans = StatusReporter(), deque(), []
        self._estimate = self._lost = self._path = self._site = None
        self._placed_ns = self._scanned_ns = 0
        super().__init__(world, settings, home, map_yaml, **options)
        if started_ns:
            self.run = self.run.model_copy(update={"started_unix_ns": started_ns})
        self.loop.stack, self.tape = self, tape.Tape(self.run, world)
        about = {"version": __version__, "run": self.run.model_dump(mode="json")}
        self.tape.publish(topics.RUN_INFO, data=json.dumps(about))
        for mount in world.mounts:
            self.tape.publish_reading(topics.TF_STATIC, mount)
        self.record_map(self.grid)

    def record_map(self, grid):
        height, width = grid.cells.shape
        info = {"resolution": grid.resolution_m, "width": width, "height": height}
        info["origin"] = tape.pose(*grid.origin)
        self.tape.publish(topics.MAP, header=tape.header(0), info=info, data=grid.cells)

    def is_up(self, node):
        return self.world.now_ns >= self.down_until_ns.get(node, 0)

    def hold_up(self, node, duration_s, *, restarts=False):
        """A restart gives it a new process id, though its core keeps its state."""
        self.down_until_ns[node] = self.world.now_ns + duration_s * NS_PER_S
        if restarts:
            self.pids[node] += 100

    def stop(self, reason):
        super().stop(reason)
        self.tape.publish(topics.ARM_STATE, stopped=True, stop_reason=reason)

    def disarm(self):
        self.arming, self.loop.guard.armed = ArmState(False, None, self.world.now_ns), False

    def close(self):
        self.tape.is_recording = True
        self.queue.end_run()
        self.tape.close()
        self.pose_core.close()
        self.store.close()

    def tick(self):
        now_ns = self.world.now_ns
        self.tape.is_recording = self.is_up("recorder") and self.is_up("disk")
        self.belief_lag_ms = 0 if self.is_up("belief") else self.belief_lag_ms + TICK_NS / NS_PER_MS
        if self._site is not self.site.site:
            self._site = self.site.site
            self.tape.publish(topics.SITE, data=self._site.model_dump_json())
        super().tick()
        if now_ns - self._scanned_ns > STALE_SCAN_NS and self.is_up("explore"):
            self._halt()
        for number, node in enumerate(NODES):
            if (now_ns // TICK_NS + number) % HEARTBEAT_TICKS == 0 and self.is_up(node):
                self._beat(node)

    def on_reading(self, reading):
        reading = self.alter_reading(reading)
        if isinstance(reading, Odometry):
            self.tape.publish_reading(topics.ODOM, reading)
            edge = Transform.planar(
                reading.stamp_ns, reading.frame, reading.child_frame, reading.pose
            )
            self.tape.publish_reading(topics.TF, edge)
        elif isinstance(reading, RawScan) and not reading.topic:
            self.tape.publish_reading(topics.SCAN, reading)
        return reading

    def on_decision(self, decision):
        now_ns, armed = self.world.now_ns, self.loop.guard.armed
        if decision.velocity is not None:
            self.tape.publish(topics.CMD_VEL, **tape.twist(decision.velocity))
        if status := self._status.due(decision, now_ns, armed=armed):
            self.tape.publish(
                topics.DRIVE_STATUS,
                stamp=tape.stamp(now_ns),
                **(status.velocity or REST)._asdict(),
                reason=status.reason,
                code=status.code and status.code.name.lower(),
                armed=armed,
                teleop=status.teleop,
            )

    def on_scan(self, observation):
        """`explore` goes on with the last `map → odom`, until that is stale."""
        now_ns = self._scanned_ns = self.world.now_ns
        if self.is_up("pose"):
            self._backlog.append((now_ns, self.alter_estimate(self.step_pose(observation))))
        while self._backlog and self._backlog[0][0] + self.pose_delay_ns <= now_ns:
            self.on_pose(self._backlog.popleft()[1])
        if self._estimate and self.is_up("explore"):
            if now_ns - self._placed_ns < STALE_POSE_NS:
                self.step_explore(observation, self._estimate)
            else:
                self.step_explore(observation, replace(self._estimate, lost=True))

    def on_pose(self, estimate):
        super().on_pose(estimate)
        if bool(estimate.lost) != self._lost:
            self._lost = bool(estimate.lost)
            self.tape.publish(topics.LOST, data=self._lost)
        if estimate.lost:
            self._estimate = self._estimate or estimate
            return
        self._estimate, self._placed_ns = estimate, self.world.now_ns
        covariance = np.zeros((6, 6))
        covariance[np.ix_((0, 1, 5), (0, 1, 5))] = estimate.covariance
        placed = {"pose": tape.pose(*estimate.map_from_base), "covariance": covariance}
        self.tape.publish(topics.POSE, header=tape.header(estimate.stamp_ns), pose=placed)

    def request(self, velocity):
        super().request(velocity)
        self.tape.publish(topics.CMD_VEL_REQUEST, **tape.twist(velocity))
        path = self.runner.path if self.runner.mission else None
        if path is not self._path:
            self._path, header = path, tape.header(self.world.now_ns)
            poses = np.column_stack((path.points, path.yaws)).tolist() if path else []
            steps = [{"header": header, "pose": tape.pose(*each)} for each in poses]
            self.tape.publish(topics.PLAN, header=header, poses=steps)

    def report_progress(self):
        if self.is_up("mission_broker"):
            super().report_progress()

    def step_broker(self, elapsed_s, battery):
        if self.is_up("mission_broker"):
            super().step_broker(elapsed_s, battery)

    def on_mission(self, entry):
        super().on_mission(entry)
        order = entry.order.model_dump()
        route = [order] if entry.kind == "goto" else order.get("waypoints", [])
        order = {"kind": entry.kind, "timeout_s": order["timeout_s"], "waypoints": route}
        order["json"] = entry.order.model_dump_json()
        fields = {k: v for k, v in entry if isinstance(v, str | int | float)}
        self.tape.publish(topics.MISSION, **fields, order=order)
        if not entry.is_open:
            self.tape.seal()

    def _halt(self):
        if self.runner.pause():
            self.request(REST)

    def _beat(self, node):
        problem = self.problems.get(node, "")
        if node == "drive":
            problem = self._status.problem(self.loop.decision, self.world.now_ns)
        values = {"status": "degraded" if problem else "ok", "pid": str(self.pids[node])}
        status = {"level": bool(problem), "name": f"qualia: {node}", "message": problem or "OK"}
        status["values"] = [{"key": key, "value": value} for key, value in values.items()]
        self.tape.publish(
            topics.DIAGNOSTICS, header=tape.header(self.world.now_ns, ""), status=[status]
        )
