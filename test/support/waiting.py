"""Waits for a condition, and finds a free port."""

import os
import socket
import time
from contextlib import suppress
from itertools import count

FIRST_PORT, WORKERS, PORTS_EACH = 10_000, 4, 3_000  # all below the private ROS domains' ports

_worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % WORKERS
_turns = count(os.getpid())


def until(condition, what, timeout_s=60):
    """Poll until `condition()` is true, and return its value.

    The interval grows, since most conditions send the stack a request.
    """
    start_s = time.monotonic()
    while not (value := condition()):
        waited_s = time.monotonic() - start_s
        assert waited_s < timeout_s, f"timed out waiting for {what}"
        time.sleep(min(0.02 + waited_s / 25, 0.25))
    return value


def free_port():
    """A port that stays free: the kernel picks none so low, and no other worker shares it."""
    while True:
        port = FIRST_PORT + _worker * PORTS_EACH + next(_turns) % PORTS_EACH
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
