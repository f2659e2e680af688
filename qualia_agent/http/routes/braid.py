"""The braid, and the nodes' health."""

import time
from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, Request
from fastapi.concurrency import run_in_threadpool

from qualia_agent.health import Health, HealthBoard
from qualia_agent.http.auth import PEER, READ
from qualia_agent.http.bodies import bytes_of, takes
from qualia_agent.journal import Journal
from qualia_braid.events import MAX_ID_LENGTH, Event, Quarantined, parse_event
from qualia_braid.fold import BraidView

IdempotencyKey = Annotated[str, Header(max_length=MAX_ID_LENGTH)]


def braid_routes(journal: Journal, board: HealthBoard) -> APIRouter:
    router = APIRouter(tags=["braid"])
    postable = [kind for kind in Event.__subclasses__() if kind is not Quarantined]

    @router.get("/braid", dependencies=READ)
    async def get_braid() -> BraidView:
        return journal.state.view()

    @router.post("/braid", dependencies=PEER, openapi_extra=takes(*postable))
    async def post_braid(request: Request, idempotency_key: IdempotencyKey = "") -> BraidView:
        event = parse_event(await bytes_of(request))
        if isinstance(event, Quarantined):
            raise HTTPException(400, "quarantined is recovery's own event, and cannot be posted")
        state = await run_in_threadpool(
            journal.dispatch, event, time.time_ns(), idempotency_key or None, posted=True
        )
        return state.view()

    @router.get("/health", dependencies=READ)
    async def get_health() -> Health:
        return board.read(time.monotonic_ns())

    return router
