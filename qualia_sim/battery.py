"""A simulated lithium-ion battery, and its driver."""

import math

import numpy as np

from qualia_core.battery import BatteryReading
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.settings.simulation import SimBattery

_UNKNOWN, _CHARGING, _DISCHARGING, _FULL = 0, 1, 2, 4  # of BatteryState's `power_supply_status`
CHARGES = (0.0, 0.05, 0.1, 0.2, 0.5, 0.8, 1.0)
CELL_VOLTS = (3.0, 3.35, 3.5, 3.62, 3.78, 4.0, 4.2)
SAG = 0.06  # the fraction of its voltage that it loses at a current that empties it in an hour
MAX_SAG, NOISE = 0.05, 0.002
TAPER_FROM, LEAST_TAPER, FULL_FROM = 0.9, 0.2, 0.995
TURN_RADIUS_M = 0.15  # a turn costs as much as driving its arc at this radius


class SimulatedBattery:
    def __init__(self, model: SimBattery, random: np.random.Generator) -> None:
        self.model, self._random = model, random
        self.charge = self.lowest = model.start_charge
        """From 0 to 1: now, and the least so far."""
        self._contact_s, self._gain_w = 0.0, -model.idle_w
        self._due_ns = 0

    @property
    def is_flat(self) -> bool:
        return self.charge <= 0

    @property
    def is_charging(self) -> bool:
        return self._contact_s > self.model.charger_delay_s

    def advance(self, duration_s: float, speed_mps: float, *, has_contact: bool) -> None:
        """A step may be minutes long, to skip time in which the robot is parked."""
        model = self.model
        self._contact_s = self._contact_s + duration_s if has_contact else 0.0
        self._gain_w = -model.idle_w - model.drive_w_per_mps * speed_mps
        if self.is_charging:
            taper = min(max((1 - self.charge) / (1 - TAPER_FROM), LEAST_TAPER), 1)
            self._gain_w = model.charge_w * taper * (self.charge < 1)
        gain = self._gain_w * duration_s / 3600 / model.capacity_wh
        self.charge = min(max(self.charge + gain, 0.0), 1.0)
        self.lowest = min(self.lowest, self.charge)

    def due(self, now_ns: int) -> BatteryReading | None:
        """A reading, at the driver's rate."""
        if now_ns < self._due_ns or self.is_flat:
            return None
        self._due_ns = now_ns + round(NS_PER_S / self.model.rate_hz)
        return self.read()

    def read(self) -> BatteryReading:
        model = self.model
        sag = min(max(SAG * self._gain_w / model.capacity_wh, -MAX_SAG), MAX_SAG)
        cell_volts = float(np.interp(self.charge, CHARGES, CELL_VOLTS)) * (1 + sag)
        cell_volts = min(cell_volts, CELL_VOLTS[-1]) * self._random.normal(1, NOISE)
        voltage = cell_volts / CELL_VOLTS[-1] * model.full_voltage
        percentage = {
            "fraction": round(self.charge, 2),
            "percent": float(round(100 * self.charge)),
            "voltage": 100 * (cell_volts - CELL_VOLTS[0]) / (CELL_VOLTS[-1] - CELL_VOLTS[0]),
            "zero": 0.0,
            "nan": math.nan,
        }[model.percentage]
        status = _DISCHARGING
        if self.is_charging:
            status = _FULL if self.charge >= FULL_FROM else _CHARGING
        current_a = self._gain_w / voltage if model.reports_current else math.nan
        return BatteryReading(
            percentage, voltage, current_a, status if model.reports_status else _UNKNOWN
        )
