"""Turns the model's scores for each scan into debounced alarms: stuck, slipping or kidnapped."""

from dataclasses import dataclass

import numpy as np

from qualia_core.errors import QualiaError
from qualia_core.geometry.pose import NS_PER_S
from qualia_jepa_runtime.model.checkpoint import Calibration
from qualia_jepa_runtime.model.features import BINS, Frame, FrameHistory, Steps, is_driving
from qualia_jepa_runtime.model.network import Network
from qualia_jepa_runtime.model.scores import Scores, score

HELD_BACK_STEPS, KIDNAPPED_STEPS = 6, 3  # consecutive steps above the threshold, for an alarm
KIDNAPPED_NS = 2 * NS_PER_S  # a kidnap is instantaneous, so its alarm is held for subscribers


@dataclass(frozen=True)
class StepResult:
    scores: Scores
    driving: bool


class FaultDetector:
    """Its history does not depend on the model, so the model can change between any two frames."""

    def __init__(self) -> None:
        self.alarm = ""
        """One of `FAULTS`, or empty."""
        self._history = FrameHistory()
        self._held_back = self._outliers = 0
        self._kidnapped_ns: int | None = None

    def skip(self, frame: Frame) -> None:
        """Add a frame to the history without scoring it, and clear the alarm."""
        self._history.append(frame)
        self.alarm, self._held_back, self._outliers = "", 0, 0

    def update(self, frame: Frame, network: Network, normal: Calibration) -> StepResult | None:
        """None if there is no recent frame to predict this one from."""
        if not (start := self._history.start_for(frame)):
            held = self._is_kidnapped(frame)
            self.skip(frame)
            self.alarm = "kidnapped" if held else ""
            return None
        action = start.action_to(frame)
        step = Steps(start.features[None], np.array([action], np.float32), frame.features[None])
        scores, driving = score(network, step), is_driving(action)

        # An outlier stays out of the history, so the next scan is predicted from an earlier one.
        # After a sensor glitch that prediction fits again; after a kidnap it does not.
        is_outlier = scores.kidnapped[0] > normal.kidnapped_above and scores.outcome.mask.any()
        self._outliers = self._outliers + 1 if is_outlier else 0
        if self._outliers >= KIDNAPPED_STEPS:
            self._kidnapped_ns, self._outliers = frame.stamp_ns, 0
            self._history.clear()
        if not self._outliers:
            self._history.append(frame)

        held_back = driving and not is_outlier and scores.held_back[0] > normal.held_back_above
        self._held_back = self._held_back + 1 if held_back else 0
        if self._is_kidnapped(frame):
            self.alarm = "kidnapped"
        elif self._held_back >= HELD_BACK_STEPS:
            self.alarm = "stuck" if scores.stuck[0] > scores.slipping[0] else "slipping"
        else:
            self.alarm = ""
        return StepResult(scores, driving)

    def _is_kidnapped(self, frame: Frame) -> bool:
        since_ns = self._kidnapped_ns
        return since_ns is not None and abs(frame.stamp_ns - since_ns) < KIDNAPPED_NS


def self_test(network: Network) -> None:
    """Score one step in a synthetic room. Raises if the output is not finite."""
    room = (np.sin(np.linspace(0, 4 * np.pi, BINS))[None] + 0.5).astype(np.float32)
    with np.errstate(all="ignore"):
        scores = score(network, Steps(room, np.array([[0.1, 0, 0.1]], np.float32), room))
    if not np.isfinite(scores.surprise + scores.held_back).all():
        raise QualiaError("its output is not finite")
