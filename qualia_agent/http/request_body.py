"""Request bodies: their size limit, and JSON parsing whatever the `Content-Type` says.

FastAPI parses a JSON body before it authenticates, and only under a JSON `Content-Type`. So the
middleware marks every body as bytes, for pydantic to parse later. Declare one as `JsonBody[Model]`.
"""

from typing import Annotated, Any

from fastapi import Body, HTTPException
from fastapi.responses import JSONResponse
from pydantic import GetPydanticSchema, Json, TypeAdapter
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from qualia_core.storage.files import Model
from qualia_jepa_runtime.model.checkpoint import MAX_BYTES as MAX_MODEL_BYTES

MAX_BODY_BYTES = 64 * 1024

# OpenAPI shows the model's schema, not that of a string which holds JSON.
_MODEL_SCHEMA = GetPydanticSchema(None, lambda json, handler: handler(json)["contentSchema"])
JsonBody = Annotated[Model, Json, _MODEL_SCHEMA, Body()]


def schema_of(models: Any) -> GetPydanticSchema:
    """Documents a `bytes` body whose route chooses among a union of models, and parses it."""
    return GetPydanticSchema(None, lambda _, handler: handler(TypeAdapter(models).core_schema))


class BodyMiddleware:
    """Refuses a large body, by its stated length or as it arrives. An empty one becomes `{}`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        is_model_file = (scope["method"], scope["path"]) == ("POST", "/models")
        limit, size = MAX_MODEL_BYTES if is_model_file else MAX_BODY_BYTES, 0
        too_large = f"the body is over {limit >> 10:,} KiB"

        async def receive_within_limit() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > limit:
                raise HTTPException(413, too_large)
            is_empty = not (size or message.get("more_body") or is_model_file)
            return {**message, "body": b"{}"} if is_empty else message

        headers = MutableHeaders(scope=scope)
        headers["content-type"] = "application/octet-stream"
        if int(headers.get("content-length", 0)) > limit:
            await JSONResponse({"error": too_large}, 413)(scope, receive, send)
        else:
            await self._app(scope, receive_within_limit, send)
