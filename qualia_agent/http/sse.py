"""Server-sent events. Nothing queues for a slow client: it misses frames, and catches up with
the braid from the journal."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Mapping

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from qualia_agent.http.auth import allows
from qualia_agent.journal import Journal

BACKLOG = 100
TICK_S, QUIET_S = 0.2, 5.0


class Frames:
    """One kind of picture, taken at most once a period however many are looking."""

    def __init__(
        self, take: Callable[[], BaseModel], period_s: float, on_look: Callable[[], None]
    ) -> None:
        self._take, self._period_s, self._on_look = take, period_s, on_look
        self._json, self.number = b"", -math.inf

    def newest(self) -> bytes:
        if (number := time.monotonic() // self._period_s) != self.number:
            self._on_look()
            self._json, self.number = self._take().model_dump_json().encode(), number
        return self._json


async def follow(
    request: Request, journal: Journal, after: int | None, also: Mapping[str, Frames]
) -> AsyncIterator[bytes]:
    """It ends when the agent stops, or the client's token is rotated."""
    if after is None or after > journal.sequence:  # from a journal that has been lost
        after = max(journal.sequence - BACKLOG, 0)
    shown: dict[str, float] = {}
    message, spoke_s = b"retry: 1000\n\n", 0.0
    while allows(request, "read") and not request.app.state.is_closing:
        if after < journal.sequence:
            for happening in await run_in_threadpool(journal.since, after, BACKLOG):
                after, data = happening.sequence, happening.model_dump_json().encode()
                message += b"id: %d\nevent: braid\ndata: %s\n\n" % (after, data)
        for kind, frames in also.items():
            data = frames.newest()
            if shown.get(kind) != frames.number:
                shown[kind] = frames.number
                message += b"event: %s\ndata: %s\n\n" % (kind.encode(), data)
        if message or time.monotonic() - spoke_s > QUIET_S:
            yield message or b":\n\n"
            message, spoke_s = b"", time.monotonic()
        await asyncio.sleep(TICK_S)
