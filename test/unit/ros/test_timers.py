from collections import defaultdict

import pytest

from qualia_ros.timers import Timers


class Loop:
    """A node's main loop with no messages."""

    def __init__(self, **periods_s):
        self.now_s, self.calls = 1000.37, defaultdict(list)
        self.timers = Timers(lambda: self.now_s)
        for name, (period_s, parked_s) in periods_s.items():
            self.timers.add(period_s, lambda n=name: self.calls[n].append(self.now_s), parked_s)

    def wake_ups(self, duration_s):
        self.calls.clear()
        end_s, count = self.now_s + duration_s, 0
        while self.timers.latest_s < end_s:
            self.now_s = max(self.now_s, self.timers.latest_s) + 1e-4
            self.timers.run_due()
            count += 1
        self.now_s = end_s
        return count


def test_slowed_timers_share_one_wake_up_and_a_slower_one_keeps_its_period():
    loop = Loop(fast=(0.1, None), half=(0.5, None), slow=(10, None))
    loop.timers.slow_down(1.0)
    loop.wake_ups(11)
    assert loop.wake_ups(30) == 30
    assert [len(loop.calls[name]) for name in ("fast", "half", "slow")] == [30, 30, 3]


def test_a_timer_with_a_parked_period_keeps_to_it():
    loop = Loop(watchdog=(0.05, 1 / 6), other=(0.5, None))
    loop.timers.slow_down(1.0)
    loop.wake_ups(2)
    assert loop.wake_ups(10) == len(loop.calls["watchdog"]) == 60


def test_after_speeding_up_the_slowed_timers_run_at_once_and_at_their_own_rate():
    loop = Loop(fast=(0.1, None), slow=(10, None))
    loop.timers.slow_down(1.0)
    loop.wake_ups(2)
    loop.timers.speed_up()
    woken_s = loop.now_s
    loop.wake_ups(2)
    assert loop.calls["fast"][0] == pytest.approx(woken_s, abs=1e-3)
    assert (len(loop.calls["fast"]), loop.calls["slow"]) == (20, [])


def test_a_timer_that_another_cancels_does_not_run_in_the_same_pass():
    loop, cancels, calls = Loop(), [], []
    loop.timers.add(1, lambda: cancels.pop()())
    cancels.append(loop.timers.add(1, lambda: calls.append("late")))
    loop.timers.run_due()
    assert (cancels, calls) == ([], [])
