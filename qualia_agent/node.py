"""The `agent` node: owns the braid and serves HTTP.

Reads `diagnostics`, quarantines from the evidence catalog, and the topics that an operator sees.
Writes `braid_events` and `cmd_vel_operator`. Calls the broker's services for the operator.
"""

import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from std_msgs.msg import String

from qualia_agent.broker_client import RosBrokerClient
from qualia_agent.health import HealthBoard
from qualia_agent.http.app import create_app
from qualia_agent.http.routes.braid import braid_routes
from qualia_agent.http.routes.controls import control_routes
from qualia_agent.http.routes.evidence import evidence_routes
from qualia_agent.http.routes.live import live_routes
from qualia_agent.http.routes.maps import map_routes
from qualia_agent.http.routes.missions import mission_routes
from qualia_agent.http.routes.models import model_routes
from qualia_agent.http.server import Server
from qualia_agent.journal import Journal
from qualia_agent.reconciler import Reconciler
from qualia_agent.scene import SceneCache
from qualia_agent.status import StatusCollector
from qualia_agent.subscriptions import Subscriptions
from qualia_agent.teleop import Teleop
from qualia_braid.belief.arena import Arena, BeliefClock
from qualia_braid.events import Event
from qualia_core.errors import QualiaError
from qualia_core.state.corruption import move_corrupt_file_in
from qualia_core.state.run import Run
from qualia_core.storage.shared_memory import attach
from qualia_ros import convert, topics
from qualia_ros.base_node import StackNode

REPEAT_S = 0.1  # of simulated time, well within the guard's patience


class AgentNode(StackNode):
    def __init__(self, name: str, run: Run) -> None:
        super().__init__(name, run)
        self._events = self.publisher(topics.BRAID_EVENTS)
        self._journal = Journal(run.home.journal, run.id, self._announce)
        arena = Arena(attach(run.shm_name))
        self._board = HealthBoard(run, BeliefClock(arena, time.monotonic_ns()))
        self.subscribe(topics.DIAGNOSTICS, self._hear)

        for step in Reconciler(run, self._journal).steps():
            self.every(1.0, partial(self._reconcile, step))

        self._broker = RosBrokerClient(self)
        pulse, scenery = StatusCollector(run, arena, self._board), SceneCache(self.settings)
        lookout = Subscriptions(self, scenery, pulse)
        commands = self.publisher(topics.OPERATOR)
        wheel = Teleop(lambda wish: commands.publish(convert.twist(wish)), REPEAT_S / run.speed)
        routers = (
            braid_routes(self._journal, self._board),
            control_routes(run, wheel),
            live_routes(self._journal, pulse, scenery, lookout.watch),
            map_routes(run, scenery),
            mission_routes(run, self._broker),
            model_routes(run),
            evidence_routes(run),
        )
        self._server = Server(create_app(run.home, routers), run)

    def problem(self) -> str:
        if damage := self._journal.damage:
            raise damage
        aside = ", ".join(move_corrupt_file_in(self.run.home, self.run.id))
        return self._journal.problem or (aside and f"set aside as damaged, until removed: {aside}")

    def finish(self) -> None:
        self._broker.is_closed = True
        self._server.stop()
        while self._server.is_serving:  # a request may still be waiting for the broker's answer
            self.spin_once(0.02)
        self._journal.close()

    def _reconcile(self, step: Callable[[], None]) -> None:
        with suppress(QualiaError, sqlite3.Error):  # the store's own node says what is wrong
            step()

    def _hear(self, message: Any) -> None:
        for node, health in convert.health_from(message):
            self._board.on_report(node, health, time.monotonic_ns())

    def _announce(self, event: Event) -> None:
        self._events.publish(String(data=event.model_dump_json()))
