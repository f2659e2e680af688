"""The runtime's core: runs the generation that the pointer names, and swaps it between ticks."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qualia_braid.belief.arena import MAX_DIMENSIONS, Arena, Belief, Layer
from qualia_braid.events import Event
from qualia_core.errors import QualiaError
from qualia_core.geometry.pose import Floats
from qualia_core.sensors.scans import Observation
from qualia_jepa_runtime.inference.drift import Drift
from qualia_jepa_runtime.model.fault_detector import FaultDetector, self_test
from qualia_jepa_runtime.model.features import Array, Frame
from qualia_jepa_runtime.model.network import CHANNELS, Network
from qualia_jepa_runtime.model.scan_match_check import CONSISTENT, ScanMatchCheck
from qualia_jepa_runtime.model.scores import Scores
from qualia_jepa_runtime.registry.paths import ModelFolder
from qualia_jepa_runtime.registry.records import Pointer


@dataclass(frozen=True)
class Tick:
    """The scores are NaN when there is no model, or no earlier scan to predict from."""

    generation: int
    geometry: str
    alarm: str = ""
    approved: bool = False
    surprise: float = math.nan
    entropy: float = math.nan
    drift: float = math.nan


@dataclass(frozen=True)
class RollbackRequest:
    generation: int
    reason: str


@dataclass(frozen=True)
class _Model:
    network: Network
    drift: Drift


class Runtime:
    def __init__(
        self,
        folder: ModelFolder,
        arena: Arena,
        report: Callable[[Event, str], None],
        log_info: Callable[[str], None],
        warn: Callable[[str], None],
    ) -> None:
        self.scan_match = ScanMatchCheck()
        self.served = Pointer()
        self.rollback: RollbackRequest | None = None
        self._folder, self._arena, self._report = folder, arena, report
        self._log_info, self._warn = log_info, warn
        self._detector = FaultDetector()
        self._model: _Model | None = None

    def follow(self, pointer: Pointer) -> None:
        """Load the model that the pointer names. If that fails, keep the previous one."""
        if self.rollback and self.rollback.generation != pointer.generation:
            self.rollback = None
        if pointer == self.served or self.rollback:
            return
        if pointer.candidate != self.served.candidate:
            try:
                self._model = self._load(pointer.candidate) if pointer.generation else None
            except QualiaError as error:
                self._request_rollback(pointer.generation, f"it does not load: {error}")
                return
        moved, self.served = pointer.move != self.served.move, pointer
        if moved and pointer.move:
            self._report_move(pointer)

    def tick(self, observation: Observation, now_ns: int) -> Tick:
        """`now_ns` is on the monotonic clock."""
        frame, model, generation = Frame.of(observation), self._model, self.served.generation
        if observation.odom_from_base:
            self.scan_match.on_odometry(frame.stamp_ns, observation.odom_from_base)
        geometry = self.scan_match.verdict(frame.stamp_ns)
        if not (model and observation.odom_from_base):
            self._detector.skip(frame)
            return Tick(generation, geometry)

        had_alarm = self._detector.alarm
        result = self._detector.update(frame, model.network, model.drift.calibration)
        alarm, approved = self._detector.alarm, bool(self.served.approved_by) and not self.rollback
        if alarm and not had_alarm:
            effect = "; the model is approved, so the alarm takes effect" if approved else ""
            self._warn(f"model alarm: {alarm} (scan matcher: {geometry}){effect}")
        if not result:
            return Tick(generation, geometry, alarm, approved)
        scores = result.scores
        self._arena.commit(Layer.LATENT, _belief(scores, now_ns))
        if result.driving and geometry == CONSISTENT:
            self._update_drift(model.drift, float(scores.misfit[0]))
        figures = float(scores.surprise[0]), float(scores.entropy[0]), model.drift.level
        return Tick(generation, geometry, alarm, approved, *figures)

    def _load(self, sha256: str) -> _Model:
        candidate = self._folder.candidate(sha256)
        self_test(network := candidate.network())
        return _Model(network, Drift(candidate.manifest.calibration))

    def _report_move(self, pointer: Pointer) -> None:
        generation, reason = pointer.generation, pointer.rolled_back
        self._report(*pointer.report())
        serving = f"serving generation {generation}" if generation else "serving no model"
        self._log_info(serving if reason is None else f"{serving}, after a rollback: {reason!r}")

    def _update_drift(self, drift: Drift, misfit: float) -> None:
        had_recalibrated = drift.recalibrated
        drift.add(misfit)
        if drift.recalibrated and not had_recalibrated:
            self._log_info(f"drift is {drift.level:.1f} in normal driving: recalibrated")
        if drift.failure and not self.rollback:
            self._request_rollback(self.served.generation, drift.failure)

    def _request_rollback(self, generation: int, reason: str) -> None:
        self.rollback = RollbackRequest(generation, reason)
        self._log_info(f"requesting a rollback of generation {generation}: {reason}")


def _belief(scores: Scores, now_ns: int) -> Belief:
    """The latent, averaged over sectors to fit a slot of the arena."""

    def pooled(ring: Array) -> Floats:
        sectors = (ring[0] * np.ones(CHANNELS)).reshape(MAX_DIMENSIONS // CHANNELS, -1, CHANNELS)
        means: Floats = sectors.sum(axis=1).ravel() / sectors.shape[1]
        return means

    forecast, outcome = scores.forecast, scores.outcome
    mean, predicted = pooled(outcome.mean), pooled(forecast.mean)
    precision = pooled(forecast.mask * outcome.mask * np.exp(-forecast.log_variance))
    return Belief(now_ns, mean, precision, predicted, mean - predicted, float(scores.surprise[0]))
