"""An action server whose goals are generators, and outlast a restart of its node.

Each open goal is kept in the run's folder. A restarted server sends those to itself again, under
their old ids, so that their clients get feedback and can cancel. See `standby` for the results.
"""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from action_msgs.msg import GoalStatus
from rclpy.action import ActionClient, ActionServer, CancelResponse
from rclpy.clock import ROSClock
from rclpy.serialization import deserialize_message, serialize_message
from rclpy.time import Time
from unique_identifier_msgs.msg import UUID

from qualia_core.storage.files import write_atomically
from qualia_ros.nav2.results import CANCELLED, REPLACED, GoalError, Result, error_code, message_of
from qualia_ros.nav2.standby import Inherited
from qualia_ros.stack_node import StackNode
from qualia_ros.tasks import Steps, Tasks
from qualia_ros.topics import PLANNING_ACTIONS, Action, interface

FEEDBACK_S = 0.09
RESULT_KEPT_S, PATH_KEPT_S = 900, 20  # from a goal's start. The first is Nav2's
REDISCOVERY_S = 2.0  # until then, a client's next goal could still go to the dead server


class Goal:
    def __init__(self, handle: Any, feedback_type: Any) -> None:
        self.id, self.request = bytes(handle.goal_id.uuid).hex(), handle.request
        self._handle, self._feedback_type, self._feedback_s = handle, feedback_type, 0.0

    @property
    def is_cancel_requested(self) -> bool:
        return bool(self._handle.is_cancel_requested)

    def publish_feedback(self, fields: Callable[[], dict[str, object]]) -> None:
        """At a limited rate."""
        if time.monotonic() - self._feedback_s > FEEDBACK_S:
            self._feedback_s = time.monotonic()
            self._handle.publish_feedback(message_of(self._feedback_type, **fields()))


GoalRunner = Callable[[Goal], Steps[Result]]


class _Server(ActionServer):  # type: ignore[misc]
    """rclpy runs a goal in one blocking or async callback. Here that only hands over its result."""

    def notify_execute(self, goal_handle: Any, execute_callback: Any) -> None:
        if execute_callback:
            super().notify_execute(goal_handle, execute_callback)


class _WithOwnClock:
    """A node, for one server. `EventsExecutor` prints warnings once eight timers share a clock."""

    def __init__(self, node: Any) -> None:
        self._node, self._clock = node, ROSClock()

    def get_clock(self) -> Any:
        return self._clock

    def __getattr__(self, name: str) -> Any:
        return getattr(self._node, name)


class GoalServer:
    """It accepts every goal, since only a result can tell a client why its goal cannot run."""

    def __init__(
        self, node: StackNode, tasks: Tasks, action: Action, run: GoalRunner, inherited: Inherited
    ) -> None:
        self._node, self._tasks, self._action, self._run = node, tasks, action, run
        self._type, self._inherited = interface(action.type_name), inherited
        self._folder = node.run.folder / "goals" / action.name
        self._old_ids: set[str] = set()
        self._discovered_s = time.monotonic() + REDISCOVERY_S
        self.open_goals = 0
        self.ending: Result | None = None
        """If it is set, every goal ends with it."""
        self._ros = _WithOwnClock(node.ros)
        self._server = _Server(
            self._ros,
            self._type,
            action.name,
            print,
            handle_accepted_callback=self._on_accepted,
            cancel_callback=lambda _: CancelResponse.ACCEPT,
            result_timeout=PATH_KEPT_S if action in PLANNING_ACTIONS else RESULT_KEPT_S,
        )
        self.follow_clock()
        if paths := list(self._folder.glob("[!.]*")):
            tasks.start(self._send_again(paths))

    def follow_clock(self) -> None:
        """rclpy stamps goals, and forgets them, by this clock."""
        if self._node.settings.ros.use_sim_time:
            clock = self._ros.get_clock()
            clock._set_ros_time_is_active(True)
            clock.set_ros_time_override(Time(nanoseconds=self._node.stamp_ns()))

    def destroy(self) -> None:
        self._server.destroy()

    def _on_accepted(self, handle: Any) -> None:
        handle.execute()
        self.open_goals += 1
        self._tasks.start(self._serve(Goal(handle, self._type.Feedback), handle))

    def _serve(self, goal: Goal, handle: Any) -> Steps[None]:
        self._node.log_debug(f"{self._action.name}: goal {goal.id}")
        path = self._folder / goal.id
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            write_atomically(path, serialize_message(goal.request), durable=False)
        result = yield from self._result_of(goal)
        if result.cause not in ("", CANCELLED, REPLACED):
            self._node.warn(f"{self._action.name} aborted: {result.reason}")
        while (
            goal.id in self._old_ids and time.monotonic() < self._discovered_s and not self.ending
        ):
            yield
        self._server.notify_execute(handle, lambda _: self._finish(goal, handle, result))
        while handle.is_active:
            yield
        yield  # for rclpy to send the result
        self.open_goals -= 1
        with suppress(OSError):
            path.unlink()

    def _result_of(self, goal: Goal) -> Steps[Result]:
        with closing(self._run(goal)) as steps:
            try:
                while not self.ending:
                    yield next(steps)
            except StopIteration as end:
                result: Result = end.value
                return result
            except GoalError as error:
                return error.result
            except Exception as error:  # as from a user's planner; the client must not hang
                return Result("exception", f"{type(error).__name__}: {error}")
        return self.ending

    def _finish(self, goal: Goal, handle: Any, result: Result) -> Any:
        fields = result.fields | {"success": not result.cause}  # docking's, which defaults to true
        if not result.cause:
            handle.succeed()
        elif goal.is_cancel_requested:
            handle.canceled()
        else:
            handle.abort()
        if handle.status == GoalStatus.STATUS_ABORTED:
            code = error_code(self._action, result.cause)
            fields = fields | {"error_code": code, "error_msg": result.reason}
        message = message_of(self._type.Result, **fields)
        if goal.id in self._old_ids:
            response = self._type.Impl.GetResultService.Response(
                status=handle.status, result=message
            )
            self._inherited.publish(self._action, goal.id, response)
        return message

    def _send_again(self, paths: list[Path]) -> Steps[None]:
        """The client is kept: `EventsExecutor` can crash if one is destroyed with events queued."""
        client = ActionClient(self._node.ros, self._type, self._action.name)
        while not client.server_is_ready():
            yield
        for path in paths:
            with suppress(OSError, RuntimeError, ValueError):  # a damaged file
                goal = deserialize_message(path.read_bytes(), self._type.Goal)
                self._old_ids.add(path.name)
                sent = client.send_goal_async(
                    goal, goal_uuid=UUID(uuid=[*bytes.fromhex(path.name)])
                )
                while not sent.done():
                    yield
