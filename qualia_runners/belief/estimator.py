"""Each belief layer's filter: a diagonal Kalman update, with variance learned from residuals."""

import math

import numpy as np
from numpy.typing import ArrayLike

from qualia_braid.belief.arena import Belief
from qualia_core.geometry.pose import Floats

VARIANCE_RATE = 0.05


class Estimator:
    def __init__(self, sensor_noise: float) -> None:
        self._noise_variance = sensor_noise**2
        self._mean: Floats | None = None
        self._variance: Floats | float = 100 * self._noise_variance

    def update(self, observed: ArrayLike, predicted: ArrayLike | None, now_ns: int) -> Belief:
        """Fuse an observation with its prediction, which by default is the last mean.

        An entry that is not finite on either side has no residual and no precision.
        """
        measured = np.atleast_1d(np.asarray(observed, float))
        if predicted is None:
            predicted = measured if self._mean is None else self._mean
        prediction = np.atleast_1d(np.asarray(predicted, float))
        known = np.isfinite(measured) & np.isfinite(prediction)
        prediction = np.nan_to_num(
            np.where(np.isfinite(prediction), prediction, measured), posinf=0, neginf=0
        )
        residual = np.where(known, measured - prediction, 0.0)

        variance = self._variance + np.full_like(measured, self._noise_variance)
        negative_log_likelihood = 0.5 * (residual**2 / variance + np.log(math.tau * variance))
        self._mean = prediction + residual * self._variance / variance
        self._variance = self._variance + VARIANCE_RATE * known * (residual**2 - self._variance)
        free_energy = float(negative_log_likelihood[known].mean()) if known.any() else 0.0
        return Belief(now_ns, self._mean, known / variance, prediction, residual, free_energy)
