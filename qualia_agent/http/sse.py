"""Server-sent events. Nothing is queued for a slow client: it misses frames, and reads the braid's
events from the journal later."""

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
TICK_S, KEEPALIVE_S = 0.2, 5.0


class Frames:
    """Caches one kind of frame as JSON, sampled at most once a period for all clients."""

    def __init__(
        self, sample: Callable[[], BaseModel], period_s: float, on_view: Callable[[], None]
    ) -> None:
        self._sample, self._period_s, self._on_view = sample, period_s, on_view
        self._json, self.number = b"", -math.inf

    def newest(self) -> bytes:
        if (number := time.monotonic() // self._period_s) != self.number:
            self._on_view()
            self._json, self.number = self._sample().model_dump_json().encode(), number
        return self._json


async def event_stream(
    request: Request, journal: Journal, after: int | None, also: Mapping[str, Frames]
) -> AsyncIterator[bytes]:
    """Stream until the agent stops, or the client's token is rotated."""
    if after is None or after > journal.sequence:  # an id from a journal that was replaced
        after = max(journal.sequence - BACKLOG, 0)
    sent_frames: dict[str, float] = {}
    message, sent_s = b"retry: 1000\n\n", 0.0
    while allows(request, "read") and not request.app.state.is_closing:
        if after < journal.sequence:
            for event in await run_in_threadpool(journal.since, after, BACKLOG):
                after, data = event.sequence, event.model_dump_json().encode()
                message += b"id: %d\nevent: braid\ndata: %s\n\n" % (after, data)
        for kind, frames in also.items():
            data = frames.newest()
            if sent_frames.get(kind) != frames.number:
                sent_frames[kind] = frames.number
                message += b"event: %s\ndata: %s\n\n" % (kind.encode(), data)
        if message or time.monotonic() - sent_s > KEEPALIVE_S:
            yield message or b":\n\n"
            message, sent_s = b"", time.monotonic()
        await asyncio.sleep(TICK_S)
