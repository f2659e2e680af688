"""Starts, watches and stops a stack's processes, where there is no `ros2 launch`."""

import signal
import subprocess
import time
from collections.abc import Callable

from qualia_bringup.fork_server import ForkServer
from qualia_bringup.liveness import POLL_S, LivenessMonitor
from qualia_bringup.node_table import NODES, Backoff
from qualia_bringup.stack import STOP_TIMEOUT_S, Stack


class _Child:
    def __init__(self, stack: Stack, name: str, forks: ForkServer) -> None:
        self.name = name
        self.backoff = Backoff()
        self._stack, self._forks = stack, forks
        self.start()

    def start(self) -> None:
        self._started_s = time.monotonic()
        self._restart_s: float | None = None
        self._liveness = LivenessMonitor(self._stack.run, self.name)
        self._stack.restore_run_file()
        self.process = self._forks.start(self._stack.command(self.name), NODES[self.name].imports)

    def keep_alive(self, log_info: Callable[[str], None]) -> None:
        now_s = time.monotonic()
        if self._restart_s is not None:
            if now_s >= self._restart_s:
                self.start()
        elif (code := self.process.poll()) is not None:
            wait_s = self.backoff.after_exit(now_s - self._started_s)
            self._restart_s = now_s + wait_s
            log_info(f"{self.name} {_describe_exit(code)}; restarting it in {wait_s:g} s")
        elif self._liveness.is_frozen(self.process.pid):
            log_info(f"{self.name} is frozen")
            self.process.send_signal(signal.SIGKILL)
            self.process.wait()


def supervise(stack: Stack, until_done: bool, log_info: Callable[[str], None]) -> bool:
    """Keep the nodes running until a signal comes or the work is done. True if all went well."""
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _frame: signals.append(number))
    children: list[_Child] = []
    succeeded = True
    forks = ForkServer(stack.environment, stack.command(max(NODES, key=len)))
    try:
        by_weight = sorted(stack.run.nodes, key=lambda name: len(NODES[name].imports))
        children.extend(_Child(stack, name, forks) for name in by_weight if not signals)
        outcome = None
        while not signals:
            for child in children:
                child.keep_alive(log_info)
            if stack.needs_watchdog(child.name for child in children):
                children.append(_Child(stack, "watchdog", forks))
            if until_done and (exhausted := [c.name for c in children if c.backoff.exhausted]):
                log_info(f"giving up: {exhausted[0]} keeps dying")
                succeeded = False
                break
            if not outcome and (outcome := stack.run.outcome()):
                if until_done:
                    succeeded = outcome.succeeded
                    break
                log_info(f"{outcome.summary}. The map is in {stack.run.map_folder}; Ctrl-C stops")
            time.sleep(POLL_S)
    finally:
        forks.close()
        stack.run.announce_end()
        succeeded &= _stop(children, log_info)
    return succeeded


def _stop(children: list[_Child], log_info: Callable[[str], None]) -> bool:
    """Signal every node; they order their own exits. Returns whether all exited cleanly."""
    running = [child for child in children if child.process.poll() is None]
    for child in running:
        child.process.send_signal(signal.SIGTERM)
        child.process.send_signal(signal.SIGCONT)
    deadline_s = time.monotonic() + STOP_TIMEOUT_S
    clean = True
    for child in running:
        try:
            code = child.process.wait(max(deadline_s - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            child.process.send_signal(signal.SIGKILL)
            code = child.process.wait()
        # SIGTERM simply ends a node that is not up yet, and SIGALRM one that has saved its work.
        if code not in (0, -signal.SIGTERM, -signal.SIGALRM):
            log_info(f"{child.name} {_describe_exit(code)} while stopping")
            clean = False
    return clean


def _describe_exit(code: int) -> str:
    return f"exited with status {code}" if code >= 0 else f"died ({signal.strsignal(-code)})"
