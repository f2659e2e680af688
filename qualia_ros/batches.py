"""Takes subscriptions' messages in batches, since waking for each one costs more than its callback.

The subscriptions stay as they are in DDS, whose queues hold the messages meanwhile. So going back
to full rate needs no discovery, and loses nothing.
"""

import heapq
import time
from collections.abc import Iterator
from enum import Enum
from operator import itemgetter
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from rclpy.node import Node

from qualia_ros import cdr


class Batch(Enum):
    """What a batch holds of a topic."""

    ALL = "every message"
    SAMPLE = "one message for each frame"
    CLOCK = "every message, before those of the other topics"


class _Taken(NamedTuple):
    unix_ns: int
    subscription: Any
    message: Any


class BatchingNode(Node):  # type: ignore[misc]
    """While it is batching, its executor does not see the `batched` subscriptions."""

    def __init__(self, name: str, **options: object) -> None:
        self.batched: WeakKeyDictionary[Any, Batch] = WeakKeyDictionary()
        self.is_batching = False
        self.arrived_ns: int | None = None
        """While a batch is delivered: when its present message came, on the steady clock."""
        self._taken_ns = 0
        super().__init__(name, **options)

    @property
    def subscriptions(self) -> Iterator[Any]:
        """Every executor reads this, when it is woken."""
        hidden = self.batched if self.is_batching else ()
        return (each for each in self.all_subscriptions if each not in hidden)

    @property
    def all_subscriptions(self) -> list[Any]:
        return list(super().subscriptions)

    def destroy_subscription(self, subscription: Any) -> bool:
        self.batched.pop(subscription, None)
        return bool(super().destroy_subscription(subscription))

    def start_batching(self) -> None:
        self.is_batching, self._taken_ns = True, time.monotonic_ns()
        self.executor.wake()

    def stop_batching(self) -> None:
        self.is_batching = False
        self.executor.wake()
        self.deliver_batch()

    def deliver_batch(self) -> None:
        """Run the callbacks of what has come since the last batch, in the order of arrival."""
        queues = []
        for subscription, batch in list(self.batched.items()):
            taken = _take_all(subscription)
            if batch is Batch.CLOCK:
                taken = [each._replace(unix_ns=0) for each in taken]
            queues.append(_sample(taken, not self.is_batching) if batch is Batch.SAMPLE else taken)
        since_ns, self._taken_ns = self._taken_ns, time.monotonic_ns()
        offset_ns = self._taken_ns - time.time_ns()
        try:
            for unix_ns, subscription, message in heapq.merge(*queues, key=itemgetter(0)):
                # Within bounds, since the date may have stepped.
                self.arrived_ns = since_ns = min(max(unix_ns + offset_ns, since_ns), self._taken_ns)
                if subscription in self.batched:  # a callback may have destroyed it
                    subscription.callback(message)
        finally:
            self.arrived_ns = None


def _take_all(subscription: Any) -> list[_Taken]:
    taken = []
    with subscription.handle:
        take, kind, raw = subscription.handle.take_message, subscription.msg_type, subscription.raw
        for _ in range(subscription.qos_profile.depth):
            if not (message := take(kind, raw)):
                break
            # Not every middleware records when a message was received.
            unix_ns = message[1]["received_timestamp"] or message[1]["source_timestamp"]
            taken.append(_Taken(unix_ns, subscription, message[0]))
    return taken


def _sample(taken: list[_Taken], is_last: bool) -> list[_Taken]:
    """Each frame's last scan but one, since the very last may still be waiting for its odometry.

    The last batch has both.
    """
    frames: dict[str, list[int]] = {}
    for index, each in enumerate(taken):
        frames.setdefault(cdr.frame_of(each.message), []).append(index)
    kept = (index for indices in frames.values() for index in indices[-2:][: 1 + is_last])
    return [taken[index] for index in sorted(kept)]
