"""Tells a deaf node from a silent topic. Imports no ROS.

The nodes of a run tell each other, through files and not through DDS, which topics are flowing.
A node is deaf to a topic that keeps flowing for the others and never reaches it. A lidar that is
off, or a cut link, silences the topic for all of them.
"""

import os
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from qualia_core.errors import QualiaError
from qualia_core.geometry.pose import NS_PER_S

CHECK_S = 1.0
FRESH_S = 2.5
REPORT_CHECKS, RESTART_CHECKS = 5, 10
MAX_RESTARTS = 3
BUSY_FRACTION = 0.5
_REPORT_BYTES = 4096


class DeafError(QualiaError):
    """The node has left, so that a new process can take its place."""


class Traffic(BaseModel):
    """The topics that a node sent and received since its last check."""

    at_ns: int = 0
    sent: list[str] = []
    received: list[str] = []
    restarts: dict[str, int] = {}
    """How often the node was restarted for each topic, since it last heard that."""


class TopicMonitor:
    """One node's counts of messages, by topic, and what follows from them."""

    def __init__(self, earlier: Traffic) -> None:
        self.sent: Counter[str] = Counter()
        self.received: Counter[str] = Counter()
        self.busy_s = 0.0
        """Time spent in callbacks since the last check."""
        self._restarts = Counter(earlier.restarts)
        self._sent_before: Counter[str] = Counter()
        self._received_before: Counter[str] = Counter()
        self._balances: dict[str, int] = {}
        self._missed: dict[str, int] = {}
        self.wants_restart = False

    def check(self, subscribed: Collection[str], others: Iterable[Traffic], now_ns: int) -> Traffic:
        """Call it every `CHECK_S`, and show the other nodes what it returns."""
        sent, received = self.sent.copy(), self.received.copy()
        fresh = [other for other in others if now_ns - other.at_ns < FRESH_S * NS_PER_S]
        has_backlog, self.busy_s = self.busy_s > BUSY_FRACTION * CHECK_S, 0.0
        missed = {}
        for topic in subscribed:
            ours_too = topic in sent  # then what others receive may be our own messages
            flows = any(topic in o.sent or (topic in o.received and not ours_too) for o in fresh)
            if self._heard_another(topic, received[topic] - sent[topic], ours_too):
                del self._restarts[topic]
            elif flows:
                missed[topic] = self._missed.get(topic, 0) + (not has_backlog)
        self._missed = missed
        overdue = [topic for topic, checks in missed.items() if checks >= RESTART_CHECKS]
        if not self.wants_restart and any(self._restarts[t] < MAX_RESTARTS for t in overdue):
            self.wants_restart = True
            self._restarts.update(missed.keys())
        traffic = Traffic(
            at_ns=now_ns,
            sent=list(sent - self._sent_before),
            received=list(received - self._received_before),
            restarts=dict(self._restarts),
        )
        self._sent_before, self._received_before = sent, received
        return traffic

    def problem(self) -> str:
        if not (deaf := sorted(t for t, checks in self._missed.items() if checks >= REPORT_CHECKS)):
            return ""
        in_vain = not self.wants_restart and all(self._restarts[t] >= MAX_RESTARTS for t in deaf)
        advice = "; restarts did not help, so check the DDS settings" if in_vain else ""
        return f"deaf to {', '.join(deaf)}, which other nodes send or hear{advice}"

    def _heard_another(self, topic: str, balance: int, ours_too: bool) -> bool:
        """A node hears its own messages even when it is deaf, and one may be on its way."""
        before = self._balances.get(topic, 0)
        heard = balance > before + ours_too
        if heard or balance < before:
            self._balances[topic] = balance
        return heard


class TrafficFiles:
    """`NODE.traffic` in the run's folder. Each is rewritten in place, so a full disk will do."""

    def __init__(self, folder: Path, node: str) -> None:
        self._path = folder / f"{node}.traffic"

    def own(self) -> Traffic:
        return _read(self._path)

    def others(self) -> list[Traffic]:
        return [_read(path) for path in self._path.parent.glob("*.traffic") if path != self._path]

    def write(self, traffic: Traffic) -> None:
        with (
            suppress(OSError),
            os.fdopen(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)) as file,
        ):
            os.pwrite(file.fileno(), traffic.model_dump_json().encode().ljust(_REPORT_BYTES), 0)


def _read(path: Path) -> Traffic:
    try:
        return Traffic.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):  # it is being written
        return Traffic()
