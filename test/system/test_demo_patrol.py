"""The demo's patrols, against a real broker that an operator uses too."""

import json

import pytest

from qualia_cli.commands import demo_patrol
from qualia_core.errors import QualiaError
from qualia_core.mapfiles import save_map
from qualia_core.missions import MissionProgress, MissionRequest
from qualia_core.state import flags
from qualia_core.state.run import EXPLORE_FRONTIER
from qualia_core.state.site import Site
from qualia_jepa_runtime.registry.records import Overview
from qualia_runners.missions.queue import Conditions, MissionQueue
from qualia_runners.missions.store import MissionStore
from qualia_sim.buildings import generate


class PatrolledError(Exception):
    pass


class Agent:
    """Answers as the agent would. The operator acts once the demo has seen a mission open."""

    def __init__(self, run, operator):
        self.book, self._operator = MissionStore(run.home.missions, run.id), operator
        self.broker = MissionQueue(self.book, lambda *_: None, Conditions())
        self.broker.open_frontier(paused=False)
        self.broker.on_report(EXPLORE_FRONTIER, MissionProgress(outcome="completed"))
        self.trip = self.broker.submit(MissionRequest(kind="goto", x=1, y=1), Site()).id

    def ask(self, method, *path, body=None):
        if method == "POST":
            raise PatrolledError(json.loads(body)["kind"])
        if path[1:]:
            return self.book.find(path[1]).model_dump()
        missions, is_open = [e.model_dump() for e in self.book.recent(9)], len(self.broker.queue)
        if is_open:
            self._operator(self)
            self.broker.on_report(self.trip, MissionProgress(outcome="completed"))
            self.broker.tick(0, Conditions(at_rest=True))
        return missions if path == ("missions",) else {"open_missions": is_open}


@pytest.mark.parametrize("act", ["nothing", "cancel", "stop", "disarm"])
def test_the_demo_patrols_only_if_the_operator_has_called_nothing_off(run, monkeypatch, act):
    def operator(agent):
        if act == "cancel":
            agent.broker.control(agent.trip, "cancel")
        elif act != "nothing":
            flags.stop(run.home) if act == "stop" else flags.ArmSwitch(run).disarm()

    monkeypatch.setattr(demo_patrol, "POLL_S", 0)
    monkeypatch.setattr(
        demo_patrol, "_overview", lambda _: Overview.model_construct(generations=[])
    )
    save_map(run.map_folder, generate(0))
    flags.ArmSwitch(run).arm()
    with pytest.raises(PatrolledError if act == "nothing" else QualiaError):
        demo_patrol._practise(Agent(run, operator), run)
