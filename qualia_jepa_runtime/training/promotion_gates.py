"""One round's gates: verification, in which any gate is a veto, then comparison."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qualia_core.errors import QualiaError
from qualia_jepa_runtime.model.checkpoint import Calibration
from qualia_jepa_runtime.model.fault_detector import probe
from qualia_jepa_runtime.model.network import Network
from qualia_jepa_runtime.model.scores import FAULTS
from qualia_jepa_runtime.registry.paths import ModelFolder
from qualia_jepa_runtime.registry.records import Gate, Pointer
from qualia_jepa_runtime.training.dataset import Dataset
from qualia_jepa_runtime.training.evaluate import Evaluation, Rows, evaluate

MIN_STEPS, MIN_STRETCHES = 50, 2
TICK_BUDGET_MS = 10.0
DEVIATION = (0.5, 1.5)
MIN_RANK = 8.0
ERROR_RATIOS = {"copy-last": 0.5, "shuffled actions": 0.5, "turning alone": 0.9}
MIN_RETRIEVAL = 0.85
MIN_AUROC = 0.95
MAX_FALSE = 0.05
RESAMPLES, CONFIDENCE = 400, 0.95
MARGIN = 0.02  # a loss that is surely smaller than this counts as no worse


@dataclass(frozen=True)
class Judgement:
    gates: list[Gate]
    exam: Evaluation | None
    """None if the candidate was refused before it could be examined."""


def has_enough_held_out(dataset: Dataset) -> bool:
    stretches = dataset.stretch[dataset.held_out]
    return len(stretches) >= MIN_STEPS and len(set(stretches)) >= MIN_STRETCHES


def judge(
    folder: ModelFolder,
    sha256: str,
    incumbent: Pointer,
    dataset: Dataset,
    flaws_of: Callable[[Iterable[str]], Iterator[str]],
) -> Judgement:
    gates: list[Gate] = []

    def veto(name: str, why: str) -> Judgement:
        return Judgement([*gates, Gate(name=name, passed=False, detail=why)], None)

    try:
        candidate = folder.candidate(sha256)
    except QualiaError as error:
        return veto("digests", str(error))
    gates.append(Gate(name="digests", passed=True, detail="the weights and the manifest match"))

    cited = candidate.manifest.evidence
    if flaws := list(flaws_of(cited)):
        return veto("evidence", f"{len(flaws)} of {len(cited)} cited do not resolve: {flaws[0]}")
    gates.append(Gate(name="evidence", passed=True, detail=f"all {len(cited)} cited are sealed"))

    try:
        network = candidate.network()
        gates.append(_at_most("ms a tick", _tick_ms(network), TICK_BUDGET_MS))
    except QualiaError as error:
        return veto("loads", str(error))

    if not has_enough_held_out(dataset):
        return veto("held-out driving", "there is too little here to judge by: drive some more")
    held_out = dataset.steps[dataset.held_out]
    with np.errstate(all="ignore"):  # a wild model fails its gates, and needs no warnings besides
        exam = evaluate(network, held_out)
    gates += _quality(exam, candidate.manifest.calibration)

    if incumbent.generation and all(gate.passed for gate in gates):
        try:
            rival = folder.candidate(incumbent.candidate).network()
        except QualiaError as error:
            gates.append(Gate(name="incumbent", passed=True, detail=f"it does not load: {error}"))
        else:
            stretches = dataset.stretch[dataset.held_out][exam.rows]
            gates += compare(exam, evaluate(rival, held_out), stretches)
    return Judgement(gates, exam)


def compare(ours: Evaluation, theirs: Evaluation, stretches: NDArray[np.int64]) -> list[Gate]:
    """A paired bootstrap. It draws whole stretches, since neighbouring steps are nearly one."""

    def gains(rows: Rows) -> tuple[float, float]:
        retrieval = ours.retrieved[rows].mean() - theirs.retrieved[rows].mean()
        return retrieval, ours.detection(rows) - theirs.detection(rows)

    blocks = [np.flatnonzero(stretches == stretch) for stretch in np.unique(stretches)]
    draws = np.random.default_rng(0).integers(len(blocks), size=(RESAMPLES, len(blocks)))
    resampled = [gains(np.concatenate([blocks[i] for i in draw])) for draw in draws]
    prediction, detection = map(float, np.quantile(resampled, 1 - CONFIDENCE, axis=0))
    best = max(prediction, detection)
    return [
        _at_least("sure gain in prediction", prediction, -MARGIN),
        _at_least("sure gain in fault detection", detection, -MARGIN),
        Gate(name="better than the incumbent by", passed=best > 0, figure=best, wanted="above 0"),
    ]


def _quality(exam: Evaluation, calibration: Calibration) -> Iterator[Gate]:
    low, high = DEVIATION
    deviation = exam.latent_deviation
    yield _gate(
        "collapse: latent deviation", deviation, low <= deviation <= high, f"{low} to {high}"
    )
    yield _at_least("collapse: effective rank", exam.effective_rank, MIN_RANK)
    for baseline, most in ERROR_RATIOS.items():
        yield _at_most(f"error ÷ {baseline}", exam.error_ratios[baseline], most)
    yield _at_least("retrieval, 1 of 10", exam.wide_retrieval, MIN_RETRIEVAL)
    for fault in FAULTS:
        yield _at_least(f"AUROC, {fault}", exam.auroc(fault), MIN_AUROC)
    held_back = exam.normal.held_back > calibration.held_back_above
    strange = exam.normal.kidnapped > calibration.kidnapped_above
    yield _at_most("normal steps that look faulty", float(np.mean(held_back | strange)), MAX_FALSE)


def _tick_ms(network: Network) -> float:
    """CPU time, so that a busy machine refuses nobody."""
    times_ms = []
    for _ in range(21):
        started_s = time.thread_time()
        probe(network)
        times_ms.append(1000 * (time.thread_time() - started_s))
    return float(np.median(times_ms))


def _at_least(name: str, figure: float, least: float) -> Gate:
    return _gate(name, figure, figure >= least, f"at least {least:g}")


def _at_most(name: str, figure: float, most: float) -> Gate:
    return _gate(name, figure, figure <= most, f"at most {most:g}")


def _gate(name: str, figure: float, passed: bool, wanted: str) -> Gate:
    if not np.isfinite(figure):
        return Gate(name=name, passed=False, wanted=wanted, detail="not finite")
    return Gate(name=name, passed=passed, figure=figure, wanted=wanted)
