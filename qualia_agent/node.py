"""The `agent` node: owns the braid and serves HTTP.

Reads `diagnostics`, quarantines from the evidence catalog, `arm_state`, `drive_status` and `lost`
for River, and the topics shown to the operator.
Writes `braid_events` and `cmd_vel_operator`. Calls the other nodes' services for the operator.
"""

import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from std_msgs.msg import String

from qualia_agent.broker_client import RosBrokerClient
from qualia_agent.health import HealthMonitor
from qualia_agent.http.app import create_app
from qualia_agent.http.routes.audit import audit_routes
from qualia_agent.http.routes.braid import braid_routes
from qualia_agent.http.routes.controls import control_routes
from qualia_agent.http.routes.evidence import evidence_routes
from qualia_agent.http.routes.live import live_routes
from qualia_agent.http.routes.maps import map_routes
from qualia_agent.http.routes.missions import mission_routes
from qualia_agent.http.routes.models import model_routes
from qualia_agent.http.routes.replay import replay_routes
from qualia_agent.http.routes.river import river_routes
from qualia_agent.http.routes.site import site_routes
from qualia_agent.http.server import Server
from qualia_agent.journal import Journal
from qualia_agent.reconciler import Reconciler
from qualia_agent.river.observer import GuardOutput, Now, Observer
from qualia_agent.river.river import River
from qualia_agent.scene import SceneCache
from qualia_agent.stack_client import RosDial, RosDriveClient, RosRegistryClient
from qualia_agent.status import StatusCollector
from qualia_agent.subscriptions import Subscriptions
from qualia_agent.teleop import Teleop
from qualia_arena_recorder.audit.scheduler import AuditScheduler
from qualia_braid.belief.arena import Arena, BeliefClock
from qualia_braid.events import Event
from qualia_core.errors import QualiaError
from qualia_core.state.corruption import list_corrupt_files
from qualia_core.state.run import Run
from qualia_core.storage.shared_memory import attach
from qualia_ros import clients, convert, topics
from qualia_ros.arm_state import ArmStateSubscriber
from qualia_ros.parameters import LiveSettings
from qualia_ros.stack_node import StackNode

REPEAT_S = 0.1  # of simulated time, well within the guard's command timeout


def _now() -> Now:
    return Now(time.time_ns(), time.monotonic())


class AgentNode(StackNode):
    sections = ("agent",)

    def __init__(self, name: str, run: Run) -> None:
        super().__init__(name, run)
        self._events = self.publisher(topics.BRAID_EVENTS)
        self._audits = AuditScheduler(run.home, run.id, self.warn, time.monotonic())
        self._journal = Journal(run.home.journal, run.id, self._publish_event)
        arena = Arena(attach(run.shm_name))
        self._health = HealthMonitor(run, BeliefClock(arena, time.monotonic_ns()))
        self.subscribe(topics.DIAGNOSTICS, self._on_diagnostics)

        for step in (*Reconciler(run, self._journal).steps(), self._audit):
            self.every(1.0, partial(self._reconcile, step))

        self._caller = caller = clients.Caller(run, self._create_client)
        self._arming = arming = ArmStateSubscriber(self, self._observe_arming)
        status = StatusCollector(run, arena, self._health, arming.read)
        scene_cache, live = SceneCache(self.settings), LiveSettings(self, status.configure)
        subscriptions = Subscriptions(self, scene_cache, status)
        self._river = River(run, self._journal)
        self._observer = observer = Observer(run, self._river, _now, lambda: status.mission)
        self.subscribe(topics.DRIVE_STATUS, self._on_drive_status)
        self.subscribe(topics.LOST, lambda message: observer.on_lost(lost=message.data))
        self.every(1.0, self._update_river)
        commands = self.publisher(topics.OPERATOR)
        teleop = Teleop(lambda cmd: commands.publish(convert.twist(cmd)), REPEAT_S / run.speed)
        broker = RosBrokerClient(caller)
        routers = (
            braid_routes(self._journal, self._health),
            control_routes(run, RosDriveClient(caller, arming.read), teleop, RosDial(self, live)),
            live_routes(self._journal, status, scene_cache, subscriptions.on_view),
            map_routes(run, scene_cache, partial(clients.save_map, caller)),
            mission_routes(run, broker),
            river_routes(self._river),
            replay_routes(run),
            site_routes(run, broker.edit),
            model_routes(run, RosRegistryClient(caller)),
            evidence_routes(run),
            audit_routes(run, self._audits),
        )
        self._server = Server(create_app(run.home, routers), run)

    def problem(self) -> str:
        if corruption := self._journal.corruption or self._river.corruption:
            raise corruption
        moved = ", ".join(list_corrupt_files(self.run.home, self.run.id))
        problem = self._journal.problem or self._river.problem
        return problem or (moved and f"damaged files to inspect and remove: {moved}")

    def finish(self) -> None:
        self._caller.is_closed = True
        self._audits.close()
        self._server.stop()
        while self._server.is_serving:  # a request may still be waiting for another node
            self.spin_once(0.02)
        self._observer.finish()
        self._river.close()
        self._journal.close()

    def _create_client(self, service: topics.Service) -> Any:
        return self.on_main_thread(partial(self.client, service)).result()

    def _reconcile(self, step: Callable[[], None]) -> None:
        with suppress(QualiaError, sqlite3.Error):  # the store's own node reports the problem
            step()

    def _audit(self) -> None:
        self._audits.tick(time.monotonic())

    def _on_diagnostics(self, message: Any) -> None:
        for node, health in convert.health_from(message):
            self._health.on_report(node, health, time.monotonic_ns())

    def _on_drive_status(self, status: Any) -> None:
        is_moving = bool(status.linear_mps or status.angular_radps)
        self._observer.on_guard(GuardOutput(status.code, status.reason, is_moving, status.teleop))

    def _observe_arming(self) -> None:
        self._observer.on_arming(self._arming.read())

    def _update_river(self) -> None:
        self._observe_arming()  # a stop needs no `drive`
        self._observer.on_nodes(self._health.read(time.monotonic_ns()).nodes)
        self._observer.tick()
        self._river.catch_up()

    def _publish_event(self, event: Event) -> None:
        self._events.publish(String(data=event.model_dump_json()))
        self._audits.on_event(event)
