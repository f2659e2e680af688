"""Publishes what a `cover` mission has swept."""

import math
import time
from typing import TYPE_CHECKING

from qualia_ros import convert, topics
from qualia_ros.stack_node import StackNode

if TYPE_CHECKING:
    from qualia_runners.coverage.record import SweepRecord

PERIOD_S = 3.0


class CoveragePublisher:
    def __init__(self, node: StackNode) -> None:
        self._node, self._publisher = node, node.publisher(topics.COVERAGE)
        self._record: SweepRecord | None = None
        self._shown: tuple[float, float] | None = None
        self._shown_s = -math.inf

    def update(self, record: "SweepRecord | None") -> None:
        """None once the mission has ended. Its last state is still published."""
        latest = self._record = record or self._record
        if not latest or (record and time.monotonic() - self._shown_s < PERIOD_S):
            return
        if (state := (latest.area_m2, latest.swept_m2)) != self._shown:
            node, self._shown, self._shown_s = self._node, state, time.monotonic()
            frame = node.settings.ros.map_frame
            self._publisher.publish(convert.occupancy_grid(node.stamp_ns(), frame, latest.grid()))
        if not record:
            self._record = self._shown = None
