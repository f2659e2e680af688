"""How a node starts and stops."""

import gc
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from qualia_core.state.run import Run
from qualia_ros.base_node import StackNode
from qualia_ros.context import ros_context
from qualia_ros.health import HEARTBEAT_S
from qualia_ros.topic_monitor import DeafError

ANNOUNCEMENT_S = 0.3  # a terminal's Ctrl-C can reach a node before it reaches the launcher
LINGER_S = 20.0
DRAIN_SPINS = 20
TEARDOWN_S = 3


def spin_node(
    kind: type[StackNode],
    name: str,
    run: Run,
    outlives: Sequence[str],
    heartbeat: Callable[[], None],
) -> None:
    """Run a node until a signal comes or its launcher dies. Raises `DeafError` to be restarted.

    When the whole stack is stopping, the node goes on working until those that it `outlives` have
    gone. So any launcher may signal all nodes at once, and no last word is lost.
    """
    kind.warm_up()
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _frame: signals.append(number))
    with _ros(run):
        launched, over = name in run.nodes, threading.Event()

        def check_run() -> None:
            if not launched and not _goes_on(run):  # it joined by itself, so nobody will signal it
                over.set()
            elif run.is_ending():  # in a terminal, `ros2 launch` passes no SIGINT on
                signals.append(signal.SIGINT)

        def abandoned() -> bool:
            return os.getppid() != run.launcher_pid if launched else over.is_set()

        node = kind(name, run)
        node.every(HEARTBEAT_S, heartbeat)
        node.every(HEARTBEAT_S, check_run)
        gc.freeze()  # so that no collection stops the node to walk through its libraries
        gc.enable()
        try:
            while not (signals or node.topic_monitor.wants_restart or abandoned()):
                node.step()
        finally:
            node.halt()
        if abandoned():
            run.announce_end()
        if over.is_set():
            node.log_info("the run has ended")
        deafness = (
            node.topic_monitor.problem() if node.topic_monitor.wants_restart and not signals else ""
        )
        if outlives and not deafness:
            _linger(node, outlives)
        node.finish()
        node.leave()
    if deafness:
        raise DeafError(deafness)


@contextmanager
def _ros(run: Run) -> Iterator[None]:
    with ros_context(run.folder):
        try:
            yield
        finally:
            if not run.is_ending():  # DDS's teardown can hang, and a successor waits for our exit
                signal.alarm(TEARDOWN_S)


def _goes_on(run: Run) -> bool:
    return not run.is_ending() and run.home.live_run_id() == run.id


def _linger(node: StackNode, outlives: Sequence[str]) -> None:
    started_s = time.monotonic()

    def needed() -> bool:
        waited_s = time.monotonic() - started_s
        ending = waited_s < ANNOUNCEMENT_S or node.run.is_ending()
        return ending and waited_s < LINGER_S and any(map(node.run.pid_of, outlives))

    while needed():
        node.spin_once(0.02)
    for _ in range(DRAIN_SPINS):  # their last messages may still be queued here
        node.spin_once(0.005)
