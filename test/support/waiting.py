"""Waits for a condition, and finds a free port."""

import socket
import time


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
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
