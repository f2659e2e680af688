import pytest

from qualia_core.geometry.pose import Pose2
from qualia_core.settings.schema import Battery
from qualia_runners.missions.battery import BatteryMonitor, BatteryPolicy
from support.queue_rig import SITE, Rig


def test_a_battery_is_low_after_a_few_readings_and_until_it_has_recovered():
    def verdicts(settings, readings):
        monitor = BatteryMonitor(settings)
        return [monitor.update(*reading) or monitor.is_low for reading in readings]

    nan = float("nan")
    charges = [(charge, nan) for charge in (0, 0, 0, 50, nan, 19, 2, 1, 22, nan, 30)]
    assert verdicts(Battery(), charges) == [False] * 7 + [True] * 3 + [False]
    assert verdicts(Battery(low_voltage=10.5), [(0.9, 10.0)] * 3) == [False, False, True]


@pytest.mark.parametrize(
    ("robot", "charging", "replay", "trips"),
    [
        (Pose2(3), False, False, 1),
        (None, False, False, 1),
        (Pose2(0.1), False, False, 0),
        (Pose2(3), True, False, 0),
        (Pose2(3), False, True, 0),
    ],
)
def test_a_low_battery_sends_the_robot_home_once_if_it_is_away(
    tmp_path, robot, charging, replay, trips
):
    rig = Rig(tmp_path)
    for _ in ("started", "restarted"):
        policy = BatteryPolicy(Battery(), rig.queue, tmp_path / "low", replay=replay)
        for _ in range(5):
            policy.on_reading(0.1, 0, SITE, robot, charging=charging)
        assert rig.queue.battery_low
        assert [mission.kind for mission in rig.store.recent(9)] == ["return_home"] * trips
        rig.start("one")
