"""Gazebo in a process of its own, which moves only when it is told to."""

import json
import socket

from benchmarks.gazebo.install import start_script

TICK_S = 0.05


class Simulator:
    """`folder` holds world.sdf, and gets gazebo.log."""

    def __init__(self, folder):
        self._log = folder / "gazebo.log"
        self._link, theirs = socket.socketpair()
        with theirs, self._log.open("w") as log:
            self._process = start_script(
                *("gz_server.py", folder / "world.sdf", theirs.fileno()),
                pass_fds=[theirs.fileno()],
                stdout=log,
                stderr=log,
            )
        self._answers = self._link.makefile()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        self._answers.close()
        self._link.close()

    def tick(self, velocity=None):
        """With no velocity the base holds its last, as a real TurtleBot 3 does."""
        self._link.sendall(json.dumps(velocity).encode() + b"\n")
        if not (answer := self._answers.readline()):
            raise RuntimeError(f"Gazebo ended: see {self._log}")
        return json.loads(answer)
