"""Goes on mapping in a map that was made before, whose cells and frame stay where they are."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import Pose2
from qualia_core.sensors.scans import Observation
from qualia_runners.localization.localizer import Localizer
from qualia_runners.localization.scan_window import PosedScan
from qualia_runners.localization.virtual_scans import (
    add_virtual_keyframes,
    without_virtual_keyframes,
)
from qualia_runners.mapping.keyframes import GraphDiffer, GraphUpdate
from qualia_runners.mapping.prior_map import PriorMapMapper
from qualia_runners.scan_matching.covariance import PoseWithCovariance
from qualia_runners.scan_matching.icp import Surfels
from qualia_runners.scan_matching.point_cloud import cloud_of
from qualia_runners.scan_matching.scan_odometry import ScanOdometry
from qualia_runners.scan_matching.wheel_odometry import WheelOdometry
from qualia_runners.slam.slam import Estimate, Slam

SURE_SCANS = 3
SAME_SPOT_M = 2.0
HANDOVER_DOUBT = np.diag([0.02, 0.02, 0.005]) ** 2


class ContinuedSlam(Slam):
    """SLAM has the scans only while there is no doubt where they belong.

    At the start, and after any upset, a localiser has them instead, in the map as it then stands.
    """

    def __init__(
        self,
        grid: Grid,
        map_from_odom: Pose2 | None = None,
        store: Path | None = None,
        *,
        background: bool = False,
    ) -> None:
        super().__init__(store, background=background)
        if not self._survey.graph:
            add_virtual_keyframes(grid, self._survey.graph)
            self._survey.reckoning.settle(Pose2())
            self._take(self._saved_progress())
        self._overlay, self._overlay_courier = PriorMapMapper(grid), GraphDiffer()
        self._last: tuple[Observation, Estimate] | None = None
        self._sure_scans = 0
        self._localise(map_from_odom)

    @property
    def why_lost(self) -> str:
        return self._localiser.why_lost

    def set_initial_pose(self, map_from_base: Pose2) -> None:
        if self._last:
            self._localise(self._last[1].map_from_odom)
        self._localiser.set_initial_pose(map_from_base)

    def take_refusal(self) -> bool:
        return self._localiser.take_refusal()

    def track(self, observation: Observation) -> Estimate:
        if self._last and self._progress.unsure:
            self._localise(None)
        elif self._last and self._is_upset(self._last[0], observation):
            self._localise(self._last[1].map_from_odom)
        if self._last:
            estimate = replace(super().track(observation), lost=False)
            self._last = observation, estimate
            return estimate
        estimate = self._localiser.track(observation)
        self._sure_scans = self._sure_scans + 1 if self._localiser.is_sure else 0
        if self._sure_scans >= SURE_SCANS:
            self._map_on(observation, estimate)
        return estimate

    def take_update(self) -> GraphUpdate | None:
        update = super().take_update()
        return without_virtual_keyframes(update) if update else None

    def close(self) -> None:
        self._localiser.close()
        super().close()

    def _is_upset(self, before: Observation, now: Observation) -> bool:
        if self._newest and (self._newest[1].misfit or self._newest[1].lost):
            return True
        last, cloud = PosedScan(before.scan, cloud_of(before.scan), Pose2()), cloud_of(now.scan)
        step = WheelOdometry(before.odom_from_base).step(now) or Pose2()
        if not PosedScan(now.scan, cloud, step).breaks_with(last):
            return False
        step = Surfels(last.seen.cloud, Pose2()).match(cloud, step).pose  # it may be the wheels
        return PosedScan(now.scan, cloud, step).breaks_with(last)

    def _localise(self, map_from_odom: Pose2 | None) -> None:
        self._drain()
        if update := self._overlay_courier.update(self._survey.graph.scans, self._progress.poses):
            self._overlay.apply(without_virtual_keyframes(update))
        grid = self._overlay.grid()
        self._localiser = Localizer(grid, map_from_odom, background=self._worker is not None)
        self._last, self._sure_scans = None, 0

    def _map_on(self, observation: Observation, estimate: Estimate) -> None:
        survey, pose = self._survey, estimate.map_from_base
        # The nearest keyframe may lie across a loop that is still open, so prefer the last.
        if survey.map_from_view().pose.distance_m(pose) > SAME_SPOT_M:
            survey.anchor = int(np.hypot(*(survey.graph.poses[:, :2] - pose[:2]).T).argmin())
        survey.here = PoseWithCovariance(
            survey.graph.pose(survey.anchor).inverse() @ pose, HANDOVER_DOUBT
        )
        survey.reckoning.reset()
        self._take(self._saved_progress())
        self._tracker, self._track_from_view, self._newest = ScanOdometry(), pose, None
        self._tracker.resume([], pose, observation.odom_from_base)
        self._localiser.close()
        self._last = observation, estimate
