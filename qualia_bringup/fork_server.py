"""Starts nodes as forks of one process, which has imported the libraries that they share.

That halves the CPU of a start, and the nodes share those libraries' memory. A fork is the
launcher's own child, in a session of its own, and `ps` shows the command that it stands for.
"""

import ctypes
import gc
import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path

from qualia_bringup.node_table import NodeSpec

IMPORT_TIMEOUT_S, FORK_TIMEOUT_S = 60.0, 2.0
_PR_SET_CHILD_SUBREAPER = 36
_ARG_START = 45  # in `/proc/PID/stat`, after the name


class Fork:
    """What the supervisor uses of `subprocess.Popen`, for a child that was adopted."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._code: int | None = None

    def poll(self) -> int | None:
        if self._code is None and (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            self._code = os.waitstatus_to_exitcode(ended[1])
        return self._code

    def wait(self, timeout: float = float("inf")) -> int:
        deadline_s = time.monotonic() + timeout
        while (code := self.poll()) is None:
            if time.monotonic() > deadline_s:
                raise subprocess.TimeoutExpired(str(self.pid), timeout)
            time.sleep(0.01)
        return code

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self.pid, number)


class ForkServer:
    """The launcher's side. If the server dies or hangs, nodes start as ordinary processes."""

    def __init__(self, environment: Mapping[str, str], longest_command: Sequence[str]) -> None:
        self._environment = environment
        self._imported: set[str] = set()
        (requests, self._requests), (self._answers, answers) = os.pipe(), os.pipe()
        room = " " * len(_packed(longest_command))  # which a fork overwrites with its command
        self._server = self._execute(
            [sys.executable, "-m", __name__, str(requests), str(answers), room], (requests, answers)
        )
        os.close(requests)
        os.close(answers)

    def start(
        self, command: Sequence[str], imports: Sequence[str]
    ) -> "Fork | subprocess.Popen[bytes]":
        """Run `python -m MODULE ARGUMENTS`, as `MODULE.main(*ARGUMENTS)`, after `imports`."""
        timeout_s = FORK_TIMEOUT_S if self._imported.issuperset(imports) else IMPORT_TIMEOUT_S
        self._imported.update(imports)
        if self._server.poll() is None:
            with suppress(OSError, ValueError), _adopting_orphans():
                os.write(self._requests, json.dumps([command, imports]).encode() + b"\n")
                if not select.select([self._answers], [], [], timeout_s)[0]:
                    self._end_server()  # first, since it may be answering just now
                if select.select([self._answers], [], [], 0)[0]:
                    return Fork(int(os.read(self._answers, 32)))
            self._end_server()
        return self._execute(command)

    def close(self) -> None:
        self._end_server()
        os.close(self._requests)
        os.close(self._answers)

    def _end_server(self) -> None:
        self._server.kill()
        self._server.wait()

    def _execute(
        self, command: Sequence[str], pipes: Sequence[int] = ()
    ) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            command,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            pass_fds=pipes,
            start_new_session=True,  # so that a terminal's Ctrl-C reaches only the launcher
        )


@contextmanager
def _adopting_orphans() -> Iterator[None]:
    """Only briefly, since nobody here would reap the orphans of a node that is killed."""
    prctl = ctypes.CDLL(None, use_errno=True).prctl
    if prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot adopt a process")
    try:
        yield
    finally:
        prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(0), 0, 0, 0)


def _serve(requests_fd: int, answers_fd: int) -> list[str] | None:
    """Returns in each fork, with its command, and with None when it can serve no longer."""
    with os.fdopen(requests_fd) as requests, os.fdopen(answers_fd, "wb", 0) as answers:
        for line in requests:
            command, imports = json.loads(line)
            for module in imports:
                import_module(module)
            if len(list(Path("/proc/self/task").iterdir())) > 1:
                break  # a fork would lack a library's thread, and perhaps wait for its lock
            gc.freeze()  # or a fork's first collection would copy every page
            if _fork_orphan(answers.write):
                return list(command)
    return None


def _fork_orphan(report: Callable[[bytes], object]) -> bool:
    """Fork twice, so that the launcher adopts the process, and report its ID. True in the fork.

    The fork waits until then, and exits if the server is ended first.
    """
    (pid_out, pid_in), (go_out, go_in) = os.pipe(), os.pipe()
    try:
        if middle := os.fork():
            os.waitpid(middle, 0)
            os.write(pid_in, b" " * 16)  # so that this cannot block if the second fork failed
            report(os.read(pid_out, 16))
            os.write(go_in, b"!")
            return False
        try:
            if node := os.fork():
                os.write(pid_in, str(node).encode())
        except OSError:
            os._exit(1)
        if node:
            os._exit(0)
        os.dup2(go_out, go_in)  # which closes this process's writing end
        if not os.read(go_out, 1):
            os._exit(1)
        os.setsid()
        return True
    finally:
        for pipe in (pid_out, pid_in, go_out, go_in):
            os.close(pipe)


def _show_in_ps(command: Sequence[str]) -> None:
    fields = Path("/proc/self/stat").read_text().rpartition(")")[2].split()
    start, end = map(int, fields[_ARG_START : _ARG_START + 2])
    if len(packed := _packed(command)) <= end - start:
        ctypes.memmove(start, packed.ljust(end - start, b"\0"), end - start)


def _packed(command: Sequence[str]) -> bytes:
    return b"".join(os.fsencode(word) + b"\0" for word in command)


def main(requests_fd: str, answers_fd: str, _room: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    gc.disable()
    sys.modules.update(dict.fromkeys(NodeSpec.unused_imports))  # type: ignore[arg-type]
    if command := _serve(int(requests_fd), int(answers_fd)):
        _show_in_ps(command)
        _, _, module, *arguments = command
        import_module(module).main(*arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
