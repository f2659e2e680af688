"""The points near the robot: those of the newest scan, and those that the lidar cannot see now.

A confirmed point stays until a rule in `obstacle_clearing` removes it. A beam with no return is not
enough: dark surfaces and objects inside `range_min` give no return either.
"""

import cmath
import math

import numpy as np

from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import NS_PER_S, Floats, Pose2, Velocity, wrap
from qualia_core.sensors.scans import Scan
from qualia_runners.safety import obstacle_clearing
from qualia_runners.safety.blind_sectors import blind_sectors
from qualia_runners.safety.leg_tracker import LegTracker
from qualia_runners.safety.obstacle_points import (
    CLUSTER_GAP_M,
    MATCH_M,
    MIN_RETURNS,
    MIN_WIDTH_M,
    POINT,
    Mask,
    Points,
    ScanComparison,
    clusters,
    downsampled,
    gaps_m,
    heading_error,
    joined,
    neighbours,
    xy,
)

UNCONFIRMED_TIMEOUT_S = 1.0
CLOSE_M, TOUCHING_M = 0.25, 0.01
ASSUMED_RANGE_MIN_M = 0.15  # a driver may claim a `range_min` of zero
DRIFT_PER_M, DRIFT_PER_RAD, MAX_ERROR_M = 0.04, 0.08, 0.3
MAX_CORRECTION = 0.4  # the largest fraction of a turn that is corrected
MAX_SLIP_PER_M = 0.5  # radians
STILL_M, STILL_RAD, STILL_S = 0.003, 0.01, 0.5
HIT_RATE_WEIGHT = 0.3  # of the newest scan, in a point's moving average


class ObstacleMemory:
    def __init__(self, footprint: Footprint, radius_m: float) -> None:
        self._footprint, self._radius_m = footprint, radius_m
        self._legs = LegTracker(radius_m)
        self._points: Points = np.empty(0, POINT)
        self._hits: Floats = np.empty((0, 2))
        self._pose = self._rest_pose = Pose2()
        self._rest_s = math.inf
        self._nearest_return_m = ASSUMED_RANGE_MIN_M
        self._returned_s = np.full(360, -math.inf)  # on each degree of bearing
        self.obstacles: Floats = np.empty((0, 2))
        """What the robot must not touch, in the odometry frame."""
        self.too_close_count = 0
        """This many of the last of those only fill the beams that read too close."""

    def resize(self, radius_m: float) -> None:
        """It applies from the next scan."""
        self._radius_m = self._legs.radius_m = radius_m

    def nearest(self, count: int) -> Floats:
        """The confirmed points that the lidar cannot see, or that are about to be too near."""
        points, here = self._points, complex(*self._pose[:2])
        close = np.abs(points["at"] - here) < self._footprint.reach_m + CLOSE_M
        chosen = (close | (points["unseen"] > 0)) & (points["returns"] >= MIN_RETURNS)
        points = points.compress(chosen)
        positions = (downsampled(points) if len(points) > count else points)["at"]
        return xy(positions[np.abs(positions - here).argsort()[:count]])

    def restore(self, points: Floats, pose: Pose2) -> None:
        """Load the points that an earlier `drive` process stored."""
        self._points = np.zeros(len(points), POINT)
        self._points["at"], self._points["seen_from"] = points @ (1, 1j), complex(*pose[:2])
        self._points["returns"], self._points["hit_rate"] = MIN_RETURNS, 1.0
        self._pose = self._rest_pose = pose

    def move_frame(self, new_from_old: Pose2) -> None:
        """Odometry has been reset, and the robot has stayed where it was."""
        self._move_points(new_from_old)
        self.obstacles, self._pose = new_from_old.apply(self.obstacles), new_from_old @ self._pose
        self._hits = new_from_old.apply(self._hits)

    def update(
        self, scan: Scan, pose: Pose2, twist: Velocity, period_s: float, now_ns: int
    ) -> None:
        now_s, lidar = now_ns / NS_PER_S, complex(*(pose @ Pose2(*scan.origin))[:2])
        degrees = np.rint(np.degrees(scan.bearings)).astype(np.intp) % 360
        alike = neighbours(scan)
        self._returned_s[degrees[(solid := alike > 1)]] = now_s
        self._nearest_return_m = scan.ranges[solid].min(initial=self._nearest_return_m)

        # 1. Align the old points with this scan, and grow their error.
        self._correct_heading(scan, pose)
        self._add_drift(pose, now_s)
        old, view = self._points, self._compare(scan, pose, self._points)

        # 2. Each new hit replaces the old points that it matches, and inherits their state.
        beams = (scan.ranges < self._radius_m).nonzero()[0]
        new, ranges = np.zeros(len(beams), POINT), scan.ranges[beams]
        new["at"] = lidar + ranges * np.exp(1j * (scan.bearings[beams] + pose.yaw))
        new["seen_from"], new["seen_s"] = lidar, now_s
        new["at_rest"] = now_s - self._rest_s >= STILL_S
        new["error_m"] = abs(twist.angular_radps) * period_s / 2 * ranges
        returns = 1 + alike + view.inherit(old["returns"], beside=True)
        new["returns"] = np.minimum(returns[beams], MIN_RETURNS)
        new["returns"][ranges > self._radius_m - CLOSE_M] = 1  # cut off from its cluster
        kept = old["hit_rate"] * (1 - HIT_RATE_WEIGHT) ** (old["unseen"] + 1)
        new["hit_rate"] = HIT_RATE_WEIGHT + view.inherit(kept, beside=True)[beams]
        labels, _, extents_m = clusters(new["at"], CLUSTER_GAP_M)
        new["extent_m"] = extents_m[labels]

        # 3. Find the hits that are on a walker, and the old points that one has passed over.
        known = view.inherit((old["unseen"] > 0) & ~old["moving"], beside=True) > 0
        old, view = old.compress(~view.matched), view.only(~view.matched)
        walking, passed = self._legs.update(scan, pose, known, old["at"], now_s)
        new["moving"] = walking[beams]

        # 4. Keep the unmatched points, unless a clearing rule removes them.
        if len(old):
            _mark_fringes(old, new, view)
            gone = obstacle_clearing.moved_away(old, new, view, passed, now_s)
            gone |= (through := obstacle_clearing.seen_through(old, view))
            gone |= obstacle_clearing.opened(old, view, through, now_s)
            gone |= obstacle_clearing.removed(old, new, view, now_s)
            gone |= obstacle_clearing.stepped_back(old, new, view, lidar, now_s)
            gone |= obstacle_clearing.blurred(old, new, view, now_s)
            gone |= obstacle_clearing.backed_off_from(old, view, lidar, self._returned_s[degrees])
            gone |= (old["returns"] < MIN_RETURNS) & (now_s - old["seen_s"] > UNCONFIRMED_TIMEOUT_S)
            gone |= (view.ranges > self._radius_m) | self._is_under_the_robot(old, view)
            old = downsampled(old.compress(~gone))
            old["unseen"] += 1
        self._points = joined(new, old)

        # 5. A single return, where the thinnest leg would give three, is speckle until it repeats.
        speckle = (new["returns"] == 1) & (ranges * view.step * 3 < MIN_WIDTH_M)
        self.obstacles = xy(np.concatenate((new["at"][~speckle], old["at"][old["returns"] > 1])))
        self.too_close_count = 0
        if scan.too_close:
            self.too_close_count = len(filled := pose.apply(self._too_close(scan)))
            self.obstacles = np.vstack((self.obstacles, filled))

    def _compare(self, scan: Scan, pose: Pose2, points: Points) -> ScanComparison:
        range_min_m = max(scan.range_min_m, self._nearest_return_m)
        in_base = pose.inverse().apply(xy(points["at"]))
        return ScanComparison(scan, in_base, points["error_m"], range_min_m)

    def _move_points(self, by: Pose2) -> None:
        turn, shift = cmath.exp(1j * by.yaw), complex(*by[:2])
        for field in ("at", "seen_from"):
            self._points[field] = self._points[field] * turn + shift
        self._legs.move_frame(turn, shift)

    def _correct_heading(self, scan: Scan, pose: Pose2) -> None:
        """Corrects odometry's heading error, to keep the old points aligned with the walls."""
        earlier, self._hits = self._hits, pose.apply(scan.hits)
        limit = MAX_CORRECTION * abs(wrap(pose.yaw - self._pose.yaw))
        if blind_sectors(scan):  # no beam would clear the points that a slip misplaces there
            limit += MAX_SLIP_PER_M * pose.distance_m(self._pose)
        if limit >= 1e-3:
            error = heading_error(scan, pose.inverse().apply(earlier))
            self._move_points(pose @ Pose2(yaw=min(max(error, -limit), limit)) @ pose.inverse())

    def _add_drift(self, pose: Pose2, now_s: float) -> None:
        points, rest = self._points, self._rest_pose
        driven_m, turned = self._pose.distance_m(pose), abs(wrap(pose.yaw - self._pose.yaw))
        swept_m = turned * np.abs(points["at"] - complex(*pose[:2]))
        drift_m = DRIFT_PER_M * driven_m + DRIFT_PER_RAD * swept_m
        points["error_m"] = np.minimum(points["error_m"] + drift_m, MAX_ERROR_M)
        if rest.distance_m(pose) > STILL_M or abs(wrap(pose.yaw - rest.yaw)) > STILL_RAD:
            self._rest_pose, self._rest_s = pose, now_s
            points["at_rest"] &= points["unseen"] > 0
        self._pose, self._rest_s = pose, min(self._rest_s, now_s)

    def _is_under_the_robot(self, old: Points, view: ScanComparison) -> Mask:
        """Well inside the outline. A walker's point need only be at it, once it stops returning."""
        under: Mask = np.hypot(*view.points.T) < self._footprint.reach_m + TOUCHING_M
        if under.any():
            has_left = old["moving"] & (view.measured > view.ranges)
            walker_m = np.where(np.isfinite(view.measured), TOUCHING_M, -TOUCHING_M)
            limits_m = np.where(has_left, walker_m, -MATCH_M)
            under[under] = self._footprint.gap_m(*view.points[under].T) < limits_m[under]
        return under

    def _too_close(self, scan: Scan) -> Floats:
        """Points outside the robot, along each beam that the driver reports as too close (-inf)."""
        ranges = np.linspace(0, scan.range_min_m, 8)[:, None]
        positions = (complex(*scan.origin) + ranges * np.exp(1j * np.array(scan.too_close))).ravel()
        return xy(positions[self._footprint.gap_m(positions.real, positions.imag) > 0])


def _mark_fringes(old: Points, new: Points, view: ScanComparison) -> None:
    """Mark the points that have just stopped returning, and were part of a wide surface."""
    if not len(fresh := ((old["unseen"] == 0) & (view.measured > view.ranges)).nonzero()[0]):
        return
    wide = new["at"][(new["returns"] >= MIN_RETURNS) & (new["extent_m"] > 2 * MATCH_M)]
    approach_m = np.abs(old["at"] - old["seen_from"])[fresh] - view.ranges[fresh]
    smear_m = old["error_m"][fresh] * (approach_m < MIN_WIDTH_M)
    old["fringe"][fresh] = gaps_m(old["at"][fresh], wide) < MATCH_M + smear_m
