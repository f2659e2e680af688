"""Authorization by bearer token. Each scope includes those before it."""

import re
import secrets
from typing import Annotated

from fastapi import Depends, HTTPException, Request, Security
from fastapi.security import HTTPBearer, SecurityScopes

from qualia_core.state.home import SCOPES, Home, Scope

_LOOPBACK_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
_PROXY_HEADER = re.compile(r"forwarded|via|x-real-ip|x-forwarded-.*")
_BEARER = HTTPBearer(
    scheme_name="token",
    description="From HOME/tokens/SCOPE. On loopback, only `admin` needs one.",
    auto_error=False,
)


def is_local(request: Request) -> bool:
    """Whether a local program sent the request, and not through a proxy or from another site."""
    headers = request.headers
    host = headers.get("host", "")
    embedded = headers.get("sec-fetch-site", "same-origin") != "same-origin"
    return (
        request.scope["scheme"] == "http"  # only the loopback listener has no TLS
        and bool(_LOOPBACK_HOST.fullmatch(host))
        and headers.get("origin", f"http://{host}") == f"http://{host}"
        and not (embedded and headers.get("sec-fetch-dest") != "document")
        and not any(map(_PROXY_HEADER.fullmatch, headers))
    )


def token_scope(request: Request) -> Scope | None:
    """The files are read each time, so that a rotation takes effect immediately."""
    home: Home = request.app.state.home
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        for scope in reversed(SCOPES):
            if secrets.compare_digest(token.strip().encode(), home.token(scope).encode()):
                return scope
    return None


def allows(request: Request, needed: Scope) -> bool:
    if needed != "admin" and is_local(request):
        return True
    return token_scope(request) in SCOPES[SCOPES.index(needed) :]


async def _authorize(
    required: SecurityScopes, request: Request, _: Annotated[object, Depends(_BEARER)]
) -> None:
    needed = next(scope for scope in reversed(SCOPES) if scope in required.scopes)
    if allows(request, needed):
        return
    if held := token_scope(request):
        raise HTTPException(403, f"this needs the {needed} token, not the {held} one")
    raise HTTPException(401, f"this needs the {needed} token", {"WWW-Authenticate": "Bearer"})


READ, PEER, ADMIN = ([Security(_authorize, scopes=[scope])] for scope in SCOPES)
"""A route's `dependencies`."""
