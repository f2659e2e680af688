"""The training pipeline: sealed evidence → dataset → train → promotion gates → promote.

`qualia improve`, `qualia model import` and the `registry` node's worker all run it.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import numpy as np

from qualia_core.errors import QualiaError
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.settings import Settings
from qualia_core.state.home import Home
from qualia_jepa_runtime.model.checkpoint import Candidate, Manifest
from qualia_jepa_runtime.model.network import Network
from qualia_jepa_runtime.registry.pins import FOR_TRAINING, set_pins
from qualia_jepa_runtime.registry.records import Round
from qualia_jepa_runtime.registry.registry import Registry
from qualia_jepa_runtime.training.dataset import HELD_OUT_EVERY, STRETCH_NS, Dataset
from qualia_jepa_runtime.training.evaluate import evaluate
from qualia_jepa_runtime.training.plot import save_plot
from qualia_jepa_runtime.training.promotion_gates import has_enough_held_out, run_gates
from qualia_jepa_runtime.training.scheduler import NO_TORCH, can_train
from qualia_jepa_runtime.training.sources import Progress, Stage, TrainingSources, Warn


class TooLittleEvidenceError(QualiaError):
    def __init__(self, have_s: float, wanted_s: float, kind: str) -> None:
        super().__init__(
            f"too little evidence, so nothing was trained: {math.floor(have_s)} s of {kind} is "
            f"sealed, and {math.ceil(wanted_s - have_s)} s more is needed"
        )


class TrainingPipeline:
    def __init__(
        self, registry: Registry, settings: Settings, progress: Progress, warn: Warn
    ) -> None:
        self.registry = registry
        self.sources = TrainingSources(registry, settings, warn)
        self._learning, self._progress = settings.learning, progress

    def train(self, *, only_if_new: bool = False) -> str:
        """Train a candidate on the sealed evidence, and return its name."""
        if not can_train():
            raise QualiaError(NO_TORCH)
        # 1. Index the new evidence.
        wanted_s = self._learning.min_driving_s
        self.sources.index_new(self._progress)
        if only_if_new and (new_s := self.registry.new_driving_s()) < wanted_s:
            raise TooLittleEvidenceError(new_s, wanted_s, "new driving")
        # 2. Build the dataset, and check that it is large enough.
        dataset, cited = self.sources.load_dataset(self._progress)
        if not has_enough_held_out(dataset):
            wanted_s = max(wanted_s, dataset.driving_s + HELD_OUT_EVERY * STRETCH_NS / NS_PER_S)
        if dataset.driving_s < wanted_s:
            set_pins(self.registry.folder.home, FOR_TRAINING, ())
            raise TooLittleEvidenceError(dataset.driving_s, wanted_s, "driving")
        # 3. Train and calibrate a candidate, and register its file.
        sha256 = self.registry.submit(self._fit(dataset, cited).to_bytes())
        self.sources.mark_learned()
        return sha256

    def evaluate_and_promote(self, sha256: str) -> Round:
        """The second half of the pipeline. An imported candidate starts here."""
        # 4. Run the promotion gates on the candidate's file, with this home's held-out steps.
        self.sources.index_new(self._progress)
        dataset, _ = self.sources.load_dataset(self._progress)
        self._progress(Stage.EVALUATING, 0.0)
        folder, incumbent = self.registry.folder, self.registry.pointer()
        gates, evaluation = run_gates(folder, sha256, incumbent, dataset, self.sources.verify)
        # 5. Record the round, and promote the candidate if it passed them all.
        entry = self.registry.conclude(sha256, incumbent.generation, gates, time.time_ns())
        set_pins(folder.home, FOR_TRAINING, ())
        if evaluation:
            save_plot(folder.plot_file(entry.number), evaluation, entry)
        return entry

    def _fit(self, dataset: Dataset, cited: Sequence[str]) -> Candidate:
        deadline_s = time.monotonic() + self._learning.deadline_s

        def progress(fraction: float) -> None:
            if time.monotonic() > deadline_s:
                raise QualiaError(f"training ran past learning.deadline_s, at {fraction:.0%}")
            self._progress(Stage.TRAINING, fraction)

        progress(0.0)
        from qualia_jepa_runtime.training.train import train  # only training needs torch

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
    home: Home, settings: Settings, progress: Progress, warn: Warn
) -> Iterator[TrainingPipeline]:
    with closing(Registry(home)) as registry, registry.pipeline_lock():
        yield TrainingPipeline(registry, settings, progress, warn)
