"""The JEPA's forward pass, written once for numpy, which serves it, and torch, which trains it.

The latent is a ring of cells round the lidar, and every layer is a circular convolution. So what
is learned in one direction holds in all, a 180° lidar simply leaves cells out, and someone who
walks by spoils only a few of them.
"""

import math
from collections.abc import Mapping
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from qualia_jepa_runtime.model.features import BINS

Tensor = Any
"""A numpy array or a torch tensor, shaped (batch, CELLS, channels) unless it is an input."""

CELLS, CHANNELS, WIDTH = BINS // 2, 4, 32
FREEDOM = 4.0  # of the Student's t that errors follow: people and edges give it heavy tails
LOG_VARIANCE = (-9.0, 3.0)
ACTION_UNIT = 0.1  # metres and radians

LAYERS = {  # name: the neighbours that it reads, channels in, channels out
    "encoder.0": ((-1, 0, 1), 4, WIDTH),
    "encoder.1": ((-1, 0, 1), WIDTH, WIDTH),
    "encoder.2": ((0,), WIDTH, CHANNELS),
    "context": ((-2, -1, 0, 1, 2), CHANNELS + 1, WIDTH),
    "action": ((0,), 3, WIDTH),
    "predictor.0": ((-2, 0, 2), WIDTH, WIDTH),
    "predictor.1": ((0,), WIDTH, WIDTH),
    "flow": ((0,), WIDTH, 3 * CHANNELS),
    "variance": ((0,), WIDTH, 1),
}
SHAPES = {
    f"{name}.{part}": shape
    for name, (taps, inputs, outputs) in LAYERS.items()
    for part, shape in (("weight", (len(taps) * inputs, outputs)), ("bias", (outputs,)))
}


class Latent(NamedTuple):
    mean: Tensor
    seen: Tensor
    """1 for a cell that the lidar covers, else 0."""


class Forecast(NamedTuple):
    mean: Tensor
    seen: Tensor
    log_variance: Tensor


class Network:
    def __init__(self, weights: Mapping[str, Tensor], arrays: ModuleType = np) -> None:
        self.weights = weights
        self._xp = xp = arrays
        self._relu = partial(np.maximum, 0) if xp is np else xp.relu
        self._cells = xp.arange(CELLS)
        bearings = xp.asarray((self._cells + 0.5) * (math.tau / CELLS), dtype=xp.float32)
        self._cos, self._sin = xp.cos(bearings), xp.sin(bearings)

    def encode(self, views: Tensor) -> Latent:
        xp, pairs = self._xp, views.reshape(-1, CELLS, 2)
        said = xp.asarray(~xp.isnan(pairs), dtype=xp.float32)
        hidden = self._layer("encoder.0", xp.concatenate((xp.nan_to_num(pairs - 0.5), 1 - said), 2))
        hidden = self._layer("encoder.1", self._relu(hidden))
        seen = said[..., :1] * said[..., 1:]
        return Latent(seen * self._layer("encoder.2", self._relu(hidden)), seen)

    def predict(self, latent: Latent, actions: Tensor) -> Forecast:
        """Each cell flows by the travel along and across its own beam; then the ring turns."""
        xp = self._xp
        x, y, yaw = (actions[:, axis, None] / ACTION_UNIT for axis in range(3))
        along, across = x * self._cos + y * self._sin, y * self._cos - x * self._sin
        felt = xp.stack((along, across, yaw * xp.ones_like(along)), 2)

        hidden = self._layer("context", xp.concatenate((latent.mean, 1 - latent.seen), 2))
        hidden = self._layer("predictor.0", self._relu(hidden)) + self._layer("action", felt)
        hidden = self._relu(self._layer("predictor.1", self._relu(hidden)))
        flows = self._layer("flow", hidden).reshape(-1, CELLS, 3, CHANNELS)
        mean = latent.mean + ACTION_UNIT * (felt[..., None] * flows).sum(2)
        log_variance = (self._layer("variance", hidden) - 4).clip(*LOG_VARIANCE)

        ring = self.turned(xp.concatenate((mean, latent.seen, log_variance), 2), actions[:, 2])
        seen = xp.asarray(ring[..., -2:-1] > 0.99, dtype=xp.float32)
        return Forecast(ring[..., :CHANNELS], seen, ring[..., -1:])

    def turned(self, ring: Tensor, yaws: Tensor) -> Tensor:
        """A ring as it is seen after turning on the spot."""
        xp, shifts = self._xp, yaws[:, None] * (CELLS / math.tau)
        whole = xp.floor(shifts)
        rows, cells = xp.arange(len(yaws))[:, None], self._cells + xp.asarray(whole, dtype=xp.int64)
        below = ring[rows, cells % CELLS]
        return below + (shifts - whole)[..., None] * (xp.roll(below, -1, 1) - below)

    def misfit(self, forecast: Forecast, outcome: Latent) -> Tensor:
        """For each cell, log(1 + its squared error in units of the forecast's variance)."""
        squared = ((forecast.mean - outcome.mean) ** 2).sum(2)[..., None]
        return self._xp.log1p(squared * self._xp.exp(-forecast.log_variance) / FREEDOM)

    def energy(self, forecast: Forecast, outcome: Latent) -> Tensor:
        """For each cell, the negative log-likelihood of what came, less a constant."""
        misfit = self.misfit(forecast, outcome)
        return (FREEDOM + CHANNELS) / 2 * misfit + CHANNELS / 2 * forecast.log_variance

    def _layer(self, name: str, ring: Tensor) -> Tensor:
        xp, (taps, _, _) = self._xp, LAYERS[name]
        if len(taps) > 1:
            ring = xp.concatenate([xp.roll(ring, tap, 1) for tap in taps], 2)
        return ring @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]


def over_cells(values: Tensor, seen: Tensor) -> Tensor:
    """Each row's mean over the cells that are seen."""
    return (values * seen).sum((1, 2)) / seen.sum((1, 2)).clip(1)
