"""The HTTP application: its routers, one shape for every error, and its OpenAPI description."""

import sqlite3
from collections.abc import Iterable
from pathlib import Path

from fastapi import APIRouter, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from qualia_agent.http.request_body import BodyMiddleware
from qualia_braid.events import MalformedEventError
from qualia_core import __version__
from qualia_core.errors import ErrorCode, QualiaError, RefusedError
from qualia_core.state.home import Home
from qualia_core.state.private_paths import PrivatePaths
from qualia_core.storage.files import explain

PAGE = Path(__file__).parents[1] / "page"
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; "
    "base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_STATUS_OF = {  # the first type that matches
    MalformedEventError: 400,
    ClientDisconnect: 400,
    QualiaError: 503,
    OSError: 503,
    sqlite3.Error: 503,
    Exception: 500,
}
_STATUS_OF_CODE = {
    ErrorCode.NOT_FOUND: 404,
    ErrorCode.CONFLICT: 409,
    ErrorCode.TOO_LARGE: 413,
    ErrorCode.INVALID: 422,
    ErrorCode.TOO_MANY: 429,
    ErrorCode.EXPIRED: 503,
    ErrorCode.UNAVAILABLE: 503,
}


class ErrorResponse(BaseModel):
    error: str


def create_app(home: Home, routers: Iterable[APIRouter]) -> FastAPI:
    app = FastAPI(
        title="Qualia",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses={
            "4XX": {"model": ErrorResponse, "description": "The request is refused"},
            "5XX": {"model": ErrorResponse, "description": "A node or a store is unavailable"},
        },
    )
    app.state.home, app.state.is_closing = home, False
    app.add_middleware(BodyMiddleware)
    for kind in (HTTPException, RefusedError, RequestValidationError, *_STATUS_OF):
        app.add_exception_handler(kind, _error_response)
    for router in routers:
        app.include_router(router)

    @app.get("/", include_in_schema=False)
    async def index() -> FileResponse:
        return await page_file("index.html")

    @app.get("/page/{name}", include_in_schema=False)
    async def page_file(name: str) -> FileResponse:
        if name not in (path.name for path in PAGE.glob("*.*")):
            raise RefusedError(ErrorCode.NOT_FOUND, "the page has no such file")
        return FileResponse(PAGE / name, headers=_PAGE_HEADERS)

    return app


async def _error_response(request: Request, error: Exception) -> JSONResponse:
    hide = PrivatePaths.of(request.app.state.home).hide
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, RefusedError):
        return JSONResponse({"error": hide(str(error))}, _STATUS_OF_CODE[error.code])
    if isinstance(error, RequestValidationError):
        return JSONResponse({"error": _describe(error)}, 422)
    status = next(status for kind, status in _STATUS_OF.items() if isinstance(error, kind))
    return JSONResponse({"error": hide(str(error))}, status)


def _describe(error: RequestValidationError) -> str:
    """The invalid parameters or, if there are none, the invalid fields of the body."""
    if parameters := [p for p in error.errors() if p["loc"][0] != "body"]:
        return "; ".join(f"{p['loc'][1]}: {p['msg']}" for p in parameters)
    for problem in error.errors():  # as pydantic itself reports it
        problem["loc"] = problem["loc"][1:]
        problem["type"] = problem["type"].replace("model_attributes_type", "model_type")
    return explain(error)  # type: ignore[arg-type]  # it only needs `errors()`
