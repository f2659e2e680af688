import uuid

import pytest

from qualia_braid.belief.arena import ARENA_SIZE
from qualia_core.settings import Settings
from qualia_core.state import flags
from qualia_core.state.flags import ArmSwitch
from qualia_core.storage.shared_memory import owned_region

pytestmark = pytest.mark.xdist_group("live")  # a new region sweeps /dev/shm


@pytest.fixture
def fresh(run):
    run = run.model_copy(update={"shm_name": f"qualia-test-{uuid.uuid4().hex}"})
    with owned_region(run.shm_name, ARENA_SIZE):
        yield run


@pytest.mark.parametrize("halt", ["disarm", "latch_disarm", "stop"])
@pytest.mark.parametrize("was_armed", [False, True])
def test_a_restarted_node_does_not_undo_a_halt(fresh, halt, was_armed):
    if was_armed:
        assert ArmSwitch(fresh).arm_at_start()
        assert ArmSwitch(fresh).read().may_move
    getattr(ArmSwitch(fresh), halt)()
    assert not ArmSwitch(fresh).arm_at_start()
    assert not ArmSwitch(fresh).read().may_move


def test_a_stop_from_before_the_run_stays(fresh):
    flags.stop(fresh.home)
    assert not ArmSwitch(fresh).arm_at_start()
    assert flags.stop_of(fresh.home)


def test_only_a_robot_on_a_saved_map_arms_itself_and_only_if_told_to(run, tmp_path):
    told, on_a_map = {"settings": Settings(waking={"arm": True})}, {"map_path": tmp_path}
    cases = told | on_a_map, told, on_a_map, told | on_a_map | {"source": "player"}
    assert [run.model_copy(update=case).arms_itself for case in cases] == [True] + [False] * 3
