"""Gazebo and the stack side by side. The stack gets only the commands that a user would type."""

import json
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.gazebo.track import Track
from qualia_bringup.dds_domain import isolated, private_domain
from qualia_ros.compile_messages import ros_environment

QUALIA = [sys.executable, "-m", "qualia_cli"]
SETTINGS = Path(__file__).with_name("settings.yaml")
BURGER = "turtlebot3_burger"
PROGRESS_S, STANDING_S = 30, 5  # simulated
STALL_S = 180  # on the wall clock


class JobError(Exception):
    """The job cannot pass any more."""


class Session:
    """`folder` holds world.sdf, and gets the logs. `flags` follow `qualia up`.

    The Burger has its profile. Any other robot is described by the folder's settings.yaml.
    """

    def __init__(self, folder, home, flags=(), robot=BURGER):
        self._folder, self._home, self._robot = folder, home, robot
        profile = ["--robot", robot, "--config", SETTINGS]
        self._flags = [
            *flags,
            *(profile if robot == BURGER else ["--config", folder / "settings.yaml"]),
        ]
        self.track = Track(folder / "truth.jsonl")
        self.may_touch = set()
        self._processes = {}
        self._advanced_s, self._progress_s = time.monotonic(), 0.0

    def __enter__(self):
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        (self._folder / "truth.jsonl").write_text("")
        bridge = [sys.executable, "-m", "benchmarks.gazebo.bridge", self._folder, self._robot]
        up = [*QUALIA, "up", "--use-sim-time", *self._flags]
        up += ["--without", "registry", "--home", self._home, "--port", port]
        with ExitStack() as held:
            domain = held.enter_context(private_domain(str(self._home)))
            self._environment = isolated(ros_environment(print), domain)
            held.callback(self.track.refresh)
            held.enter_context(self._run("bridge", bridge))
            held.enter_context(self._run("stack", up))
            self._held = held.pop_all()
        return self

    def __exit__(self, *_):
        self._held.close()

    def qualia(self, *words, check=True):
        """What a command prints. If it fails, that is an error, or None without `check`."""
        command = [*QUALIA, *map(str, words), "--home", self._home]
        done = subprocess.run(command, env=self._environment, capture_output=True, text=True)
        if done.returncode and check:
            raise JobError(f"`qualia {' '.join(map(str, words))}` failed: {done.stderr.strip()}")
        return None if done.returncode else done.stdout

    def wait_until_ready(self):
        """Until the stack has said whether it is lost, and takes missions."""
        self.wait(lambda: any("lost" in tick for tick in self.track.ticks), "`lost`", 300)
        self.wait(lambda: self.qualia("mission", "list", check=False) is not None, "the agent", 60)

    def drive_until_found(self):
        """What the manual asks of the operator of a lost robot. Nothing tells it where it is."""
        deadline_s = self.track.time_s + STANDING_S
        self.wait(lambda: self.track.has_estimate or self.track.time_s > deadline_s, "a search", 60)
        if not self.track.has_estimate:
            with self._run("gamepad", [sys.executable, "-m", "benchmarks.gazebo.gamepad"]):
                self.wait(lambda: self.track.has_estimate, "the robot to be found", 60)

    def mission(self, *words, limit_s):
        """Follow `qualia mission … --wait` to its end, and return the mission's record."""
        command = [*QUALIA, "mission", *words, "--wait", "--json", "--home", self._home]
        with (
            (self._folder / "mission.log").open("w") as log,
            subprocess.Popen(
                command, env=self._environment, stdout=subprocess.PIPE, stderr=log
            ) as waiting,
        ):
            try:
                self.wait(lambda: waiting.poll() is not None, "the mission's end", limit_s)
            finally:
                waiting.terminate()
            if not (record := waiting.stdout.read()):
                raise JobError(f"the mission was refused: see {log.name}")
        return json.loads(record)

    def wait(self, condition, what, limit_s):
        """The limit is in simulated seconds, so a slow machine has as long as it needs."""
        deadline_s = self.track.time_s + limit_s
        while not condition():
            time.sleep(1)
            self._watch()
            if self.track.time_s > deadline_s:
                raise JobError(f"waited {limit_s} s for {what}")

    def _watch(self):
        track, before_s = self.track, self.track.time_s
        track.refresh()
        if touched := track.touched - self.may_touch:
            raise JobError(f"touched {', '.join(sorted(touched))}")
        for name, process in self._processes.items():
            if process.poll() is not None:
                raise JobError(f"the {name} ended: see {self._folder / name}.log")
        if track.time_s > before_s:
            self._advanced_s = time.monotonic()
        elif time.monotonic() > self._advanced_s + STALL_S:
            raise JobError(f"Gazebo has stalled: see {self._folder}/gazebo.log")
        if track.time_s >= self._progress_s + PROGRESS_S:
            self._progress_s = track.time_s
            x, y, _ = track.ticks[-1]["pose"]
            print(f"  {track.time_s:.0f} s, {track.distance_m:.1f} m, at ({x:.1f}, {y:.1f})")

    @contextmanager
    def _run(self, name, command):
        with (self._folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(
                [*map(str, command)], env=self._environment, stdout=log, stderr=log
            )
        self._processes[name] = process
        try:
            yield
        finally:
            process.terminate()
            self._processes.pop(name).wait()
