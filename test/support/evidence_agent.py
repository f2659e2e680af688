"""The real HTTP application's evidence routes on loopback, and a link to it that can be cut."""

import socket
import threading
from contextlib import closing, contextmanager, suppress

from qualia_agent.http.app import create_app
from qualia_agent.http.routes.evidence import evidence_routes
from qualia_agent.http.server import Server
from qualia_core.settings import load_settings
from qualia_core.state.run import Run
from support.waiting import free_port


@contextmanager
def serving(home, *routers, tls=False):
    """Yields the agent's settings. `routers` come first, so they can replace a real route."""
    flags = {"agent.port": free_port()} | (
        {"agent.listen": f"127.0.0.1:{free_port()}"} if tls else {}
    )
    run = Run(
        id="run",
        home=home,
        settings=load_settings(flags=flags),
        nodes=("agent",),
        seed=0,
        source="robot",
        source_path=None,
        has_odometry=True,
        speed=1,
        shm_name="unused",
        launcher_pid=0,
    )
    server = Server(create_app(home, [*routers, evidence_routes(run)]), run)
    try:
        yield run.settings.agent
    finally:
        server.stop()


class Relay:
    """Passes TCP on to a port, and cuts each connection after `limit` bytes of answers.

    Once `total` bytes have passed in all, it cuts every connection at once.
    """

    def __init__(self, port, limit=10**12, total=10**12):
        self._port, self.limit, self.total, self.passed = port, limit, total, 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._relay, args=[client], daemon=True).start()

    def _relay(self, client):
        with closing(client), closing(socket.create_connection(("127.0.0.1", self._port))) as agent:
            for side in (client, agent):
                side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._forward, args=[client, agent], daemon=True).start()
            left = self.limit
            with suppress(OSError):
                while block := agent.recv(max(min(left, self.total - self.passed, 65536), 0)):
                    left, self.passed = left - len(block), self.passed + len(block)
                    client.sendall(block)
                client.shutdown(socket.SHUT_RDWR)

    @staticmethod
    def _forward(client, agent):
        with suppress(OSError):
            while block := client.recv(65536):
                agent.sendall(block)
            agent.shutdown(socket.SHUT_RDWR)
