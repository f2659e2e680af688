"""What the model makes of steps. The runtime, the gates and the benchmarks all ask here."""

import math
from dataclasses import dataclass

import numpy as np

from qualia_jepa_runtime.model.features import Array, Steps
from qualia_jepa_runtime.model.network import CELLS, CHANNELS, Forecast, Latent, Network, over_cells

FAULTS = ("stuck", "slipping", "kidnapped")
SHARES = np.array([1, 0.5, 0], np.float32)
"""Three accounts of a step: the robot moved as far as its odometry says, half as far, or not."""


@dataclass(frozen=True, eq=False)
class Scores:
    """One entry a step. Figures are means over the latent's cells, in nats."""

    forecast: Forecast
    outcome: Latent
    surprise: Array
    """The negative log-likelihood of the scan that came, less a constant."""
    entropy: Array
    """How unsure the forecast was: that of a Gaussian with its variance."""
    misfit: Array
    """The error, measured in the forecast's own variance."""
    stuck: Array
    """How much better standing still explains the scan than the odometry does."""
    slipping: Array
    """The same, for half the motion."""
    kidnapped: Array
    """The surprise that is left under the best of the three accounts."""

    @property
    def held_back(self) -> Array:
        return np.maximum(self.stuck, self.slipping)


def score(network: Network, steps: Steps) -> Scores:
    count, accounts = len(steps), len(SHARES)
    both = network.encode(np.concatenate((steps.before, steps.after)))
    now, outcome = (
        Latent(*(np.tile(part[rows], (accounts, 1, 1)) for part in both))
        for rows in (slice(count), slice(count, None))
    )
    forecast = network.predict(now, (SHARES[:, None, None] * steps.action).reshape(-1, 3))
    seen = (forecast.seen * outcome.seen).reshape(accounts, count, CELLS, 1).prod(0)
    whole, half, none = (
        over_cells(energy, seen) for energy in np.split(network.energy(forecast, outcome), accounts)
    )
    forecast = Forecast(*(part[:count] for part in forecast))
    outcome = Latent(*(part[:count] for part in outcome))
    return Scores(
        forecast,
        outcome,
        surprise=whole,
        entropy=over_cells(CHANNELS / 2 * (forecast.log_variance + 1 + math.log(math.tau)), seen),
        misfit=over_cells(network.misfit(forecast, outcome), seen),
        stuck=whole - none,
        slipping=whole - half,
        kidnapped=np.minimum(whole, np.minimum(half, none)),
    )
