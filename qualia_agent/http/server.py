"""Serves the application: plainly on loopback and, if asked, by TLS on the network."""

import asyncio
import socket
import threading
from typing import Any

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.h11_impl import H11Protocol

from qualia_agent.http.port import listen
from qualia_agent.http.tls import certificate_of
from qualia_core.state.run import Run

MAX_CONNECTIONS = 256  # on each surface, so that one cannot take the other's file handles
STALLED_MS = 30_000


class _Protocol(H11Protocol):
    def connection_made(self, transport: Any) -> None:
        """With no room left, those who have yet to ask anything make way."""
        super().connection_made(transport)
        link = transport.get_extra_info("socket")
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, STALLED_MS)
        if len(self.connections) > MAX_CONNECTIONS:
            others: list[Any] = [other for other in self.connections if other is not self]
            idle = (o for o in others if not o.cycle or o.cycle.response_complete)
            unsent = (o for o in others if o.cycle.more_body)
            leaving = next(idle, None) or next(unsent, self)
            self.connections.discard(leaving)
            leaving.transport.abort()


class Server:
    """Both surfaces share one event loop, on a thread of its own."""

    def __init__(self, app: FastAPI, run: Run) -> None:
        self._app, agent = app, run.settings.agent
        self._surfaces = [(_uvicorn(app), listen(agent.port))]
        if network := agent.network_address:
            certificate = certificate_of(run.home, agent)
            server = _uvicorn(app, ssl_certfile=certificate.path, ssl_keyfile=certificate.key_path)
            self._surfaces.append((server, listen(network[1], network[0])))
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)
        self._thread.start()

    @property
    def is_serving(self) -> bool:
        return self._thread.is_alive()

    def stop(self) -> None:
        """Begin to stop. Requests under way get a moment to finish."""
        self._app.state.is_closing = True
        for server, _ in self._surfaces:
            server.should_exit = True

    async def _serve(self) -> None:
        await asyncio.gather(*(server.serve([listener]) for server, listener in self._surfaces))


def _uvicorn(app: FastAPI, **tls: Any) -> uvicorn.Server:
    return uvicorn.Server(
        uvicorn.Config(
            app,
            http=_Protocol,
            ws="none",
            lifespan="off",
            log_level="error",  # its warnings are of others' bad requests, which fill no log
            proxy_headers=False,  # they must not change how a request seems to have come
            server_header=False,
            timeout_graceful_shutdown=5,
            **tls,
        )
    )
