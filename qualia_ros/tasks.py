"""Work that takes a while, written as a generator that yields whenever it has to wait."""

from collections.abc import Callable, Generator
from typing import TypeVar

from qualia_ros.stack_node import StackNode

POLL_S = 0.05
Value = TypeVar("Value")
Steps = Generator[None, None, Value]


class Tasks:
    """Steps each task on the node's main thread. It has a timer only while there is one."""

    def __init__(self, node: StackNode) -> None:
        self._node = node
        self._tasks: list[Steps[object]] = []
        self._cancel_timer: Callable[[], None] | None = None

    def start(self, task: Steps[object]) -> None:
        self._tasks.append(task)
        self._node.stay_awake()
        self._cancel_timer = self._cancel_timer or self._node.every(POLL_S, self.step)
        self._node.soon(self.step)

    def step(self) -> None:
        self._node.stay_awake()
        for task in self._tasks.copy():
            try:
                next(task)
            except StopIteration:  # also after an error, which the step before has raised
                self._tasks.remove(task)
        if self._cancel_timer and not self._tasks:
            self._cancel_timer()
            self._cancel_timer = None
