"""Where a robot with a blind rear may reverse: over floor that it has just seen, or driven on.

Nothing proves that such floor is still free, since someone may have come unseen. Hence the low
speed. It keeps one scan for each 10 cm driven, and tests only the floor that is asked about.
"""

import cmath
import math
from collections import deque
from itertools import chain

import numpy as np

from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import Floats, Pose2, Velocity
from qualia_core.sensors.scans import Scan
from qualia_core.settings.robot import Robot
from qualia_runners.safety.blind_sectors import blind_directions
from qualia_runners.safety.collision_checker import MARGIN_M, time_to_rest_s
from qualia_runners.safety.floor_view import SIGHT_M, FloorView, seen_through
from qualia_runners.safety.obstacle_points import Mask, Positions
from qualia_runners.safety.scan_alignment import aligned

REVERSE_MPS = 0.15
REACTION_S = 0.5
MAX_STANDING_S, MAX_AGE_S = 90.0, 180.0  # since a view was taken
VIEW_M, VIEW_RAD, MAX_VIEWS = 0.1, 0.2, 256  # so odometry drifts for 26 m at most
ALIGN_M, ALIGN_RAD = 0.3, 1.0  # to a view that a scan is matched with
STANDING_MPS = 0.02
JUMP_M, JUMP_RAD = 0.2, 0.5  # beyond what the limits explain: odometry has been reset
LOOK_BACK_S = 1.0  # to the scan that shows what has moved
SPACING_M = 0.03  # between the points at which the floor is tested
THIN_LEG_M = 0.025


class SeenFloor:
    """Give it every scan, also while the robot is idle."""

    def __init__(self, robot: Robot) -> None:
        self._footprint = Footprint(robot)
        self.configure(robot)
        corners = self._footprint.outline() @ (1, 1j)
        edges = zip(corners, np.roll(corners, 1), strict=True)
        self._rim = np.concatenate(
            [np.linspace(a, b, math.ceil(abs(b - a) / SPACING_M), endpoint=False) for a, b in edges]
        )
        self._views: deque[FloorView] = deque(maxlen=MAX_VIEWS)
        self._recent: deque[FloorView] = deque()
        self._walkers: deque[tuple[float, complex]] = deque()
        self._views_from_odom = Pose2()
        self.blind_ahead = self.blind_behind = True

    def configure(self, robot: Robot) -> None:
        """New speed and acceleration limits."""
        self._robot, self._speed_mps = robot, min(REVERSE_MPS, robot.max_speed_mps)

    def update(self, scan: Scan, odom_from_base: Pose2, now_s: float) -> None:
        self.blind_ahead, self.blind_behind = blind_directions(scan)
        views, recent, walkers = self._views, self._recent, self._walkers
        pose = self._views_from_odom @ odom_from_base
        if not (self.blind_behind and self._is_continuous(pose, now_s)):
            self.forget()
        if not self.blind_behind:
            return

        # 1. This view replaces the last one, unless that was far enough from the one before.
        stood_s = self._stood_s(pose, now_s)
        if len(views) > 1 and views[-1].pose.is_near(views[-2].pose, VIEW_M, VIEW_RAD):
            views.pop()
        elif views and (views[-1].pose.inverse() @ pose).x < 0:
            # In reverse, correct odometry's drift by the views that were taken here before.
            pose = self._aligned(scan, pose, now_s)
            self._views_from_odom = pose @ odom_from_base.inverse()
        views.append(view := FloorView(scan, pose, now_s, stood_s))

        # 2. Note where something that moves is about to enter the blind sector.
        recent.append(view)
        while len(recent) > 1 and now_s - recent[1].at_s >= LOOK_BACK_S:
            recent.popleft()
        if len(moved := view.moved_beside_blind_sector(recent[0])):
            walkers.append((now_s, complex(moved[0])))
        while walkers and now_s - walkers[0][0] > MAX_AGE_S:
            walkers.popleft()

    def forget(self) -> None:
        for history in (self._views, self._recent, self._walkers):
            history.clear()

    def max_reverse_mps(self, odom_from_base: Pose2, now_s: float) -> float:
        """+inf if the lidar sees behind. Else the slow speed, or 0 if it may not back straight."""
        if not self.blind_behind:
            return math.inf
        braking_s = self._speed_mps / self._robot.max_accel_mps2
        stopping_m = self._speed_mps * (REACTION_S + braking_s / 2) + MARGIN_M
        free = self._is_free(odom_from_base, Velocity(-stopping_m, 0), 1.0, now_s)
        return self._speed_mps if free else 0.0

    def allows_arc(self, odom_from_base: Pose2, velocity: Velocity, now_s: float) -> bool:
        """Whether the floor is free that the tail would swing over, before the robot could stop."""
        braking_s = time_to_rest_s(self._robot, velocity)
        return self._is_free(odom_from_base, velocity, REACTION_S + braking_s / 2, now_s)

    def _aligned(self, scan: Scan, pose: Pose2, now_s: float) -> Pose2:
        for view in self._valid_views(pose, now_s):
            if view.pose.is_near(pose, ALIGN_M, ALIGN_RAD):
                return view.pose @ aligned(scan, view.scan, view.pose.inverse() @ pose)
        return pose

    def _is_free(
        self, odom_from_base: Pose2, velocity: Velocity, duration_s: float, now_s: float
    ) -> bool:
        pose = self._views_from_odom @ odom_from_base
        if not (views := self._valid_views(pose, now_s)):
            return False
        speed_mps = abs(velocity.linear_mps) + abs(velocity.angular_radps) * self._footprint.reach_m
        swept_m = speed_mps * duration_s
        count = 1 + int(swept_m / SPACING_M)
        sweep = [velocity.over(duration_s * (i + 1) / count) for i in range(count)]
        x, y, yaw = np.array(sweep).T[:, :, None]
        swept = (self._rim * np.exp(1j * yaw) + (x + 1j * y)).ravel()
        if not len(swept := swept[self._footprint.gap_m(swept.real, swept.imag) > 1e-6]):
            return True
        here, heading = complex(pose.x, pose.y), cmath.exp(1j * pose.yaw)

        # 1. The robot stood on each point that its outline would pass, or saw through it.
        floor, range_m = here + swept * heading, 2 * self._footprint.reach_m + swept_m
        track = [pose, *(view.pose for view in views if view.pose.distance_m(pose) < range_m)]
        floor = floor[self._gaps_m(track, floor).min(axis=0) >= SPACING_M]
        if len(floor) and not seen_through(views, floor, SIGHT_M).any(axis=0).all():
            return False

        # 2. Whatever was hit there has gone since.
        hits = np.concatenate([view.hits for view in views])
        local, pad_m = (hits - here) * heading.conjugate(), 2 * SPACING_M
        near = (local.real > swept.real.min() - pad_m) & (local.real < swept.real.max() + pad_m)
        near &= (local.imag > swept.imag.min() - pad_m) & (local.imag < swept.imag.max() + pad_m)
        if near.any():
            gaps_m = self._gaps_m([Pose2(), *sweep], local[near])
            near[near] = (gaps_m[0] > 0) & (gaps_m[1:] < 0).any(axis=0)
        return not near.any() or self._have_gone(views, hits[near], near)

    def _have_gone(self, views: list[FloorView], hits: Positions, chosen: Mask) -> bool:
        """A later view clears a hit. A lone one that did not repeat is speckle if any view does."""
        indices = np.arange(len(views))[:, None]
        taken_in = np.repeat(indices, [len(view.hits) for view in views])[chosen]
        lone = np.concatenate([view.lone for view in views])[chosen]
        resolved_m = min(THIN_LEG_M / views[-1].step, SIGHT_M)
        free = seen_through(views, hits, np.where(lone, resolved_m, SIGHT_M))
        free |= self._gaps_m([view.pose for view in views], hits) < 0
        left = ~(free & (indices > taken_in)).any(axis=0)
        if not (lone & free.any(axis=0))[left].all():
            return False
        return bool(((np.abs(hits[left, None] - hits[left]) < THIN_LEG_M).sum(axis=0) == 1).all())

    def _valid_views(self, pose: Pose2, now_s: float) -> list[FloorView]:
        """Those near enough, not expired, and taken since anyone near went out of sight."""
        if not (self._views and self._is_continuous(pose, now_s)):
            return []
        here, range_m = complex(pose.x, pose.y), SIGHT_M + self._footprint.reach_m
        walked_s = [at_s for at_s, where in self._walkers if abs(where - here) < range_m]
        since_s = max([now_s - MAX_AGE_S, *walked_s])
        stood_s = self._stood_s(pose, now_s) - MAX_STANDING_S
        return [
            view
            for view in self._views
            if view.at_s > since_s and view.stood_s > stood_s and abs(view.lidar - here) < range_m
        ]

    def _gaps_m(self, poses: list[Pose2], points: Positions) -> Floats:
        """From the footprint at each pose (rows) to each point."""
        x, y, yaw = np.array([*chain.from_iterable(poses)]).reshape(-1, 3).T[:, :, None]
        local = (points - (x + 1j * y)) * np.exp(-1j * yaw)
        return self._footprint.gap_m(local.real, local.imag)

    def _stood_s(self, pose: Pose2, now_s: float) -> float:
        """A clock that runs only while the robot makes no way."""
        if not self._views:
            return 0.0
        last = self._views[-1]
        return last.stood_s + max(now_s - last.at_s - last.pose.distance_m(pose) / STANDING_MPS, 0)

    def _is_continuous(self, pose: Pose2, now_s: float) -> bool:
        if not self._views:
            return True
        last = self._views[-1]
        elapsed_s = min(abs(now_s - last.at_s), 1.0)  # it does not drive for long without scans
        return now_s > last.at_s - 1 and could_drive(self._robot, last.pose, pose, elapsed_s)


def could_drive(robot: Robot, start: Pose2, end: Pose2, elapsed_s: float) -> bool:
    """False if odometry was reset between the two poses."""
    distance_m = JUMP_M + 2 * robot.max_speed_mps * elapsed_s
    return start.is_near(end, distance_m, JUMP_RAD + 2 * robot.max_turn_radps * elapsed_s)
