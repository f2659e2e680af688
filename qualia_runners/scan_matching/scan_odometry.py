"""Follows the base from scan to scan, in a frame of its own that drifts but never jumps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.sensors.scans import Observation, Scan
from qualia_runners.scan_matching.correlative import Window, search
from qualia_runners.scan_matching.covariance import PoseWithCovariance
from qualia_runners.scan_matching.icp import FIRM_POINTS, Match
from qualia_runners.scan_matching.local_map import LocalMap
from qualia_runners.scan_matching.point_cloud import Cloud, cloud_of
from qualia_runners.scan_matching.wheel_odometry import WheelOdometry

VIEW_EVERY_M, VIEW_EVERY_RAD = 0.4, 0.35
MIN_POINTS = 10
GOOD_FRACTION, POOR_FRACTION = 0.6, 0.1
SOME_CONFLICT, MUCH_CONFLICT = 0.1, 0.4
RECOVERY = Window(1.2, 1.2, math.pi)
LOST_AFTER = 3  # scans in a row without a match
RECKONING_M = 20.0  # how far the wheels alone are trusted across open floor
FORGET_M = 4.0  # unmatched. An older local map would match its own keyframes, and hide the drift
TIMEOUT = 5  # scans in a row that fit nowhere, before the local map is given up
PRIOR = 2.0  # points. More lets a glitch in the odometry drag the match along
MATCH_FLOOR = np.diag([0.004, 0.004, 0.001]) ** 2
UNKNOWN_JUMP = np.diag([3.0, 3.0, 1.0]) ** 2


@dataclass(frozen=True, eq=False)
class TrackingResult:
    """Where one scan was taken."""

    cloud: Cloud
    track_from_base: Pose2
    covariance: Floats
    """Relative to the view before it."""
    matched: bool
    lost: bool
    misfit: bool
    """Whether the scan contradicts the local map."""
    is_view: bool
    """Whether the scan joined the local map."""
    jumped: bool
    """Whether it began a new local map, because nothing fitted the old one."""


class ScanOdometry:
    def __init__(self) -> None:
        self.local_map: LocalMap | None = None
        self._wheels = WheelOdometry()
        self._pose = self._view_pose = self._motion = Pose2()
        self._usual_fraction = GOOD_FRACTION
        self._misses = self._misfits = 0
        self._reckoned_m = 0.0  # driven since the last match
        self._blind_m = 0.0  # driven since a view last had anything to fix it along the way

    def resume(
        self, views: Sequence[tuple[Scan, Cloud, Pose2]], pose: Pose2, odom_from_base: Pose2 | None
    ) -> None:
        """Carry on among earlier views from `pose`, where odometry read `odom_from_base`."""
        self._pose = self._view_pose = pose
        self._wheels = WheelOdometry(odom_from_base)
        for view in views:
            self._add_view(*view)

    def track(self, observation: Observation) -> TrackingResult:
        scan, cloud = observation.scan, cloud_of(observation.scan)
        step = self._wheels.step(observation)
        usable = len(cloud) >= MIN_POINTS
        match, misfit = None, False
        if usable and self.local_map:
            match, misfit = self._match(self.local_map, scan, cloud, step)
        self._misfits = self._misfits + 1 if misfit else 0
        self._misses = 0 if match or (usable and not self.local_map) else self._misses + 1

        pose = match.pose if match else self._pose @ (step or self._motion)
        motion = self._pose.inverse() @ pose
        if match and step and match.firmness >= FIRM_POINTS and self._blind_m == 0:
            self._wheels.learn(step, motion)
        self._pose, self._motion = pose, motion if match else Pose2()
        x, y, yaw = self._view_pose.inverse() @ pose
        driven_m, turned = math.hypot(x, y), abs(yaw)
        covariance = self._covariance(match, driven_m, turned, has_wheels=self._wheels.are_heard)

        self._reckoned_m = (
            self._reckoned_m + math.hypot(motion.x, motion.y) if self._misses else 0.0
        )
        lost = self._misses >= LOST_AFTER and not (step and self._in_the_open(scan, cloud))
        if self._reckoned_m > FORGET_M:
            self.local_map = None
        jumped = self._misfits >= TIMEOUT
        if jumped:
            self.local_map, self._misfits, misfit = None, 0, False
            covariance = covariance + UNKNOWN_JUMP
        moved = driven_m > VIEW_EVERY_M or turned > VIEW_EVERY_RAD
        changed = match.fraction < GOOD_FRACTION if match else usable
        is_view = (moved or changed) and not misfit
        if is_view:
            self._blind_m = 0.0 if match and match.firmness else self._blind_m + driven_m
            self._view_pose = pose
            self._add_view(scan, cloud, pose)
        return TrackingResult(
            cloud, pose, covariance, not self._misses, lost, misfit, is_view, jumped
        )

    def _match(
        self, local: LocalMap, scan: Scan, cloud: Cloud, step: Pose2 | None
    ) -> tuple[Match | None, bool]:
        """The scan's match if it has one, and whether it contradicts the local map.

        Start from odometry; failing that from constant velocity, then from anywhere nearby.
        """
        surfels, coasted = local.surfels, self._pose @ self._motion
        guess = self._pose @ step if step else coasted
        conflict = partial(local.conflict, scan, cloud)
        best = surfels.match(cloud, guess, PRIOR)
        if step and best.firmness < FIRM_POINTS:
            best = self._along_corridor(local, cloud, best, guess, self._wheels.tolerance_m(step))

        def better(held: Match, rival: Match) -> Match:
            oddness = min(_apart(rival.pose, guess), _apart(rival.pose, coasted))
            if rival.fraction < held.fraction + 0.05 + 0.3 * oddness:
                return held
            to_beat = conflict(held.pose) if held.fraction > POOR_FRACTION else 1.0
            return rival if conflict(rival.pose) < min(to_beat, rival.fraction / 2) else held

        if _apart(best.pose, coasted) > 0.1:
            best = better(best, surfels.match(cloud, coasted, PRIOR))
        if best.fraction < max(GOOD_FRACTION, 0.8 * self._usual_fraction):
            suspects = [best.pose] if best.fraction > POOR_FRACTION else [guess, coasted]
            if max(map(conflict, suspects)) > max(
                SOME_CONFLICT, 0.7 * best.fraction if step else 0
            ):
                for found in search(cloud, surfels.cloud, self._pose, RECOVERY, 3):
                    best = better(best, surfels.match(cloud, found))
            if best.fraction < POOR_FRACTION:
                return None, conflict(guess) > SOME_CONFLICT
            if conflict(best.pose) > max(MUCH_CONFLICT, best.fraction):
                return None, True
        self._usual_fraction += 0.3 * (best.fraction - self._usual_fraction)
        return best, False

    def _along_corridor(
        self, local: LocalMap, cloud: Cloud, match: Match, guess: Pose2, tolerance_m: float
    ) -> Match:
        """The few points that face along a corridor may be someone walking down it.

        They count only if they were there a view ago too, and roughly agree with the wheels.
        """
        settled = local.settled().match(cloud, guess, PRIOR)
        agrees = settled.pose.distance_m(guess) < tolerance_m
        if agrees and settled.fraction > 0.7 * match.fraction:
            return settled
        return local.surfels.match(cloud, guess, PRIOR, fewest_points=math.inf)

    def _in_the_open(self, scan: Scan, cloud: Cloud) -> bool:
        """Whether the walls are merely out of range, and have not been for long."""
        if self._reckoned_m > RECKONING_M or np.isposinf(scan.ranges).sum() <= len(scan.ranges) / 2:
            return False
        return (
            not self.local_map or self.local_map.conflict(scan, cloud, self._pose) < SOME_CONFLICT
        )

    def _covariance(
        self, match: Match | None, driven_m: float, turned: float, *, has_wheels: bool
    ) -> Floats:
        """What the wheels leave unknown since the last view, less what the match pins down."""
        error = self._wheels.error if has_wheels else 0.5
        # A wrong wheel radius errs the same way all along a bare corridor, so there the deviation
        # grows with the distance, not with its square root.
        along = error**2 * driven_m * (driven_m + 2 * self._blind_m) + 0.01**2
        yaw = (0.02 * driven_m + 0.05 * turned + 0.01) ** 2
        wheels = np.array([[along, 0, 0], [0, along, 0], [0, 0, yaw]])
        if match is None:
            return wheels if has_wheels else wheels + np.eye(3) * (0.1 * self._misses) ** 2
        covariance: Floats = (
            PoseWithCovariance(Pose2(), wheels).narrowed(match.information) + MATCH_FLOOR
        )
        return covariance

    def _add_view(self, scan: Scan, cloud: Cloud, pose: Pose2) -> None:
        if len(cloud) < MIN_POINTS:
            return
        if self.local_map:
            self.local_map.add(scan, cloud, pose)
        else:
            self.local_map = LocalMap(scan, cloud, pose)


def _apart(a: Pose2, b: Pose2) -> float:
    """Metres plus radians."""
    return a.distance_m(b) + abs(math.remainder(a.yaw - b.yaw, math.tau))
