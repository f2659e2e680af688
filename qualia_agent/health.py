"""The stack's health, from the nodes' own reports and from their silences."""

from pydantic import BaseModel

from qualia_braid.belief.arena import BeliefClock
from qualia_core.geometry.pose import NS_PER_MS, NS_PER_S
from qualia_core.state.run import Run
from qualia_ros.health import TIMEOUT_S, NodeHealth

DISCOVERY_S = 10.0


class Health(BaseModel):
    belief_lag_ms: float
    nodes: dict[str, NodeHealth]


class HealthBoard:
    def __init__(self, run: Run, clock: BeliefClock) -> None:
        self._run = run
        self._clock = clock
        self._heard: dict[str, tuple[int, NodeHealth]] = {}
        self._awake_since: dict[str, tuple[int, int]] = {}

    def on_report(self, node: str, health: NodeHealth, now_ns: int) -> None:
        if self._run.has(node):
            self._heard[node] = now_ns, health

    def read(self, now_ns: int) -> Health:
        return Health(
            belief_lag_ms=self._clock.decision_latency_ns() / NS_PER_MS,
            nodes={node: self._judge(node, now_ns) for node in self._run.members()},
        )

    def _judge(self, node: str, now_ns: int) -> NodeHealth:
        if (pid := self._run.pid_of(node)) is None:
            return NodeHealth(status="down", reason="not running")
        heard_ns, health = self._heard.get(node, (now_ns, None))
        if health is None or health.pid != pid:
            return self._judge_unheard(node, pid, now_ns)
        if (silent_s := (now_ns - heard_ns) / NS_PER_S) > TIMEOUT_S:
            return NodeHealth(status="stalled", reason=f"silent for {silent_s:.0f} s", pid=pid)
        return health

    def _judge_unheard(self, node: str, pid: int, now_ns: int) -> NodeHealth:
        known_pid, since_ns = self._awake_since.get(node, (None, now_ns))
        if known_pid != pid or not self._run.heartbeat_of(node):
            self._awake_since[node] = pid, (since_ns := now_ns)
        if now_ns - since_ns > DISCOVERY_S * NS_PER_S:
            return NodeHealth(status="stalled", reason="running, but not heard over ROS", pid=pid)
        return NodeHealth(status="degraded", reason="starting", pid=pid)
