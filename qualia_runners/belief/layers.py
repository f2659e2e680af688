"""The belief layers: each compares a measurement with its prediction."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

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
        self._means: list[float] = []
        self._variances: list[float] = []

    def update(
        self, observed: Sequence[float], predicted: Sequence[float] | None, now_ns: int
    ) -> Belief:
        """Fuse an observation with its prediction, which by default is the last mean.

        An entry that is not finite on either side has no residual and no precision.
        Most layers have under four entries, for which numpy would be several times slower.
        """
        predicted = (self._means or observed) if predicted is None else predicted
        variances = self._variances = self._variances or [100 * self._noise_variance] * len(
            observed
        )
        rows, negative_log_likelihoods = [], []
        for i, (measured, prediction) in enumerate(zip(observed, predicted, strict=True)):
            if not (math.isfinite(measured) and math.isfinite(prediction)):
                prediction = next(filter(math.isfinite, (prediction, measured)), 0.0)
                rows.append((prediction, 0.0, prediction, 0.0))
                continue
            residual, variance = measured - prediction, variances[i] + self._noise_variance
            squared, gain = residual * residual, variances[i] / variance
            negative_log_likelihoods.append(
                (squared / variance + math.log(math.tau * variance)) / 2
            )
            rows.append((prediction + gain * residual, 1 / variance, prediction, residual))
            variances[i] += VARIANCE_RATE * (squared - variances[i])
        self._means = [row[0] for row in rows]
        free_energy = sum(negative_log_likelihoods) / max(len(negative_log_likelihoods), 1)
        mean, precision, prior, residuals = np.array(rows).T
        return Belief(now_ns, mean, precision, prior, residuals, free_energy)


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
        if math.isfinite(clearance_m := min(measured)):
            self._commit(Layer.CLEARANCE, [clearance_m], None, now_ns)
        expected = None
        if self._recent:
            last = self._recent[-1]
            moved = _step(observation.odom_from_base, last.odom_from_base) or Pose2()
            expected = _nearest_by_sector(moved.apply(last.scan.hits))
            period_s = (scan.stamp_ns - last.scan.stamp_ns) / NS_PER_S
            self._commit(Layer.TEMPO, [period_s], None, now_ns)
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
            self._commit(Layer.PROGRESS, [remaining_m], [expected_m], now_ns)
            self._remaining_m = remaining_m

    def on_plan(self, path: Floats) -> None:
        self._path, self._remaining_m = path if len(path) else None, None

    def on_map(self, grid: Grid, now_ns: int) -> None:
        """The free area."""
        area_m2 = np.count_nonzero(grid.cells == FREE) * grid.resolution_m**2
        self._commit(Layer.COVERAGE, [float(area_m2)], None, now_ns)

    def _commit(
        self, layer: Layer, measured: Sequence[float], expected: Sequence[float] | None, now_ns: int
    ) -> None:
        self._arena.commit(layer, self._estimators[layer].update(measured, expected, now_ns))


def _step(start: Pose2 | None, end: Pose2 | None) -> Pose2 | None:
    return start.inverse() @ end if start and end else None


def _nearest_by_sector(points: Floats) -> list[float]:
    turns = wrap(np.arctan2(points[:, 1], points[:, 0])) / math.tau + 0.5
    nearest = np.full(SECTORS, np.inf)
    np.minimum.at(nearest, (turns * SECTORS).astype(int) % SECTORS, np.hypot(*points.T))
    return list(nearest.tolist())


def _remaining_path_m(path: Floats, pose: Pose2) -> float:
    points = path[:, 0] + 1j * path[:, 1]
    gaps = np.abs(points - complex(pose.x, pose.y))
    nearest = int(gaps.argmin())
    return float(gaps[nearest] + np.abs(points[nearest + 1 :] - points[nearest:-1]).sum())
