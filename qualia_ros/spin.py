"""A node's main loop, with its start-up and ordered shutdown."""

import ctypes
import gc
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from qualia_core.state.run import Run
from qualia_ros import topics
from qualia_ros.context import ros_context
from qualia_ros.health import HEARTBEAT_S
from qualia_ros.stack_node import StackNode
from qualia_ros.topic_monitor import NotReceivingError

END_NOTICE_S = 0.3  # a terminal's Ctrl-C can reach a node before it reaches the launcher
MAX_WAIT_S = 20.0
DRAIN_SPINS = 20
TEARDOWN_TIMEOUT_S, LAST_TEARDOWN_TIMEOUT_S = 3, 10


def spin_node(
    node_class: type[StackNode],
    name: str,
    run: Run,
    outlives: Sequence[str],
    heartbeat: Callable[[], None],
    ros_arguments: Sequence[str] = (),
    *,
    dozes: bool = False,
) -> None:
    """Spin until a signal or the launcher's exit. Raises `NotReceivingError` to be restarted.

    When the whole stack is stopping, the node keeps running until the nodes in `outlives` have
    exited. So a launcher may signal all nodes together, and their last messages are not lost.
    """
    node_class.warm_up(run.settings)
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _frame: signals.append(number))
    with _ros_with_teardown_timeout(run, ros_arguments):
        launched, run_ended = name in run.nodes, threading.Event()

        def check_run() -> None:
            if not launched and (run.is_ending() or run.home.live_run_id() != run.id):
                run_ended.set()  # a node that joined by itself has no launcher to signal it
            elif run.is_ending():  # in a terminal, `ros2 launch` passes no SIGINT on
                signals.append(signal.SIGINT)

        def is_orphaned() -> bool:
            return os.getppid() != run.launcher_pid if launched else run_ended.is_set()

        node = node_class(name, run)
        node.every(HEARTBEAT_S, heartbeat)
        node.every(HEARTBEAT_S, check_run)
        if dozes:
            node.follow_parking()
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)  # give back what the warm-up has freed
        gc.freeze()  # keep the imported libraries out of later garbage collections
        gc.enable()
        try:
            while not (signals or node.topic_monitor.wants_restart or is_orphaned()):
                node.step()
        finally:
            node.halt()
        node.stay_awake(math.inf)
        if node.is_dozing:
            node.spin_once(0)  # which delivers the last batch
        if is_orphaned():
            run.announce_end()
        if run_ended.is_set():
            node.log_info("the run has ended")
        monitor = node.topic_monitor
        restart_reason = monitor.problem() if monitor.wants_restart and not signals else ""
        if outlives and not restart_reason:
            _wait_for_nodes(node, outlives)
        node.finish()
        signal.alarm(LAST_TEARDOWN_TIMEOUT_S)  # all is saved, and DDS teardown can hang
        node.shutdown()
    if restart_reason:
        raise NotReceivingError(restart_reason)


@contextmanager
def _ros_with_teardown_timeout(run: Run, arguments: Sequence[str]) -> Iterator[None]:
    with ros_context(run.folder, [*arguments, *topics.remappings(run.settings.ros)]):
        try:
            yield
        finally:
            if not run.is_ending():  # a hang would block the restart
                signal.alarm(TEARDOWN_TIMEOUT_S)


def _wait_for_nodes(node: StackNode, outlives: Sequence[str]) -> None:
    started_s = time.monotonic()

    def needed() -> bool:
        waited_s = time.monotonic() - started_s
        ending = waited_s < END_NOTICE_S or node.run.is_ending()
        return ending and waited_s < MAX_WAIT_S and any(map(node.run.pid_of, outlives))

    while needed():
        node.spin_once(0.02)
    for _ in range(DRAIN_SPINS):  # their last messages may still be queued here
        node.spin_once(0.005)
