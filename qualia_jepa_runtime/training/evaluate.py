"""Evaluates a model on held-out steps. Evidence has no fault labels, so faults are synthesised."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import Floats
from qualia_jepa_runtime.model.checkpoint import Calibration
from qualia_jepa_runtime.model.features import Array, Steps
from qualia_jepa_runtime.model.network import CHANNELS, Forecast, Latent, Network, masked_mean
from qualia_jepa_runtime.model.scores import FAULTS, Scores, score

MAX_STEPS = 800
DISTRACTORS = (-4, -3, -2, -1, 1, 2, 3, 4, 5)  # offsets of the wrong scans, in steps
WIDE_SPACING = 4  # real odometry is often off by half a step, which no model can predict
SPREAD = (0.1, 0.15)  # bounds on the misfit's spread, so that outliers cannot hide drift
RANGE_NOISE = 0.003  # between two scans from the same pose, in log-range

StepIndices = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Evaluation:
    rows: StepIndices
    """The steps evaluated. They depend only on the data, so two models' results are paired."""
    normal: Scores
    faulty: dict[str, Array]
    """For each fault, its score on the steps with that fault injected."""
    retrieved: NDArray[np.bool_]
    """Whether the true next scan matched the prediction best, among ten consecutive scans."""
    wide_retrieval: float
    """How often it did so among ten scans that are `WIDE_SPACING` steps apart."""
    error_ratios: dict[str, float]
    """The prediction's squared error, divided by that of each baseline."""
    latent_deviation: float
    effective_rank: float

    def auroc(self, fault: str, rows: StepIndices | slice = slice(None)) -> float:
        return auroc(getattr(self.normal, fault)[rows], self.faulty[fault][rows])

    def detection(self, rows: StepIndices | slice = slice(None)) -> float:
        return float(np.mean([self.auroc(fault, rows) for fault in FAULTS]))

    def calibration(self) -> Calibration:
        low, usual, high = np.quantile(self.normal.misfit, (0.16, 0.5, 0.84))
        worst_normal = np.quantile(self.normal.kidnapped, 0.99)
        # In a bare corridor all three hypotheses fit about equally, so require a clear margin.
        min_margin = max(float(np.median(self.faulty["slipping"])) / 4, 0.0)
        return Calibration(
            held_back_above=max(float(np.quantile(self.normal.held_back, 0.99)), min_margin),
            kidnapped_above=float(worst_normal + np.quantile(self.faulty["kidnapped"], 0.25)) / 2,
            usual_misfit=usual,
            misfit_spread=float(np.clip((high - low) / 2, *SPREAD)),
        )


def evaluate(network: Network, held_out: Steps) -> Evaluation:
    count = len(held_out)
    rows = np.linspace(0, count - 1, min(count, MAX_STEPS)).astype(np.intp)
    steps = held_out[rows]
    normal = score(network, steps)
    faulty = {f: getattr(score(network, bad), f) for f, bad in with_faults(steps).items()}

    forecast, outcome = normal.forecast, normal.outcome

    def retrieved(spacing: int) -> NDArray[np.bool_]:
        others = (network.encode(held_out.after[(rows + spacing * k) % count]) for k in DISTRACTORS)
        return np.ravel(np.all([_prefers(network, forecast, outcome, o) for o in others], axis=0))

    now, shuffled = network.encode(steps.before), np.random.default_rng(0).permutation(steps.action)
    baselines: dict[str, Latent | Forecast] = {
        "copy-last": now,
        "shuffled actions": network.predict(now, shuffled),
        "turning alone": Latent(*(network.rotate(part, steps.action[:, 2]) for part in now)),
    }
    ratios = {}
    for name, baseline in baselines.items():
        mask = forecast.mask * outcome.mask * (baseline.mask > 0.99)
        ours, theirs = (
            float(masked_mean((guess.mean - outcome.mean) ** 2, mask).mean())
            for guess in (forecast, baseline)
        )
        ratios[name] = ours / theirs if theirs else 1.0

    cells = now.mean[now.mask[..., 0] > 0].reshape(-1, CHANNELS)
    deviation = float(np.sqrt(cells.var(axis=0, dtype=np.float64).mean()))
    wide, rank = float(retrieved(WIDE_SPACING).mean()), _effective_rank(now.mean)
    return Evaluation(rows, normal, faulty, retrieved(1), wide, ratios, deviation, rank)


def with_faults(steps: Steps) -> dict[str, Steps]:
    noise = np.random.default_rng(0).normal(0, RANGE_NOISE, steps.before.shape)
    return {
        "stuck": Steps(steps.before, steps.action, (steps.before + noise).astype(np.float32)),
        "slipping": Steps(steps.before, 2 * steps.action, steps.after),
        "kidnapped": Steps(steps.before, steps.action, np.roll(steps.after, len(steps) // 2, 0)),
    }


def auroc(normal: Array | Floats, faulty: Array | Floats) -> float:
    """Area under the ROC curve: P(a faulty step scores above a normal one). A tie counts half."""
    ranked = np.sort(normal)
    below = np.searchsorted(ranked, faulty, "left") + np.searchsorted(ranked, faulty, "right")
    return float(below.mean() / (2 * len(normal)))


def _prefers(network: Network, forecast: Forecast, truth: Latent, distractor: Latent) -> Array:
    margin = network.energy(forecast, distractor) - network.energy(forecast, truth)
    return np.asarray(masked_mean(margin, forecast.mask * truth.mask * distractor.mask) > 0)


def _effective_rank(latents: Array) -> float:
    """The exponential of the entropy of the singular values (Roy and Vetterli, 2007)."""
    flat = latents.reshape(len(latents), -1).astype(np.float64)
    if not np.isfinite(flat).all():
        return 0.0
    singular = np.linalg.svd(flat - flat.mean(0), compute_uv=False)
    fractions = singular[singular > 0] / singular.sum()
    return float(np.exp(-(fractions * np.log(fractions)).sum()))
