import math

import pytest

from qualia_arena_recorder.activity import BURST, Activity, Cause
from qualia_core.geometry.pose import Pose2
from support.evidence import EPOCH_S, S


def active_seconds(duration_s, happen):
    activity, active = Activity(lambda: None, EPOCH_S * S), []
    for second in range(20, duration_s):
        happen(activity, second, now_ns := (EPOCH_S + second) * S)
        active += [second] * (not activity.is_idle(now_ns))
    return active


def test_a_push_counts_and_a_drifting_gyro_does_not():
    def happen(activity, second, now_ns):
        yaw = math.remainder(3 + math.radians(0.3) * second, math.tau)
        activity.on_odometry(lambda: Pose2(0.03 * (second >= 100), 0, yaw), now_ns)

    assert active_seconds(300, happen) == list(range(100, 111))


def test_without_odometry_a_slow_move_of_the_pose_counts_and_jitter_does_not():
    def happen(activity, second, now_ns):
        activity.on_pose(lambda: Pose2(0.04 * max(second - 100, 0), 0.05 * (second % 2)), now_ns)

    assert active_seconds(300, happen) == list(range(104, 300))


def test_a_mission_that_stands_still_counts_for_a_minute():
    def happen(activity, second, now_ns):
        if 50 <= second <= 400:
            activity.on_mission("wait", "running" if second < 400 else "completed", now_ns)

    assert active_seconds(500, happen) == [*range(50, 111), *range(400, 411)]


def test_an_incident_is_recorded_for_as_long_as_it_is_pinned():
    def happen(activity, second, now_ns):
        if second == 50:
            activity.on_incident(now_ns)

    assert active_seconds(200, happen) == list(range(50, 81))


@pytest.mark.parametrize("period_s", [1, 7, 600])
def test_a_state_that_flaps_all_day_costs_minutes_and_hides_no_other(period_s):
    def happen(activity, second, now_ns):
        activity.on_state(Cause.HEALTH, second // period_s % 2, now_ns, of="pose")
        activity.on_state(Cause.HAZARD, second > 50_000, now_ns)

    active = active_seconds(86_400, happen)
    assert 50_001 in active
    assert 6 * BURST < len(active) <= 11 * (BURST + 6 + 1)
