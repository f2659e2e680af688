"""The braid, and the nodes' health."""

import time
from typing import Annotated, Union

from fastapi import APIRouter, Body, Header, HTTPException

from qualia_agent.health import Health, HealthMonitor
from qualia_agent.http.auth import PEER, READ
from qualia_agent.http.request_body import schema_of
from qualia_agent.journal import Journal
from qualia_braid.events import MAX_ID_LENGTH, Event, Quarantined, parse_event
from qualia_braid.fold import BraidView

IdempotencyKey = Annotated[str, Header(max_length=MAX_ID_LENGTH)]
_POSTABLE = tuple(kind for kind in Event.__subclasses__() if kind is not Quarantined)
EventJson = Annotated[bytes, schema_of(Union[_POSTABLE]), Body()]  # noqa: UP007


def braid_routes(journal: Journal, health_monitor: HealthMonitor) -> APIRouter:
    router = APIRouter(tags=["braid"])

    @router.get("/braid", dependencies=READ)
    async def get_braid() -> BraidView:
        return journal.state.view()

    @router.post("/braid", dependencies=PEER)
    def post_braid(body: EventJson, idempotency_key: IdempotencyKey = "") -> BraidView:
        event = parse_event(body)
        if isinstance(event, Quarantined):
            raise HTTPException(400, "quarantined cannot be posted: only recovery emits it")
        return journal.dispatch(event, time.time_ns(), idempotency_key or None, posted=True).view()

    @router.get("/health", dependencies=READ)
    async def get_health() -> Health:
        return health_monitor.read(time.monotonic_ns())

    return router
