"""The `registry` node's child: `python -m qualia_jepa_runtime.training.worker RUN_FOLDER`."""

import os
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path

from qualia_core.errors import QualiaError
from qualia_core.settings import Settings
from qualia_core.state.run import Run
from qualia_core.storage.files import write_atomically
from qualia_jepa_runtime.registry.registry import Registry
from qualia_jepa_runtime.training.scheduler import LOWEST_PRIORITY, can_train

SESSION_PRIORITY = 10  # a tenth of any one node's share; less would starve on a busy machine


def main(run_folder: str) -> None:
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    try:
        run = Run.load(Path(run_folder))
        with closing(Registry(run.home)) as registry, registry.improving():
            os.nice(LOWEST_PRIORITY)
            with suppress(OSError):  # where Linux schedules by session, only this counts
                Path("/proc/self/autogroup").write_text(str(SESSION_PRIORITY))
            asked = run.improve_request.exists()
            _improve(registry, run.settings, asked=asked)
            if asked:  # not before, since a mission may cut us short
                run.improve_request.unlink(missing_ok=True)
    except (QualiaError, OSError) as error:
        sys.exit(f"qualia-registry: {error}")


def _improve(registry: Registry, settings: Settings, *, asked: bool) -> None:
    from qualia_jepa_runtime.training.pipeline import (  # slow, so not till now
        TooLittleEvidenceError,
        TrainingPipeline,
    )
    from qualia_jepa_runtime.training.sources import Stage

    def report(text: str) -> None:
        _say(text)
        write_atomically(registry.folder.last_word_file, text.encode())

    def progress(stage: Stage, _fraction: float) -> None:
        if stage is Stage.TRAINING and stage not in told:
            told.add(stage)
            report("training a model")

    def judge(sha256: str) -> None:
        report(f"candidate {sha256[:12]} {chain.judge(sha256).verdict}")

    told: set[Stage] = set()
    chain = TrainingPipeline(registry, settings, progress, _say)
    for sha256 in registry.waiting():
        judge(sha256)
    if can_train() and (asked or settings.learning.automatic):
        try:
            judge(chain.train(only_if_new=not asked))
        except TooLittleEvidenceError as error:
            report(str(error))


def _say(text: str) -> None:
    print(f"qualia-registry: {text}", file=sys.stderr, flush=True)


def _leave_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
