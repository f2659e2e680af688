"""Who may do what. Each scope includes those before it."""

import re
import secrets
from typing import Annotated

from fastapi import Depends, HTTPException, Request, Security
from fastapi.security import HTTPBearer, SecurityScopes

from qualia_core.state.home import SCOPES, Home, Scope

_THIS_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
_FORWARDING = re.compile(r"forwarded|via|x-real-ip|x-forwarded-.*")
_BEARER = HTTPBearer(
    scheme_name="token",
    description="From HOME/tokens/SCOPE. On loopback, only `admin` needs one.",
    auto_error=False,
)


def is_local(request: Request) -> bool:
    """Whether a program on this machine speaks for itself, and not for a proxy or a web site."""
    headers = request.headers
    host = headers.get("host", "")
    embedded = headers.get("sec-fetch-site", "same-origin") != "same-origin"
    return (
        request.scope["scheme"] == "http"  # only the loopback surface is plain
        and bool(_THIS_HOST.fullmatch(host))
        and headers.get("origin", f"http://{host}") == f"http://{host}"
        and not (embedded and headers.get("sec-fetch-dest") != "document")
        and not any(map(_FORWARDING.fullmatch, headers))
    )


def token_scope(request: Request) -> Scope | None:
    """The files are read each time, so that a rotation holds at once."""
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


async def _admit(
    wanted: SecurityScopes, request: Request, _: Annotated[object, Depends(_BEARER)]
) -> None:
    needed = next(scope for scope in reversed(SCOPES) if scope in wanted.scopes)
    if allows(request, needed):
        return
    if held := token_scope(request):
        raise HTTPException(403, f"this needs the {needed} token, not the {held} one")
    raise HTTPException(401, f"this needs the {needed} token", {"WWW-Authenticate": "Bearer"})


READ, PEER, ADMIN = ([Security(_admit, scopes=[scope])] for scope in SCOPES)
"""A route's `dependencies`."""
