"""Drift: a model whose error stays high in normal driving is recalibrated once, then fails."""

from collections import deque
from statistics import median

from qualia_jepa_runtime.model.checkpoint import Calibration
from qualia_jepa_runtime.model.network import CHANNELS, T_DOF

WINDOW_STEPS = 300
MAX_LEVEL = 3.0
MAX_RECALIBRATION = 3.5  # or recalibration would hide a model that has stopped working


class Drift:
    """`level` is the z-score of the recent median misfit, against the calibration."""

    def __init__(self, calibration: Calibration) -> None:
        self.calibration = calibration
        self.level = 0.0
        self.recalibrated = False
        self.failure = ""
        """The reason to roll the model back, or empty."""
        self._misfits: deque[float] = deque(maxlen=WINDOW_STEPS)
        self._steps = 0

    def add(self, misfit: float) -> None:
        """Add a step of driving on which the scan matcher agrees with odometry."""
        normal = self.calibration
        self._misfits.append(misfit)
        self._steps += 1
        self.level = (median(self._misfits) - normal.usual_misfit) / normal.misfit_spread
        if self._steps % WINDOW_STEPS or self.level <= MAX_LEVEL:
            return
        if self.recalibrated:
            self.failure = self.failure or (
                f"drift: the error's z-score is still {self.level:.1f} after recalibrating "
                f"(the limit is {MAX_LEVEL:g}), while the scan matcher agrees with odometry"
            )
            return
        shift = min(self.level, MAX_RECALIBRATION) * normal.misfit_spread
        self.recalibrated = True
        self.calibration = normal.model_copy(
            update={
                "usual_misfit": normal.usual_misfit + shift,
                "kidnapped_above": normal.kidnapped_above + (T_DOF + CHANNELS) / 2 * shift,
            }
        )
