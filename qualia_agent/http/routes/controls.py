"""Stop, arm and disarm, teleoperation, and the fly prior's coupling scale."""

import asyncio
import time
from typing import Protocol

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from qualia_agent.http.auth import ADMIN, READ, allows
from qualia_agent.http.request_body import JsonBody
from qualia_agent.schemas import ArmResponse
from qualia_agent.status import arm_status_of
from qualia_agent.teleop import DriveCommand, Teleop, clock_ms
from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.geometry.pose import NS_PER_MS
from qualia_core.state.flags import ArmState
from qualia_core.state.home import SCOPES, Scope
from qualia_core.state.run import Run
from qualia_core.strict_model import Strict


class Access(BaseModel):
    scope: Scope


class Clock(BaseModel):
    clock_ms: float


class CouplingScale(Strict):
    scale: float


class DriveClient(Protocol):
    def read(self) -> ArmState: ...
    def latch_stop(self) -> None: ...
    def complete_stop(self) -> str: ...
    def arm(self, asked_ns: int) -> ArmState: ...
    def disarm(self) -> ArmState: ...


class Dial(Protocol):
    def get(self) -> float: ...
    def set(self, scale: float) -> None: ...


def control_routes(run: Run, guard: DriveClient, teleop: Teleop, dial: Dial) -> APIRouter:
    router = APIRouter(tags=["controls"])

    def require_robot() -> None:
        if run.source == "player":
            raise RefusedError(ErrorCode.CONFLICT, "a replay has no robot")

    @router.get("/access", dependencies=READ)
    async def get_access(request: Request) -> Access:
        """The widest scope that this request has."""
        return Access(scope=next(scope for scope in reversed(SCOPES) if allows(request, scope)))

    def arm_response(state: ArmState, warning: str = "") -> ArmResponse:
        return ArmResponse(**dict(arm_status_of(state)), warning=warning or None)

    @router.post("/stop", dependencies=READ, response_model_exclude_none=True)
    async def stop() -> ArmResponse:
        """Latch the emergency stop, until the robot is armed again."""
        guard.latch_stop()
        # Not in FastAPI's thread pool, whose threads may all be blocked on a dead broker.
        warning = await asyncio.to_thread(guard.complete_stop)
        return arm_response(guard.read(), warning)

    @router.post("/arm", dependencies=ADMIN, response_model_exclude_none=True)
    async def arm(sent_ms: float | None = None) -> ArmResponse:
        """Also releases the stop, unless one came after `sent_ms`, a time from `GET /drive`."""
        require_robot()
        asked_ns = time.monotonic_ns()  # now, since a thread may run only after a later stop
        if sent_ms is not None and sent_ms < asked_ns / NS_PER_MS:
            asked_ns = round(max(sent_ms, 0) * NS_PER_MS)
        return arm_response(await run_in_threadpool(guard.arm, asked_ns))

    @router.post("/disarm", dependencies=ADMIN, response_model_exclude_none=True)
    async def disarm() -> ArmResponse:
        return arm_response(await asyncio.to_thread(guard.disarm))

    @router.get("/drive", dependencies=READ)
    async def get_drive_clock() -> Clock:
        return Clock(clock_ms=clock_ms())

    @router.post("/drive", dependencies=ADMIN)
    async def drive(command: JsonBody[DriveCommand]) -> Clock:
        """Drive through the guard, until 300 ms after the command was sent."""
        require_robot()
        teleop.on_command(command)
        return Clock(clock_ms=clock_ms())

    @router.get("/dial", dependencies=READ)
    def get_dial() -> CouplingScale:
        return CouplingScale(scale=dial.get())

    @router.put("/dial", dependencies=ADMIN)
    def set_dial(body: JsonBody[CouplingScale]) -> CouplingScale:
        """The fly prior's coupling scale, clamped to 0.25-4."""
        dial.set(body.scale)
        return get_dial()

    return router
