"""`/models`: the registry over HTTP."""

import time
from collections.abc import Callable
from contextlib import closing
from typing import Annotated

from fastapi import APIRouter, Path, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from qualia_agent.http.auth import ADMIN, READ
from qualia_agent.http.request_body import JsonBody
from qualia_core.errors import ErrorCode, QualiaError, RefusedError
from qualia_core.state import flags
from qualia_core.state.home import Home
from qualia_core.state.run import Run
from qualia_core.storage.files import Model
from qualia_jepa_runtime.registry.records import Generation, ModelDetails, Overview, Pointer
from qualia_jepa_runtime.registry.registry import ModelRefusedError, Registry, UnknownModelError
from qualia_jepa_runtime.training.scheduler import NO_TORCH, can_train

_CODE_OF: dict[type, ErrorCode] = {
    UnknownModelError: ErrorCode.NOT_FOUND,
    ModelRefusedError: ErrorCode.CONFLICT,
}
_FILE = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
Number = Annotated[int, Path(ge=0, lt=2**63)]


class Approval(BaseModel):
    by: str = Field(max_length=256)


class Rollback(BaseModel):
    reason: str = Field(default="asked by the operator", max_length=1000)


def model_routes(run: Run) -> APIRouter:
    router = APIRouter(prefix="/models", tags=["models"])

    async def answer(act: Callable[[Registry], Model]) -> Model:
        return await run_in_threadpool(_in_registry, run.home, act)

    @router.get("", dependencies=READ)
    async def list_models() -> Overview:
        return await answer(Registry.overview)

    @router.get("/{name}", dependencies=READ)
    async def show_model(name: str) -> ModelDetails:
        return await answer(lambda registry: registry.details(name))

    @router.post(
        "",
        status_code=202,
        dependencies=ADMIN,
        openapi_extra={"requestBody": {"required": True, "content": _FILE}},
    )
    async def import_model(request: Request) -> ModelDetails:
        """The body is the candidate's file. It is judged when the robot is next at rest."""
        data = await request.body()  # not a parameter, which would be read before authentication
        return await answer(lambda registry: registry.details(registry.submit(data)))

    @router.post("/improve", status_code=202, dependencies=ADMIN)
    async def improve() -> Overview:
        """Train once the robot is at rest. `last_word` will say how that went."""
        if not run.has("registry"):
            raise RefusedError(ErrorCode.CONFLICT, "this stack runs without its registry")
        if not can_train():
            raise RefusedError(ErrorCode.CONFLICT, NO_TORCH)
        flags.request_training(run)
        return await answer(Registry.overview)

    @router.post("/{generation}/approve", dependencies=ADMIN)
    async def approve_model(generation: Number, body: JsonBody[Approval]) -> Generation:
        return await answer(lambda registry: registry.approve(generation, body.by, time.time_ns()))

    @router.post("/{generation}/rollback", dependencies=ADMIN)
    async def roll_back_model(generation: Number, body: JsonBody[Rollback]) -> Pointer:
        return await answer(
            lambda registry: registry.roll_back(generation, body.reason, time.time_ns())
        )

    return router


def _in_registry(home: Home, act: Callable[[Registry], Model]) -> Model:
    try:
        with closing(Registry(home)) as registry:
            return act(registry)
    except (QualiaError, OSError) as error:
        raise RefusedError(_CODE_OF.get(type(error), ErrorCode.UNAVAILABLE), str(error)) from error
