from qualia_braid.belief.arena import LedgerRow
from qualia_core.geometry.pose import Velocity
from qualia_runners.safety.watchdog import CMD_TIMEOUT_NS, ZEROS, CmdVelWatchdog


def test_the_watchdog_outlasts_a_frozen_drive_that_could_still_deliver_its_command(arena):
    pids = [1234]
    watchdog = CmdVelWatchdog(arena, lambda: pids)
    arena.append_row(LedgerRow(0, 0, Velocity(0.3, 0)))
    assert all(watchdog.must_stop(CMD_TIMEOUT_NS) for _ in range(20))
    pids.clear()
    assert sum(watchdog.must_stop(CMD_TIMEOUT_NS) for _ in range(20)) == ZEROS


def test_the_watchdog_sends_a_few_zeros_only_when_drive_goes_silent_while_moving(arena):
    watchdog = CmdVelWatchdog(arena)
    assert not watchdog.must_stop(10 * CMD_TIMEOUT_NS)
    arena.append_row(LedgerRow(0, 0, Velocity()))
    assert not watchdog.must_stop(10 * CMD_TIMEOUT_NS)
    arena.append_row(LedgerRow(0, 0, Velocity(0.3, 0)))
    assert not watchdog.must_stop(CMD_TIMEOUT_NS - 1)
    assert sum(watchdog.must_stop(CMD_TIMEOUT_NS) for _ in range(20)) == ZEROS
