"""A simulated stack, started as a user would start it, and watched from outside."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress

import httpx
import psutil
import yaml

from qualia_core.state.home import Home
from qualia_core.state.run import Run
from qualia_sim.faults import COMMAND

QUALIA = [sys.executable, "-m", "qualia_cli"]
NOT_WORKING = (
    "starting",
    "no scan",
    "waiting",
    "/clock",
    "stale",
    "nobody",
    "not recording",
    "cannot",
)


class Launched:
    """`flags` follow `qualia up --sim`. Without `sim`, isolate the environment first."""

    def __init__(self, folder, flags=(), settings=None, home="home", sim=True):
        self.folder, self.home, self.log = folder, Home(folder / home), folder / "output.log"
        self.environment = dict(os.environ)
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        self._http = httpx.Client(base_url=self.url, trust_env=False, timeout=1)
        config = folder / "settings.yaml"
        config.write_text(yaml.safe_dump({"/**": {"ros__parameters": settings}}))
        flags = [*flags, "--home", self.home.path, "--port", port, "--config", config]
        self._command = [*QUALIA, "up", *["--sim"] * sim, *map(str, flags)]
        self._doomed = {}

    def __enter__(self):
        self.start()
        try:
            self.until(self.is_working, "the first start", 300)
        except BaseException:
            self.__exit__(*sys.exc_info())
            raise
        return self

    def __exit__(self, error, *_):
        self.stop()
        if error:
            print(self.log.read_text()[-6000:], file=sys.stderr)

    def start(self):
        before = set(self.home.path.glob("runs/*/run.json"))
        with self.log.open("a") as log:
            self.launcher = subprocess.Popen(
                self._command, env=self.environment, stdout=log, stderr=log
            )
        [new] = self.until(
            lambda: set(self.home.path.glob("runs/*/run.json")) - before, "a run", 300
        )
        self.run = Run.load(new.parent)

    def stop(self):
        self.launcher.terminate()
        return self.launcher.wait()

    def doom(self, nodes):
        """These nodes' processes, which will not count as working again."""
        pids = {node: pid for node in nodes if (pid := self.run.pid_of(node))}
        self._doomed |= pids
        return pids

    def process(self, node):
        return psutil.Process(self.until(lambda: self.run.pid_of(node), node))

    def ros_environment(self):
        """For a node that is to join the stack."""
        return self.process(self.run.nodes[0]).environ()

    def get(self, route):
        with suppress(httpx.HTTPError):
            return self._http.get(route).raise_for_status().json()

    def post(self, route, body=None, method="POST"):
        headers = {"Authorization": f"Bearer {self.home.token('admin')}"}
        answer = self._http.request(method, route, json=body, headers=headers, timeout=30)
        return answer.raise_for_status().json()

    def health(self):
        return (self.get("/health") or {}).get("nodes", {})

    def is_working(self):
        if "agent" not in self.run.nodes:
            return all(map(self.run.heartbeat_of, self.run.nodes))
        nodes = self.health()
        return nodes and all(
            node["status"] in ("ok", "degraded")
            and node["pid"] != self._doomed.get(name)
            and not any(word in node["reason"] for word in NOT_WORKING)
            for name, node in nodes.items()
        )

    def sim_commands(self):
        """What the simulator was told at each tick; NaN is silence."""
        path = self.run.folder / "truth" / "commands.bin"
        data = path.read_bytes() if path.exists() else b""
        return list(COMMAND.iter_unpack(data[: len(data) // COMMAND.size * COMMAND.size]))

    def commands_obeyed(self):
        return sum(abs(linear) + abs(turn) > 0 for linear, turn, _ in self.sim_commands())

    def until(self, condition, what, timeout_s=90):
        deadline_s = time.monotonic() + timeout_s
        while not (value := condition()):
            if time.monotonic() > deadline_s or self.launcher.poll() is not None:
                raise TimeoutError(f"waited in vain for {what}: {self.health()}")
            time.sleep(0.1)
        return value
