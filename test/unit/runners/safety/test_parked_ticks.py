"""A parked guard's ticks are further apart, which must hide no real overrun."""

import pytest

from qualia_core.geometry.pose import NS_PER_MS
from qualia_core.settings import Settings
from qualia_runners.safety.drive_loop import DriveLoop
from qualia_runners.safety.reasons import GuardReason


@pytest.mark.parametrize(
    ("gaps_ms", "overruns"),
    [([200] * 20 + [10, 50], False), ([200] * 20 + [400], True), ([300] * 20, True)],
)
def test_only_the_intended_pause_is_excused(gaps_ms, overruns):
    loop, now_ns = DriveLoop(Settings(), lambda _: None), 0
    loop.guard.armed = True
    for gap_ms in gaps_ms:
        now_ns += gap_ms * NS_PER_MS
        loop.excuse(150 * NS_PER_MS, now_ns)
        loop.tick(now_ns)
    assert (loop.decision.code is GuardReason.LOOP_OVERRUN) == overruns
