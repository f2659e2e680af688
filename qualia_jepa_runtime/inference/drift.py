"""Healing: a model that stays surprised while all is well is recalibrated once, then given up."""

from collections import deque
from statistics import median

from qualia_jepa_runtime.model.checkpoint import Calibration
from qualia_jepa_runtime.model.network import CHANNELS, FREEDOM

WINDOW_STEPS = 300
LIMIT = 3.0
MAX_FORGIVEN = 3.5  # or recalibration would explain away a model that has stopped working


class Drift:
    """How far the recent misfit is above that of normal driving, in spreads of the latter."""

    def __init__(self, calibration: Calibration) -> None:
        self.calibration = calibration
        self.level = 0.0
        self.recalibrated = False
        self.failure = ""
        """Why the model should be rolled back, once it should."""
        self._misfits: deque[float] = deque(maxlen=WINDOW_STEPS)
        self._steps = 0

    def add(self, misfit: float) -> None:
        """Take a step of driving on which geometry says that all is well."""
        normal = self.calibration
        self._misfits.append(misfit)
        self._steps += 1
        self.level = (median(self._misfits) - normal.usual_misfit) / normal.misfit_spread
        if self._steps % WINDOW_STEPS or self.level <= LIMIT:
            return
        if self.recalibrated:
            self.failure = self.failure or (
                f"drift: still {self.level:.1f} spreads above normal after recalibrating "
                f"(the limit is {LIMIT:g}), while geometry says that all is well"
            )
            return
        shift = min(self.level, MAX_FORGIVEN) * normal.misfit_spread
        self.recalibrated = True
        self.calibration = normal.model_copy(
            update={
                "usual_misfit": normal.usual_misfit + shift,
                "kidnapped_above": normal.kidnapped_above + (FREEDOM + CHANNELS) / 2 * shift,
            }
        )
