"""What a mission drives with: going to a goal, turning and waiting.

Its actions are generators, which yield one velocity for each call of `update`. Their timeouts run
on the clock that `update` is given.
"""

import math
from concurrent.futures import Future
from dataclasses import replace

import numpy as np

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import NS_PER_S, REST, Floats, Pose2, Velocity, wrap
from qualia_core.sensors.scans import Scan
from qualia_core.settings import Settings
from qualia_core.state.site import MapPose, Site
from qualia_runners.navigation.arrival import Arrival
from qualia_runners.navigation.controllers.pure_pursuit import rotate_in_place
from qualia_runners.navigation.diagnosis import diagnose, is_clear_in_scan
from qualia_runners.navigation.interfaces import Controller, ControlRequest, Failure, Moves, Result
from qualia_runners.navigation.obstacle_tracker import ObstacleTracker
from qualia_runners.navigation.path import Path, no_points
from qualia_runners.navigation.path_tracker import PathTracker
from qualia_runners.navigation.plan import Plan
from qualia_runners.navigation.planner_server import PlannerServer, Situation
from qualia_runners.navigation.plugins import controller_class, load_controller
from qualia_runners.navigation.recoveries import DrivenTrack, back_out, recover
from qualia_runners.navigation.robot_state import MovingObstacle, RobotState, are_moving
from qualia_runners.navigation.second_look import blocker_of, look_at, look_closer
from qualia_runners.navigation.speckle_filter import SpeckleFilter
from qualia_runners.navigation.speed_limit import SpeedLimit
from qualia_runners.navigation.surroundings import Surroundings
from qualia_runners.navigation.trip import Trip
from qualia_runners.navigation.velocity_estimator import VelocityEstimator
from qualia_runners.safety.collision_checker import MARGIN_M

ALARM_S = 0.5
WALKING_MPS = 0.25  # the planner goes round anyone slower
REVERSE_COST = 1.5  # beyond the ratio of the two speeds
ARC_TIMES_S = np.linspace(0, 1.5, 16)


class Navigator:
    """It plans on a thread with `background`, and otherwise in the control loop, repeatably."""

    def __init__(
        self,
        settings: Settings,
        risk: BeliefRisk,
        surroundings: Surroundings | None = None,
        *,
        background: bool = False,
    ) -> None:
        self.settings, self.risk = settings, risk
        self.footprint = Footprint(settings.robot)
        self.planner = PlannerServer(settings, background=background)
        self.controller = load_controller(settings)
        self.surroundings, self.track = surroundings or Surroundings(settings), DrivenTrack()
        self.obstacles, self.passages = ObstacleTracker(), self.surroundings.passages
        self.passages.forget_refusals()
        self.tracker: PathTracker | None = None
        self.own_path: Path | None = None
        """For display: one that the mission follows by itself, until the next `set_path`."""
        self.speed_limit = SpeedLimit(settings.robot)
        self.pose = self.odom_from_base = Pose2()
        self.velocity = REST
        self.scan: Scan | None = None
        self.moving: tuple[MovingObstacle, ...] = ()
        self.remembered = no_points()
        self.now_s = self.driven_m = 0.0
        self.is_blocked = False
        """Whether the robot is waiting for an obstacle, or recovering."""
        self.recoveries = self._looks = 0
        self._controlled: ControlRequest | None = None  # in this step
        self._velocity = VelocityEstimator(settings.robot)
        self._lidar_range_m, self._alarm_s = math.inf, -math.inf
        self._stuck_at = no_points()
        self._goal: MapPose | None = None
        self._searched_m = 0.0  # driven towards that goal, on paths through unmapped space

    @property
    def grid(self) -> Grid:
        return self.planner.grid

    @property
    def site(self) -> Site:
        return self.planner.site

    @property
    def path(self) -> Path | None:
        return self.tracker.path if self.tracker else self.own_path

    @property
    def remaining_m(self) -> float:
        return self.tracker.remaining_m if self.tracker else math.inf

    @property
    def path_ahead(self) -> Floats:
        return self.tracker.path.points[self.tracker.index :] if self.tracker else no_points()

    @property
    def turning_s(self) -> float:
        """Long enough for a half turn, even if the guard slows it."""
        return 3 + 3 * math.pi / self.settings.robot.max_turn_radps

    @property
    def can_reverse(self) -> bool:
        """Whether the controller may be given a path that reverses from here."""
        return bool(self.surroundings.max_reverse_mps) and self.controller.follows_reverse

    @property
    def can_rotate(self) -> bool:
        """Whether the footprint has room to rotate here. A circle always has."""
        nearest_m = np.hypot(*(self.surroundings.points - self.pose[:2]).T).min(initial=math.inf)
        return not self.settings.robot.footprint or nearest_m >= self.footprint.reach_m + MARGIN_M

    @property
    def is_alarmed(self) -> bool:
        return self.now_s - self._alarm_s < ALARM_S

    @property
    def is_over_budget(self) -> bool:
        return self._searched_m > self.settings.navigation.search_limit_m

    def configure(self, settings: Settings) -> None:
        """New limits, tolerances and clearance. The owner of `surroundings` configures that."""
        self.settings, self._velocity.robot = settings, settings.robot
        self.controller.on_settings(settings)
        self.planner.configure(settings)

    def clear_obstacles(self) -> None:
        """Forget tracked obstacles and refused passages, and the path that went round them."""
        self.obstacles.clear()
        self.passages.forget_refusals()
        self._stuck_at = no_points()
        self.set_path(None)

    def on_alarm(self) -> None:
        """The world model reports that the robot is stuck. That can only start a recovery."""
        self._alarm_s = self.now_s

    def update(self, now_ns: int, state: RobotState) -> None:
        now_s, self._controlled = now_ns / NS_PER_S, None
        self.velocity = self._velocity.measure(state, now_s)
        driven_m = self.pose.distance_m(state.map_from_base)
        self.driven_m += driven_m
        if self.tracker and self.tracker.plan.is_through_unknown:
            self._searched_m += driven_m
        self.now_s, self.scan, self.moving = now_s, state.scan, state.moving
        self.pose, self.odom_from_base = state.map_from_base, state.odom_from_base
        self.remembered = state.remembered
        self.track.add(self.pose)
        self.speed_limit.update(self.site, self.pose, self.settings.robot)
        self.surroundings.update(state)
        if scan := state.scan and self.surroundings.scan:
            # While the way is open nothing expires, or it would turn back from a long detour.
            may_expire = self.is_blocked or not self.tracker
            still = _without_walkers(state, scan)
            self.obstacles.update(still, self.pose, self.planner.map, now_ns, may_expire=may_expire)
            self._lidar_range_m = scan.range_max_m
            hits = self.surroundings.points
            self.passages.update(self.pose, self.path_ahead, hits, self.obstacles)

    def situation(
        self, *, ignore_dynamic: bool = False, ignore_remembered: bool = False
    ) -> Situation:
        """What the planner needs to know of this moment."""
        unmapped, reverse_mps = self.obstacles, self.surroundings.max_reverse_mps
        dynamic = no_points() if ignore_dynamic else unmapped.occupied()
        remembered = no_points() if ignore_remembered else self.remembered
        return Situation(
            self.pose,
            self.risk,
            obstacles=np.vstack((dynamic, self.passages.barriers, remembered)),
            cleared=unmapped.movable() if ignore_dynamic else unmapped.cleared(),
            lidar_range_m=self._lidar_range_m,
            reverse_cost=_reverse_cost(self.settings, self.controller, reverse_mps),
            stuck_at=self._stuck_at,
            passages=self.passages.accepted,
        )

    def plan(self, goal: MapPose, *, ignore_dynamic: bool = False) -> Future[Plan | Failure]:
        situation = self.situation(ignore_dynamic=ignore_dynamic, ignore_remembered=ignore_dynamic)
        return self.planner.plan(situation, goal)

    def set_path(self, plan: Plan | Failure | None) -> None:
        self.tracker = PathTracker(plan) if isinstance(plan, Plan) else None
        self.own_path = None
        if not self.tracker:
            self.obstacles.expire()

    def control(self, request: ControlRequest) -> Velocity:
        self._controlled = request
        return self.controller.compute_velocity(request)

    def trajectory(self, command: Velocity) -> Floats:
        """The (n, 3) poses that the controller predicts, or else the arc of this step's command."""
        poses = self.controller.predicted_poses(self._controlled) if self._controlled else None
        if poses is None:
            return np.array([self.pose @ command.over(time_s) for time_s in ARC_TIMES_S])
        return poses

    def go_to(self, goal: MapPose, *, precise: bool = True) -> Moves[Failure | None]:
        """Drive to a goal, along the path that is set, if any. It retries once.

        It ends at rest, within the tolerances. Without `precise` it ends as soon as it is near.
        """
        if goal != self._goal:
            self._goal, self._searched_m, self._stuck_at = goal, 0.0, no_points()
        failure = yield from self._attempt(goal, precise, is_first=True)
        if failure is Failure.STUCK:
            direction = self.tracker.path.directions[self.tracker.index] if self.tracker else 1
            self._stuck_at = self.pose.apply(np.array([[direction * self.footprint.reach_m, 0]]))
            self.passages.on_stuck(self.pose)
            self.set_path(None)
            self.is_blocked = True
            self.recoveries += 1
            yield from recover(self)
        is_shut = failure in (Failure.BLOCKED, Failure.NO_ROOM)
        looks_again = is_shut and (yield from self.look_again(goal))
        if failure is Failure.BLOCKED and not looks_again:
            looks_again = yield from self._doubt_blockage(goal)
        if looks_again or failure in (Failure.STUCK, Failure.CANNOT_TURN, Failure.OFF_GOAL):
            self.set_path(None)
            failure = yield from self._attempt(goal, precise, is_first=False)
        self.is_blocked, self._stuck_at = False, no_points()
        self.set_path(None)
        return (yield from diagnose(self, goal, failure)) if precise else failure

    def look_again(self, goal: MapPose) -> Moves[bool]:
        """If remembered obstacles shut the way, go and look at them. Returns whether they do."""
        if not (found := (yield from blocker_of(self, goal))):
            return False
        self.recoveries += 1
        self._looks += 1
        yield from look_at(self, *found, from_afar=self._looks % 2 == 0)
        self.is_blocked = False
        return True

    def _doubt_blockage(self, goal: MapPose) -> Moves[bool]:
        """Move to where the way may prove open. Returns whether there is such a place."""
        at_best = yield from self.wait_for(self.plan(goal, ignore_dynamic=True))
        if isinstance(at_best, Failure):
            return False
        if not is_clear_in_scan(self, at_best):
            return (yield from look_closer(self, at_best))
        self.is_blocked = True
        self.recoveries += 1
        yield from back_out(self)  # a dark surface would return again, unlike an opened door
        return True

    def _attempt(self, goal: MapPose, precise: bool, *, is_first: bool) -> Moves[Failure | None]:
        failure = yield from Trip(self, goal).run(heeds_alarm=is_first)
        self.is_blocked = False
        if precise and not failure and self.path:
            failure = yield from Arrival(self, self.path, goal).run()
        return failure

    def turn(self, angle: float) -> Moves[None]:
        """Rotate in place through an angle. It times out if the robot cannot turn."""
        deadline_s = self.now_s + self.turning_s * max(abs(angle) / math.pi, 0.5)
        while abs(angle) > 0.15 and self.now_s < deadline_s:
            yaw = self.pose.yaw
            yield rotate_in_place(angle, self.settings.robot)
            angle -= wrap(self.pose.yaw - yaw)

    def wait(self, duration_s: float) -> Moves[None]:
        until_s = self.now_s + duration_s
        while self.now_s < until_s:
            yield REST

    def wait_for(self, future: Future[Result]) -> Moves[Result]:
        while not future.done():
            yield REST
        return future.result()


def idle_situation(
    settings: Settings,
    risk: BeliefRisk,
    surroundings: Surroundings,
    state: RobotState,
    grid: Grid | None,
) -> Situation:
    """As `Navigator.situation`, from one scan."""
    obstacles, scan = ObstacleTracker(), state.scan
    if scan and grid:
        clean = SpeckleFilter().clean(scan, state.odom_from_base)
        obstacles.update(_without_walkers(state, clean), state.map_from_base, grid, 0)
    reverse_mps = surroundings.measure_reverse_mps()
    return Situation(
        state.map_from_base,
        risk,
        obstacles=np.vstack((obstacles.occupied(), state.remembered)),
        lidar_range_m=scan.range_max_m if scan else math.inf,
        reverse_cost=_reverse_cost(settings, controller_class(settings), reverse_mps),
        passages=surroundings.passages.accepted,
    )


def _reverse_cost(
    settings: Settings, controller: Controller | type[Controller], reverse_mps: float
) -> float:
    if not (reverse_mps and controller.follows_reverse):
        return math.inf
    return REVERSE_COST * max(settings.robot.max_speed_mps / reverse_mps, 1)


def _without_walkers(state: RobotState, scan: Scan) -> Scan:
    """Whoever walks will be gone when the robot gets there, so is left to the controller."""
    walkers = [each for each in state.moving if math.hypot(*each.velocity) > WALKING_MPS]
    if not walkers:
        return scan
    ranges, hits = scan.ranges.copy(), np.flatnonzero(np.isfinite(scan.ranges))
    ranges[hits[are_moving(state.map_from_base.apply(scan.hits), walkers)]] = np.nan
    return replace(scan, ranges=ranges)
