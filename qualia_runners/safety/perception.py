"""The guard's sensor state: obstacles, recent odometry, and the latency of each stream."""

import math
from collections import deque

import numpy as np

from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import NS_PER_S, REST, Floats, Pose2, Velocity, wrap
from qualia_core.sensors.latency import Latency
from qualia_core.sensors.readings import Odometry
from qualia_core.sensors.scans import Observation, Scan
from qualia_core.settings import Settings
from qualia_core.settings.robot import Robot
from qualia_runners.safety.collision_checker import CollisionChecker
from qualia_runners.safety.dock_zone import DockZone
from qualia_runners.safety.listed_sources import ListedSources
from qualia_runners.safety.motion_prediction import (
    MAX_COMMAND_DELAY_S,
    MotionBounds,
    MotionPredictor,
)
from qualia_runners.safety.obstacle_memory import ObstacleMemory
from qualia_runners.safety.reasons import GuardReason
from qualia_runners.safety.seen_floor import JUMP_M, JUMP_RAD, REACTION_S, SeenFloor

MIN_SPEED_FRACTION = 0.3  # of the speed limits, when the guard slows the robot most
TICK_S = 0.05
MAX_SKEW_S = 0.25


class Perception:
    def __init__(self, settings: Settings) -> None:
        self._robot = robot = settings.robot
        self._footprint, self._bounds = Footprint(robot), MotionBounds(robot)
        self.scans = Latency(shared_clock=settings.ros.use_sim_time)
        self.odometry = Latency(shared_clock=settings.ros.use_sim_time)
        self.commands = MotionPredictor(robot)
        self.radius_m = self._scanned_m = self._needed_radius_m()
        """Nothing further away can matter to a decision."""
        self.memory = ObstacleMemory(self._footprint, self.radius_m)
        self.seen_floor = SeenFloor(robot)
        self.sources = ListedSources(settings.obstacles, self.odometry_at)
        self.scan: Scan | None = None
        self._readings: deque[Odometry] = deque(maxlen=256)
        self._skewed_hits: Floats = np.empty((0, 2))

    @property
    def newest(self) -> Odometry | None:
        return self._readings[-1] if self._readings else None

    def configure(self, robot: Robot) -> None:
        """New speed and acceleration limits."""
        self._bounds.configure(robot)
        self._apply_bounds()

    def on_odometry(self, odometry: Odometry, now_ns: int, ros_ns: int) -> bool:
        """Returns whether it is continuous with the last reading: false after a reset."""
        last, robot = self.newest, self._robot
        continuous = True
        if last:
            elapsed_s = max(
                self.odometry.silence_s(now_ns), abs(odometry.stamp_ns - last.stamp_ns) / NS_PER_S
            )
            step = last.pose.inverse() @ odometry.pose
            speed = max(2 * robot.max_speed_mps, abs(odometry.velocity.linear_mps))
            turn = max(2 * robot.max_turn_radps, abs(odometry.velocity.angular_radps))
            continuous = (
                math.hypot(step.x, step.y) < JUMP_M + speed * elapsed_s
                and abs(step.yaw) < JUMP_RAD + turn * elapsed_s
            )
            if not continuous:
                self.memory.move_frame(odometry.pose @ last.pose.inverse())
                self._readings.clear()
                self.seen_floor.forget()
        self._readings.append(odometry)
        self.odometry.add(odometry.stamp_ns, now_ns, ros_ns)
        return continuous

    def on_scan(self, observation: Observation, now_ns: int, ros_ns: int) -> None:
        if not (newest := self.newest):
            return
        self.scan, pose = observation.scan, observation.odom_from_base or newest.pose
        self.scans.add(self.scan.stamp_ns, now_ns, ros_ns)
        if not self._is_recent(pose):
            pose = newest.pose
        if self._bounds.advance(self.scans.period_s):
            self._apply_bounds()
        self._scanned_m = self.radius_m
        self.memory.update(self.scan, pose, newest.velocity, self.scans.period_s, now_ns)
        self.seen_floor.update(self.scan, pose, now_ns / NS_PER_S)
        # Stamps that are far apart may be a late scan or two clocks, so use the hits at both poses.
        behind_s = (newest.stamp_ns - self.scan.stamp_ns) / NS_PER_S - self.scans.period_s
        skewed = behind_s > MAX_SKEW_S
        self._skewed_hits = newest.pose.apply(self.scan.hits) if skewed else np.empty((0, 2))

    def odometry_at(self, stamp_ns: int) -> Pose2 | None:
        """The newest odometry at or just before a stamp; None if the two clocks are far apart."""
        for odometry in reversed(self._readings):
            if odometry.stamp_ns <= stamp_ns:
                near = stamp_ns - odometry.stamp_ns <= self.odometry.timeout_s * NS_PER_S
                return odometry.pose if near else None
        return None

    def safe_velocity(
        self, velocity: Velocity, zone_points: Floats, now_ns: int, dock: DockZone | None = None
    ) -> tuple[Velocity, GuardReason | None]:
        """The velocity, scaled to leave room to stop; or failing that, its rotation alone."""
        assert self.scan
        newest, scans, odometry = self._readings[-1], self.scans, self.odometry
        obstacles = np.concatenate(
            (self.memory.obstacles, self._skewed_hits, self.sources.obstacles())
        )
        # A new obstacle shows only in the next scan, and a scan may be later than its odometry.
        reaction_s = TICK_S + max(scans.period_s, 0.1) + max(scans.delay_s - odometry.delay_s, 0)
        range_m = min(self.scan.range_max_m, self._scanned_m) - self._footprint.reach_m
        points = newest.pose.inverse().apply(obstacles)
        if dock:
            points = points[~dock.is_dock(self._as_surfaces(points), velocity)]
        points = np.concatenate((points, zone_points))
        check = CollisionChecker(self._robot, self._footprint, points, reaction_s, range_m)
        states = self.commands.states(
            newest.velocity, odometry.silence_s(now_ns), odometry.delay_s, now_ns
        )
        reason: GuardReason | None = None
        if velocity.linear_mps > (
            top_mps := self.sources.max_forward_mps(self._robot.max_accel_mps2)
        ):
            velocity = velocity.scaled(top_mps / velocity.linear_mps)
            reason = GuardReason.SLOWED_CLIFF_SENSORS
        in_sight = self._fraction_in_sight(velocity, now_ns)
        if in_sight < 1 and dock and dock.may_move_blind(velocity):
            in_sight = 1.0
        if in_sight < 1:
            reason = GuardReason.SLOWED_BLIND_REAR if in_sight else GuardReason.BLIND_DIRECTION
        fraction = 0.0
        if in_sight:
            velocity = velocity.scaled(in_sight)
            fraction = check.fraction(velocity, states)
            reason = GuardReason.OBSTACLE if fraction < 1 else reason
        turn = Velocity(0.0, velocity.angular_radps)
        may_turn = fraction < MIN_SPEED_FRACTION and turn not in (velocity, REST)
        if may_turn and (turn_fraction := check.fraction(turn, states)) > fraction:
            velocity, fraction = turn, turn_fraction
        return velocity.scaled(fraction), reason

    def _as_surfaces(self, points: Floats) -> Floats:
        """A beam that reads too close is filled with points. A dock may be at the far end of it."""
        assert self.scan
        end, lidar = len(self.memory.obstacles), np.array(self.scan.origin)
        filled = slice(end - self.memory.too_close_count, end)
        rays, points = points[filled] - lidar, points.copy()
        points[filled] = (
            lidar + rays * (self.scan.range_min_m / np.hypot(*rays.T).clip(1e-6))[:, None]
        )
        return points

    def _needed_radius_m(self) -> float:
        robot = self._robot
        stopping_m = robot.max_speed_mps * (2 + robot.max_speed_mps / robot.max_accel_mps2 / 2)
        return self._footprint.reach_m + max(stopping_m, 1.5)

    def _apply_bounds(self) -> None:
        self._robot = self._bounds.robot
        self.radius_m = self._needed_radius_m()
        self.memory.resize(self.radius_m)
        self.commands.configure(self._robot)
        self.seen_floor.configure(self._robot)

    def _fraction_in_sight(self, velocity: Velocity, now_ns: int) -> float:
        """How much of a velocity stays on floor that the lidar sees, or has just seen."""
        floor, pose, now_s = self.seen_floor, self._readings[-1].pose, now_ns / NS_PER_S
        if velocity.linear_mps >= 0 or not floor.blind_behind:
            return 0.0 if velocity.linear_mps > 0 and floor.blind_ahead else 1.0
        odometry_s = self.odometry.delay_s + self.odometry.silence_s(now_ns)
        lag_s = odometry_s + TICK_S + MAX_COMMAND_DELAY_S
        limit_mps = floor.max_reverse_mps(pose, now_s) * min(REACTION_S / lag_s, 1)
        fraction = min(limit_mps / -velocity.linear_mps, 1.0)
        if not (fraction and velocity.angular_radps):
            return fraction
        for part in (1, 1 / 2, 1 / 4):
            swing = velocity.scaled(part * fraction * max(lag_s / REACTION_S, 1))
            if floor.allows_arc(pose, swing, now_s):
                return part * fraction
        return 0.0

    def _is_recent(self, pose: Pose2) -> bool:
        """False for a pose from before odometry was reset."""
        return any(
            pose.distance_m(reading.pose) < JUMP_M + self._robot.max_speed_mps * self.scans.period_s
            and abs(wrap(pose.yaw - reading.pose.yaw)) < JUMP_RAD
            for reading in reversed(self._readings)
        )
