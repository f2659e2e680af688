"""The model's fault scores for steps. The runtime, the gates and the benchmarks share them."""

import math
from dataclasses import dataclass

import numpy as np

from qualia_jepa_runtime.model.features import Array, Steps
from qualia_jepa_runtime.model.network import (
    CELLS,
    CHANNELS,
    Forecast,
    Latent,
    Network,
)

FAULTS = ("stuck", "slipping", "kidnapped")
HYPOTHESES = np.array([1, 0.5, 0], np.float32)
"""The fraction of the odometry's motion that the robot really made: all, half or none."""


@dataclass(frozen=True, eq=False)
class Scores:
    """One entry per step. Values are means over the latent's cells, in nats."""

    forecast: Forecast
    outcome: Latent
    surprise: Array
    """The negative log-likelihood of the observed scan, up to a constant."""
    entropy: Array
    """The entropy of a Gaussian with the predicted variance."""
    misfit: Array
    """The prediction error, normalised by the predicted variance."""
    stuck: Array
    """The log-likelihood ratio of no motion to the odometry's motion."""
    slipping: Array
    """The same, for half the motion."""
    kidnapped: Array
    """The surprise under the best of the three hypotheses."""

    @property
    def held_back(self) -> Array:
        """The score for moving less than odometry reports: stuck or slipping."""
        return np.maximum(self.stuck, self.slipping)


def score(network: Network, steps: Steps) -> Scores:
    count, hypotheses = len(steps), len(HYPOTHESES)
    both = network.encode(np.concatenate((steps.before, steps.after)))
    now, outcome = (
        Latent(*(np.concatenate([part[rows]] * hypotheses) for part in both))
        for rows in (slice(count), slice(count, None))
    )
    forecast = network.predict(now, (HYPOTHESES[:, None, None] * steps.action).reshape(-1, 3))
    mask = (forecast.mask * outcome.mask).reshape(hypotheses, count, CELLS, 1).prod(0)
    weights = (mask / np.maximum(mask.sum(1, keepdims=True), 1))[..., 0]

    def means(values: Array) -> Array:
        """Over the cells that every hypothesis covers."""
        result: Array = (values.reshape(-1, *weights.shape) * weights).sum(2)
        return result

    whole, half, none = means(network.energy(forecast, outcome))
    forecast = Forecast(*(part[:count] for part in forecast))
    outcome = Latent(*(part[:count] for part in outcome))
    return Scores(
        forecast,
        outcome,
        surprise=whole,
        entropy=means(CHANNELS / 2 * (forecast.log_variance + 1 + math.log(math.tau)))[0],
        misfit=means(network.misfit(forecast, outcome))[0],
        stuck=whole - none,
        slipping=whole - half,
        kidnapped=np.minimum(whole, np.minimum(half, none)),
    )
