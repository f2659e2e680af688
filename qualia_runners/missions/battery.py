"""Decides when a battery is low, and measures how fast driving drains it."""

import math
from collections import deque
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Literal, NamedTuple

from pydantic import Field

from qualia_core.battery import BatteryReading, ChargeGauge
from qualia_core.errors import QualiaError
from qualia_core.settings.schema import Battery
from qualia_core.storage.files import read_model, write_model
from qualia_core.strict_model import Strict

LOW_READINGS = 3  # a voltage sags under load
VOLTAGE_SPAN = 0.2  # a full battery's voltage is about this much above a low one's
RECOVERED, RECOVERED_BY_VOLTAGE = 0.05, 0.15  # the hysteresis, in reserve

SETTLING_S = 5.0  # of each drive, in which the voltage sags
MEASURABLE, MEASURABLE_M, REMEMBERED, STORED_EACH = 0.02, 2.0, 0.3, 0.05
MARGIN, DOCKING_S = 1.5, 45.0


class BatteryMonitor:
    """A debounced threshold, with hysteresis."""

    def __init__(self, settings: Battery, *, is_low: bool = False) -> None:
        self._settings, self._gauge = settings, ChargeGauge()
        self._low_readings = LOW_READINGS * is_low
        self._reserves: deque[float] = deque(maxlen=LOW_READINGS)
        self.is_low = is_low
        self.charge: float | None = None

    @property
    def reserve(self) -> float | None:
        """What is left above the low level, as a fraction of a full battery."""
        return median(self._reserves) if self._reserves else None

    def update(self, reading: BatteryReading, need: float = 0.0) -> None:
        """It is low once its reserve is less than the `need`."""
        settings, self.charge = self._settings, self._gauge.update(reading)
        if settings.low_voltage:
            reserve = (reading.voltage / settings.low_voltage - 1) / VOLTAGE_SPAN
            recovered = RECOVERED_BY_VOLTAGE
        else:
            is_on = settings.low_charge and self.charge is not None
            reserve = (self.charge or 0.0) - settings.low_charge if is_on else math.nan
            recovered = RECOVERED
        if math.isfinite(reserve):
            self._reserves.append(reserve)
        self._low_readings = self._low_readings + 1 if reserve < need else 0
        stays_low = self.is_low and not reserve >= need + recovered
        self.is_low = self._low_readings >= LOW_READINGS or stays_low


class WayBack(NamedTuple):
    """The path to the nearest dock."""

    dock: str
    length_m: float
    time_s: float
    """At the speed limits on the way."""


class _Drain(Strict):
    version: Literal[1] = 1
    used: float = Field(default=0.0, ge=-1e3, le=1e3)
    driven_m: float = Field(default=0.0, ge=0, le=1e9)
    driven_s: float = Field(default=0.0, ge=0, le=1e9)


class DrainMeter:
    """The charge that recent driving has used, by distance and by time. `path` keeps it."""

    def __init__(self, path: Path) -> None:
        self._path, drain = path, _Drain()
        with suppress(QualiaError, OSError):  # then it is measured afresh
            drain = read_model(path, _Drain)
        self._used, self._driven_m, self._driven_s = drain.used, drain.driven_m, drain.driven_s
        self._reserve: float | None = None
        self._under_way_s = self._unstored = 0.0

    def update(self, reserve: float | None, moved_m: float, elapsed_s: float) -> None:
        """Call it while the robot drives off its dock. Give no reserve at other times."""
        before, self._reserve = self._reserve, reserve
        self._under_way_s = 0.0 if reserve is None else self._under_way_s + elapsed_s
        if before is None or reserve is None or self._under_way_s < SETTLING_S:
            return
        used = before - reserve
        if abs(used) > REMEMBERED:  # another battery, or a driver's glitch
            return
        self._used, self._unstored = max(self._used + used, -MEASURABLE), self._unstored + used
        self._driven_m, self._driven_s = self._driven_m + moved_m, self._driven_s + elapsed_s
        if self._used > REMEMBERED:
            self._used, self._driven_m = self._used / 2, self._driven_m / 2
            self._driven_s /= 2
        if self._unstored > STORED_EACH:
            self._unstored = 0.0
            drain = _Drain(used=self._used, driven_m=self._driven_m, driven_s=self._driven_s)
            with suppress(OSError):  # a full disk must not keep the robot from its dock
                write_model(self._path, drain)

    def need(self, way: WayBack) -> float:
        """The charge that it takes to get there and dock. 0 until the drain is known."""
        if self._used < MEASURABLE or self._driven_m < MEASURABLE_M:
            return 0.0
        per_m, per_s = self._used / self._driven_m, self._used / self._driven_s
        trip = max(per_m * way.length_m, per_s * way.time_s)
        return MARGIN * trip + per_s * DOCKING_S
