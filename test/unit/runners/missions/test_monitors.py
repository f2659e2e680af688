from qualia_core.geometry.pose import Pose2, Velocity
from qualia_core.sensors.readings import Odometry
from qualia_core.settings.schema import Battery
from qualia_runners.missions.monitors import BatteryMonitor, RestMonitor


def test_rest_needs_a_still_pose_for_a_while_even_if_the_velocity_says_zero():
    watch = RestMonitor()

    def at_rest_after(ms, x):
        watch.update(Odometry(0, "odom", "base", Pose2(x), Velocity()), ms * 1_000_000)
        return watch.at_rest

    assert not any(at_rest_after(ms, ms / 10_000) for ms in range(0, 2000, 50))
    assert [at_rest_after(ms, 0.3) for ms in (2000, 2050, 2300, 2500)] == [
        False,
        False,
        False,
        True,
    ]


def test_a_battery_is_low_after_a_few_readings_and_until_it_has_recovered():
    def verdicts(settings, readings):
        watch = BatteryMonitor(settings)
        return [watch.update(*reading) or watch.is_low for reading in readings]

    nan = float("nan")
    charges = [(charge, nan) for charge in (0, 0, 0, 50, nan, 19, 2, 1, 22, nan, 30)]
    assert verdicts(Battery(), charges) == [False] * 7 + [True] * 3 + [False]
    assert verdicts(Battery(low_voltage=10.5), [(0.9, 10.0)] * 3) == [False, False, True]
