"""Keeps the newest `battery_state`. Some drivers send 50 a second, so it is decoded on demand."""

from dataclasses import replace

from rclpy.serialization import deserialize_message

from qualia_core.battery import BatteryReading
from qualia_core.geometry.pose import NS_PER_S
from qualia_ros import topics
from qualia_ros.stack_node import StackNode

STALE_NS = 120 * NS_PER_S  # some drivers send one a minute


class BatterySubscriber:
    def __init__(self, node: StackNode) -> None:
        self.count = 0
        """How many have come."""
        self._node, self._data, self._came_ns = node, b"", 0
        self._reading: BatteryReading | None = None
        node.subscribe_decoded(replace(topics.BATTERY, depth=1), bytes, self._on_data)

    @property
    def is_stale(self) -> bool:
        """One that came before `/clock` did has no age."""
        return bool(self._came_ns) and self._node.now_ns() - self._came_ns > STALE_NS

    def latest(self) -> BatteryReading | None:
        if not self.count or self.is_stale:
            return None
        if not self._reading:
            state = deserialize_message(self._data, topics.interface(topics.BATTERY.type_name))
            self._reading = BatteryReading(
                state.percentage, state.voltage, state.current, state.power_supply_status
            )
        return self._reading

    def _on_data(self, data: bytes) -> None:
        self._data, self._reading, self._came_ns = data, None, self._node.now_ns()
        self.count += 1
