"""A past mission's evidence: as one MCAP, and in pieces for the page's replay."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from qualia_agent.http.auth import READ
from qualia_agent.mission_history import MissionHistory
from qualia_agent.replay.protocol import Question
from qualia_agent.replay.reader import ReaderProcess, SharedReader
from qualia_agent.replay.views import Extent, Outline, Window
from qualia_agent.schemas import GridView
from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.missions import Mission
from qualia_core.rfc3339 import unix_ns_of
from qualia_core.state.run import EXPLORE_FRONTIER, Run

MAX_DOWNLOADS = 2
MAX_WINDOW_S, MAX_OUTLINE_S = 30, 300
SEAL_WAIT_S = 10.0  # from a mission's end
Time = Annotated[int, Query(ge=0, lt=2**62 // 10**6, description="Unix milliseconds")]


class _Mcap(StreamingResponse):
    media_type = "application/x-mcap"
    on_end: Callable[[], Awaitable[object]]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            await self.on_end()


def replay_routes(run: Run) -> APIRouter:
    router = APIRouter(tags=["replay"], dependencies=READ)
    history, reader = MissionHistory(run.home, run.id), SharedReader(run.home)
    downloads = asyncio.Semaphore(MAX_DOWNLOADS)

    def find(mission_id: str, run_id: Annotated[str | None, Query(alias="run")] = None) -> Mission:
        return history.record(mission_id, 0, run_id)

    found = Depends(find)

    async def answer(request: Request, question: Question) -> Response:
        body = await reader.ask(question, request.is_disconnected)
        return Response(body, media_type="application/json")

    @router.get("/missions/{mission_id}/evidence", response_class=_Mcap)
    async def download_evidence(mission: Annotated[Mission, found], partial: bool = False) -> _Mcap:
        """One MCAP, from verified segments. Only with `partial` may it lack a part."""
        if downloads.locked():
            raise RefusedError(ErrorCode.TOO_MANY, f"{MAX_DOWNLOADS} downloads are under way")
        wait_s = _seal_wait_s(run, mission)
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(downloads)
            stack.push_async_callback((process := await ReaderProcess.start(run.home)).close)
            question = Question(kind="file", mission=mission, partial=partial, wait_s=wait_s)
            head, _ = await process.ask(question)
            disposition = f'attachment; filename="{_file_name(mission, head.is_partial)}"'
            response = _Mcap(process.rest(), headers={"Content-Disposition": disposition})
            response.on_end = stack.pop_all().aclose
            return response

    @router.get("/missions/{mission_id}/replay", response_model=Extent)
    async def get_extent(request: Request, mission: Annotated[Mission, found]) -> Response:
        wait_s = _seal_wait_s(run, mission)
        return await answer(request, Question(kind="extent", mission=mission, wait_s=wait_s))

    @router.get("/missions/{mission_id}/replay/outline", response_model=Outline)
    async def get_outline(
        request: Request, mission: Annotated[Mission, found], from_ms: Time, to_ms: Time
    ) -> Response:
        _check_range(from_ms, to_ms, MAX_OUTLINE_S)
        question = Question(kind="outline", mission=mission, from_ms=from_ms, to_ms=to_ms)
        return await answer(request, question)

    @router.get("/missions/{mission_id}/replay/window", response_model=Window)
    async def get_window(
        request: Request, mission: Annotated[Mission, found], from_ms: Time, to_ms: Time
    ) -> Response:
        _check_range(from_ms, to_ms, MAX_WINDOW_S)
        question = Question(kind="window", mission=mission, from_ms=from_ms, to_ms=to_ms)
        return await answer(request, question)

    @router.get("/missions/{mission_id}/replay/map", response_model=GridView)
    async def get_map(
        request: Request, mission: Annotated[Mission, found], at_ms: Time
    ) -> Response:
        return await answer(request, Question(kind="map", mission=mission, to_ms=at_ms))

    return router


def _check_range(from_ms: int, to_ms: int, limit_s: int) -> None:
    if not 0 <= to_ms - from_ms <= 1000 * limit_s:
        raise RefusedError(ErrorCode.INVALID, f"to_ms must be 0 to {limit_s} s after from_ms")


def _seal_wait_s(run: Run, mission: Mission) -> float:
    if not (mission.run_id == run.id and mission.ended_at and run.has("recorder")):
        return 0.0
    age_s = (time.time_ns() - unix_ns_of(mission.ended_at)) / NS_PER_S
    return SEAL_WAIT_S - age_s if 0 <= age_s < SEAL_WAIT_S else 0.0


def _file_name(mission: Mission, is_partial: bool) -> str:
    words = mission.id, mission.id == EXPLORE_FRONTIER and mission.run_id, is_partial and "partial"
    return (
        re.sub(r"[^\w.-]", "_", "-".join(map(str, filter(None, words))), flags=re.ASCII) + ".mcap"
    )
