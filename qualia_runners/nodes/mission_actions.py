"""Nav2's actions that move the robot. Each goal is a mission in the broker's queue."""

import math
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any, Protocol

from geometry_msgs.msg import PoseStamped
from nav2_msgs import msg as nav2_messages
from qualia.msg import MissionReport

from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.geometry.pose import NS_PER_S, Floats, Pose2
from qualia_core.missions import Waypoint, refusing_invalid
from qualia_core.state.site import Site
from qualia_ros import convert, topics
from qualia_ros.nav2.frames import FrameLookup
from qualia_ros.nav2.goal_server import Goal, GoalRunner
from qualia_ros.nav2.results import (
    BUSY,
    CANCELLED,
    INVALID,
    NOT_READY,
    REPLACED,
    GoalError,
    Result,
    error_code,
    message_of,
    require_stock,
)
from qualia_ros.stack_node import StackNode
from qualia_ros.tasks import Steps
from qualia_ros.topics import Action
from qualia_runners.missions.behaviors.base import BehaviorRequest
from qualia_runners.missions.behaviors.drive_on_heading import DriveOnHeadingRequest
from qualia_runners.missions.behaviors.follow_path import FollowPathRequest
from qualia_runners.missions.behaviors.goto import GotoRequest
from qualia_runners.missions.behaviors.goto_through import GotoThroughRequest
from qualia_runners.missions.behaviors.patrol import PatrolRequest
from qualia_runners.missions.behaviors.turn_in_place import TurnInPlaceRequest
from qualia_runners.missions.queue import MissionQueue
from qualia_runners.missions.scheduling import DOCK
from qualia_runners.missions.store import StoredMission
from qualia_runners.nodes.docking_actions import dock_feedback, dock_request, undock_request

STOCK_TREES = (
    "navigate_to_pose_w_replanning_and_recovery.xml",
    "navigate_through_poses_w_replanning_and_recovery.xml",
)
STOPPING_S = 5.0
Fields = dict[str, Any]
Feedback = Callable[[StoredMission], Fields]


class Broker(Protocol):
    queue: MissionQueue

    def site(self) -> Site: ...
    def can_dock(self) -> bool: ...
    def why_not_ready(self, *, to_dock: bool = False) -> str: ...
    def cancel_goal(self, mission_id: str, reason: str) -> None: ...
    def mission_with_key(self, key: str) -> StoredMission | None: ...
    def submit_goal(self, request: BehaviorRequest, key: str, first_leg: int) -> StoredMission: ...


class MissionActions:
    def __init__(self, node: StackNode, broker: Broker, frames: FrameLookup) -> None:
        self._node, self._broker, self._frames = node, broker, frames
        self._arrivals, self._newest = count(1), 0
        self.report = MissionReport()
        """`explore`'s latest."""
        self.runners: dict[Action, GoalRunner] = {
            topics.NAVIGATE_TO_POSE: self._navigate_to_pose,
            topics.NAVIGATE_THROUGH_POSES: self._navigate_through_poses,
            topics.FOLLOW_WAYPOINTS: self._follow_waypoints,
            topics.FOLLOW_PATH: self._follow_path,
            topics.SPIN: self._spin,
            topics.BACKUP: lambda goal: self._drive_straight(goal, backwards=True),
            topics.DRIVE_ON_HEADING: lambda goal: self._drive_straight(goal, backwards=False),
            topics.DOCK_ROBOT: self._dock_robot,
            topics.UNDOCK_ROBOT: self._undock_robot,
        }

    def _navigate_to_pose(self, goal: Goal) -> Steps[Result]:
        def request() -> Steps[BehaviorRequest]:
            require_stock("behaviour tree", goal.request.behavior_tree, *STOCK_TREES)
            [(x, y, yaw)] = (yield from self._frames.in_map([goal.request.pose])).tolist()
            return GotoRequest(x=x, y=y, yaw=yaw)

        return _result((yield from self._run(goal, request(), self._navigating)))

    def _navigate_through_poses(self, goal: Goal) -> Steps[Result]:
        poses = goal.request.poses

        def request() -> Steps[BehaviorRequest]:
            require_stock("behaviour tree", goal.request.behavior_tree, *STOCK_TREES)
            return GotoThroughRequest(waypoints=_waypoints((yield from self._frames.in_map(poses))))

        def feedback(mission: StoredMission) -> Fields:
            left = max(len(poses) - mission.leg, 0)
            return self._navigating(mission) | {"number_of_poses_remaining": left}

        return _result((yield from self._run(goal, request(), feedback)))

    def _follow_waypoints(self, goal: Goal) -> Steps[Result]:
        poses, first = goal.request.poses, getattr(goal.request, "goal_index", 0)
        laps = 1 + getattr(goal.request, "number_of_loops", 0)

        def request() -> Steps[BehaviorRequest]:
            waypoints = _waypoints((yield from self._frames.in_map(poses)))
            if first >= len(poses):
                raise GoalError(INVALID, f"goal_index is {first}, with {len(poses)} poses")
            return PatrolRequest.model_validate({"waypoints": waypoints, "laps": laps})

        def feedback(mission: StoredMission) -> Fields:
            return {"current_waypoint": min(mission.leg, laps * len(poses) - 1) % len(poses)}

        mission = yield from self._run(goal, request(), feedback, first)
        missed = [_missed(index, poses[index], code) for index, code in mission.missed.items()]
        return _result(mission, missed_waypoints=missed)

    def _follow_path(self, goal: Goal) -> Steps[Result]:
        def request() -> Steps[BehaviorRequest]:
            require_stock("controller", goal.request.controller_id, "FollowPath")
            path = goal.request.path
            poses = yield from self._frames.in_map(path.poses, path.header.frame_id)
            return FollowPathRequest.from_poses(poses)

        def feedback(mission: StoredMission) -> Fields:
            if self.report.id != mission.id:
                return {}
            return {"distance_to_goal": self.report.remaining_m, "speed": self.report.speed_mps}

        return _result((yield from self._run(goal, request(), feedback)))

    def _spin(self, goal: Goal) -> Steps[Result]:
        angle = goal.request.target_yaw

        def request() -> Steps[BehaviorRequest]:
            yield from ()
            return TurnInPlaceRequest(angle_rad=angle, timeout_s=_allowance_s(goal))

        mission = yield from self._run(
            goal, request(), lambda now: {"angular_distance_traveled": now.progress * angle}
        )
        return _result(mission, total_elapsed_time=convert.duration(mission.elapsed_s))

    def _drive_straight(self, goal: Goal, *, backwards: bool) -> Steps[Result]:
        target, speed = goal.request.target, goal.request.speed

        def request() -> Steps[BehaviorRequest]:
            yield from ()
            if target.y or target.z:
                raise GoalError(INVALID, "the robot can drive only along x")
            if not backwards and target.x * speed < 0:
                raise GoalError(INVALID, "the target and the speed must have the same sign")
            return DriveOnHeadingRequest(
                distance_m=-abs(target.x) if backwards else target.x,
                speed_mps=abs(speed),
                timeout_s=_allowance_s(goal),
            )

        mission = yield from self._run(
            goal, request(), lambda now: {"distance_traveled": now.progress * abs(target.x)}
        )
        return _result(mission, total_elapsed_time=convert.duration(mission.elapsed_s))

    def _dock_robot(self, goal: Goal) -> Steps[Result]:
        self._require_docking()
        site, robot = self._broker.site(), Pose2(*self.report.pose.tolist())
        request = dock_request(goal.request, site, robot, self._frames)
        mission = yield from self._run(goal, request, dock_feedback)
        return _result(mission, num_retries=dock_feedback(mission)["num_retries"])

    def _undock_robot(self, goal: Goal) -> Steps[Result]:
        self._require_docking()
        return _result((yield from self._run(goal, undock_request(goal.request), lambda _: {})))

    def _require_docking(self) -> None:
        if not self._broker.can_dock():
            raise GoalError(INVALID, "missions.behaviors replaces the kind dock or undock")

    def _navigating(self, mission: StoredMission) -> Fields:
        node, report = self._node, self.report
        header = convert.header(node.stamp_ns(), node.settings.ros.map_frame)
        pose = Pose2(*report.pose.tolist())
        fields = {
            "current_pose": PoseStamped(header=header, pose=convert.pose(pose)),
            "navigation_time": convert.duration(mission.elapsed_s),
        }
        remaining_m, recoveries = report.remaining_m, report.recoveries
        if report.id != mission.id:  # `explore` has yet to start it
            last = mission.order.model_dump()
            last = (last.get("waypoints") or [last])[-1]
            remaining_m, recoveries = pose.distance_m(Pose2(last["x"], last["y"])), 0
        speed_mps = max(report.speed_mps, node.settings.robot.max_speed_mps / 2)
        return fields | {
            "distance_remaining": remaining_m,
            "estimated_time_remaining": convert.duration(remaining_m / speed_mps),
            "number_of_recoveries": min(recoveries, 2**15 - 1),
        }

    def _run(
        self, goal: Goal, request: Steps[BehaviorRequest], feedback: Feedback, first_leg: int = 0
    ) -> Steps[StoredMission]:
        """Returns the mission once it has ended. After a restart it is found again by its key."""
        key = f"action/{goal.id}"
        try:
            mission = self._broker.mission_with_key(key)
            mission = mission or (yield from self._submit(goal, request, key, first_leg))
            return (yield from self._follow(goal, mission, feedback))
        except Exception:  # the goal ends with this error, so its mission must not go on
            if mission := self._broker.mission_with_key(key):
                self._broker.cancel_goal(mission.id, "its goal has ended")
            raise

    def _follow(
        self, goal: Goal, mission: StoredMission, feedback: Feedback
    ) -> Steps[StoredMission]:
        """A mission ends only when odometry shows rest. A client does not wait long for that."""
        deadline_s = math.inf
        while mission.is_open:
            if goal.is_cancel_requested and not mission.stopping:
                self._broker.cancel_goal(mission.id, "cancelled by its client")
            if mission.stopping or goal.is_cancel_requested:
                deadline_s = min(deadline_s, time.monotonic() + STOPPING_S)
            if time.monotonic() > deadline_s:
                return mission.model_copy(update={"code": mission.end_code or CANCELLED})
            goal.publish_feedback(partial(feedback, mission))
            yield
            mission = self._broker.queue.find(mission.id)
        return mission

    def _submit(
        self, goal: Goal, make_request: Steps[BehaviorRequest], key: str, first_leg: int
    ) -> Steps[StoredMission]:
        arrival = next(self._arrivals)
        try:
            with refusing_invalid():
                request = yield from make_request
            if goal.is_cancel_requested:
                raise GoalError(CANCELLED, "cancelled by its client")
            if self._newest > arrival:  # while this one waited for tf
                raise GoalError(REPLACED, "replaced by a newer goal")
            if problem := self._broker.why_not_ready(to_dock=request.kind == DOCK):
                raise GoalError(NOT_READY, problem)
            # A move from where the robot is now cannot wait until it is somewhere else.
            is_relative = isinstance(request, TurnInPlaceRequest | DriveOnHeadingRequest)
            is_relative |= isinstance(request, FollowPathRequest)
            if is_relative and (ahead := self._broker.queue.ahead_of_goals()):
                raise GoalError(BUSY, f"the robot is busy with the mission {ahead.id}")
            self._newest = arrival
            return self._broker.submit_goal(request, key, first_leg)
        except RefusedError as error:
            cause = INVALID if error.code is ErrorCode.INVALID else NOT_READY
            raise GoalError(cause, str(error)) from error
        except ValueError as error:
            raise GoalError(INVALID, str(error)) from error


def _result(mission: StoredMission, **fields: Any) -> Result:
    return Result(mission.code, mission.reason, fields)


def _waypoints(poses: Floats) -> list[Waypoint]:
    return [Waypoint(x=x, y=y, yaw=yaw) for x, y, yaw in poses.tolist()]


def _allowance_s(goal: Goal) -> float | None:
    """As in Nav2, zero is no limit."""
    allowance_s = convert.stamp_ns(goal.request.time_allowance) / NS_PER_S
    return allowance_s if allowance_s > 0 else None


def _missed(index: int, pose: Any, code: str) -> Any:
    """Humble has only the index."""
    if not hasattr(nav2_messages, "MissedWaypoint"):
        return index
    number = error_code(topics.NAVIGATE_TO_POSE, code)
    return message_of(nav2_messages.MissedWaypoint, index=index, goal=pose, error_code=number)
