"""Live data: the status (`/pulse`), the scene, and the event stream that carries them."""

from collections.abc import Callable
from typing import Annotated, Literal

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from qualia_agent.http.auth import READ
from qualia_agent.http.sse import TICK_S, Frames, event_stream
from qualia_agent.journal import Journal
from qualia_agent.scene import SceneCache
from qualia_agent.schemas import Pulse, SceneView
from qualia_agent.status import StatusCollector
from qualia_core.errors import ErrorCode, RefusedError

MAX_STREAMS = 64
PULSE_S = 1.0


class _Stream(StreamingResponse):
    media_type = "text/event-stream"
    on_end: Callable[["_Stream"], None]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self.on_end(self)


def live_routes(
    journal: Journal, status: StatusCollector, scene_cache: SceneCache, on_view: Callable[[], None]
) -> APIRouter:
    """`on_view` is called for each new frame, and so only while a client is viewing."""
    router = APIRouter(tags=["live"], dependencies=READ)
    frames = {
        "pulse": Frames(status.collect, PULSE_S, on_view),
        "scene": Frames(scene_cache.scene, TICK_S, on_view),
    }
    streams: set[_Stream] = set()

    @router.get("/events", response_class=_Stream)
    async def follow_events(
        request: Request,
        also: Annotated[list[Literal["pulse", "scene"]], Query(default_factory=list)],
        last_event_id: Annotated[int | None, Header(ge=0)] = None,
    ) -> _Stream:
        """Server-sent events: `braid`, resumed after `Last-Event-ID`, and what `also` names."""
        if len(streams) >= MAX_STREAMS:
            raise RefusedError(ErrorCode.TOO_MANY, f"{MAX_STREAMS} streams are open already")
        stream = _Stream(
            event_stream(request, journal, last_event_id, {kind: frames[kind] for kind in also}),
            headers={"Cache-Control": "no-store", "X-Accel-Buffering": "no"},
        )
        streams.add(stream)
        stream.on_end = streams.discard
        return stream

    @router.get("/pulse", response_model=Pulse)
    async def get_pulse() -> Response:
        return Response(frames["pulse"].newest(), media_type="application/json")

    @router.get("/scene", response_model=SceneView)
    async def get_scene() -> Response:
        """The agent subscribes to the pose on demand, so the first scene may have no robot."""
        return Response(frames["scene"].newest(), media_type="application/json")

    return router
