"""Watches the scans go by with one model, and raises its alarms."""

from dataclasses import dataclass

import numpy as np

from qualia_core.errors import QualiaError
from qualia_core.geometry.pose import NS_PER_S
from qualia_jepa_runtime.model.checkpoint import Calibration
from qualia_jepa_runtime.model.features import BINS, Frame, FrameHistory, Steps, is_driving
from qualia_jepa_runtime.model.network import Network
from qualia_jepa_runtime.model.scores import Scores, score

HELD_BACK_STEPS = 6
KIDNAPPED_STEPS = 3
KIDNAPPED_NS = 2 * NS_PER_S  # a kidnap is over at once, but its alarm must last to be heard


@dataclass(frozen=True)
class StepResult:
    scores: Scores
    driving: bool


class FaultDetector:
    """Its frames belong to no model, so a new one can take over between any two of them."""

    def __init__(self) -> None:
        self.alarm = ""
        """One of `FAULTS`, or empty."""
        self._history = FrameHistory()
        self._held_back = self._strange = 0
        self._kidnapped_ns: int | None = None

    def pass_by(self, frame: Frame) -> None:
        """Take a frame with no model."""
        self._history.append(frame)
        self.alarm, self._held_back, self._strange = "", 0, 0

    def watch(self, frame: Frame, network: Network, normal: Calibration) -> StepResult | None:
        """None if there is no recent frame to predict this one from."""
        if not (start := self._history.start_for(frame)):
            held = self._kidnap_holds(frame)
            self.pass_by(frame)
            self.alarm = "kidnapped" if held else ""
            return None
        action = start.action_to(frame)
        step = Steps(start.view[None], np.array([action], np.float32), frame.view[None])
        scores, driving = score(network, step), is_driving(action)

        # A strange scan is not kept, so the next is predicted from before it too. After a glitch
        # that one fits again; after a kidnap it does not.
        strange = scores.kidnapped[0] > normal.kidnapped_above and scores.outcome.seen.any()
        self._strange = self._strange + 1 if strange else 0
        if self._strange >= KIDNAPPED_STEPS:
            self._kidnapped_ns, self._strange = frame.stamp_ns, 0
            self._history.clear()
        if not self._strange:
            self._history.append(frame)

        held_back = driving and not strange and scores.held_back[0] > normal.held_back_above
        self._held_back = self._held_back + 1 if held_back else 0
        if self._kidnap_holds(frame):
            self.alarm = "kidnapped"
        elif self._held_back >= HELD_BACK_STEPS:
            self.alarm = "stuck" if scores.stuck[0] > scores.slipping[0] else "slipping"
        else:
            self.alarm = ""
        return StepResult(scores, driving)

    def _kidnap_holds(self, frame: Frame) -> bool:
        since_ns = self._kidnapped_ns
        return since_ns is not None and abs(frame.stamp_ns - since_ns) < KIDNAPPED_NS


def probe(network: Network) -> None:
    """Serve one tick, in a made-up room."""
    room = (np.sin(np.linspace(0, 4 * np.pi, BINS))[None] + 0.5).astype(np.float32)
    with np.errstate(all="ignore"):
        scores = score(network, Steps(room, np.array([[0.1, 0, 0.1]], np.float32), room))
    if not np.isfinite(scores.surprise + scores.held_back).all():
        raise QualiaError("its output is not finite")
