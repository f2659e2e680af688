"""While nothing happens, messages wait in memory for a while, and then only samples are recorded.

So when something does happen, the time before it is still there to be recorded whole. Each stretch
of samples begins with a `ThinnedStretch`, which says what really arrived.
"""

from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, replace
from operator import attrgetter

from qualia_arena_recorder.payloads import Arrivals, ThinnedStretch
from qualia_arena_recorder.recorder import OVERHEAD_BYTES, Recorder
from qualia_arena_recorder.retention import INCIDENT_MARGIN_NS, MB
from qualia_arena_recorder.segment import Channel, Message
from qualia_core.geometry.pose import NS_PER_S

LEAD_IN_NS = INCIDENT_MARGIN_NS
MAX_HELD_BYTES = 48 * MB  # half of the recorder's backlog
STRETCH_NS = 60 * NS_PER_S
SNAPSHOT_NS = 1 * NS_PER_S  # streams are sampled together, so that a scan has its odometry and tf
TOPIC_BYTES = 4000  # a topic's allowance for each stretch. A larger message is paid off afterwards
EVENT_BYTES = 32_000  # what a topic of events may save up
RECORD_BYTES = 50  # what MCAP adds to a message


@dataclass
class _Sampler:
    """A token bucket of one topic's bytes, and its arrivals in the present stretch."""

    is_events: bool
    allowance: int
    last_ns: int
    received: int = 0
    kept: int = 0
    gap: tuple[int, int] = (0, 0)
    left_out: Message | None = None
    """The newest message of a latched topic, while it is not recorded."""

    def arrive(self, at_ns: int) -> None:
        if at_ns - self.last_ns > self.gap[1] - self.gap[0]:
            self.gap = self.last_ns, at_ns
        self.last_ns = max(self.last_ns, at_ns)

    def keep(self, message: Message) -> Message:
        self.allowance -= len(message.cdr) + RECORD_BYTES
        self.kept, self.left_out = self.kept + 1, None
        return message


class Thinner:
    """Stands before a `Recorder`. `events` names the topics, beside latched ones, of events."""

    def __init__(self, recorder: Recorder, note_topic: str, events: Collection[str]) -> None:
        self._recorder, self._events = recorder, events
        self._notes = Channel(topic=note_topic, type_name="std_msgs/msg/String", latched=False)
        self._is_thinning = False
        self._held: deque[Message] = deque()
        self._held_bytes = self._idle_ns = self._from_ns = self._sampled_to_ns = 0
        self._samplers: dict[str, _Sampler] = {}
        self._samples: list[Message] = []

    def offer(self, message: Message) -> None:
        if not self._is_thinning:
            self._recorder.offer(message)
            return
        self._held.append(message)
        self._held_bytes += len(message.cdr) + OVERHEAD_BYTES
        while self._held_bytes > MAX_HELD_BYTES:
            self._sample_until(self._held[0].received_ns + 1)

    def idle(self, now_ns: int) -> None:
        """Nothing is happening. Call it about once a second, for as long as that is so."""
        if not self._is_thinning:
            self._is_thinning = True
            self._idle_ns = self._from_ns = self._sampled_to_ns = now_ns
        self._sample_until(now_ns - LEAD_IN_NS)

    def wake(self) -> None:
        """Record all that is held, and everything from now on."""
        if not self._is_thinning:
            return
        if self._sampled_to_ns > self._from_ns or self._samplers:
            self._end_stretch(self._sampled_to_ns, is_last=True)
        for message in sorted(self._held, key=attrgetter("received_ns")):
            self._recorder.offer(message)
        self._held.clear()
        self._samplers.clear()
        self._is_thinning, self._held_bytes = False, 0

    def _sample_until(self, until_ns: int) -> None:
        due = []
        while self._held and self._held[0].received_ns < until_ns:
            due.append(message := self._held.popleft())
            self._held_bytes -= len(message.cdr) + OVERHEAD_BYTES
        for message in sorted(due, key=attrgetter("received_ns")):
            self._advance(message.received_ns)
            self._sample(message)
        self._advance(until_ns)

    def _advance(self, to_ns: int) -> None:
        if self._sampled_to_ns == self._idle_ns < to_ns:
            self._recorder.rotate()  # the rest is no short one: seal what did happen, for training
        self._sampled_to_ns = max(self._sampled_to_ns, to_ns)
        while to_ns >= self._from_ns + STRETCH_NS:
            self._end_stretch(self._from_ns + STRETCH_NS, is_last=False)

    def _sample(self, message: Message) -> None:
        channel, at_ns = message.channel, message.received_ns
        if not (sampler := self._samplers.get(channel.topic)):
            is_events = channel.latched or channel.topic in self._events
            sampler = _Sampler(is_events, EVENT_BYTES if is_events else TOPIC_BYTES, self._from_ns)
            self._samplers[channel.topic] = sampler
        is_due = sampler.is_events or not sampler.received or at_ns < self._from_ns + SNAPSHOT_NS
        sampler.received += 1
        sampler.arrive(at_ns)
        if is_due and sampler.allowance > 0:
            self._samples.append(sampler.keep(message))
        elif channel.latched:
            sampler.left_out = message

    def _end_stretch(self, to_ns: int, *, is_last: bool) -> None:
        topics = {}
        for topic, sampler in self._samplers.items():
            limit = EVENT_BYTES if sampler.is_events else TOPIC_BYTES
            allowance = min(sampler.allowance + TOPIC_BYTES, limit)
            kept, sampler.allowance = sampler.kept, allowance
            if (state := sampler.left_out) and (is_last or allowance > 0):
                self._samples.append(sampler.keep(replace(state, received_ns=to_ns - 1)))
                kept += 1
            if sampler.received:
                sampler.arrive(to_ns)
                topics[topic] = Arrivals(
                    received=sampler.received, kept=kept, longest_gap_ns=sampler.gap
                )
            sampler.received, sampler.kept, sampler.last_ns, sampler.gap = 0, 0, to_ns, (0, 0)
        stretch = ThinnedStretch(from_ns=self._from_ns, to_ns=to_ns, topics=topics)
        note = Message(self._notes, "string data", self._from_ns, stretch.to_cdr())
        self._recorder.offer_thinned([note, *self._samples])
        self._from_ns, self._samples = to_ns, []
