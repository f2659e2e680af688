import pytest

from qualia_arena_recorder.mirror import robot
from support.evidence_agent import serving
from support.mirror_rig import Rig


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(robot, "RETRY_WAITS_S", (0, 0))


@pytest.fixture
def rig(store):
    with serving(store.home) as agent:
        rig = Rig(store, agent.local_address)
        rig.port = agent.port
        yield rig
        rig.store.close()
