"""Continues SLAM in a saved map, whose cells and frame stay fixed."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.mapfiles import Trajectory
from qualia_core.sensors.scans import Observation
from qualia_core.state.site import Dock
from qualia_runners.localization.local_frame import LocalFrame
from qualia_runners.localization.localizer import NO_GUESSES, Localizer
from qualia_runners.localization.scan_window import PosedScan
from qualia_runners.localization.virtual_scans import (
    add_virtual_keyframes,
    without_virtual_keyframes,
)
from qualia_runners.localization.waking import Guesses, Source
from qualia_runners.mapping.keyframes import GraphDiffer, GraphUpdate
from qualia_runners.mapping.prior_map import PriorMapMapper
from qualia_runners.scan_matching.covariance import PoseWithCovariance
from qualia_runners.scan_matching.icp import Surfels
from qualia_runners.scan_matching.point_cloud import cloud_of
from qualia_runners.scan_matching.scan_odometry import ScanOdometry
from qualia_runners.scan_matching.wheel_odometry import WheelOdometry
from qualia_runners.slam.slam import Estimate, LostReason, Slam
from qualia_runners.tracking.moving_filter import MovingFilter

MIN_CONFIDENT_SCANS = 3
KEEP_ANCHOR_M = 2.0
HANDOVER_COVARIANCE = np.diag([0.02, 0.02, 0.005]) ** 2


class ContinuedSlam(Slam):
    """Runs SLAM only while the pose is certain.

    At the start, and after a possible kidnap, it runs a localizer in the current map instead.
    Both work in a `LocalFrame`, which is also that of the stored graph.
    """

    def __init__(
        self,
        grid: Grid,
        map_from_odom: Pose2 | None = None,
        store: Path | None = None,
        *,
        guesses: Guesses = NO_GUESSES,
        background: bool = False,
        parks: bool = False,
    ) -> None:
        super().__init__(store, background=background, parks=parks)
        self._frame = frame = LocalFrame.of(grid, self._state.poses)
        grid = frame.local_grid(grid)
        if not self._backend.graph:
            add_virtual_keyframes(grid, self._backend.graph)
            self._backend.dead_reckoning.update(Pose2())
            self._set_state(self._save_state())
        self._mapper, self._mapper_differ = PriorMapMapper(grid), GraphDiffer()
        self._last: tuple[Observation, Estimate] | None = None  # None while localizing
        self._confident_scans = 0
        self._guesses = guesses
        self._start_localizing(frame.local_pose(map_from_odom) if map_from_odom else None)
        self._guesses = Guesses(docks=guesses.docks)

    @property
    def source(self) -> Source | None:
        return self._localizer.source

    @property
    def why_lost(self) -> LostReason:
        return self._localizer.why_lost

    def set_initial_pose(self, map_from_base: Pose2) -> None:
        if self._last:
            self._start_localizing(self._last[1].map_from_odom)
        self._localizer.set_initial_pose(self._frame.local_pose(map_from_base))

    def set_docks(self, docks: Sequence[Dock]) -> None:
        self._guesses = Guesses(docks=docks)
        self._localizer.set_docks(self._guesses.shifted(self._frame).docks)

    def take_refusal(self) -> bool:
        return self._localizer.take_refusal()

    def track(self, observation: Observation) -> Estimate:
        if self._last and self._state.drifted:
            self._start_localizing(None)
        elif self._last and self._may_be_kidnapped(self._last[0], observation):
            self._start_localizing(self._last[1].map_from_odom)
        if self._last:
            estimate = replace(super().track(observation), lost=False)
            self._last = observation, estimate
            return self._frame.map_estimate(estimate)
        estimate = self._localizer.track(observation)
        self._confident_scans = self._confident_scans + 1 if self._localizer.is_confident else 0
        if self._confident_scans >= MIN_CONFIDENT_SCANS:
            self._resume_slam(observation, estimate)
        return self._frame.map_estimate(estimate)

    def take_update(self) -> GraphUpdate | None:
        update = super().take_update()
        return self._frame.map_update(without_virtual_keyframes(update)) if update else None

    def positions(self, count: int) -> Floats:
        shifted: Floats = super().positions(count) + np.array([self._frame.x, self._frame.y])
        return shifted

    def finish(self) -> Trajectory:
        return self._frame.map_trajectory(super().finish())

    def close(self) -> None:
        self._localizer.close()
        super().close()

    def _may_be_kidnapped(self, before: Observation, now: Observation) -> bool:
        if self._newest and (self._newest[1].conflicting or self._newest[1].lost):
            return True
        last, cloud = PosedScan(before.scan, cloud_of(before.scan), Pose2()), cloud_of(now.scan)
        step = WheelOdometry(before.odom_from_base).step(now) or Pose2()
        if not PosedScan(now.scan, cloud, step).is_discontinuous(last):
            return False
        step = Surfels(last.points.cloud, Pose2()).match(cloud, step).pose  # odometry may be wrong
        return PosedScan(now.scan, cloud, step).is_discontinuous(last)

    def _start_localizing(self, map_from_odom: Pose2 | None) -> None:
        self._drain()
        if update := self._mapper_differ.update(self._backend.graph.scans, self._state.poses):
            self._mapper.apply(without_virtual_keyframes(update))
        grid, guesses = self._mapper.grid(), self._guesses.shifted(self._frame)
        background = self._worker is not None
        self._localizer = Localizer(grid, map_from_odom, guesses=guesses, background=background)
        self._last, self._confident_scans = None, 0

    def _resume_slam(self, observation: Observation, estimate: Estimate) -> None:
        backend, pose = self._backend, estimate.map_from_base
        # The nearest keyframe may be across a loop that is still open, so prefer the last anchor.
        if backend.map_from_base().pose.distance_m(pose) > KEEP_ANCHOR_M:
            backend.anchor = int(np.hypot(*(backend.graph.poses[:, :2] - pose[:2]).T).argmin())
        anchor_from_base = backend.graph.pose(backend.anchor).inverse() @ pose
        backend.anchor_from_base = PoseWithCovariance(anchor_from_base, HANDOVER_COVARIANCE)
        backend.dead_reckoning.reset()
        self._set_state(self._save_state())
        self._scan_odometry, self._track_from_submitted, self._newest = ScanOdometry(), pose, None
        self._moving_filter = MovingFilter()
        self._scan_odometry.resume([], pose, observation.odom_from_base)
        self._localizer.close()
        self._last = observation, estimate
