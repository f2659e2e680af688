"""`/models`: the registry over HTTP."""

import time
from contextlib import closing
from typing import Annotated, Protocol

from fastapi import APIRouter, Path, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from qualia_agent.http.auth import ADMIN, READ
from qualia_agent.http.request_body import JsonBody
from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.state.run import Run
from qualia_jepa_runtime.registry.records import Generation, ModelDetails, Overview, Pointer
from qualia_jepa_runtime.registry.registry import Registry

_FILE = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_FILE_BODY = {"requestBody": {"required": True, "content": _FILE}}
Number = Annotated[int, Path(ge=0, lt=2**63)]


class Approval(BaseModel):
    by: str = Field(max_length=256)


class Rollback(BaseModel):
    reason: str = Field(default="asked by the operator", max_length=1000)
    by: str = Field(default="", max_length=256)


class RegistryClient(Protocol):
    def train(self) -> None: ...
    def submit(self, data: bytes) -> ModelDetails: ...
    def approve(self, generation: int, by: str) -> Generation: ...
    def roll_back(self, generation: int, reason: str, by: str) -> Pointer: ...


def model_routes(run: Run, node: RegistryClient) -> APIRouter:
    """The `registry` node makes each change. Only in a stack that has none does the agent."""
    router = APIRouter(prefix="/models", tags=["models"])

    def open_registry() -> "closing[Registry]":
        return closing(Registry(run.home))

    def submit(data: bytes) -> ModelDetails:
        if run.has("registry"):
            return node.submit(data)
        with open_registry() as registry:
            return registry.details(registry.submit(data))

    @router.get("", dependencies=READ)
    def list_models() -> Overview:
        with open_registry() as registry:
            return registry.overview()

    @router.get("/{name}", dependencies=READ)
    def show_model(name: str) -> ModelDetails:
        with open_registry() as registry:
            return registry.details(name)

    # The file is not a parameter, because FastAPI reads those before it authenticates.
    @router.post("", status_code=202, dependencies=ADMIN, openapi_extra=_FILE_BODY)
    async def import_model(request: Request) -> ModelDetails:
        """The body is the candidate's file. It is evaluated when the robot is next at rest."""
        return await run_in_threadpool(submit, await request.body())

    @router.post("/improve", status_code=202, dependencies=ADMIN)
    def improve() -> Overview:
        """Train once the robot is at rest. `last_word` in `GET /models` will give the result."""
        if not run.has("registry"):
            raise RefusedError(ErrorCode.CONFLICT, "this stack runs without its registry")
        node.train()
        return list_models()

    @router.post("/{generation}/approve", dependencies=ADMIN)
    def approve_model(generation: Number, body: JsonBody[Approval]) -> Generation:
        if run.has("registry"):
            return node.approve(generation, body.by)
        with open_registry() as registry:
            return registry.approve(generation, body.by, time.time_ns())

    @router.post("/{generation}/rollback", dependencies=ADMIN)
    def roll_back_model(generation: Number, body: JsonBody[Rollback]) -> Pointer:
        if run.has("registry"):
            return node.roll_back(generation, body.reason, body.by)
        with open_registry() as registry:
            return registry.roll_back(generation, body.reason, time.time_ns(), body.by)

    return router
