"""The demo's patrols, against a real mission queue that an operator uses too."""

import json

import pytest

from qualia_cli.commands import demo_patrol
from qualia_core.errors import QualiaError
from qualia_core.mapfiles import save_map
from qualia_core.missions import MissionProgress
from qualia_core.state import flags
from qualia_core.state.run import EXPLORE_FRONTIER
from qualia_core.state.site import Site
from qualia_jepa_runtime.registry.records import Overview
from qualia_runners.missions.behaviors.goto import GotoRequest
from qualia_runners.missions.queue import Conditions, MissionQueue
from qualia_runners.missions.store import MissionStore
from qualia_sim.buildings import generate


class PatrolledError(Exception):
    pass


class MockAgent:
    """A mock of `AgentClient`. The operator acts once the demo has read an open mission."""

    def __init__(self, run, operator):
        self.store, self._operator = MissionStore(run.home.missions, run.id), operator
        self.queue = MissionQueue(self.store, lambda *_: None, Conditions())
        self.queue.open_frontier(paused=False)
        self.queue.on_report(EXPLORE_FRONTIER, MissionProgress(outcome="completed"))
        self.trip = self.queue.submit(GotoRequest(x=1, y=1), Site()).id

    def request(self, method, *path, body=None):
        if method == "POST":
            raise PatrolledError(json.loads(body)["kind"])
        if path[1:]:
            return self.store.find(path[1]).model_dump()
        missions, is_open = [e.model_dump() for e in self.store.recent(9)], len(self.queue.missions)
        if is_open:
            self._operator(self)
            self.queue.on_report(self.trip, MissionProgress(outcome="completed"))
            self.queue.tick(0, Conditions(at_rest=True))
        return missions if path == ("missions",) else {"open_missions": is_open}


@pytest.mark.parametrize("action", ["nothing", "cancel", "stop", "disarm"])
def test_the_demo_patrols_only_if_the_operator_has_not_intervened(run, monkeypatch, action):
    def operator(agent):
        if action == "cancel":
            agent.queue.control(agent.trip, "cancel")
        elif action != "nothing":
            flags.stop(run.home) if action == "stop" else flags.ArmSwitch(run).disarm()

    monkeypatch.setattr(demo_patrol, "POLL_S", 0)
    monkeypatch.setattr(
        demo_patrol, "_overview", lambda _: Overview.model_construct(generations=[])
    )
    save_map(run.map_folder, generate(0))
    flags.ArmSwitch(run).arm()
    with pytest.raises(PatrolledError if action == "nothing" else QualiaError):
        demo_patrol._patrol(MockAgent(run, operator), run)
