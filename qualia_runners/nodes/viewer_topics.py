"""What `explore` shows in RViz and Foxglove. A topic with no subscriber costs nothing."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from geometry_msgs.msg import Point32, PolygonStamped

from qualia_core.geometry.footprint import Footprint
from qualia_core.state.site import Site
from qualia_ros import convert, markers, topics
from qualia_ros.nav2.results import GoalError
from qualia_ros.stack_node import StackNode
from qualia_ros.topics import Topic
from qualia_runners.missions.runner import MissionRunner
from qualia_runners.navigation.queries import PlanningQueries, Scene
from qualia_runners.navigation.robot_state import RobotState
from qualia_runners.nodes.planning_actions import GLOBAL_RADIUS_M, LOCAL_RADIUS_M

LISTENERS_S, DRAW_S = 0.5, 0.08


@dataclass
class _Job:
    """A picture that is worked out on the planning thread."""

    period_s: float
    ask: Callable[[Scene], Future[Any]]
    message: Callable[[Any], Any]
    future: Future[Any] | None = None
    due_s: float = 0.0


class ViewerTopics:
    def __init__(
        self,
        node: StackNode,
        runner: MissionRunner,
        queries: PlanningQueries,
        scene: Callable[[], Scene],
        has_rival: Callable[[], bool],
    ) -> None:
        self._node, self._runner, self._scene, self._has_rival = node, runner, scene, has_rival
        self._outline = Footprint(node.settings.robot).outline()
        self._jobs = {
            topics.GLOBAL_COSTMAP: _Job(
                2.0, lambda now: queries.costmap(now, GLOBAL_RADIUS_M), self._costmap
            ),
            topics.LOCAL_COSTMAP: _Job(
                0.5, lambda now: queries.costmap(now, LOCAL_RADIUS_M), self._costmap
            ),
            topics.FRONTIER_MARKERS: _Job(
                2.0,
                lambda now: queries.frontiers(now, GLOBAL_RADIUS_M),
                lambda points: markers.frontiers(self._header(), points),
            ),
        }
        self._each_scan: dict[Topic, Callable[[RobotState], Any]] = {
            topics.FOOTPRINT: self._footprint,
            topics.LOCAL_PLAN: self._trajectory,
            topics.PEOPLE_MARKERS: self._people,
        }
        every = (*self._jobs, *self._each_scan, topics.SITE_MARKERS)
        self._publishers = {topic: node.publisher(topic) for topic in every}
        self._wanted: set[Topic] = set()
        self._shown_site: Site | None = None
        self._drawn_s = 0.0
        node.every(LISTENERS_S, self._poll)

    @property
    def wants_people(self) -> bool:
        return bool(self._wanted) and topics.PEOPLE_MARKERS in self._wanted

    def on_scan(self, state: RobotState) -> None:
        if self._wanted and time.monotonic() - self._drawn_s >= DRAW_S:
            self._drawn_s = time.monotonic()
            for topic in self._wanted & self._each_scan.keys():
                self._publishers[topic].publish(self._each_scan[topic](state))
            self._run_jobs()

    def _poll(self) -> None:
        """Nav2 has topics of the same names."""
        listened = {t for t, each in self._publishers.items() if each.get_subscription_count()}
        self._wanted = set() if self._has_rival() else listened
        if self._wanted:
            self._node.stay_awake()
        if topics.SITE_MARKERS in self._wanted and self._runner.site is not self._shown_site:
            self._shown_site = site = self._runner.site
            self._publishers[topics.SITE_MARKERS].publish(markers.site(self._header(), site))

    def _run_jobs(self) -> None:
        for topic in self._wanted & self._jobs.keys():
            job = self._jobs[topic]
            if (future := job.future) and future.done():
                job.future = None
                if error := future.exception():
                    self._node.warn(f"cannot draw {topic.name}: {error}")
                else:
                    self._publishers[topic].publish(job.message(future.result()))
            elif not future and time.monotonic() >= job.due_s:
                job.due_s = time.monotonic() + job.period_s
                with suppress(GoalError):
                    job.future = job.ask(self._scene())

    def _header(self) -> Any:
        return convert.header(self._node.stamp_ns(), self._node.settings.ros.map_frame)

    def _costmap(self, grid: Any) -> Any:
        node = self._node
        return convert.occupancy_grid(node.stamp_ns(), node.settings.ros.map_frame, grid)

    def _footprint(self, state: RobotState) -> Any:
        message = PolygonStamped(header=self._header())
        corners = state.map_from_base.apply(self._outline).tolist()
        message.polygon.points = [Point32(x=x, y=y) for x, y in corners]
        return message

    def _trajectory(self, _state: RobotState) -> Any:
        node = self._node
        return convert.path(node.stamp_ns(), node.settings.ros.map_frame, self._runner.trajectory)

    def _people(self, state: RobotState) -> Any:
        walkers = ((each.position, each.velocity, each.radius_m) for each in state.moving)
        return markers.people(self._header(), walkers)
