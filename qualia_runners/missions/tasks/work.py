"""Does the tasks of the waypoint at which a mission holds, and gives each waypoint its result.

The stored result is the only memory: a task that has ended there is never begun again.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from pydantic import ValidationError

from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.geometry.pose import NS_PER_S, Pose2
from qualia_core.missions import Ending, MissionProgress, Outcome, Waypoint
from qualia_core.rfc3339 import rfc3339
from qualia_core.settings import Settings
from qualia_core.waypoint_results import Visit, WaypointResult
from qualia_core.waypoint_tasks import Task, TaskWaypoint, TriggerTask, tasks_at
from qualia_runners.missions.behaviors.base import BehaviorRequest
from qualia_runners.missions.kinds import MissionKinds
from qualia_runners.missions.queue import MissionQueue
from qualia_runners.missions.store import StoredMission
from qualia_runners.missions.tasks import progress
from qualia_runners.missions.tasks.devices import Devices, Moment
from qualia_runners.missions.tasks.job import End, Job
from qualia_runners.missions.tasks.results import ResultStore


class _Running(NamedTuple):
    mission_id: str
    job: Job


class WaypointWork:
    def __init__(
        self, queue: MissionQueue, results: ResultStore, devices: Devices, settings: Settings
    ) -> None:
        self._queue, self._writer, self._devices = queue, queue.writer, devices
        self._kinds, self._image_topic = MissionKinds(settings), settings.missions.image_topic
        self.on_result: Callable[[WaypointResult], None] = lambda _: None
        """Called after each change."""
        self._open = {result.mission: result for result in results.open_ones()}
        self._running: _Running | None = None
        self._request: tuple[str, BehaviorRequest | None] = "", None
        self._time = ""

    @property
    def needs_odometry(self) -> bool:
        entry = self._queue.holding
        return bool(entry and self._tasks(entry, entry.leg))

    @property
    def is_calling(self) -> bool:
        """Whether a service may be at work, so that the robot should stay where it is."""
        return bool(self._running and self._running.job.is_calling)

    def check(self, request: BehaviorRequest) -> None:
        """Refuse a mission that would call a service which no mission may."""
        tasks = (task for waypoint in request.route for task in tasks_at(waypoint))
        for service in {task.service for task in tasks if isinstance(task, TriggerTask)}:
            self._devices.check_service(service)

    def on_report(self, mission_id: str, report: MissionProgress, unix_ns: int) -> MissionProgress:
        """Call it before the queue's, and give that what it returns."""
        entry = next((e for e in self._queue.missions[:1] if e.id == mission_id), None)
        if not entry:
            return report
        visits = (visit for visit in report.visits if visit.leg >= entry.leg)
        with self._writer.even_on_a_full_disk():
            self._write(*filter(None, (self._visited(entry, each, unix_ns) for each in visits)))
        if report.outcome and (failures := self._writer.failed_tasks(entry.id)):
            failed = f"{failures} task{'s' if failures > 1 else ''} failed"
            return report.model_copy(update={"reason": f"{report.reason}; {failed}"})
        return report

    def tick(self, now: Moment) -> None:
        """Call it after the queue's, so that a stop has paused the mission."""
        if not (self._open or self._queue.holding):
            return
        self._time = rfc3339(now.unix_ns)
        try:
            with self._writer.even_on_a_full_disk():
                self._set_aside()
                if not self._running and (entry := self._queue.holding):
                    self._begin(entry, now.pose)
                if self._running and (end := self._running.job.step(now)):
                    self._end_task(self._running.mission_id, end)
        except BaseException:  # the next tick starts from what is stored
            self._drop_job()
            raise

    def confirm(self, mission_id: str = "", leg: int = -1, task: int = -1, note: str = "") -> str:
        """Confirm the task that waits. One that is named may be confirmed again, to no effect.

        Returns the mission's id.
        """
        holding = self._queue.holding
        if mission_id:
            self._queue.find(mission_id)  # which refuses an unknown one
        elif holding:
            mission_id = holding.id
        result = self._open.get(mission_id)
        index = result.to_confirm if result and holding and holding.id == mission_id else None
        if result and index is not None and leg in (-1, result.leg) and task in (-1, index):
            self._end_task(mission_id, End(reason=note))
            self._queue.describe(mission_id, f"at {result.waypoint}: confirmed")
            return mission_id
        earlier = self._writer.find_result(mission_id, leg) if task >= 0 else None
        named = earlier.tasks[task : task + 1] if earlier else []
        if any((each.kind, each.status) == ("confirm", "completed") for each in named):
            return mission_id
        that = "that" if max(leg, task) >= 0 else "a"
        who = f"{mission_id} is not" if mission_id else "no mission is"
        raise RefusedError(ErrorCode.CONFLICT, f"{who} waiting for {that} confirmation")

    def _visited(self, entry: StoredMission, visit: Visit, unix_ns: int) -> WaypointResult | None:
        """A robot that left in the middle of its tasks may fail to get back to them."""
        if not (route := self._route(entry)):
            return None
        if self._running and self._running.mission_id == entry.id:
            self._drop_job()
            self._set_aside()
        time = rfc3339(unix_ns - round(visit.ago_s * NS_PER_S))
        new = progress.opened(entry.id, visit.leg, route, time, Pose2(visit.x, visit.y, visit.yaw))
        result = self._writer.find_result(entry.id, visit.leg) or new
        if result.is_open or not result.tasks:
            changed = result if result.tasks else new
            return progress.closed(changed, visit.status, visit.code, visit.reason)
        return None

    def _set_aside(self) -> None:
        """Deal with tasks whose mission has paused or ended, or whose broker has restarted."""
        holding = self._queue.holding
        for result in list(self._open.values()):
            entry = self._mission(result.mission)
            has_ended = not entry or not entry.is_open or entry.stopping
            is_held = holding and holding.id == result.mission
            if self._running and self._running.mission_id == result.mission:
                if is_held or (self._running.job.has_called and not has_ended):
                    continue
                self._drop_job()
            index = progress.next_task(result)
            if index is not None and result.tasks[index].status == "running":
                if result.tasks[index].kind == "trigger":
                    self._end_task(result.mission, progress.UNANSWERED, has_ended=has_ended)
                elif not (has_ended or is_held):  # a question stands through a restart
                    self._write(progress.with_task(result, index, status="pending"))
            if has_ended:
                code, reason = (entry.end_code or entry.code, entry.reason) if entry else ("", "")
                self._write(
                    progress.closed(self._open[result.mission], "interrupted", code, reason)
                )

    def _begin(self, entry: StoredMission, pose: Pose2 | None) -> None:
        """Start the next task or, if the waypoint has its result, let the mission go on."""
        if not (tasks := self._tasks(entry, entry.leg)):
            return
        result = self._writer.find_result(entry.id, entry.leg)
        if not result:
            result = progress.opened(entry.id, entry.leg, self._route(entry), self._time, pose)
            self._write(result)
        if (index := progress.next_task(result)) is None:
            self._leave(entry, result, tasks)
            return

        doing, where = result.tasks[index], f"at {result.waypoint}"

        def on_start() -> bool:
            self._write(progress.with_task(result, index, status="running"))
            if doing.kind == "confirm":  # only now would a confirmation be taken
                self._queue.describe(entry.id, f"{where}: waiting for a person to {doing.title}")
            return not self._writer.is_behind

        if doing.kind != "confirm":
            self._queue.describe(entry.id, f"{where}: {doing.title}")
        job = Job(tasks[index], self._devices, self._image_topic, on_start)
        self._running = _Running(entry.id, job)

    def _leave(self, entry: StoredMission, result: WaypointResult, tasks: list[Task]) -> None:
        """A goto has no other waypoint to go on to, so any task that has failed fails it."""
        outcomes = zip(tasks, result.tasks, strict=True)
        policies = {task.on_failure for task, done in outcomes if done.status == "failed"}
        if "fail" in policies or (policies and isinstance(self._request_of(entry), TaskWaypoint)):
            reason = f"at {result.waypoint}, {result.reason}"
            self._queue.finish(entry.id, Outcome("failed", reason, Ending.TASK_FAILED))
        else:
            self._queue.release(entry.id)

    def _end_task(self, mission_id: str, end: End, *, has_ended: bool = False) -> None:
        if self._running and self._running.mission_id == mission_id:
            self._drop_job()
        result = self._open[mission_id]
        index = progress.next_task(result)
        assert index is not None
        result = progress.with_end(result, index, end, self._time)
        if not has_ended:
            task = self._tasks(self._queue.find(mission_id), result.leg)[index]
            if (end.failure and task.on_failure != "continue") or index + 1 == len(result.tasks):
                result = progress.finished(result)
        self._write(result)

    def _write(self, *results: WaypointResult) -> None:
        if results:
            self._writer.write(results=results)
        for result in results:
            self._open[result.mission] = result
            if not result.is_open:
                del self._open[result.mission]
            self.on_result(result)

    def _drop_job(self) -> None:
        if running := self._running:
            self._running = None
            running.job.close()

    def _mission(self, mission_id: str) -> StoredMission | None:
        with suppress(RefusedError):
            return self._queue.find(mission_id)
        return None

    def _request_of(self, entry: StoredMission) -> BehaviorRequest | None:
        if self._request[0] != entry.id:
            self._request = entry.id, None
            with suppress(RefusedError, ValidationError):  # `explore` fails such a mission
                self._request = entry.id, self._kinds.validate(entry.order)
        return self._request[1]

    def _route(self, entry: StoredMission) -> list[Waypoint]:
        return request.route if (request := self._request_of(entry)) else []

    def _tasks(self, entry: StoredMission, leg: int) -> list[Task]:
        return tasks_at(route[leg % len(route)]) if (route := self._route(entry)) else []
