"""Starts a stack for a test, in its own home and ROS domain, and gives access to it."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress

import httpx
import yaml

from qualia_bringup.dds_domain import isolated, private_domain
from qualia_core.state.home import Home
from qualia_core.state.run import Run
from qualia_core.storage.shared_memory import FOLDER
from support import PROGRAMS, ROOT
from support.waiting import free_port, until

QUALIA = [sys.executable, "-m", "qualia_cli"]
START_S = 240  # a first start compiles every kernel


class ExternalNode:
    """One of `programs/`, run as a ROS node outside the stack. Its stdin and stdout are JSON."""

    def __init__(self, script, arguments, environment, prefix=()):
        self.lines = []
        path = filter(None, (str(ROOT / "test"), environment.get("PYTHONPATH")))
        self._process = subprocess.Popen(
            [*prefix, sys.executable, PROGRAMS / script, *arguments],
            env=environment | {"PYTHONPATH": os.pathsep.join(path)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self):
        for line in self._process.stdout:
            if line.startswith("{"):  # Fast DDS logs to stdout too
                self.lines.append(json.loads(line))

    def send(self, **fields):
        print(json.dumps(fields), file=self._process.stdin, flush=True)

    def since(self, moment_s):
        return [line for line in self.lines if line["at_s"] > moment_s]

    def close(self):
        """The program exits when its stdin closes. rclpy's own signal handlers sometimes hang."""
        with self._process:
            self._process.stdin.close()
            self._reader.join(10)
            self._process.kill()


class LiveStack(ExitStack):
    """`options` are those of `qualia up`. One that is callable is called with `folder`."""

    def __init__(self, folder, ros, options, settings=None):
        super().__init__()
        folder.mkdir(exist_ok=True)
        self.home = Home(folder / "home")
        self.log = folder / "output.log"
        self.log.touch()
        self.prefix = []  # put before each command, for example to run it in a network namespace
        config = folder / "settings.yaml"
        config.write_text(yaml.safe_dump({"/**": {"ros__parameters": settings}}))
        options = {name: v(folder) if callable(v) else v for name, v in options.items()}
        self.options = {"home": self.home.path, "port": free_port(), "config": config} | options
        # Even a stack that is set up for a real robot must find only this test's nodes.
        self.environment = isolated(ros, self.enter_context(private_domain(str(folder))))
        self.environment |= {"ROS_LOG_DIR": str(folder / "ros"), "QUALIA_HOME": str(self.home.path)}
        url = f"http://127.0.0.1:{self.options['port']}"
        self.http = self.enter_context(httpx.Client(base_url=url, trust_env=False, timeout=30))

    def flags(self):
        """The options as arguments of `qualia up`, where the plan is the value of `--sim`."""
        for name, value in self.options.items():
            if name != "plan":
                yield f"--{name.replace('_', '-')}"
            if value is not True:
                yield str(value)

    def up(self):
        """Start it with `qualia up`, in a process group of its own, as a shell would."""
        with self.log.open("a") as log:
            self.launcher = subprocess.Popen(
                [*self.prefix, *QUALIA, "up", *self.flags()],
                env=self.environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.callback(lambda: print(self.output()))
        self.callback(self.launcher.wait)
        self.callback(self.launcher.terminate)
        return self

    def interrupt(self):
        """Ctrl-C. Returns the exit status."""
        if self.launcher.poll() is None:
            os.killpg(self.launcher.pid, signal.SIGINT)
        return self.launcher.wait(60)

    def shut_down(self):
        """Interrupt the stack unless it has ended, and check that it ended cleanly."""
        assert self.interrupt() == 0
        self.assert_left_nothing()

    @property
    def run(self):
        """The newest run in the home."""
        found = until(lambda: list(self.home.path.glob("runs/*/run.json")), "the run", START_S)
        return Run.load(max(found, key=lambda path: path.stat().st_mtime_ns).parent)

    def output(self):
        return self.log.read_text()

    def wait_for_log(self, pattern, timeout_s=60):
        """Wait until the output matches a regular expression, and return the match."""
        return until(lambda: re.search(pattern, self.output()), repr(pattern), timeout_s)

    def get(self, route):
        """A route's JSON, once the agent answers."""

        def answer():
            with suppress(httpx.TransportError):
                return self.http.get(route)

        return until(answer, "the agent", START_S).json()

    def post(self, route, *, headers=None, **request):
        """A POST with the admin token."""
        token = {"Authorization": f"Bearer {self.home.token('admin')}"}
        return self.http.post(route, headers=token | (headers or {}), **request)

    def health(self, node):
        return self.get("/health")["nodes"][node]

    def until_ok(self, *nodes):
        for node in nodes or self.run.nodes:
            until(lambda n=node: self.health(n)["status"] == "ok", f"{node} to be ok", START_S)

    def signal(self, node, number):
        pid = until(lambda: self.run.pid_of(node), node)
        os.kill(pid, number)
        return pid

    def kill(self, node):
        """SIGKILL a node, and wait for its restart."""
        pid = self.signal(node, signal.SIGKILL)
        until(lambda: self.run.pid_of(node) not in (pid, None), f"a new {node}")

    def command(self, *arguments):
        """Run a `qualia` command, which must succeed, and return its output."""
        done = subprocess.run(
            [*self.prefix, *QUALIA, *arguments],
            env=self.environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    def ros_environment(self):
        """The environment for a node that joins this stack."""
        self.wait_for_log("ROS domain", START_S)
        return self.environment | {
            "ROS_DOMAIN_ID": re.findall(r"ROS domain (\d+)", self.output())[-1]
        }

    def external_node(self, script, *arguments):
        external_node = ExternalNode(script, arguments, self.ros_environment())
        self.callback(external_node.close)
        return external_node

    def assert_left_nothing(self):
        assert "Traceback" not in self.output()
        assert not [node for node in self.run.nodes if self.run.pid_of(node)]
        assert not (FOLDER / self.run.shm_name).exists()
        assert self.home.live_run_id() is None
