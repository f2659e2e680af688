from qualia_runners.safety.command_mux import MissionHold


def test_a_halted_mission_is_held_until_the_broker_has_paused_it():
    hold = MissionHold()
    hold.on_mission("patrol", running=True)
    hold.halt()
    hold.on_mission("patrol", running=True)
    hold.on_mission("queued", running=False)
    assert (hold.held, hold.taken_over) == (True, False)
    hold.on_mission("patrol", running=False)
    hold.on_mission("patrol", running=True)
    assert not hold.held


def test_a_new_mission_is_not_held_for_the_one_that_was_taken_over():
    hold = MissionHold()
    hold.take_over()
    assert not hold.held
    hold.on_mission("patrol", running=True)
    hold.take_over()
    assert (hold.held, hold.taken_over) == (True, True)
    hold.on_mission("goto", running=True)
    assert (hold.held, hold.taken_over) == (False, False)
