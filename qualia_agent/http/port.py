"""Opens the agent's ports. The launcher tries them first, and does not start if one is in use."""

import os
import socket

from qualia_core.errors import QualiaError


def listen(port: int, host: str | None = None) -> socket.socket:
    """On loopback, unless a host is given."""
    family = socket.AF_INET6 if ":" in (host or "") else socket.AF_INET
    try:
        return socket.create_server((host or "127.0.0.1", port), family=family)
    except OSError as error:
        code = error.errno or 0
        why = os.strerror(code).lower() if code > 0 else "no such host"
        where, flag = (f"{host} ", "--listen") if host else ("", "--port")
        raise QualiaError(
            f"cannot listen on {where}port {port} ({why}): pass another {flag}"
        ) from error
