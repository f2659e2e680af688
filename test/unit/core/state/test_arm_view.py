"""What a node knows of the arming, with `drive` on its own computer or on another."""

import time
from datetime import datetime, timezone

import pytest

from qualia_braid.belief.arena import ARENA_SIZE
from qualia_core.errors import RefusedError
from qualia_core.state.arm_view import ArmView, drive_is_elsewhere, has_drive
from qualia_core.state.flags import ArmState, ArmSwitch, Stop
from qualia_core.storage.shared_memory import PREFIX, owned_region

ARMED = ArmState(True, None, 0)
STOPPED = ArmState(True, Stop(reason="there", stopped_at=datetime.now(timezone.utc)), 7)


@pytest.fixture
def laptop(run):
    with owned_region(PREFIX + run.id, ARENA_SIZE):
        yield run.model_copy(update={"shm_name": PREFIX + run.id})


def test_a_remote_drives_last_word_stands_through_a_restart(laptop):
    view = ArmView(laptop, "explore")
    assert (view.read().may_move, has_drive(laptop)) == (False, False)
    view.on_state(ARMED)
    assert ArmView(laptop, "explore").read() == ARMED
    assert drive_is_elsewhere(laptop)


def test_a_stop_on_the_laptop_holds_until_the_robot_has_it(laptop):
    view = ArmView(laptop, "explore")
    view.on_state(ARMED)
    ArmSwitch(laptop).stop("here")
    assert not view.read().may_move
    assert view.on_state(ARMED) == "stop"
    assert view.on_state(STOPPED) is None
    assert not view.read().may_move
    assert view.on_state(ARMED) is None
    assert view.read().may_move


def test_so_does_a_disarm_also_beside_a_stop(laptop):
    view = ArmView(laptop, "explore")
    view.on_state(ARMED)
    ArmSwitch(laptop).latch_disarm()
    assert not view.read().may_move
    ArmSwitch(laptop).stop()
    assert view.on_state(STOPPED) == view.on_state(ARMED) == "disarm"
    assert view.on_state(ArmState(False, None, 8)) is None
    assert view.on_state(ARMED) is None
    assert view.read().may_move


def test_a_halt_counts_although_a_local_drive_is_down(laptop):
    run = laptop.model_copy(update={"nodes": ("drive", "explore")})
    view, switch = ArmView(run, "explore"), ArmSwitch(run)
    switch.arm()
    view.on_state(switch.read())
    switch.latch_disarm()
    assert not view.read().may_move
    switch.stop()
    view.on_state(switch.read())
    assert switch.read().stop


@pytest.mark.parametrize("halt", [ArmSwitch.latch_stop, ArmSwitch.latch_disarm])
def test_a_request_to_arm_cannot_undo_a_later_halt(laptop, halt):
    switch, asked_ns = ArmSwitch(laptop), time.monotonic_ns()
    halt(switch)
    with pytest.raises(RefusedError, match="came after"):
        switch.arm(asked_ns)
    assert not switch.read().may_move
    switch.arm(time.monotonic_ns())
    assert switch.read().may_move
