"""A simulated link from a driver to the stack, with configurable latency."""

from collections import deque

from qualia_core.geometry.pose import NS_PER_S
from qualia_core.sensors.readings import Reading

MAX_LAG_S = 10.0


class Link:
    """Readings keep their stamps and their order, and none is lost."""

    def __init__(self) -> None:
        self._in_transit: deque[tuple[int, Reading]] = deque()
        self.set_lag(0)

    def set_lag(
        self, now_ns: int, lag_s: float = 0, growth: float = 0, up_to_s: float = MAX_LAG_S
    ) -> None:
        """From now, the lag is `lag_s`, and gains `growth` seconds each second."""
        self._since_ns, self._lag_s, self._growth, self._up_to_s = now_ns, lag_s, growth, up_to_s

    def lag_s(self, now_ns: int) -> float:
        grown_s = self._growth * (now_ns - self._since_ns) / NS_PER_S
        return min(self._lag_s + grown_s, self._up_to_s)

    def transmit(self, now_ns: int, *sent: Reading) -> list[Reading]:
        """Send some readings, and return those that have arrived by now."""
        due_ns = now_ns + round(self.lag_s(now_ns) * NS_PER_S)
        self._in_transit.extend((due_ns, reading) for reading in sent)
        arrived = []
        while self._in_transit and self._in_transit[0][0] <= now_ns:
            arrived.append(self._in_transit.popleft()[1])
        return arrived
