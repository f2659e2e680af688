"""One node's share of Nav2's actions and services. It gives way to Nav2 itself."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from qualia_ros import topics
from qualia_ros.nav2.goal_server import GoalRunner, GoalServer
from qualia_ros.nav2.results import NOT_READY, Result
from qualia_ros.nav2.standby import Inherited, Standby
from qualia_ros.services import DeferredService, Respond
from qualia_ros.stack_node import StackNode
from qualia_ros.tasks import Steps, Tasks
from qualia_ros.topics import Action, Service, interface

CHECK_S = 1.0
DISCOVERY_S = 1.0  # for a Nav2 that is already running to show on the graph
DEFERRED_POLL_S, CLOSING_S = 0.2, 1.0
OUR_SERVERS = ("mission_broker", "explore")
DOCKING_SERVER = "docking_server"  # Nav2's, which also runs without the rest of it
_UNNAMED = "_NODE_NAME_UNKNOWN_"  # an endpoint can be discovered before its node

Handler = Callable[[Any, Any], Any]
DeferredHandler = Callable[[Any, Any], Steps[Any]]


class Nav2Interface:
    """Nothing is offered while another node serves any of the actions.

    Nor is one service while the Nav2 node that it is named after is running, such as `amcl`.
    """

    def __init__(
        self,
        node: StackNode,
        tasks: Tasks,
        actions: Mapping[Action, GoalRunner],
        services: Mapping[Service, Handler],
        deferred: Mapping[Service, DeferredHandler] | None = None,
    ) -> None:
        self._node, self._tasks, self._runners = node, tasks, actions
        self._handlers, self._deferred_handlers = services, deferred or {}
        self._servers: list[GoalServer] = []
        self._services: dict[Service, Any] = {}
        self._deferred: dict[Service, DeferredService] = {}
        self._standby: Standby | None = None
        self._serves_docking = True
        self._inherited = Inherited(node)
        self._status_topics = [
            node.ros.resolve_topic_name(f"{action.name}/_action/status")
            for action in topics.ACTIONS
            if action not in topics.DOCKING_ACTIONS
        ]
        self._counts: list[int] = []
        self._offer_at_s = time.monotonic() + DISCOVERY_S
        self.rival = ""
        """The node that serves Nav2's actions in our place, if one does."""
        self.other_nodes: set[str] = set()
        """The names of the nodes in our namespace."""
        node.every(CHECK_S, self._check)
        if deferred:
            node.every(DEFERRED_POLL_S, self._poll_deferred)

    def problem(self) -> str:
        return self.rival and f"Nav2 is running ({self.rival}), so its actions are left to it"

    def end_goals(self, reason: str) -> None:
        """Abort every goal, those that come later too."""
        for server in self._servers:
            server.ending = Result(NOT_READY, reason)

    def close(self) -> None:
        """At shutdown. A node that its launcher will restart keeps its goals."""
        if self._node.will_restart:
            return
        self.end_goals(f"{self._node.name} has shut down")
        deadline_s = time.monotonic() + CLOSING_S
        while self._has_goals and time.monotonic() < deadline_s:
            self._node.spin_once(0.01)

    @property
    def _has_goals(self) -> bool:
        return any(server.open_goals for server in self._servers)

    def _check(self) -> None:
        node = self._node
        for server in self._servers:
            server.follow_clock()
        self._read_graph()
        if time.monotonic() < self._offer_at_s:
            return
        if self.rival:
            self.end_goals(self.problem())
        is_outdated = self._serves_docking == (DOCKING_SERVER in self.other_nodes)
        if (is_outdated or any(server.ending for server in self._servers)) and not self._has_goals:
            self._withdraw_actions()
        if not (self.rival or self._servers or node.run.is_ending()):
            self._offer_actions()
        for service in (*self._handlers, *self._deferred_handlers):
            is_taken = self.rival or service.name.partition("/")[0] in self.other_nodes
            (self._withdraw if is_taken else self._offer)(service)

    def _read_graph(self) -> None:
        ros = self._node.ros
        here = ros.get_namespace().rstrip("/")
        self.other_nodes = {
            name
            for name, namespace in ros.get_node_names_and_namespaces()
            if namespace.rstrip("/") in (here, f"{here}/{name}")  # as Nav2's costmaps are
        }
        if (counts := list(map(ros.count_publishers, self._status_topics))) == self._counts:
            return
        ends = [end for t in self._status_topics for end in ros.get_publishers_info_by_topic(t)]
        names = {end.node_name for end in ends}
        self._counts = [] if _UNNAMED in names else counts
        before, self.rival = self.rival, min(names - {*OUR_SERVERS, _UNNAMED}, default="")
        if self.rival and not before:
            self._node.warn(self.problem())

    def _offer_actions(self) -> None:
        self._serves_docking = DOCKING_SERVER not in self.other_nodes
        wanted = (
            a for a in topics.ACTIONS if self._serves_docking or a not in topics.DOCKING_ACTIONS
        )
        actions = list(filter(None, map(_installed, wanted)))
        runners = {action.name: run for action, run in self._runners.items()}
        self._servers = [
            GoalServer(self._node, self._tasks, action, runners[action.name], self._inherited)
            for action in actions
            if action.name in runners
        ]
        self._standby = Standby(self._node, (a for a in actions if a.name not in runners))

    def _withdraw_actions(self) -> None:
        for each in filter(None, (*self._servers, self._standby)):
            each.destroy()
        self._servers, self._standby = [], None

    def _offer(self, service: Service) -> None:
        if service in self._handlers and service not in self._services:
            self._services[service] = self._node.serve(service, self._handlers[service])
        elif service in self._deferred_handlers and service not in self._deferred:
            service_type = interface(service.type_name)
            self._deferred[service] = DeferredService(self._node, service_type, service.name)

    def _withdraw(self, service: Service) -> None:
        if served := self._services.pop(service, None):
            self._node.ros.destroy_service(served)
        if deferred := self._deferred.pop(service, None):
            deferred.destroy()

    def _poll_deferred(self) -> None:
        for service, server in self._deferred.items():
            for request, respond in server.take():
                steps = self._deferred_handlers[service](request, server.type.Response())
                self._tasks.start(_answer(steps, respond))


def _installed(action: Action) -> Action | None:
    """On Humble, docking's types are in a package of their own, which may be missing."""
    for package in ("nav2_msgs", "opennav_docking_msgs"):
        with suppress(ImportError, AttributeError):
            interface(type_name := action.type_name.replace("nav2_msgs", package))
            return replace(action, type_name=type_name)
    return None


def _answer(steps: Steps[Any], respond: Respond) -> Steps[None]:
    respond((yield from steps))
