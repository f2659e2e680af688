"""Request bodies, within a limit, whatever their `Content-Type` says."""

from typing import Any

from fastapi import Request
from pydantic import BaseModel, ValidationError

from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.storage.files import Model, explain
from qualia_jepa_runtime.model.checkpoint import MAX_BYTES as MAX_MODEL_BYTES

MAX_BODY_BYTES = 64 * 1024


def _check_size(request: Request, size: int) -> None:
    is_import = (request.method, request.scope["path"]) == ("POST", "/models")
    if size > (limit := MAX_MODEL_BYTES if is_import else MAX_BODY_BYTES):
        raise RefusedError(ErrorCode.TOO_LARGE, f"the body is over {limit >> 10:,} KiB")


async def within_limit(request: Request) -> None:
    """Refuse a body by its stated length, before any of it is read."""
    _check_size(request, int(request.headers.get("content-length", 0)))


async def bytes_of(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        _check_size(request, len(body))
    return bytes(body)


async def body_of(request: Request, model: type[Model]) -> Model:
    try:
        return model.model_validate_json(await bytes_of(request) or b"{}")
    except ValidationError as error:
        raise RefusedError(ErrorCode.INVALID, explain(error)) from error


def takes(*models: type[BaseModel]) -> dict[str, Any]:
    """A route's `openapi_extra`, since FastAPI cannot see what `body_of` reads."""
    schemas = [m.model_json_schema(ref_template="#/components/schemas/{model}") for m in models]
    schema = {"anyOf": schemas} if len(schemas) > 1 else schemas[0]
    required = all("required" in schema for schema in schemas)
    return {
        "requestBody": {"required": required, "content": {"application/json": {"schema": schema}}}
    }
