import pytest

from qualia_core.geometry.pose import NS_PER_MS, NS_PER_S
from qualia_core.sensors.latency import Latency

ROS_NS = 1_700_000_000 * NS_PER_S  # ROS time, when the steady clock reads zero


def stream(seconds, stamp_of, latency=None, start_s=0):
    latency = latency or Latency()
    for now_ns in range(start_s * NS_PER_S, (start_s + seconds) * NS_PER_S, 100 * NS_PER_MS):
        latency.add(round(ROS_NS + stamp_of(now_ns / NS_PER_S) * NS_PER_S), now_ns, ROS_NS + now_ns)
    return latency


@pytest.mark.parametrize(("offset_s", "delay_s"), [(0, 0), (-0.5, 0.5), (0.3, 0.3), (-3600, 1)])
def test_a_steady_offset_is_assumed_to_be_a_delay_up_to_the_bound(offset_s, delay_s):
    latency = stream(5, lambda t: t + offset_s)
    assert (latency.delay_s, latency.is_late) == (pytest.approx(delay_s, abs=1e-3), False)


@pytest.mark.parametrize("offset_s", [-3600, -0.6, 0.6, 3600])
def test_commands_are_stamped_on_the_senders_clock(offset_s):
    now_ns = 5 * NS_PER_S
    stamp_ns = stream(5, lambda t: t + offset_s).sender_ns(now_ns, ROS_NS + now_ns)
    assert (stamp_ns - ROS_NS) / NS_PER_S == pytest.approx(5 + offset_s, abs=1e-3)


def test_a_clock_that_drifts_for_an_hour_is_never_late():
    assert not stream(3600, lambda t: t * (1 - 200e-6)).is_late


def test_a_driver_that_repeats_one_stamp_is_late():
    assert stream(2, lambda _: 0).is_late


@pytest.mark.parametrize(("behind_s", "reset"), [(0.8, True), (3, False)])
def test_a_new_baseline_is_taken_only_where_the_delay_is_still_allowed_for(behind_s, reset):
    latency = stream(20, lambda t: t - min(t / 5, behind_s))
    assert latency.is_late
    latency.restart()
    stream(1, lambda t: t - behind_s, latency, start_s=20)
    assert (latency.is_late, latency.delay_s) == (not reset, pytest.approx(behind_s, abs=0.02))
