"""The agent's side of reading evidence, which a child process does at low priority.

A thread would share the GIL with STOP, and keep its memory once the operator has gone.
"""

import asyncio
import sys
import time
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

from qualia_agent.replay.protocol import Head, Question
from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.state.home import Home

IDLE_S = 60.0
TIMEOUT_S = 300.0
MAX_WAITING = 16
BLOCK_BYTES = 1 << 18


class ReaderProcess:
    def __init__(self, process: Process) -> None:
        assert process.stdin
        assert process.stdout
        self._process, self._input, self._output = process, process.stdin, process.stdout

    @classmethod
    async def start(cls, home: Home) -> "ReaderProcess":
        command = sys.executable, "-m", "qualia_agent.replay", str(home.path)
        return cls(await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE))

    @property
    def has_ended(self) -> bool:
        return self._process.returncode is not None

    async def ask(self, question: Question) -> tuple[Head, bytes]:
        """After anything but an answer or a refusal, the process is of no more use, and ends."""
        try:
            head, body = await asyncio.wait_for(self._exchange(question), TIMEOUT_S)
        except BaseException as error:
            await self.close()
            if isinstance(error, (OSError, EOFError, asyncio.TimeoutError)):
                message = "the evidence could not be read; the agent's log may say why"
                raise RefusedError(ErrorCode.UNAVAILABLE, message) from error
            raise
        if head.code:
            raise RefusedError(head.code, head.error)
        return head, body

    async def rest(self) -> AsyncIterator[bytes]:
        """What follows a file's head. It raises if that was cut short, so no client takes it."""
        while block := await self._output.read(BLOCK_BYTES):
            yield block
        if await self._process.wait():
            raise EOFError("the evidence could not be read to its end")

    async def close(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()
        self._input.close()
        await self._output.read()  # asyncio reports the exit only once the pipes are closed
        await self._process.wait()

    async def _exchange(self, question: Question) -> tuple[Head, bytes]:
        self._input.write(question.model_dump_json().encode() + b"\n")
        await self._input.drain()
        head = Head.model_validate_json(await self._output.readuntil())
        return head, await self._output.readexactly(head.size)


class SharedReader:
    """One process for every client's replay, which lasts only while it is being used."""

    def __init__(self, home: Home) -> None:
        self._home, self._turn = home, asyncio.Lock()
        self._waiting, self._used_s = 0, 0.0
        self._process: ReaderProcess | None = None
        self._keepers: set[asyncio.Task[None]] = set()

    async def ask(self, question: Question, has_left: Callable[[], Awaitable[bool]]) -> bytes:
        if self._waiting >= MAX_WAITING:
            raise RefusedError(ErrorCode.TOO_MANY, f"{MAX_WAITING} requests wait for evidence")
        self._waiting += 1
        try:
            async with self._turn:
                return b"" if await has_left() else (await (await self._started()).ask(question))[1]
        finally:
            self._waiting, self._used_s = self._waiting - 1, time.monotonic()

    async def _started(self) -> ReaderProcess:
        if not self._process or self._process.has_ended:
            self._process = await ReaderProcess.start(self._home)
            self._keepers.add(keeper := asyncio.create_task(self._keep(self._process)))
            keeper.add_done_callback(self._keepers.discard)
        return self._process

    async def _keep(self, process: ReaderProcess) -> None:
        """Ends the process once it is idle, or when the server shuts down and cancels this."""
        try:
            while self._waiting or time.monotonic() - self._used_s < IDLE_S:
                await asyncio.sleep(IDLE_S / 4)
        finally:
            if self._process is process:
                self._process = None
            await process.close()
