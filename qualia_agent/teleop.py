"""Teleoperation. A command's timeout starts when it is sent, so a bad link stops the robot."""

import asyncio
import math
import time
from collections.abc import Callable

from pydantic import Field

from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.geometry.pose import Velocity
from qualia_core.strict_model import Strict

TIMEOUT_MS = 300
MAX_EARLY_MS = 20  # a browser rounds its clock


class DriveCommand(Strict):
    linear_mps: float = Field(ge=-100, le=100)
    angular_radps: float = Field(ge=-100, le=100)
    sent_ms: float = Field(
        description="The last `clock_ms` received, plus the time since it was received."
    )


def clock_ms() -> float:
    return time.monotonic() * 1000


class Teleop:
    """Repeats the newest command until it expires, then sends zero. Use from one asyncio loop."""

    def __init__(self, send: Callable[[Velocity], None], repeat_s: float) -> None:
        self._send, self._repeat_s = send, repeat_s
        self._sent_ms = -math.inf
        self._timer: asyncio.TimerHandle | None = None

    def on_command(self, command: DriveCommand) -> None:
        age_ms = clock_ms() - command.sent_ms
        if age_ms < -MAX_EARLY_MS:
            raise RefusedError(ErrorCode.CONFLICT, "sent_ms is in the future: see GET /drive")
        if age_ms > TIMEOUT_MS:
            raise RefusedError(
                ErrorCode.CONFLICT, f"dropped: the command is over {TIMEOUT_MS} ms old"
            )
        velocity = Velocity(command.linear_mps, command.angular_radps)
        if command.sent_ms < self._sent_ms and velocity != Velocity():
            raise RefusedError(ErrorCode.CONFLICT, "a newer command has already arrived")
        self._sent_ms = max(command.sent_ms, self._sent_ms)
        if self._timer:
            self._timer.cancel()
        self._repeat(velocity)

    def _repeat(self, velocity: Velocity) -> None:
        left_s = (self._sent_ms + TIMEOUT_MS - clock_ms()) / 1000
        self._send(velocity if left_s > 0 else Velocity())
        if left_s > 0:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(min(left_s, self._repeat_s), self._repeat, velocity)
