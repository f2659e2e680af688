"""The belief layers: each compares a measurement with its prediction."""

import math
from collections import deque

import numpy as np
from numpy.typing import ArrayLike

from qualia_braid.belief.arena import Arena, Belief, Layer
from qualia_core.geometry.grid import FREE, Grid
from qualia_core.geometry.pose import NS_PER_S, Floats, Pose2, wrap
from qualia_core.sensors.readings import Odometry
from qualia_core.sensors.scans import Observation

SECTORS = 36
VARIANCE_RATE = 0.05
SENSOR_NOISE = {
    Layer.SCAN: 0.02,
    Layer.MOTION: 0.02,
    Layer.CLEARANCE: 0.02,
    Layer.PROGRESS: 0.05,
    Layer.COVERAGE: 0.1,
    Layer.POSE: 0.005,
    Layer.TEMPO: 0.002,
}


class Estimator:
    """One layer's filter: a diagonal Kalman update, with variance learned from residuals."""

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


class BeliefUpdater:
    """Commits as each input arrives, and waits for none. Times are on the steady clock."""

    def __init__(self, arena: Arena) -> None:
        self._arena = arena
        self._estimators = {layer: Estimator(noise) for layer, noise in SENSOR_NOISE.items()}
        self._recent: deque[Observation] = deque(maxlen=50)
        self._last_poses: tuple[Pose2, Pose2 | None] | None = None
        self._path: Floats | None = None
        self._remaining_m: float | None = None

    def on_scan(self, observation: Observation, now_ns: int) -> None:
        """The scan against the last one moved by odometry; the nearest hit; the lidar's period."""
        scan = observation.scan
        measured = _nearest_by_sector(scan.hits)
        if np.isfinite(measured).any():
            self._commit(Layer.CLEARANCE, measured.min(), None, now_ns)
        expected = None
        if self._recent:
            last = self._recent[-1]
            moved = _step(observation.odom_from_base, last.odom_from_base) or Pose2()
            expected = _nearest_by_sector(moved.apply(last.scan.hits))
            self._commit(Layer.TEMPO, (scan.stamp_ns - last.scan.stamp_ns) / NS_PER_S, None, now_ns)
        self._commit(Layer.SCAN, measured, expected, now_ns)
        self._recent.append(observation)

    def on_odometry(self, odometry: Odometry, now_ns: int) -> None:
        """The body's velocity against the last command."""
        decision = self._arena.newest_row()
        self._commit(
            Layer.MOTION, odometry.velocity, decision.velocity if decision else None, now_ns
        )

    def on_pose(self, stamp_ns: int, map_from_base: Pose2, now_ns: int) -> None:
        """The matcher's step against odometry's; the path's remaining length against travel."""
        odom_from_base = next(
            (o.odom_from_base for o in reversed(self._recent) if o.scan.stamp_ns == stamp_ns), None
        )
        before, self._last_poses = self._last_poses, (map_from_base, odom_from_base)
        if before is None:
            return
        matched = before[0].inverse() @ map_from_base
        if odometry_step := _step(before[1], odom_from_base):
            self._commit(Layer.POSE, matched, odometry_step, now_ns)
        if self._path is not None:
            remaining_m = _remaining_path_m(self._path, map_from_base)
            driven_m = math.hypot(matched.x, matched.y)
            expected_m = remaining_m if self._remaining_m is None else self._remaining_m - driven_m
            self._commit(Layer.PROGRESS, remaining_m, expected_m, now_ns)
            self._remaining_m = remaining_m

    def on_plan(self, path: Floats) -> None:
        self._path, self._remaining_m = path if len(path) else None, None

    def on_map(self, grid: Grid, now_ns: int) -> None:
        """The free area."""
        area_m2 = np.count_nonzero(grid.cells == FREE) * grid.resolution_m**2
        self._commit(Layer.COVERAGE, area_m2, None, now_ns)

    def _commit(
        self, layer: Layer, measured: ArrayLike, expected: ArrayLike | None, now_ns: int
    ) -> None:
        self._arena.commit(layer, self._estimators[layer].update(measured, expected, now_ns))


def _step(start: Pose2 | None, end: Pose2 | None) -> Pose2 | None:
    return start.inverse() @ end if start and end else None


def _nearest_by_sector(points: Floats) -> Floats:
    turns = wrap(np.arctan2(points[:, 1], points[:, 0])) / math.tau + 0.5
    nearest = np.full(SECTORS, np.inf)
    np.minimum.at(nearest, (turns * SECTORS).astype(int) % SECTORS, np.hypot(*points.T))
    return nearest


def _remaining_path_m(path: Floats, pose: Pose2) -> float:
    gaps = np.hypot(*(path - pose[:2]).T)
    nearest = int(gaps.argmin())
    return float(gaps[nearest] + np.hypot(*np.diff(path[nearest:], axis=0).T).sum())
