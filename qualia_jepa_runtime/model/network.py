"""The JEPA's forward pass, written once for both numpy (inference) and torch (training).

A JEPA (joint-embedding predictive architecture) predicts the next scan's latent, not its ranges.
The latent is a ring of cells around the lidar and every layer is a circular convolution. So it is
rotation-equivariant, a 180° lidar just masks cells, and a passing person disturbs only a few.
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
T_DOF = 4.0  # degrees of freedom of the Student's t error model: people and edges cause outliers
LOG_VARIANCE = (-9.0, 3.0)
ACTION_UNIT = 0.1  # metres and radians

LAYERS = {  # name: kernel offsets, input channels, output channels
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
_TAPPED_CELLS = {
    name: (np.arange(CELLS)[:, None] - taps) % CELLS for name, (taps, _, _) in LAYERS.items()
}
SHAPES = {
    f"{name}.{part}": shape
    for name, (taps, inputs, outputs) in LAYERS.items()
    for part, shape in (("weight", (len(taps) * inputs, outputs)), ("bias", (outputs,)))
}


class Latent(NamedTuple):
    mean: Tensor
    mask: Tensor
    """1 for a cell that the lidar covers, else 0."""


class Forecast(NamedTuple):
    mean: Tensor
    mask: Tensor
    log_variance: Tensor


class Network:
    def __init__(self, weights: Mapping[str, Tensor], arrays: ModuleType = np) -> None:
        self.weights = weights
        self._xp = xp = arrays
        self._relu = partial(np.maximum, 0) if xp is np else xp.relu
        self._cells = xp.arange(CELLS)
        bearings = xp.asarray((self._cells + 0.5) * (math.tau / CELLS), dtype=xp.float32)
        self._cos, self._sin = xp.cos(bearings), xp.sin(bearings)

    def encode(self, features: Tensor) -> Latent:
        xp, pairs = self._xp, features.reshape(-1, CELLS, 2)
        missing = xp.isnan(pairs)
        valid = xp.asarray(~missing, dtype=xp.float32)
        inputs = xp.concatenate((xp.where(missing, 0, pairs - 0.5), 1 - valid), 2)
        hidden = self._layer("encoder.1", self._relu(self._layer("encoder.0", inputs)))
        mask = valid[..., :1] * valid[..., 1:]
        return Latent(mask * self._layer("encoder.2", self._relu(hidden)), mask)

    def predict(self, latent: Latent, actions: Tensor) -> Forecast:
        """Update each cell from the translation along and across its beam, then rotate the ring."""
        xp = self._xp
        x, y, yaw = (actions[:, axis, None] / ACTION_UNIT for axis in range(3))
        along, across = x * self._cos + y * self._sin, y * self._cos - x * self._sin
        motion = xp.stack((along, across, yaw * xp.ones_like(along)), 2)

        hidden = self._layer("context", xp.concatenate((latent.mean, 1 - latent.mask), 2))
        hidden = self._layer("predictor.0", self._relu(hidden)) + self._layer("action", motion)
        hidden = self._relu(self._layer("predictor.1", self._relu(hidden)))
        flows = self._layer("flow", hidden).reshape(-1, CELLS, 3, CHANNELS)
        mean = latent.mean + ACTION_UNIT * (motion[..., None] * flows).sum(2)
        log_variance = (self._layer("variance", hidden) - 4).clip(*LOG_VARIANCE)

        ring = self.rotate(xp.concatenate((mean, latent.mask, log_variance), 2), actions[:, 2])
        mask = xp.asarray(ring[..., -2:-1] > 0.99, dtype=xp.float32)
        return Forecast(ring[..., :CHANNELS], mask, ring[..., -1:])

    def rotate(self, ring: Tensor, yaws: Tensor) -> Tensor:
        """The ring after a rotation in place, by linear interpolation."""
        xp, shifts = self._xp, yaws[:, None] * (CELLS / math.tau)
        whole = xp.floor(shifts)
        rows, cells = xp.arange(len(yaws))[:, None], self._cells + xp.asarray(whole, dtype=xp.int64)
        below = ring[rows, cells % CELLS]
        return below + (shifts - whole)[..., None] * (
            xp.concatenate((below[:, 1:], below[:, :1]), 1) - below
        )

    def misfit(self, forecast: Forecast, outcome: Latent) -> Tensor:
        """For each cell, log(1 + its squared error in units of the forecast's variance)."""
        squared = ((forecast.mean - outcome.mean) ** 2).sum(2)[..., None]
        return self._xp.log1p(squared * self._xp.exp(-forecast.log_variance) / T_DOF)

    def energy(self, forecast: Forecast, outcome: Latent) -> Tensor:
        """For each cell, the negative log-likelihood of the observed latent, up to a constant."""
        misfit = self.misfit(forecast, outcome)
        return (T_DOF + CHANNELS) / 2 * misfit + CHANNELS / 2 * forecast.log_variance

    def _layer(self, name: str, ring: Tensor) -> Tensor:
        xp, (taps, _, _) = self._xp, LAYERS[name]
        if len(taps) > 1 and xp is np:  # the same as the rolls, which are slow in numpy
            ring = ring.take(_TAPPED_CELLS[name], 1).reshape(len(ring), CELLS, -1)
        elif len(taps) > 1:
            ring = xp.concatenate([xp.roll(ring, tap, 1) for tap in taps], 2)
        return ring @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Each row's mean over the cells where the mask is 1."""
    return (values * mask).sum((1, 2)) / mask.sum((1, 2)).clip(1)
