"""How a waypoint's result changes as its tasks start and end."""

from qualia_core.geometry.pose import Pose2
from qualia_core.missions import Ending, Waypoint, name_of
from qualia_core.waypoint_results import (
    ResultPose,
    Status,
    TaskFailure,
    TaskResult,
    WaypointResult,
)
from qualia_core.waypoint_tasks import MAX_TEXT, tasks_at
from qualia_runners.missions.tasks.job import End

UNANSWERED = End(TaskFailure.OUTCOME_UNKNOWN, "its answer was lost, and it is not called again")


def opened(
    mission_id: str, leg: int, route: list[Waypoint], time: str, pose: Pose2 | None
) -> WaypointResult:
    lap, index = divmod(leg, len(route))
    named = pose._asdict().items() if pose else ()
    return WaypointResult(
        mission=mission_id,
        leg=leg,
        lap=lap,
        index=index,
        waypoint=str(route[index]),
        status="running",
        time=time,
        pose=None if pose is None else ResultPose(**{k: round(v, 4) for k, v in named}),
        tasks=[TaskResult(kind=t.kind, title=str(t)) for t in tasks_at(route[index])],
    )


def next_task(result: WaypointResult) -> int | None:
    unfinished = (i for i, task in enumerate(result.tasks) if task.status in ("pending", "running"))
    return next(unfinished, None)


def with_task(result: WaypointResult, index: int, **changes: object) -> WaypointResult:
    tasks = list(result.tasks)
    tasks[index] = tasks[index].model_copy(update=changes)
    return result.model_copy(update={"tasks": tasks})


def with_end(result: WaypointResult, index: int, end: End, time: str) -> WaypointResult:
    return with_task(
        result.model_copy(update={"picture": result.picture or end.picture}),
        index,
        status="failed" if end.failure else "completed",
        code=name_of(end.failure),
        reason=end.reason[:MAX_TEXT],
        time=time,
        picture=end.picture,
    )


def finished(result: WaypointResult) -> WaypointResult:
    """No more of its tasks are to be done."""
    for task in result.failed_tasks[-1:]:
        reason = f"could not {task.title}: {task.reason}"
        return closed(result, "failed", name_of(Ending.TASK_FAILED), reason)
    return closed(result, "completed")


def closed(
    result: WaypointResult, status: Status, code: str = "", reason: str = ""
) -> WaypointResult:
    for index, task in enumerate(result.tasks):
        if task.status in ("pending", "running"):
            cut_short = "interrupted" if task.status == "running" else "skipped"
            result = with_task(result, index, status=cut_short)
    return result.model_copy(update={"status": status, "code": code, "reason": reason})
