"""The agent's own server and routes, fed by a test in place of ROS."""

import os
import threading
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

from qualia_agent.health import HealthMonitor
from qualia_agent.http.app import create_app
from qualia_agent.http.routes import live
from qualia_agent.http.routes.braid import braid_routes
from qualia_agent.http.routes.controls import control_routes
from qualia_agent.http.routes.evidence import evidence_routes
from qualia_agent.http.routes.maps import map_routes
from qualia_agent.http.routes.missions import mission_routes
from qualia_agent.http.routes.models import model_routes
from qualia_agent.http.routes.replay import replay_routes
from qualia_agent.http.routes.river import river_routes
from qualia_agent.http.routes.site import site_routes
from qualia_agent.http.server import Server
from qualia_agent.journal import Journal
from qualia_agent.river.river import River
from qualia_agent.scene import SceneCache
from qualia_agent.status import StatusCollector
from qualia_agent.teleop import Teleop
from qualia_braid.belief.arena import BeliefClock
from qualia_core.state import flags
from qualia_ros.health import NodeHealth
from support.waiting import until


class Agent:
    def __init__(self, run, arena, save_map=None):
        self.arena, self.awake, self.is_frozen = arena, threading.Event(), False
        self.run = run
        self.awake.set()
        self.journal = Journal(run.home.journal, run.id)
        self.river = River(run, self.journal)
        self.health = HealthMonitor(run, BeliefClock(arena, time.monotonic_ns()))
        switch = flags.ArmSwitch(run)
        guard = SimpleNamespace(
            read=switch.read, latch_stop=switch.latch_stop, complete_stop=switch.store_stop_or_warn
        )
        self.status, self.scene_cache = (
            StatusCollector(run, arena, self.health, flags.ArmSwitch(run).read),
            SceneCache(run.settings),
        )
        routers = (
            braid_routes(self.journal, self.health),
            control_routes(run, guard, Teleop(print, 1), SimpleNamespace(get=lambda: 1.0)),
            live.live_routes(self.journal, self.status, self.scene_cache, self._on_view),
            map_routes(run, self.scene_cache, save_map),
            mission_routes(run, broker=None),
            replay_routes(run),
            evidence_routes(run),
            river_routes(self.river),
            site_routes(run, edit=None),
            model_routes(run, node=None),
        )
        self._server = Server(create_app(run.home, routers), run)

    def _on_view(self):
        """This runs on the server's loop, so waiting here freezes all of it."""
        if not self.awake.is_set():
            self.is_frozen = True
            self.awake.wait()

    @contextmanager
    def running(self, *nodes):
        """This process stands in for these nodes, with a report that never gets old."""
        with ExitStack() as held:
            for node in nodes:
                held.enter_context(self.run.register_node(node))
                health = NodeHealth(status="ok", pid=os.getpid())
                self.health.on_report(node, health, time.monotonic_ns() + 10**12)
            yield

    def report(self, event):
        self.journal.dispatch(event, time.time_ns())

    def close(self):
        self.awake.set()
        self._server.stop()
        until(lambda: not self._server.is_serving, "the server to stop")
        self.river.close()
        self.journal.close()
