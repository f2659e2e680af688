"""Serves the application: without TLS on loopback and, optionally, with TLS on the network."""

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

MAX_CONNECTIONS = 256  # per listener, so that one cannot use up the other's file handles
TCP_TIMEOUT_MS = 30_000


class _Protocol(H11Protocol):
    def connection_made(self, transport: Any) -> None:
        """Over the limit, close an idle connection, else one with a pending body, else this one."""
        super().connection_made(transport)
        sock = transport.get_extra_info("socket")
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, TCP_TIMEOUT_MS)
        if len(self.connections) > MAX_CONNECTIONS:
            others: list[Any] = [other for other in self.connections if other is not self]
            idle = (o for o in others if not o.cycle or o.cycle.response_complete)
            uploading = (o for o in others if o.cycle.more_body)
            evicted = next(idle, None) or next(uploading, self)
            self.connections.discard(evicted)
            evicted.transport.abort()


class Server:
    """Both listeners share one event loop, on a thread of its own."""

    def __init__(self, app: FastAPI, run: Run) -> None:
        self._app, agent = app, run.settings.agent
        self._listeners = [(_uvicorn(app), listen(agent.port))]
        if network := agent.network_address:
            certificate = certificate_of(run.home, agent)
            server = _uvicorn(app, ssl_certfile=certificate.path, ssl_keyfile=certificate.key_path)
            self._listeners.append((server, listen(network[1], network[0])))
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)
        self._thread.start()

    @property
    def is_serving(self) -> bool:
        return self._thread.is_alive()

    def stop(self) -> None:
        """Begin a graceful shutdown, in which requests in progress may finish."""
        self._app.state.is_closing = True
        for server, _ in self._listeners:
            server.should_exit = True

    async def _serve(self) -> None:
        await asyncio.gather(*(server.serve([sock]) for server, sock in self._listeners))


def _uvicorn(app: FastAPI, **tls: Any) -> uvicorn.Server:
    return uvicorn.Server(
        uvicorn.Config(
            app,
            http=_Protocol,
            ws="none",
            lifespan="off",
            log_level="error",  # clients' malformed requests must not fill the log with warnings
            proxy_headers=False,  # they must not change a request's scheme or client address
            server_header=False,
            timeout_graceful_shutdown=5,
            **tls,
        )
    )
