"""Turns what the agent sees of the stack into River's entries: one for each change that matters."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from qualia_agent.river.entries import Entry, Tone
from qualia_agent.river.flapping import FlapLimiter
from qualia_agent.river.river import River
from qualia_agent.river.wording import sentence
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.missions import Mission
from qualia_core.state.flags import ArmState
from qualia_core.state.run import Run
from qualia_ros.health import NodeHealth
from qualia_runners.safety.reasons import GuardReason

_FAULTS = (
    GuardReason.LOOP_OVERRUN,
    GuardReason.NO_BASE,
    GuardReason.ODOM_STALE,
    GuardReason.SCAN_STALE,
    GuardReason.ODOM_LATE,
    GuardReason.SCAN_LATE,
    GuardReason.SENSOR_FAULT,
    GuardReason.SOURCE_FAULT,
    GuardReason.SCAN_INVALID,
    GuardReason.HAZARD_SILENT,
    GuardReason.NO_RETURNS,
    GuardReason.ODOM_COMMAND_MISMATCH,
    GuardReason.CANNOT_SPIN,
    GuardReason.ODOM_SCAN_MISMATCH,
    GuardReason.ZONES_UNPLACED,
    GuardReason.LOST_AMONG_ZONES,
    GuardReason.INSIDE_ZONE,
    GuardReason.LOST,
)
FAULT_CODES = frozenset(reason.name.lower() for reason in _FAULTS)
"""They hold the robot still. An obstacle, a slow-down or the lack of a request is routine."""
HELD_S = 3.0  # a shorter fault only delays a robot that is at rest, as when the stack starts
HAZARD_CODES = frozenset(r.name.lower() for r in (GuardReason.HAZARD, GuardReason.SLOWED_HAZARD))


class Now(NamedTuple):
    unix_ns: int
    steady_s: float


class GuardOutput(NamedTuple):
    code: str = ""
    reason: str = ""
    is_moving: bool = False
    teleop: bool = False


class Observer:
    """It goes on from River's last row on each topic, so a restarted agent repeats nothing."""

    def __init__(
        self, run: Run, river: River, now: Callable[[], Now], mission: Callable[[], Mission | None]
    ) -> None:
        """`mission` gives the one that has the robot."""
        self._run, self._river, self._now, self._mission = run, river, now, mission
        self._limiter, self._kinds = FlapLimiter(), dict[str, str]()
        self._guard, self._halt = GuardOutput(), ""
        self._held_since_s: float | None = None
        self._restarts: dict[str, int] = {}
        self._seen_up: set[str] = set()
        last = river.last_keyed("run/")
        was_cut = last is not None and last[0] != run.id and last[1] == "run_started"
        detail = "The run before it left no record of a shutdown" if was_cut else ""
        started = Entry(run.id, run.started_unix_ns, "run_started", "idle", "The stack started")
        river.add_past(replace(started, detail=detail, key=f"run/{run.id}/started"))

    def on_arming(self, state: ArmState) -> None:
        """A run's first state is news only if it is a stop."""
        if stop := state.stop:
            is_older = stop.stopped_at.timestamp() < self._run.started_unix_ns // NS_PER_S
            title = "Still stopped, from before this run" if is_older else "Stopped"
            self._change("arming", "stopped", "bad", title, self._during(stop.reason))
        elif not self._last_kind("arming"):
            self._kinds["arming"] = "armed" if state.armed else "disarmed"
        elif state.armed:
            self._change("arming", "armed", "good", "Armed")
        else:
            self._change("arming", "disarmed", "warn", "Disarmed", self._during())

    def on_guard(self, output: GuardOutput) -> None:
        """A fault counts only while something wants to move: a docked lidar may well be off."""
        before, self._guard = self._guard, output
        is_held = output.code in FAULT_CODES and (output.teleop or self._is_driving())
        now_s, since_s = self._now().steady_s, self._held_since_s
        self._held_since_s = since_s = (now_s if since_s is None else since_s) if is_held else None
        is_wanted = before.is_moving or (since_s is not None and now_s - since_s >= HELD_S)
        if output.code in HAZARD_CODES:
            halt, reason = "hazard", "a bumper or cliff sensor reports a hazard"
        elif output.code in FAULT_CODES and (is_wanted or output.code == self._halt):
            halt, reason = output.code, output.reason
        else:
            halt = reason = ""
        if halt and halt != self._halt:
            title, detail = "The guard stopped the robot", self._during(reason)
            self._add(f"guard/{halt}", "guard_stopped", "bad", title, detail, halt)
        self._halt = halt

    def on_lost(self, *, lost: bool) -> None:
        if lost:
            self._change("pose", "lost", "bad", "Lost", self._during())
        elif self._last_kind("pose") == "lost":
            self._change("pose", "found", "good", "Found itself in the map")

    def on_nodes(self, nodes: Mapping[str, NodeHealth]) -> None:
        """Call it about once a second. A node's own count shows a death between two calls."""
        if self._run.is_ending():
            return
        for name, health in nodes.items():
            topic, counted = f"node/{name}", self._restarts.get(name)
            if health.status == "down":
                if name in self._seen_up:
                    self._node_down(name, health.reason)
                continue
            if counted is None:  # what happened before this agent started is in River already
                counted = health.restarts - (name == "agent" and health.restarts > 0)
            if health.restarts > counted:
                self._node_down(name, "")
                times = f"Restart {health.restarts} in this run"
                self._change(topic, "node_up", "warn", f"Node {name} restarted", times, name)
            elif self._last_kind(topic) == "node_down":
                self._change(topic, "node_up", "good", f"Node {name} is back", "", name)
            self._seen_up.add(name)
            self._restarts[name] = health.restarts

    def tick(self) -> None:
        self._river.add(*self._limiter.due(self._now().steady_s))

    def finish(self) -> None:
        run, now = self._run, self._now()
        self._river.add(*self._limiter.due(now.steady_s, everything=True))
        if run.is_ending():
            ended = Entry(run.id, now.unix_ns, "run_ended", "idle", "The stack shut down")
            self._river.add(replace(ended, key=f"run/{run.id}/ended"))

    def _node_down(self, name: str, reason: str) -> None:
        """One that joined by itself may have been shut down, or be out of reach."""
        is_ours = name in self._run.nodes
        title = f"Node {name} {'died' if is_ours else 'went down'}"
        detail = self._during("" if is_ours else reason)
        self._change(f"node/{name}", "node_down", "bad", title, detail, name)

    def _is_driving(self) -> bool:
        mission = self._mission()
        return bool(mission and (mission.is_driving or mission.seeking))

    def _during(self, reason: str = "") -> str:
        mission = self._mission()
        has_begun = mission and mission.is_open and mission.started_at
        during = f"during {mission.label}" if mission and has_begun else ""
        return sentence(", ".join(filter(None, (reason, during))))

    def _last_kind(self, topic: str) -> str:
        if topic not in self._kinds:
            last = self._river.last_keyed(f"{self._run.id}/{topic}/")
            self._kinds[topic] = last[1] if last else ""
        return self._kinds[topic]

    def _change(
        self, topic: str, kind: str, tone: Tone, title: str, detail: str = "", subject: str = ""
    ) -> None:
        if kind != self._last_kind(topic):
            self._kinds[topic] = kind
            self._add(topic, kind, tone, title, detail, subject)

    def _add(
        self, topic: str, kind: str, tone: Tone, title: str, detail: str, subject: str
    ) -> None:
        run_id, now = self._run.id, self._now()
        key = f"{run_id}/{topic}/{now.unix_ns}/{kind}"
        entry = Entry(run_id, now.unix_ns, kind, tone, title, detail, subject, key, subject)
        self._river.add(*self._limiter.offer(topic, entry, now.steady_s))
