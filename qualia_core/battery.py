"""A battery's state, as its driver reports it."""

import math
from typing import NamedTuple

CHARGING_A = 0.05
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
        self._highest = 0.0

    def update(self, reading: BatteryReading) -> float | None:
        """The charge, from 0 to 1. None if the driver does not measure it."""
        if not math.isfinite(reading.percentage):
            return None
        self._highest = max(self._highest, reading.percentage)
        if not self._highest:
            return None
        return min(max(reading.percentage / (100 if self._highest > 1.05 else 1), 0.0), 1.0)
