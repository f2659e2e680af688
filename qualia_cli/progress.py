"""A progress bar, on a terminal only."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

ProgressCallback = Callable[[str, float | None], None]
"""Takes the current stage and its completed fraction, or None if that is unknown."""


@contextmanager
def progress_bar() -> Iterator[ProgressCallback]:
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich.console import Console
    from rich.progress import Progress, TaskID

    with Progress(console=Console(stderr=True), transient=True, refresh_per_second=5) as bar:
        tasks: dict[str, TaskID] = {}

        def report(stage: str, done: float | None) -> None:
            if stage not in tasks:
                tasks[stage] = bar.add_task(stage, total=None if done is None else 1.0)
            bar.update(tasks[stage], completed=done)

        yield report
