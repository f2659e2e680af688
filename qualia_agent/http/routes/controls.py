"""The operator's switches, the wheel and the dial."""

import asyncio
import math

from fastapi import APIRouter, Request
from pydantic import BaseModel

from qualia_agent.http.auth import ADMIN, READ, allows
from qualia_agent.http.request_body import JsonBody
from qualia_agent.schemas import Switched
from qualia_agent.status import switches_of
from qualia_agent.teleop import DriveCommand, Teleop, clock_ms
from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.state import flags
from qualia_core.state.home import SCOPES, Scope
from qualia_core.state.run import Run
from qualia_core.strict import Strict


class Access(BaseModel):
    scope: Scope


class Clock(BaseModel):
    clock_ms: float


class Dial(Strict):
    scale: float


def control_routes(run: Run, wheel: Teleop) -> APIRouter:
    router = APIRouter(tags=["controls"])
    switchboard, stopped_ms = flags.ArmSwitch(run), -math.inf

    def need_a_robot() -> None:
        if run.source == "player":
            raise RefusedError(ErrorCode.CONFLICT, "a replay has no robot")

    @router.get("/access", dependencies=READ)
    async def get_access(request: Request) -> Access:
        """The widest scope that this request has."""
        return Access(scope=next(scope for scope in reversed(SCOPES) if allows(request, scope)))

    def switched(warning: str = "") -> Switched:
        return Switched(**dict(switches_of(switchboard)), warning=warning or None)

    @router.post("/stop", dependencies=READ, response_model_exclude_none=True)
    async def stop() -> Switched:
        """Holds until the robot is armed again."""
        nonlocal stopped_ms
        stopped_ms = clock_ms()
        switchboard.latch_stop()
        # Not in the routes' own pool of threads, which may all be waiting for a dead broker.
        return switched(await asyncio.to_thread(switchboard.store_stop_or_warn))

    @router.post("/arm", dependencies=ADMIN, response_model_exclude_none=True)
    async def arm(sent_ms: float | None = None) -> Switched:
        """Also releases the stop, unless one came after `sent_ms`, a time from `GET /drive`."""
        need_a_robot()
        if sent_ms is not None and sent_ms < stopped_ms:
            raise RefusedError(
                ErrorCode.CONFLICT, "a stop has overtaken this, so the robot stays stopped"
            )
        switchboard.arm()  # at once, so that it cannot overtake a later stop
        return switched()

    @router.post("/disarm", dependencies=ADMIN, response_model_exclude_none=True)
    async def disarm() -> Switched:
        switchboard.disarm()
        return switched()

    @router.get("/drive", dependencies=READ)
    async def get_drive_clock() -> Clock:
        return Clock(clock_ms=clock_ms())

    @router.post("/drive", dependencies=ADMIN)
    async def drive(command: JsonBody[DriveCommand]) -> Clock:
        """Drive through the guard, until 300 ms after the command was sent."""
        need_a_robot()
        wheel.take(command)
        return Clock(clock_ms=clock_ms())

    @router.get("/dial", dependencies=READ)
    def get_dial() -> Dial:
        return Dial(scale=flags.coupling_scale(run))

    @router.put("/dial", dependencies=ADMIN)
    async def turn_dial(body: JsonBody[Dial]) -> Dial:
        """The fly prior's coupling scale, clamped to 0.25-4."""
        flags.set_coupling_scale(run, body.scale)
        return get_dial()

    return router
