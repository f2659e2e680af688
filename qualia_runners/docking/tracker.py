"""Finds a learned dock in the scan, and tracks the robot's pose in its lane.

A correlative search finds it. An iterated Kalman filter then fuses odometry with point-to-line
matches against the dock's own shape, so the wall behind a dock that was nudged misleads nothing.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from qualia_core.geometry.pose import Floats, Pose2, wrap
from qualia_core.sensors.no_return import beam_step, beams_towards
from qualia_core.sensors.scans import Scan
from qualia_runners.docking.lane import Lane
from qualia_runners.docking.range_profile import MAX_STEP_M, Positions
from qualia_runners.safety.seen_floor import JUMP_M, JUMP_RAD

CELL_M, TURN_STEP = 0.02, math.radians(2.5)
SHAPE_BLUR_M, BACKDROP_BLUR_M, BACKDROP_WEIGHT = 0.02, 0.05, 0.5
PRIOR_WEIGHT = 0.1  # of two docks that look alike, the search takes the one nearer to its guess
SEARCH_POINTS = 48
FOUND_COVARIANCE = np.diag(np.square([0.02, 0.02, 0.05]))  # at the contacts
RANGE_SIGMA_M, OUTLIER_M = 0.012, 0.022
INDEPENDENT_POINTS = 80  # errors of the mount and of the shape are common to any more
ITERATIONS, NORMAL_SPAN = 4, 2
DRIFT_M, DRIFT_RAD, SLIP = 0.001, 0.002, 0.2  # for each scan, and as a fraction of its motion
HIT_M, ELSEWHERE_M = 0.025, 0.06
MIN_SUPPORT, MAX_SEEN_THROUGH, MAX_BACKDROP_HIDDEN = 0.5, 0.2, 0.75


@dataclass(frozen=True)
class Window:
    """How far from its guess the search looks."""

    distance_m: float
    angle: float


class DockTracker:
    def __init__(self, lane: Lane, robot: Pose2, odom_from_base: Pose2) -> None:
        self._lane, self._odom_from_base = lane, odom_from_base
        self.robot = robot
        """In the lane. It is a guess until `search` succeeds."""
        self._covariance = np.eye(3)
        self._shape = _positions(lane.shape)
        self._tangents, self._ends = _tangents_and_ends(self._shape)

    @property
    def odom_from_docked(self) -> Pose2:
        return self._lane.docked(self.robot, self._odom_from_base)

    def predict(self, odom_from_base: Pose2) -> None:
        step = self._lane.robot(self._odom_from_base, odom_from_base)
        if not step.is_near(Pose2(), JUMP_M, JUMP_RAD):  # odometry has been reset
            step = Pose2()
        before, self.robot, self._odom_from_base = self.robot, self.robot @ step, odom_from_base
        jacobian = np.eye(3)
        jacobian[:2, 2] = before.y - self.robot.y, self.robot.x - before.x
        moved_m = math.hypot(step.x, step.y)
        sigma_m, sigma = DRIFT_M + SLIP * moved_m, DRIFT_RAD + SLIP * (abs(step.yaw) + moved_m)
        noise = np.diag([sigma_m**2, DRIFT_M**2, sigma**2])
        self._covariance = jacobian @ self._covariance @ jacobian.T + noise

    def search(self, scan: Scan, window: Window) -> bool:
        """Returns whether the dock is there. If not, the guess stays."""
        guess, nose_m = self.robot, self._lane.nose_m
        hits = self._in_lane(scan.hits, guess)
        self.robot = _best_offset(self._lane, hits - nose_m, window).inverse() @ guess
        about_contacts = np.eye(3)
        about_contacts[:2, 2] = -self.robot.y, self.robot.x - nose_m
        for _ in range(2):
            self._covariance = about_contacts @ FOUND_COVARIANCE @ about_contacts.T
            self._match(scan)
        if not (is_found := self._is_seen(scan) and self._stands_out(scan)):
            self.robot = guess
        return is_found

    def update(self, scan: Scan) -> bool:
        """Returns whether the scan shows the dock. If not, odometry alone has moved the pose."""
        before = self.robot, self._covariance
        self._match(scan)
        if not (is_seen := self._is_seen(scan)):
            self.robot, self._covariance = before
        return is_seen

    def _in_lane(self, points: Floats, robot: Pose2) -> Positions:
        return _positions(robot.apply(self._lane.sign * points))

    def _match(self, scan: Scan) -> None:
        prior, information = np.array(self.robot), np.linalg.inv(self._covariance)
        shape, hits = self._shape, scan.hits
        radius_m = np.abs(shape - shape.mean()).max() + 0.1
        hits = hits[np.abs(self._in_lane(hits, self.robot) - shape.mean()) < radius_m]
        pose, total = prior, information
        for _ in range(ITERATIONS if len(hits) else 0):
            points = self._in_lane(hits, Pose2(*pose))
            nearest = np.abs(points[:, None] - shape).argmin(axis=1)
            tangents = self._tangents[nearest]
            offsets = (points - shape[nearest]) / tangents

            # Across the surface and, for a hit past the end of one, along it too.
            is_past = offsets.real * self._ends[nearest] > 0
            weights = np.exp(-0.5 * (np.abs(offsets) / OUTLIER_M) ** 2)
            weights *= min(INDEPENDENT_POINTS / max(weights.sum(), 1), 1) / RANGE_SIGMA_M**2
            weights = np.concatenate((weights, weights[is_past]))
            errors_m = np.concatenate((offsets.imag, offsets.real[is_past]))
            directions = np.concatenate((1j * tangents, tangents[is_past]))
            arms = np.concatenate((points, points[is_past])) - complex(*pose[:2])
            rows = np.array([directions.real, directions.imag, (directions * arms.conj()).imag])

            total = information + (rows * weights) @ rows.T
            gradient = rows @ (weights * errors_m) + information @ (pose - prior)
            pose = pose - np.linalg.solve(total, gradient)
        x, y, yaw = pose.tolist()
        self.robot, self._covariance = Pose2(x, y, wrap(yaw)), np.linalg.inv(total)

    def _is_seen(self, scan: Scan) -> bool:
        """Enough of the shape has hits on it, and beams pass through little of it."""
        ranges_m, beyond_m = self._rays(scan, self._lane.shape)
        hits = self._in_lane(scan.hits, self.robot)
        hits = hits[np.abs(hits - self._lane.nose_m) < 1]
        gaps_m = np.abs(self._shape[:, None] - hits).min(axis=1, initial=math.inf)
        is_hit = gaps_m < HIT_M + beam_step(scan) * ranges_m
        is_passed = ~is_hit & (beyond_m > ELSEWHERE_M)
        return bool(is_hit.mean() >= MIN_SUPPORT and is_passed.mean() <= MAX_SEEN_THROUGH)

    def _stands_out(self, scan: Scan) -> bool:
        """A flat face fits on any wall. But the backdrop would then be inside that wall."""
        _, beyond_m = self._rays(scan, self._lane.backdrop)
        beyond_m = beyond_m[~np.isnan(beyond_m)]
        return not len(beyond_m) or bool((beyond_m < -ELSEWHERE_M).mean() <= MAX_BACKDROP_HIDDEN)

    def _rays(self, scan: Scan, points: Floats) -> tuple[Floats, Floats]:
        """Each point's range, and how far beyond it its beam returned. NaN for no return."""
        ranges_m, beams = beams_towards(scan, self._lane.sign * self.robot.inverse().apply(points))
        measured_m = np.where(beams >= 0, scan.ranges[beams], np.nan)
        return ranges_m, np.where(np.isfinite(measured_m), measured_m - ranges_m, np.nan)


def _positions(points: Floats) -> Positions:
    return np.asarray(points @ (1, 1j), np.complex128)


def _best_offset(lane: Lane, hits: Positions, window: Window) -> Pose2:
    """Where the dock is, seen from where it was expected. `hits` are from its contacts."""
    parts = [_positions(points) - lane.nose_m for points in (lane.shape, lane.backdrop)]
    shape, backdrop = (each[:: 1 + len(each) // SEARCH_POINTS] for each in parts)
    reach = round(window.distance_m / CELL_M)
    half = reach + 2 + int(np.abs(np.concatenate((shape, backdrop))).max() / CELL_M)
    side = 2 * half + 1

    def cells(points: Positions) -> NDArray[np.intp]:
        rows, columns = (np.rint(part / CELL_M) + half for part in (points.imag, points.real))
        return np.asarray(rows * side + columns, np.intp)

    empty = np.ones(side * side, bool)
    empty[cells(hits[np.maximum(np.abs(hits.real), np.abs(hits.imag)) < half * CELL_M])] = False
    gaps_m = CELL_M * ndimage.distance_transform_edt(empty.reshape(side, side)).ravel()
    sharp, wide = (np.exp(-0.5 * (gaps_m / m) ** 2) for m in (SHAPE_BLUR_M, BACKDROP_BLUR_M))

    steps = np.arange(-reach, reach + 1) * CELL_M
    shifts = (steps + 1j * steps[:, None]).ravel()
    moves = (cells(shifts) - cells(np.zeros(1, complex)))[:, None]
    count = round(window.angle / TURN_STEP)
    turns = np.arange(-count, count + 1) * TURN_STEP
    scores = np.tile(-PRIOR_WEIGHT * np.abs(shifts / window.distance_m) ** 2, (len(turns), 1))
    for row, rotation in zip(scores, np.exp(1j * turns), strict=True):
        row += sharp[moves + cells(shape * rotation)].mean(axis=1)
        if len(backdrop):
            row += BACKDROP_WEIGHT * wide[moves + cells(backdrop * rotation)].mean(axis=1)
    turn, shift = divmod(int(scores.argmax()), len(shifts))
    at = complex(shifts[shift])
    return Pose2(lane.nose_m + at.real, at.imag, float(turns[turn])) @ Pose2(-lane.nose_m)


def _tangents_and_ends(shape: Positions) -> tuple[Positions, Floats]:
    """Each point's tangent; and -1 where a surface begins, 1 where it ends, and otherwise 0."""
    tangents, ends = np.ones(len(shape), complex), np.zeros(len(shape))
    breaks = np.flatnonzero(np.abs(np.diff(shape)) > MAX_STEP_M) + 1
    for piece in np.split(np.arange(len(shape)), breaks):
        if len(piece) > 1:
            before, after = (
                np.clip(piece + n, piece[0], piece[-1]) for n in (-NORMAL_SPAN, NORMAL_SPAN)
            )
            tangents[piece] = np.exp(1j * np.angle(shape[after] - shape[before]))
            ends[piece[0]], ends[piece[-1]] = -1, 1
    return tangents, ends
