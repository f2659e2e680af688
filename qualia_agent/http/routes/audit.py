"""A mission's audit. A worker makes it, and it is verified again each time that it is served."""

import asyncio
import time
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse

from qualia_agent.http.auth import READ
from qualia_agent.mission_history import MissionHistory
from qualia_arena_recorder.audit.report import HTML_POLICY, Report
from qualia_arena_recorder.audit.scheduler import AuditScheduler
from qualia_arena_recorder.audit.storing import current_report
from qualia_arena_recorder.audit.verdicts import MissionKey, StoredReport
from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.state.run import Run

WAIT_S, POLL_S = 25.0, 0.1
RunId = Annotated[str | None, Query(alias="run")]
_HTML_HEADERS = {"Content-Security-Policy": HTML_POLICY, "X-Content-Type-Options": "nosniff"}


def audit_routes(run: Run, scheduler: AuditScheduler) -> APIRouter:
    router = APIRouter(tags=["missions"])
    history = MissionHistory(run.home, run.id)
    one_at_a_time = asyncio.Lock()  # verifying hashes segments, and STOP needs a thread too

    async def stored(key: MissionKey) -> StoredReport | None:
        async with one_at_a_time:
            return await run_in_threadpool(current_report, run.home, key)

    async def report_of(request: Request, mission_id: str, run_id: str | None) -> StoredReport:
        mission = await run_in_threadpool(history.record, mission_id, 0, run_id)
        if mission.is_open:
            raise RefusedError(ErrorCode.CONFLICT, f"{mission.id} has not ended")
        if report := await stored(key := (mission.run_id, mission.id)):
            return report
        if not scheduler.request(key):
            raise RefusedError(ErrorCode.TOO_MANY, "too many audits are waiting: try again later")
        deadline_s = time.monotonic() + WAIT_S
        while scheduler.is_pending(key):
            if time.monotonic() > deadline_s or request.app.state.is_closing:
                raise RefusedError(ErrorCode.UNAVAILABLE, "the audit is not done yet: try again")
            await asyncio.sleep(POLL_S)
        if report := await stored(key):
            return report
        why = f"the audit failed: `qualia audit {mission.id}` on the robot says why"
        raise RefusedError(ErrorCode.UNAVAILABLE, why)

    @router.get("/missions/{mission_id}/audit", dependencies=READ, response_model=Report)
    async def get_audit(request: Request, mission_id: str, run_id: RunId = None) -> Response:
        """If it has none yet, or its evidence is no longer the same, it is audited now."""
        report = await report_of(request, mission_id, run_id)
        return Response(report.json, media_type="application/json")

    @router.get("/missions/{mission_id}/audit.html", dependencies=READ, response_class=HTMLResponse)
    async def get_audit_page(request: Request, mission_id: str, run_id: RunId = None) -> Response:
        """The same, as one file with a map and a timeline."""
        report = await report_of(request, mission_id, run_id)
        return HTMLResponse(report.html, headers=_HTML_HEADERS)

    return router
