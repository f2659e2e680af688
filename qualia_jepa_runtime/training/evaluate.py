"""Puts a model to held-out steps. Evidence has no fault labels, so the faults are made here."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import Floats
from qualia_jepa_runtime.model.checkpoint import Calibration
from qualia_jepa_runtime.model.features import Array, Steps
from qualia_jepa_runtime.model.network import CHANNELS, Forecast, Latent, Network, over_cells
from qualia_jepa_runtime.model.scores import FAULTS, Scores, score

MAX_STEPS = 800
RIVALS = (-4, -3, -2, -1, 1, 2, 3, 4, 5)  # the steps just before and after
WIDE_SPACING = 4  # real odometry is often half a step out, which no model can know
SPREAD = (0.1, 0.15)  # of the misfit: a few odd held-out stretches must not numb the drift
RANGE_NOISE = 0.003  # between two views from one spot, in log-range

Rows = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Evaluation:
    rows: Rows
    """The steps that were set. They depend on the data alone, so two models' exams pair up."""
    normal: Scores
    faulty: dict[str, Array]
    """For each fault, its score on the steps with that fault made in them."""
    retrieved: NDArray[np.bool_]
    """Whether the forecast picked the scan that came, from among ten consecutive ones."""
    wide_retrieval: float
    """How often it did so from among ten that are `WIDE_SPACING` steps apart."""
    error_ratios: dict[str, float]
    """The forecast's squared error, over that of each baseline."""
    latent_deviation: float
    effective_rank: float

    def auroc(self, fault: str, rows: Rows | slice = slice(None)) -> float:
        return auroc(getattr(self.normal, fault)[rows], self.faulty[fault][rows])

    def detection(self, rows: Rows | slice = slice(None)) -> float:
        return float(np.mean([self.auroc(fault, rows) for fault in FAULTS]))

    def calibration(self) -> Calibration:
        low, usual, high = np.quantile(self.normal.misfit, (0.16, 0.5, 0.84))
        worst_normal = np.quantile(self.normal.kidnapped, 0.99)
        # In a bare corridor all three accounts fit about as well, so a slight lead must not count.
        clear_lead = max(float(np.median(self.faulty["slipping"])) / 4, 0.0)
        return Calibration(
            held_back_above=max(float(np.quantile(self.normal.held_back, 0.99)), clear_lead),
            kidnapped_above=float(worst_normal + np.quantile(self.faulty["kidnapped"], 0.25)) / 2,
            usual_misfit=usual,
            misfit_spread=float(np.clip((high - low) / 2, *SPREAD)),
        )


def evaluate(network: Network, held_out: Steps) -> Evaluation:
    count = len(held_out)
    rows = np.linspace(0, count - 1, min(count, MAX_STEPS)).astype(np.intp)
    steps = held_out[rows]
    normal = score(network, steps)
    faulty = {f: getattr(score(network, made), f) for f, made in with_faults(steps).items()}

    forecast, outcome = normal.forecast, normal.outcome

    def retrieved(spacing: int) -> NDArray[np.bool_]:
        rivals = (network.encode(held_out.after[(rows + spacing * k) % count]) for k in RIVALS)
        return np.ravel(np.all([_prefers(network, forecast, outcome, r) for r in rivals], axis=0))

    now = network.encode(steps.before)
    baselines: dict[str, Latent | Forecast] = {
        "copy-last": now,
        "shuffled actions": network.predict(
            now, np.random.default_rng(0).permutation(steps.action)
        ),
        "turning alone": Latent(*(network.turned(part, steps.action[:, 2]) for part in now)),
    }
    ratios = {}
    for name, baseline in baselines.items():
        seen = forecast.seen * outcome.seen * (baseline.seen > 0.99)
        ours, theirs = (
            float(over_cells((guess.mean - outcome.mean) ** 2, seen).mean())
            for guess in (forecast, baseline)
        )
        ratios[name] = ours / theirs if theirs else 1.0

    cells = now.mean[now.seen[..., 0] > 0].reshape(-1, CHANNELS)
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
    """The chance that a faulty step scores above a normal one. A tie counts half."""
    ranked = np.sort(normal)
    below = np.searchsorted(ranked, faulty, "left") + np.searchsorted(ranked, faulty, "right")
    return float(below.mean() / (2 * len(normal)))


def _prefers(network: Network, forecast: Forecast, truth: Latent, rival: Latent) -> Array:
    margin = network.energy(forecast, rival) - network.energy(forecast, truth)
    preferred: Array = over_cells(margin, forecast.seen * truth.seen * rival.seen) > 0
    return preferred


def _effective_rank(latents: Array) -> float:
    """The exponential of the entropy of the singular values (Roy and Vetterli, 2007)."""
    flat = latents.reshape(len(latents), -1).astype(np.float64)
    if not np.isfinite(flat).all():
        return 0.0
    singular = np.linalg.svd(flat - flat.mean(0), compute_uv=False)
    fractions = singular[singular > 0] / singular.sum()
    return float(np.exp(-(fractions * np.log(fractions)).sum()))
