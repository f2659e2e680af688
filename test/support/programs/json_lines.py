"""How a program and its test communicate: one JSON object a line, on stdin and stdout."""

import json
import sys
import threading
import time

import rclpy


def report(**fields):
    print(json.dumps(fields | {"at_s": time.monotonic()}), flush=True)


def read_stdin(on_input=lambda _: None):
    """Pass each object on stdin to `on_input`, in a thread that ends with stdin."""

    def read():
        for line in sys.stdin:
            on_input(json.loads(line))

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    return reader


def spin(node, on_input=lambda _: None):
    """Spin a node until stdin closes."""
    reader = read_stdin(on_input)
    while reader.is_alive():
        rclpy.spin_once(node, timeout_sec=0.05)
