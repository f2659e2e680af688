"""Makes planning take simulated time, as it takes real time on the planner's thread."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import ParamSpec, TypeVar

from qualia_core.geometry.pose import NS_PER_S

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class DelayedExecutor(Executor):
    """Each job runs at once, and so repeatably, but is `done` only `duration_s` later."""

    def __init__(self, now_ns: Callable[[], int], duration_s: float) -> None:
        self._now_ns, self._duration_ns = now_ns, round(duration_s * NS_PER_S)

    def submit(
        self, job: Callable[Arguments, Result], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Future[Result]:
        future: Future[Result] = _DelayedFuture(self._now_ns, self._now_ns() + self._duration_ns)
        future.set_result(job(*args, **kwargs))
        return future


class _DelayedFuture(Future[Result]):
    def __init__(self, now_ns: Callable[[], int], due_ns: int) -> None:
        super().__init__()
        self._now_ns, self._due_ns = now_ns, due_ns

    def done(self) -> bool:
        return self._now_ns() >= self._due_ns
