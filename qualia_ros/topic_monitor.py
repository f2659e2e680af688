"""Detects a subscription that receives nothing although its topic is active. Imports no ROS.

The nodes of a run share which topics are active through files, not through DDS. A node is "not
receiving" a topic that the other nodes keep sending or receiving and that never reaches it. A lidar
that is off, or a broken link, stops the topic for all nodes, and so causes no restart.
"""

import os
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from io import FileIO
from pathlib import Path

from pydantic import BaseModel, ValidationError

from qualia_core.errors import QualiaError
from qualia_core.geometry.pose import NS_PER_S

CHECK_PERIOD_S = 1.0
MAX_AGE_S = 2.5
REPORT_CHECKS, RESTART_CHECKS = 4, 10
DEAF_CHECKS = 4  # for a node that has stopped receiving anything: discovery cannot explain that
STREAM_MESSAGES = 10  # a latched message comes once, and to each node that starts later
MAX_RESTARTS = 3
BUSY_FRACTION = 0.5
_REPORT_BYTES = 4096


class NotReceivingError(QualiaError):
    """The node is not receiving a topic, and exits so that it is restarted."""


class Traffic(BaseModel):
    """The topics that a node sent and received since its last check."""

    at_ns: int = 0
    sent: list[str] = []
    received: list[str] = []
    first: list[str] = []
    """Of those received, the ones that have come only once, as a latched message does."""
    restarts: dict[str, int] = {}
    """How often the node was restarted for each topic, since it last received that topic."""


class TopicMonitor:
    """Counts one node's messages by topic, and decides whether the node needs a restart."""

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
        self._last_heard: set[str] = set()  # in the last check before any silence
        self._silent_checks = 0
        self.wants_restart = False

    def check(self, subscribed: Collection[str], others: Iterable[Traffic], now_ns: int) -> Traffic:
        """Call it every `CHECK_PERIOD_S`, and share the result with the other nodes."""
        sent, received = self.sent.copy(), self.received.copy()
        fresh = [other for other in others if now_ns - other.at_ns < MAX_AGE_S * NS_PER_S]
        has_backlog, self.busy_s = self.busy_s > BUSY_FRACTION * CHECK_PERIOD_S, 0.0
        missed, heard = {}, set()
        for topic in subscribed:
            publishes = topic in sent  # then what others receive may be our own messages
            # A node that starts later gets the latched message that we already have.
            is_heard = any(
                topic in o.received and not (received[topic] and topic in o.first) for o in fresh
            )
            active = any(topic in o.sent for o in fresh) or (is_heard and not publishes)
            if self._received_from_other(topic, received[topic] - sent[topic], publishes):
                del self._restarts[topic]
                heard.add(topic)
            elif active:
                missed[topic] = self._missed.get(topic, 0) + (not has_backlog)
        self._missed = missed
        self._last_heard = heard or self._last_heard
        self._silent_checks = 0 if heard else self._silent_checks + 1
        streams = {t for t in self._last_heard if received[t] - sent[t] >= STREAM_MESSAGES}
        gone = streams & {topic for other in fresh for topic in other.received}
        overdue = [
            topic
            for topic, checks in missed.items()
            if checks >= RESTART_CHECKS
            or (topic in gone and min(checks, self._silent_checks) >= DEAF_CHECKS)
        ]
        if not self.wants_restart and any(self._restarts[t] < MAX_RESTARTS for t in overdue):
            self.wants_restart = True
            self._restarts.update(missed.keys())
        traffic = Traffic(
            at_ns=now_ns,
            sent=list(sent - self._sent_before),
            received=list(received - self._received_before),
            first=[topic for topic in received - self._received_before if received[topic] == 1],
            restarts=dict(self._restarts),
        )
        self._sent_before, self._received_before = sent, received
        return traffic

    def problem(self) -> str:
        if not (missing := sorted(t for t, n in self._missed.items() if n >= REPORT_CHECKS)):
            return ""
        gave_up = not self.wants_restart and all(self._restarts[t] >= MAX_RESTARTS for t in missing)
        advice = "; restarts did not help, so check the DDS settings" if gave_up else ""
        return f"not receiving {', '.join(missing)}, which other nodes send or receive{advice}"

    def _received_from_other(self, topic: str, balance: int, publishes: bool) -> bool:
        """Discount the node's own messages: they always arrive, and one may be in flight."""
        before = self._balances.get(topic, 0)
        increased = balance > before + publishes
        if increased or balance < before:
            self._balances[topic] = balance
        return increased


class TrafficFiles:
    """`REGION.NODE.traffic`, beside the run's shared memory: on a disk they would wear it out.

    Each is rewritten in place, to work when there is no room, and made again if it was removed.
    """

    def __init__(self, region: Path, node: str) -> None:
        self._folder, self._prefix = region.parent, f"{region}."
        self._path = f"{self._prefix}{node}.traffic"

    def own(self) -> Traffic:
        return _read(self._path)

    def others(self) -> list[Traffic]:
        with suppress(OSError), os.scandir(self._folder) as entries:
            paths = [entry.path for entry in entries if entry.name.endswith(".traffic")]
            return [
                _read(path)
                for path in paths
                if path.startswith(self._prefix) and path != self._path
            ]
        return []

    def write(self, traffic: Traffic) -> None:
        data, flags = traffic.model_dump_json().encode(), os.O_RDWR | os.O_CREAT
        with suppress(OSError), _open(self._path, flags) as file:
            os.pwrite(file.fileno(), data.ljust(_REPORT_BYTES), 0)


def _open(path: str, flags: int) -> FileIO:
    """Any user can make files in that folder, so only our own are used."""
    file = FileIO(os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600))
    if os.fstat(file.fileno()).st_uid != os.geteuid():
        file.close()
        raise PermissionError(path)
    return file


def _read(path: str) -> Traffic:
    try:
        with _open(path, os.O_RDONLY) as file:
            return Traffic.model_validate_json(file.read().rstrip())
    except (OSError, ValidationError):  # it is being written
        return Traffic()
