"""The stack's health, from each node's latest report and the age of that report."""

from pydantic import BaseModel

from qualia_braid.belief.arena import BeliefClock
from qualia_core.geometry.pose import NS_PER_MS, NS_PER_S
from qualia_core.settings.parameter_file import NODE_NAMES
from qualia_core.state.run import Run
from qualia_ros.health import STALL_TIMEOUT_S, NodeHealth

DISCOVERY_TIMEOUT_S = 10.0


class Health(BaseModel):
    belief_lag_ms: float
    nodes: dict[str, NodeHealth]


class HealthMonitor:
    def __init__(self, run: Run, clock: BeliefClock) -> None:
        self._run, self._clock = run, clock
        self._reports: dict[str, tuple[int, NodeHealth]] = {}
        self._heartbeat_since: dict[str, tuple[int, int]] = {}
        self._remote: dict[str, tuple[int, NodeHealth]] = {}

    def on_report(self, node: str, health: NodeHealth, now_ns: int) -> None:
        local = "belief" if node == self._run.graph_name("belief") else node
        if self._run.has(local) and node == self._run.graph_name(local):
            self._reports[local] = now_ns, health
        elif node in NODE_NAMES:
            self._remote[node] = now_ns, health.model_copy(update={"pid": None})

    def read(self, now_ns: int) -> Health:
        """This computer's nodes, and then those that have reported from another."""
        nodes = {node: self._health_of(node, now_ns) for node in self._run.members()}
        for node, (received_ns, health) in self._remote.copy().items():
            age_s = (now_ns - received_ns) / NS_PER_S
            reason = f"out of reach for {age_s:.0f} s"
            silent = health.model_copy(update={"status": "down", "reason": reason, "rate_hz": None})
            nodes.setdefault(node, silent if age_s > STALL_TIMEOUT_S else health)
        return Health(belief_lag_ms=self._clock.decision_latency_ns() / NS_PER_MS, nodes=nodes)

    def is_reporting(self, node: str, now_ns: int) -> bool:
        """Whether a node of this computer is up, has finished starting, and is not stalled."""
        _, report = self._reports.get(node, (now_ns, None))
        return report is self._liveness_of(node, now_ns) and report.status != "stalled"

    def _health_of(self, node: str, now_ns: int) -> NodeHealth:
        restarts = self._run.restarts_of(node)
        counted = {"restarts": restarts.count, "restarted_at": restarts.last_at}
        return self._liveness_of(node, now_ns).model_copy(update=counted)

    def _liveness_of(self, node: str, now_ns: int) -> NodeHealth:
        if (pid := self._run.pid_of(node)) is None:
            return NodeHealth(status="down", reason="not running")
        received_ns, health = self._reports.get(node, (now_ns, None))
        if health is None or health.pid != pid:
            return self._health_before_first_report(node, pid, now_ns)
        if (age_s := (now_ns - received_ns) / NS_PER_S) > STALL_TIMEOUT_S:
            return NodeHealth(status="stalled", reason=f"no report for {age_s:.0f} s", pid=pid)
        return health

    def _health_before_first_report(self, node: str, pid: int, now_ns: int) -> NodeHealth:
        known_pid, since_ns = self._heartbeat_since.get(node, (None, now_ns))
        if known_pid != pid or not self._run.heartbeat_of(node):
            self._heartbeat_since[node] = pid, (since_ns := now_ns)
        if now_ns - since_ns > DISCOVERY_TIMEOUT_S * NS_PER_S:
            return NodeHealth(status="stalled", reason="running, but no report over ROS", pid=pid)
        return NodeHealth(status="degraded", reason="starting", pid=pid)
