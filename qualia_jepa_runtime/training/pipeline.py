"""The one chain: sealed evidence → dataset → train → judge → promote.

`qualia improve`, `qualia model import` and the `registry` node's child all run it.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from qualia_core.errors import QualiaError
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.settings import Settings
from qualia_core.state.home import Home
from qualia_jepa_runtime.model.checkpoint import Candidate, Manifest
from qualia_jepa_runtime.model.network import Network
from qualia_jepa_runtime.registry.pins import keep_for_training
from qualia_jepa_runtime.registry.records import Round
from qualia_jepa_runtime.registry.registry import Registry
from qualia_jepa_runtime.training.dataset import HELD_OUT_EVERY, STRETCH_NS, Dataset
from qualia_jepa_runtime.training.evaluate import evaluate
from qualia_jepa_runtime.training.plot import save_plot
from qualia_jepa_runtime.training.promotion_gates import has_enough_held_out, judge
from qualia_jepa_runtime.training.scheduler import NO_TORCH, can_train
from qualia_jepa_runtime.training.sources import Progress, Stage, TrainingSources


class TooLittleEvidenceError(QualiaError):
    def __init__(self, have_s: float, wanted_s: float, kind: str) -> None:
        super().__init__(
            f"too little evidence, so nothing was trained: {math.floor(have_s)} s of {kind} is "
            f"sealed, and {math.ceil(wanted_s - have_s)} s more is needed"
        )


class TrainingPipeline:
    def __init__(
        self,
        registry: Registry,
        settings: Settings,
        progress: Progress,
        warn: Callable[[str], None],
    ) -> None:
        self.registry = registry
        self._learning = settings.learning
        self._evidence = TrainingSources(registry, settings, warn)
        self._progress = progress

    def take_logs(self, logs: Sequence[Path]) -> None:
        for log in logs:
            self._evidence.seal_log(log)

    def train(self, *, only_if_new: bool = False) -> str:
        """Train a candidate on the sealed evidence, and return its name."""
        if not can_train():
            raise QualiaError(NO_TORCH)
        wanted_s = self._learning.min_driving_s
        self._evidence.survey(self._progress)
        if only_if_new and (new_s := self.registry.new_driving_s()) < wanted_s:
            raise TooLittleEvidenceError(new_s, wanted_s, "new driving")
        dataset, cited = self._evidence.gather(self._progress)
        if not has_enough_held_out(dataset):
            wanted_s = max(wanted_s, dataset.driving_s + HELD_OUT_EVERY * STRETCH_NS / NS_PER_S)
        if dataset.driving_s < wanted_s:
            keep_for_training(self.registry.folder.home, ())
            raise TooLittleEvidenceError(dataset.driving_s, wanted_s, "driving")
        sha256 = self.registry.submit(self._fit(dataset, cited).to_bytes())
        self._evidence.mark_learned()
        return sha256

    def judge(self, sha256: str) -> Round:
        """Judge a candidate from its file, and promote it if it passes."""
        self._evidence.survey(self._progress)
        dataset, _ = self._evidence.gather(self._progress)
        self._progress(Stage.EVALUATING, 0.0)
        folder, incumbent = self.registry.folder, self.registry.pointer()
        judgement = judge(folder, sha256, incumbent, dataset, self._evidence.flaws)
        entry = self.registry.conclude(
            sha256, incumbent.generation, judgement.gates, time.time_ns()
        )
        keep_for_training(folder.home, ())
        if judgement.exam:
            save_plot(folder.plot_file(entry.number), judgement.exam, entry)
        return entry

    def _fit(self, dataset: Dataset, cited: Sequence[str]) -> Candidate:
        deadline_s = time.monotonic() + self._learning.deadline_s

        def progress(fraction: float) -> None:
            if time.monotonic() > deadline_s:
                raise QualiaError(f"training ran past learning.deadline_s, at {fraction:.0%}")
            self._progress(Stage.TRAINING, fraction)

        progress(0.0)
        from qualia_jepa_runtime.training.train import (
            train,  # torch is large, and judging does without
        )

        iterations = self._learning.iterations
        seed = max((entry.number for entry in self.registry.overview().rounds), default=0)
        weights = train(dataset.steps[~dataset.held_out], iterations, seed, progress)
        if not all(np.isfinite(weight).all() for weight in weights.values()):
            raise QualiaError("training diverged")
        manifest = Manifest(
            evidence=tuple(cited),
            driving_s=dataset.driving_s,
            iterations=iterations,
            seed=seed,
            calibration=evaluate(Network(weights), dataset.steps[dataset.held_out]).calibration(),
        )
        return Candidate(manifest, weights)


@contextmanager
def open_pipeline(
    home: Home, settings: Settings, progress: Progress, warn: Callable[[str], None]
) -> Iterator[TrainingPipeline]:
    with closing(Registry(home)) as registry, registry.improving():
        yield TrainingPipeline(registry, settings, progress, warn)
