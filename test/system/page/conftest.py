"""These tests open the page on the agent's own server, with no ROS: a test plays the nodes."""

import threading
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from qualia_agent.http.routes import live
from qualia_core.geometry.pose import Pose2
from qualia_core.settings import load_settings
from qualia_core.state import flags
from support.agent_rig import Agent
from support.page_rig import room
from support.waiting import free_port

NODES = ("agent", "belief", "drive", "map")


@pytest.fixture
def stack(run, arena, monkeypatch):
    """An armed robot in a saved map. `nodes[name].close()` ends a node; `saved` ends a save."""
    monkeypatch.setattr(live, "PULSE_S", 0.2)
    settings = load_settings(flags={"agent.port": free_port()})
    changes = {"settings": settings, "nodes": NODES, "map_path": run.folder / "a.yaml"}
    (run := run.model_copy(update=changes)).save()
    saved = threading.Event()
    with ExitStack() as held:
        held.enter_context(run.home.locked(run.id))
        agent = held.enter_context(closing(Agent(run, arena, lambda *_: saved.wait(60))))
        held.callback(saved.set)
        nodes = {node: held.enter_context(ExitStack()) for node in run.nodes}
        for node, life in nodes.items():
            life.enter_context(agent.running(node))
        flags.ArmSwitch(run).arm()
        agent.scene_cache.on_map(room)
        agent.scene_cache.poses.append((0, Pose2(1, 1)))
        http = SimpleNamespace(base_url=settings.agent.local_address)
        yield SimpleNamespace(
            agent=agent, run=run, home=run.home, http=http, nodes=nodes, saved=saved
        )
