"""Trains the JEPA. The only module that imports torch."""

import math
from collections.abc import Callable
from contextlib import nullcontext

import numpy as np
import torch

from qualia_jepa_runtime.model.features import BINS, Array, Steps
from qualia_jepa_runtime.model.network import (
    CHANNELS,
    SHAPES,
    Forecast,
    Latent,
    Network,
    Tensor,
    over_cells,
)

BATCH = 24
PEAK_RATE = 8e-3
ERROR_SCALE = 0.1
SPREAD_WEIGHT = 3.0
CONTRAST_WEIGHT = 1.0


def train(
    steps: Steps, iterations: int, seed: int, progress: Callable[[float], None]
) -> dict[str, Array]:
    """Returns the weights. `progress` is told the share that is done, and may raise."""
    torch.set_num_threads(1)  # the layers are too small to share, and the robot needs its cores
    random = np.random.default_rng(seed)
    with torch.device("cuda") if torch.cuda.is_available() else nullcontext():
        weights = {k: torch.tensor(w, requires_grad=True) for k, w in untrained(random).items()}
        network = Network(weights, torch)
        optimiser = torch.optim.AdamW(weights.values(), PEAK_RATE, (0.9, 0.98), foreach=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimiser, PEAK_RATE, iterations, pct_start=0.1, cycle_momentum=False
        )
        for iteration in range(iterations):
            progress(iteration / iterations)
            optimiser.zero_grad()
            _loss(network, _batch(steps, random), random).backward()
            torch.nn.utils.clip_grad_norm_(weights.values(), 1.0, foreach=True)
            optimiser.step()
            schedule.step()
    return {name: weight.detach().cpu().numpy() for name, weight in weights.items()}


def untrained(random: np.random.Generator) -> dict[str, Array]:
    return {
        name: (random.normal(0, shape[0] ** -0.5, shape) * (len(shape) > 1)).astype(np.float32)
        for name, shape in SHAPES.items()
    }


def _loss(network: Network, batch: Steps, random: np.random.Generator) -> Tensor:
    both = network.encode(torch.tensor(np.concatenate((batch.before, batch.after))))
    now, outcome = (Latent(*parts) for parts in zip(*(t.chunk(2) for t in both), strict=True))
    action = torch.tensor(batch.action)
    forecast = network.predict(now, action)
    seen = forecast.seen * outcome.seen

    # The likelihood alone would reward a latent that never changes, so it trains only the variance.
    squared = ((forecast.mean - outcome.mean) ** 2).sum(2, keepdim=True)
    error = over_cells(torch.sqrt(squared + ERROR_SCALE**2), seen)
    held = Forecast(forecast.mean.detach(), seen, forecast.log_variance)
    likelihood = over_cells(network.energy(held, Latent(outcome.mean.detach(), seen)), seen)

    # The action that was taken must explain the next scan better than half of it, or twice it.
    wrong = network.predict(
        now, action * torch.tensor(random.choice(np.array([0.5, 2], np.float32), (BATCH, 1)))
    )
    margin = network.energy(wrong, outcome) - network.energy(forecast, outcome)
    contrast = torch.nn.functional.softplus(-2 * over_cells(margin, seen * wrong.seen))

    fit = error + 0.1 * likelihood + CONTRAST_WEIGHT * contrast
    return fit.mean() + SPREAD_WEIGHT * _collapse(both)


def _collapse(latent: Latent) -> Tensor:
    """How far the cells are from zero mean and unit covariance."""
    cells, count = latent.mean.reshape(-1, CHANNELS), latent.seen.sum().clamp(min=1)
    mean, moments = cells.sum(0) / count, cells.T @ cells / count
    return (mean**2).mean() + ((moments - torch.eye(CHANNELS)) ** 2).sum() / CHANNELS


def _batch(steps: Steps, random: np.random.Generator) -> Steps:
    """Steps as they might have been: backwards, mirrored, in a larger or smaller building, or
    half blind. Geometry makes each exact, so one building stands for many."""
    rows = random.integers(len(steps), size=BATCH)
    views = np.stack((steps.before[rows], steps.after[rows]))
    travel, yaw = steps.action[rows, :2] @ (1, 1j), steps.action[rows, 2]

    back = random.random(BATCH) < 0.5
    views[:, back] = views[::-1, back]
    travel, yaw = np.where(back, -travel * np.exp(-1j * yaw), travel), np.where(back, -yaw, yaw)

    mirror = random.random(BATCH) < 0.5
    views[:, mirror] = views[:, mirror, ::-1]
    travel, yaw = np.where(mirror, travel.conj(), travel), np.where(mirror, -yaw, yaw)

    growth = random.uniform(-0.4, 0.7, BATCH)
    views += growth[:, None]
    travel *= np.exp(growth)

    start, width = random.integers(BINS, size=(2, BATCH, 1))
    views[:, (np.arange(BINS) - start) % BINS < width - BINS * 0.6] = math.nan
    action = np.column_stack((travel.real, travel.imag, yaw)).astype(np.float32)
    return Steps(views[0], action, views[1])
