"""The promotion gates. A candidate must pass every one to become a generation."""

import time
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from qualia_core.errors import QualiaError
from qualia_jepa_runtime.model.checkpoint import Calibration
from qualia_jepa_runtime.model.fault_detector import self_test
from qualia_jepa_runtime.model.network import Network
from qualia_jepa_runtime.model.scores import FAULTS
from qualia_jepa_runtime.registry.paths import ModelFolder
from qualia_jepa_runtime.registry.records import Gate, Pointer
from qualia_jepa_runtime.training.dataset import Dataset
from qualia_jepa_runtime.training.evaluate import Evaluation, StepIndices, evaluate

MIN_STEPS, MIN_STRETCHES = 50, 2
TICK_BUDGET_MS = 10.0
DEVIATION = (0.5, 1.5)
MIN_RANK = 8.0
MAX_ERROR_RATIOS = {"copy-last": 0.5, "shuffled actions": 0.5, "turning alone": 0.9}
MIN_RETRIEVAL = 0.85
MIN_AUROC = 0.95
MAX_FALSE_ALARMS = 0.05
RESAMPLES, CONFIDENCE = 400, 0.95
MARGIN = 0.02  # non-inferiority margin: a smaller loss, at `CONFIDENCE`, counts as no worse


def has_enough_held_out(dataset: Dataset) -> bool:
    stretches = dataset.stretch[dataset.held_out]
    return len(stretches) >= MIN_STEPS and len(set(stretches)) >= MIN_STRETCHES


def run_gates(
    folder: ModelFolder,
    sha256: str,
    incumbent: Pointer,
    dataset: Dataset,
    verify_evidence: Callable[[Iterable[str]], Iterator[str]],
) -> tuple[list[Gate], Evaluation | None]:
    """The evaluation is None if the candidate failed a gate before it."""
    gates: list[Gate] = []

    def veto(name: str, reason: str) -> tuple[list[Gate], None]:
        return [*gates, Gate(name=name, passed=False, detail=reason)], None

    # 1. Integrity: the file's digests, and the evidence that it cites.
    try:
        candidate = folder.candidate(sha256)
    except QualiaError as error:
        return veto("digests", str(error))
    gates.append(Gate(name="digests", passed=True, detail="the weights and the manifest match"))
    cited = candidate.manifest.evidence
    if problems := list(verify_evidence(cited)):
        return veto(
            "evidence", f"{len(problems)} of {len(cited)} cited files are invalid: {problems[0]}"
        )
    gates.append(Gate(name="evidence", passed=True, detail=f"all {len(cited)} cited are sealed"))

    # 2. It loads, and inference is fast enough.
    try:
        network = candidate.network()
        gates.append(_at_most("inference time, ms", _tick_ms(network), TICK_BUDGET_MS))
    except QualiaError as error:
        return veto("loads", str(error))

    # 3. Quality on held-out steps: collapse, baselines, retrieval and fault detection.
    if not has_enough_held_out(dataset):
        return veto("held-out driving", "too little to evaluate a model: drive some more")
    held_out = dataset.steps[dataset.held_out]
    with np.errstate(all="ignore"):  # a model that overflows fails its gates anyway
        evaluation = evaluate(network, held_out)
    gates += _quality(evaluation, candidate.manifest.calibration)

    # 4. Comparison with the incumbent, on the same steps.
    if incumbent.generation and all(gate.passed for gate in gates):
        try:
            incumbent_network = folder.candidate(incumbent.candidate).network()
        except QualiaError as error:
            gates.append(Gate(name="incumbent", passed=True, detail=f"it does not load: {error}"))
        else:
            stretches = dataset.stretch[dataset.held_out][evaluation.rows]
            gates += compare(evaluation, evaluate(incumbent_network, held_out), stretches)
    return gates, evaluation


def compare(ours: Evaluation, theirs: Evaluation, stretches: NDArray[np.int64]) -> list[Gate]:
    """A paired block bootstrap over whole stretches, since neighbouring steps are correlated."""

    def gains(rows: StepIndices) -> tuple[float, float]:
        retrieval = ours.retrieved[rows].mean() - theirs.retrieved[rows].mean()
        return retrieval, ours.detection(rows) - theirs.detection(rows)

    blocks = [np.flatnonzero(stretches == stretch) for stretch in np.unique(stretches)]
    draws = np.random.default_rng(0).integers(len(blocks), size=(RESAMPLES, len(blocks)))
    resampled = [gains(np.concatenate([blocks[i] for i in draw])) for draw in draws]
    prediction, detection = map(float, np.quantile(resampled, 1 - CONFIDENCE, axis=0))
    best = max(prediction, detection)
    return [
        _at_least("prediction gain, lower bound", prediction, -MARGIN),
        _at_least("detection gain, lower bound", detection, -MARGIN),
        Gate(name="better than the incumbent by", passed=best > 0, figure=best, wanted="above 0"),
    ]


def _quality(evaluation: Evaluation, calibration: Calibration) -> Iterator[Gate]:
    (low, high), std = DEVIATION, evaluation.latent_deviation
    yield _gate("collapse: latent deviation", std, low <= std <= high, f"{low} to {high}")
    yield _at_least("collapse: effective rank", evaluation.effective_rank, MIN_RANK)
    for baseline, limit in MAX_ERROR_RATIOS.items():
        yield _at_most(f"error ÷ {baseline}", evaluation.error_ratios[baseline], limit)
    yield _at_least("retrieval, 1 of 10", evaluation.wide_retrieval, MIN_RETRIEVAL)
    for fault in FAULTS:
        yield _at_least(f"AUROC, {fault}", evaluation.auroc(fault), MIN_AUROC)
    flagged = evaluation.normal.held_back > calibration.held_back_above
    flagged |= evaluation.normal.kidnapped > calibration.kidnapped_above
    yield _at_most("normal steps that look faulty", float(flagged.mean()), MAX_FALSE_ALARMS)


def _tick_ms(network: Network) -> float:
    """CPU time, so that the machine's load cannot fail the gate."""
    times_ms = []
    for _ in range(21):
        started_s = time.thread_time()
        self_test(network)
        times_ms.append(1000 * (time.thread_time() - started_s))
    return float(np.median(times_ms))


def _at_least(name: str, figure: float, limit: float) -> Gate:
    return _gate(name, figure, figure >= limit, f"at least {limit:g}")


def _at_most(name: str, figure: float, limit: float) -> Gate:
    return _gate(name, figure, figure <= limit, f"at most {limit:g}")


def _gate(name: str, figure: float, passed: bool, wanted: str) -> Gate:
    if not np.isfinite(figure):
        return Gate(name=name, passed=False, wanted=wanted, detail="not finite")
    return Gate(name=name, passed=passed, figure=figure, wanted=wanted)
