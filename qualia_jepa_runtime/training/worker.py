"""The `registry` node's worker: `python -m qualia_jepa_runtime.training.worker RUN_FOLDER`."""

import os
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path

from qualia_core.errors import QualiaError
from qualia_core.settings import Settings
from qualia_core.state.run import Run
from qualia_jepa_runtime.registry.paths import TRAINING
from qualia_jepa_runtime.registry.registry import Registry
from qualia_jepa_runtime.training.scheduler import LOWEST_PRIORITY, can_train

SESSION_PRIORITY = 10  # a tenth of one node's CPU share; less would starve on a busy machine


def main(run_folder: str) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        run = Run.load(Path(run_folder))
        with closing(Registry(run.home)) as registry, registry.pipeline_lock():
            os.nice(LOWEST_PRIORITY)
            with suppress(OSError):  # where Linux schedules by session, nice alone has no effect
                Path("/proc/self/autogroup").write_text(str(SESSION_PRIORITY))
            requested = run.improve_request.exists()
            _improve(registry, run.settings, requested=requested)
            if requested:  # only now, since a mission may interrupt the worker
                run.improve_request.unlink(missing_ok=True)
    except (QualiaError, OSError) as error:
        sys.exit(f"qualia-registry: {error}")


def _improve(registry: Registry, settings: Settings, *, requested: bool) -> None:
    # These imports are slow, so they come after the priority is lowered.
    from qualia_jepa_runtime.training.pipeline import TooLittleEvidenceError, TrainingPipeline
    from qualia_jepa_runtime.training.sources import Stage

    def report(text: str) -> None:
        _log_info(text)
        registry.folder.write_last_word(text)

    def progress(stage: Stage, fraction: float) -> None:
        if stage is Stage.TRAINING and not fraction:
            report(TRAINING)

    def evaluate_and_promote(sha256: str) -> None:
        report(f"candidate {sha256[:12]} {pipeline.evaluate_and_promote(sha256).verdict}")

    pipeline = TrainingPipeline(registry, settings, progress, _log_info)
    for sha256 in registry.waiting():
        evaluate_and_promote(sha256)
    if can_train() and (requested or settings.learning.automatic):
        try:
            evaluate_and_promote(pipeline.train(only_if_new=not requested))
        except TooLittleEvidenceError as error:
            report(str(error))


def _log_info(text: str) -> None:
    print(f"qualia-registry: {text}", file=sys.stderr, flush=True)


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
