"""Trains the JEPA. The only module that imports torch."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from qualia_jepa_runtime.model.features import BINS, Array, Steps
from qualia_jepa_runtime.model.network import (
    CHANNELS,
    SHAPES,
    Forecast,
    Latent,
    Network,
    masked_mean,
)

BATCH = 24
PEAK_RATE = 8e-3
ERROR_SCALE = 0.1
COLLAPSE_WEIGHT, CONTRAST_WEIGHT = 3.0, 1.0


def train(
    steps: Steps, iterations: int, seed: int, progress: Callable[[float], None]
) -> dict[str, Array]:
    """Returns the weights. `progress` gets the fraction that is done, and may raise."""
    torch.set_num_threads(1)  # the layers are too small for threads, and the robot needs its cores
    random = np.random.default_rng(seed)
    with torch.device("cuda") if torch.cuda.is_available() else nullcontext():
        weights = {k: torch.tensor(w, requires_grad=True) for k, w in new_weights(random).items()}
        network = Network(weights, torch)
        optimiser = torch.optim.AdamW(weights.values(), PEAK_RATE, (0.9, 0.98), foreach=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimiser, PEAK_RATE, iterations, pct_start=0.1, cycle_momentum=False
        )
        for iteration in range(iterations):
            # 1. Sample and augment a batch.
            batch = _batch(steps, random)
            # 2. Backpropagate the loss.
            optimiser.zero_grad()
            _loss(network, batch, random).backward()
            # 3. Clip the gradient, and take an AdamW step on a one-cycle learning rate.
            torch.nn.utils.clip_grad_norm_(weights.values(), 1.0, foreach=True)
            optimiser.step()
            schedule.step()
            progress((iteration + 1) / iterations)
    return {name: weight.detach().cpu().numpy() for name, weight in weights.items()}


def new_weights(random: np.random.Generator) -> dict[str, Array]:
    return {
        name: (random.normal(0, shape[0] ** -0.5, shape) * (len(shape) > 1)).astype(np.float32)
        for name, shape in SHAPES.items()
    }


def _loss(network: Network, batch: Steps, random: np.random.Generator) -> Any:
    # 1. Encode both scans, and predict the second latent from the first and the action.
    both = network.encode(torch.tensor(np.concatenate((batch.before, batch.after))))
    now, outcome = (Latent(*parts) for parts in zip(*(t.chunk(2) for t in both), strict=True))
    action = torch.tensor(batch.action)
    forecast = network.predict(now, action)
    mask = forecast.mask * outcome.mask

    # 2. Prediction error (Charbonnier loss).
    squared = ((forecast.mean - outcome.mean) ** 2).sum(2, keepdim=True)
    error = masked_mean(torch.sqrt(squared + ERROR_SCALE**2), mask)
    # 3. Student's t likelihood. It would reward a constant latent, so it trains only the variance.
    detached = Forecast(forecast.mean.detach(), mask, forecast.log_variance)
    likelihood = masked_mean(network.energy(detached, Latent(outcome.mean.detach(), mask)), mask)

    # 4. Contrastive loss: the true action must fit better than half of it, or twice it.
    scale = torch.tensor(random.choice(np.array([0.5, 2], np.float32), (BATCH, 1)))
    wrong = network.predict(now, action * scale)
    margin = network.energy(wrong, outcome) - network.energy(forecast, outcome)
    contrast = torch.nn.functional.softplus(-2 * masked_mean(margin, mask * wrong.mask))

    # 5. Sum them, with a whitening penalty against latent collapse.
    fit = error + 0.1 * likelihood + CONTRAST_WEIGHT * contrast
    return fit.mean() + COLLAPSE_WEIGHT * _collapse(both)


def _collapse(latent: Latent) -> Any:
    """How far the cells are from zero mean and unit covariance."""
    cells, count = latent.mean.reshape(-1, CHANNELS), latent.mask.sum().clamp(min=1)
    mean, moments = cells.sum(0) / count, cells.T @ cells / count
    return (mean**2).mean() + ((moments - torch.eye(CHANNELS)) ** 2).sum() / CHANNELS


def _batch(steps: Steps, random: np.random.Generator) -> Steps:
    """Random steps, with exact augmentations: time reversal, mirroring, scaling and masking."""
    rows = random.integers(len(steps), size=BATCH)
    features = np.stack((steps.before[rows], steps.after[rows]))
    travel, yaw = steps.action[rows, :2] @ (1, 1j), steps.action[rows, 2]

    back = random.random(BATCH) < 0.5
    features[:, back] = features[::-1, back]
    travel, yaw = np.where(back, -travel * np.exp(-1j * yaw), travel), np.where(back, -yaw, yaw)

    mirror = random.random(BATCH) < 0.5
    features[:, mirror] = features[:, mirror, ::-1]
    travel, yaw = np.where(mirror, travel.conj(), travel), np.where(mirror, -yaw, yaw)

    growth = random.uniform(-0.4, 0.7, BATCH)
    features += growth[:, None]
    travel *= np.exp(growth)

    start, width = random.integers(BINS, size=(2, BATCH, 1))
    features[:, (np.arange(BINS) - start) % BINS < width - BINS * 0.6] = math.nan
    action = np.column_stack((travel.real, travel.imag, yaw)).astype(np.float32)
    return Steps(features[0], action, features[1])
