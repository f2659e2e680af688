"""Runs variants in forked processes, as many at a time as the memory allows."""

import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, ProcessPoolExecutor, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import cast

import psutil

from qualia_core.errors import QualiaError
from qualia_core.jit import load_kernels
from qualia_runners.calibration import calibrator
from qualia_runners.localization import localizer
from qualia_runners.missions import warm_up as missions
from qualia_sim import world
from qualia_sim.rehearsal.scenario import Scenario
from qualia_sim.rehearsal.variant import Variant, run_variant

MAX_JOBS = 4
JOB_BYTES, JOB_BYTES_PER_CELL = 250_000_000, 8
MEMORY_SHARE = 0.5  # of what is available. The rest is for a stack that may be running
POLL_S = 0.2
Job = tuple[Scenario, int]
"""With its seed."""


class _Shared:
    """The workers inherit it when they are forked, so no map is copied."""

    current: "_Shared"

    def __init__(self, jobs: Sequence[Job], folder: Path) -> None:
        self.jobs, self.folder = jobs, folder
        self.progress = multiprocessing.RawArray("d", len(jobs))


def give_way() -> None:
    """Take the lowest priority, and be the first that the kernel kills if memory runs out."""
    os.nice(19)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def warm_up(scenario: Scenario) -> None:
    """Or each worker would compile for itself. Call it before any thread starts."""
    missions.warm_up(scenario.settings)
    load_kernels(world.warm_up, calibrator.warm_up, localizer.warm_up)


def affordable_jobs(scenario: Scenario) -> int:
    each = JOB_BYTES + JOB_BYTES_PER_CELL * scenario.grid.cells.size
    by_memory = int(MEMORY_SHARE * psutil.virtual_memory().available / each)
    return max(min(by_memory, len(os.sched_getaffinity(0)), MAX_JOBS), 1)


def run_all(
    jobs: Sequence[Job],
    at_once: int,
    on_progress: Callable[[float], None] = lambda _: None,
    on_end: Callable[[int, Variant], None] = lambda *_: None,
) -> list[Variant]:
    """In the jobs' order. `on_end` takes a job's index and its result.

    Any exception kills the workers and removes their files. After Ctrl-C, another is ignored.
    """
    with tempfile.TemporaryDirectory(prefix="qualia-rehearsal-") as folder:
        _Shared.current = shared = _Shared(jobs, Path(folder))
        fork = multiprocessing.get_context("fork")
        pool = ProcessPoolExecutor(min(at_once, len(jobs)), fork, _start_worker)
        try:
            futures = {pool.submit(_run, index): index for index in range(len(jobs))}
            pending = set(futures)
            while pending:
                done, pending = wait(pending, POLL_S, FIRST_COMPLETED)
                for future in sorted(done, key=futures.__getitem__):
                    on_end(futures[future], future.result())
                on_progress(sum(shared.progress) / len(jobs))
            return [future.result() for future in futures]
        except BrokenExecutor as error:
            raise QualiaError("a variant's process was killed: is there enough memory?") from error
        except KeyboardInterrupt:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            raise
        finally:
            for worker in multiprocessing.active_children():
                worker.kill()  # a user's plug-in may never return
            pool.shutdown()
            del _Shared.current


def _start_worker() -> None:
    def exit_with_parent() -> None:
        cast(multiprocessing.Process, multiprocessing.parent_process()).join()
        shutil.rmtree(_Shared.current.folder, ignore_errors=True)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends it to the workers too
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _run(index: int) -> Variant:
    shared = _Shared.current
    (scenario, seed), report = shared.jobs[index], partial(shared.progress.__setitem__, index)
    with tempfile.TemporaryDirectory(dir=shared.folder) as home:
        variant = run_variant(scenario, seed, Path(home), report)
    report(1.0)
    return variant
