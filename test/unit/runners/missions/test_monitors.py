from qualia_core.geometry.pose import Pose2, Velocity
from qualia_core.sensors.readings import Odometry
from qualia_runners.missions.monitors import RestMonitor


def test_rest_needs_a_still_pose_for_a_while_even_if_the_velocity_says_zero():
    monitor = RestMonitor()

    def at_rest_after(ms, x):
        monitor.update(Odometry(0, "odom", "base", Pose2(x), Velocity()), ms * 1_000_000)
        return monitor.at_rest

    assert not any(at_rest_after(ms, ms / 10_000) for ms in range(0, 2000, 50))
    assert [at_rest_after(ms, 0.3) for ms in (2000, 2050, 2300, 2500)] == [
        False,
        False,
        False,
        True,
    ]
