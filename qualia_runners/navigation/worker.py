"""Runs planning jobs on a thread or, for repeatable runs, in the control loop."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")


class Worker:
    def __init__(self, *, background: bool) -> None:
        self._thread = ThreadPoolExecutor(1, "planner") if background else None

    def submit(self, job: Callable[[], Result]) -> Future[Result]:
        if self._thread:
            return self._thread.submit(job)
        future: Future[Result] = Future()
        future.set_result(job())
        return future
