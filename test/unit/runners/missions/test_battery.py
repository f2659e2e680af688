from math import nan

import numpy as np
import pytest

from qualia_core.battery import BatteryReading
from qualia_core.settings.schema import Battery
from qualia_runners.missions.battery import BatteryMonitor, DrainMeter, WayBack


def verdicts(settings, readings):
    monitor = BatteryMonitor(settings)
    return [monitor.update(BatteryReading(*each, nan, 0)) or monitor.is_low for each in readings]


def test_a_battery_is_low_after_a_few_readings_and_until_it_has_recovered():
    charges = [(charge, nan) for charge in (0, 0, 0, 50, nan, 19, 2, 1, 22, nan, 30)]
    assert verdicts(Battery(), charges) == [False] * 7 + [True] * 3 + [False]
    assert verdicts(Battery(low_voltage=10.5), [(0.9, 10.0)] * 3) == [False, False, True]
    assert not any(verdicts(Battery(), [(charge, nan) for charge in (1.06, 255, *[0.9] * 5)]))
    assert not any(verdicts(Battery(low_charge=0), [(0.01, nan)] * 5))


@pytest.mark.parametrize(
    ("status", "current_a", "charging"),
    [(1, nan, True), (4, 0, True), (2, 1, False), (0, 1, True), (0, -1, False), (0, 0, None)],
)
def test_contact_is_read_from_the_status_or_else_from_the_current(status, current_a, charging):
    assert BatteryReading(0.5, 12, current_a, status).charging is charging


def test_the_drain_is_measured_through_noise_and_whole_percents_and_outlasts_a_reboot(tmp_path):
    meter, noise = DrainMeter(tmp_path / "drain.json"), np.random.default_rng(0)
    near, far, slow = WayBack("a", 0, 0), WayBack("a", 100, 250), WayBack("a", 100, 1000)
    assert meter.need(far) == 0
    for second in range(2000):  # at 0.4 m/s, and 5% for 100 m
        meter.update(round(0.8 - second * 2e-4 + noise.normal(0, 0.003), 2), 0.4, 1)
    for each in (meter, DrainMeter(tmp_path / "drain.json")):
        assert each.need(far) - each.need(near) == pytest.approx(1.5 * 0.05, rel=0.15)
        assert each.need(slow) > 3 * each.need(far)
