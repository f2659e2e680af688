"""A battery's state, as its driver reports it."""

import math
from collections import deque
from typing import NamedTuple

CHARGING_A = 0.05
MAX_FRACTION = 1.5  # one that is worked out from the voltage exceeds 1 on the charger
_UNKNOWN, _CHARGING, _FULL = 0, 1, 4  # of BatteryState's `power_supply_status`


class BatteryReading(NamedTuple):
    """`sensor_msgs/BatteryState`. Any of the numbers may be NaN."""

    percentage: float
    """It should be 0–1, but some drivers send 0–100, or always 0."""
    voltage: float
    current_a: float
    """Negative while it discharges."""
    status: int

    @property
    def charging(self) -> bool | None:
        """Whether a charger has contact. None if the driver does not say."""
        if self.status != _UNKNOWN:
            return self.status in (_CHARGING, _FULL)
        return self.current_a > 0 if abs(self.current_a) > CHARGING_A else None

    @property
    def is_full(self) -> bool:
        return self.status == _FULL


class ChargeGauge:
    """Learns which scale a driver's percentage is on."""

    def __init__(self) -> None:
        self._recent: deque[float] = deque(maxlen=3)
        self._measures = self._is_percent = False

    def update(self, reading: BatteryReading) -> float | None:
        """The charge, from 0 to 1. None if the driver does not measure it."""
        if not math.isfinite(value := reading.percentage):
            return None
        self._recent.append(value)
        self._measures |= value > 0
        self._is_percent |= sum(each > MAX_FRACTION for each in self._recent) > 1  # not a glitch
        scale = 100 if self._is_percent or value > MAX_FRACTION else 1
        return min(max(value / scale, 0.0), 1.0) if self._measures else None
