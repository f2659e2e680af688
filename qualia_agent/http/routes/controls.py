"""Stop, arm and disarm, teleoperation, and the fly prior's coupling scale."""

import asyncio
import math

from fastapi import APIRouter, Request
from pydantic import BaseModel

from qualia_agent.http.auth import ADMIN, READ, allows
from qualia_agent.http.request_body import JsonBody
from qualia_agent.schemas import ArmResponse
from qualia_agent.status import arm_status_of
from qualia_agent.teleop import DriveCommand, Teleop, clock_ms
from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.state import flags
from qualia_core.state.home import SCOPES, Scope
from qualia_core.state.run import Run
from qualia_core.strict_model import Strict


class Access(BaseModel):
    scope: Scope


class Clock(BaseModel):
    clock_ms: float


class CouplingScale(Strict):
    scale: float


def control_routes(run: Run, teleop: Teleop) -> APIRouter:
    router = APIRouter(tags=["controls"])
    arm_switch, stopped_ms = flags.ArmSwitch(run), -math.inf

    def require_robot() -> None:
        if run.source == "player":
            raise RefusedError(ErrorCode.CONFLICT, "a replay has no robot")

    @router.get("/access", dependencies=READ)
    async def get_access(request: Request) -> Access:
        """The widest scope that this request has."""
        return Access(scope=next(scope for scope in reversed(SCOPES) if allows(request, scope)))

    def arm_response(warning: str = "") -> ArmResponse:
        return ArmResponse(**dict(arm_status_of(arm_switch)), warning=warning or None)

    @router.post("/stop", dependencies=READ, response_model_exclude_none=True)
    async def stop() -> ArmResponse:
        """Latch the emergency stop, until the robot is armed again."""
        nonlocal stopped_ms
        stopped_ms = clock_ms()
        arm_switch.latch_stop()
        # Not in FastAPI's thread pool, whose threads may all be blocked on a dead broker.
        return arm_response(await asyncio.to_thread(arm_switch.store_stop_or_warn))

    @router.post("/arm", dependencies=ADMIN, response_model_exclude_none=True)
    async def arm(sent_ms: float | None = None) -> ArmResponse:
        """Also releases the stop, unless one came after `sent_ms`, a time from `GET /drive`."""
        require_robot()
        if sent_ms is not None and sent_ms < stopped_ms:
            raise RefusedError(ErrorCode.CONFLICT, "not armed: a stop came after this was sent")
        arm_switch.arm()  # not in a thread, where it could run after a later stop
        return arm_response()

    @router.post("/disarm", dependencies=ADMIN, response_model_exclude_none=True)
    async def disarm() -> ArmResponse:
        arm_switch.disarm()
        return arm_response()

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
        return CouplingScale(scale=flags.coupling_scale(run))

    @router.put("/dial", dependencies=ADMIN)
    async def set_dial(body: JsonBody[CouplingScale]) -> CouplingScale:
        """The fly prior's coupling scale, clamped to 0.25-4."""
        flags.set_coupling_scale(run, body.scale)
        return get_dial()

    return router
