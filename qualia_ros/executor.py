"""The nodes' executor: `EventsExecutor` where ROS has it, or else a round-robin one."""

import os
from typing import Any

from rclpy.executors import SingleThreadedExecutor, TimeoutObject


class RoundRobinExecutor(SingleThreadedExecutor):  # type: ignore[misc]
    """Humble's executor, changed to run every ready callback before it runs any twice.

    rclpy starts again from the first subscription whenever `spin_once` gets a different timeout,
    so it is always given the same object.
    """

    def __init__(self) -> None:
        super().__init__()
        self._same_timeout = TimeoutObject(0.0)

    def spin_once(self, timeout_sec: float | None = None) -> None:
        self._same_timeout.timeout = timeout_sec
        super().spin_once(self._same_timeout)


def _choose() -> Any:
    if os.environ.get("_QUALIA_EXECUTOR") == "humble":  # lets tests select it on a newer ROS
        return RoundRobinExecutor
    try:  # less than half the CPU per message, but newer than Humble
        from rclpy.experimental import EventsExecutor
    except ImportError:
        return RoundRobinExecutor
    return EventsExecutor


Executor = _choose()
