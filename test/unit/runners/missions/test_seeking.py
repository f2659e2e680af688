"""When the broker lets a lost robot move to find itself."""

from contextlib import closing

import pytest

from qualia_runners.localization.active_search import SEEKING_S
from qualia_runners.missions.monitors import LOST_S
from support.broker_rig import AWAY, BrokerRig


@pytest.fixture
def rig(tmp_path):
    """The robot has been lost for a while, and has just been given a mission."""
    with closing(BrokerRig(tmp_path)) as rig:
        rig.poses.on_flag(lost=True)
        rig.run(LOST_S + 1, pose=None)
        rig.id = rig.submit()
        rig.run(1)
        yield rig


def seeking(rig):
    return [entry.id for entry in rig.store.recent(10) if entry.seeking]


def test_only_the_first_mission_seeks_and_it_runs_once_the_robot_is_found(rig):
    rig.submit()
    rig.run(100)
    assert seeking(rig) == [rig.id]
    rig.poses.on_flag(lost=False)
    assert rig.run(pose=AWAY) == ["patrol running", "patrol queued"]
    assert not seeking(rig)


@pytest.mark.parametrize("action", ["pause", "cancel", "take_over", "stop", "zone", "time"])
def test_what_ends_a_search(rig, action):
    assert seeking(rig)
    if action == "stop":
        rig.halt()
    elif action == "zone":
        rig.site.edit("zones", "stairs", '{"polygon": [[4, 4], [6, 4], [6, 6]]}')
    elif action == "time":
        assert not rig.run(SEEKING_S + 2)
        assert rig.queue.find(rig.id).code == "not_localized"
    else:
        rig.queue.control(rig.id, action)
    rig.run(1)
    assert not seeking(rig)
