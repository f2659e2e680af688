"""Guesses at a lost robot's pose, and whether its scans bear them out.

That a scan fits the map near a guess proves little, since it fits in any room of that shape. What
counts is a coincidence that a carried robot would not repeat: the stored scan seen again from the
same spot, or a dock's shape just where a docked robot has it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.state.site import Dock, MapPose
from qualia_runners.localization.global_search import (
    MIN_SUPPORT,
    SAME_POSE,
    PoseHypothesis,
    local_search,
    pose_distance,
    refine,
)
from qualia_runners.localization.last_pose import LastPose
from qualia_runners.localization.local_frame import LocalFrame
from qualia_runners.localization.reference_map import ReferenceMap
from qualia_runners.localization.scan_window import AggregatedCloud, PosedScan, aggregate
from qualia_runners.scan_matching.correlative import Window
from qualia_runners.scan_matching.icp import Surfels
from qualia_runners.scan_matching.point_cloud import Cloud, cloud_of

GIVEN_WINDOW = Window(1.5, 1.5, 0.8)
LAST_WINDOW = Window(2.0, 2.0, math.pi)  # it may have lost its power on the way
DOCK_WINDOW = Window(1.5, 1.5, math.pi)  # a base may leave its dock before its lidar starts
UNMOVED_M, UNMOVED_RAD = 0.05, 0.04
DOCKED_M, DOCKED_RAD = 0.12, 0.1
MAP_ERROR_M, MAP_ERROR_RAD = 0.2, 0.1
MIN_SEEN_AGAIN, MIN_SEEN_FRACTION = 20, 0.4  # of a scan's points
MAX_CHANGED = 4  # points that one of the two scans sees through
ON_DOCK_M, MIN_DOCK_FRACTION = 0.06, 0.7


class Source(Enum):
    """How a pose was found."""

    GIVEN = "at the initial pose"
    LAST_POSE = "where it last stood"
    DOCK = "on a dock"
    SEARCH = "by searching the map"


@dataclass(frozen=True)
class Guesses:
    given: MapPose | None = None
    """From `--initial-pose`."""
    last: LastPose | None = None
    docks: Sequence[Dock] = ()

    def shifted(self, frame: LocalFrame) -> "Guesses":
        """From the map's frame into a local one."""

        def local(pose: MapPose) -> MapPose:
            return MapPose(x=pose.x - frame.x, y=pose.y - frame.y, yaw=pose.yaw)

        if last := self.last:
            last = last.model_copy(update={"map_from_base": frame.local_pose(last.map_from_base)})
        docks = [dock.model_copy(update={"pose": local(dock.pose)}) for dock in self.docks]
        return Guesses(local(self.given) if self.given else None, last, docks)


@dataclass(frozen=True, eq=False)
class Lead:
    """A guess that the scans bear out."""

    source: Source
    hypothesis: PoseHypothesis
    pose: Pose2
    is_certain: bool = False
    """Otherwise it stands only if no other pose fits clearly better."""
    view: AggregatedCloud | None = None
    """The stored scan, in the base's present frame."""


class Waking:
    """`motion` is always the robot's since its first scan. Poses are in the local frame."""

    def __init__(self, grid: Grid, reference: ReferenceMap, guesses: Guesses) -> None:
        self._has_moved = False
        self._is_same_map = bool(guesses.last and guesses.last.is_in(grid))
        self._reference, guesses = reference, guesses.shifted(LocalFrame.of(grid))
        self._given, self._last, self.docks = guesses.given, guesses.last, guesses.docks

    def drop_given(self) -> bool:
        """Returns whether there was one. Carried along by a drive, it would fit somewhere."""
        given, self._given = self._given, None
        return given is not None

    def on_found(self) -> None:
        """The docks remain, since people often carry a robot to one."""
        self._given = self._last = None

    def on_refuted(self, lead: Lead) -> None:
        """For good, or it would pass as soon as someone stood in front of the difference."""
        self._has_moved |= lead.source is Source.LAST_POSE

    def points(self, scans: Sequence[PosedScan]) -> AggregatedCloud:
        """The scans as one cloud, without any dock that the robot is on: the map may lack that."""
        points = aggregate(scans)
        for dock in self._docks_in_view(scans[-1]):
            on_dock = _is_near(points.cloud[:, :2], np.array(dock.shape))
            if np.count_nonzero(~on_dock) >= MIN_SEEN_AGAIN:
                points = points.select(np.flatnonzero(~on_dock))
        return points

    def lead(
        self, scans: Sequence[PosedScan], motion: Pose2, odometry: Pose2 | None
    ) -> Lead | None:
        """The first guess that the scans bear out. `odometry` is the newest scan's."""
        if not (self._given or self._last or self.docks):
            return None
        points = self.points(scans)
        given, last = (
            self._at_given(points, motion),
            self._at_last(scans[-1], points, motion, odometry),
        )
        if given and not (last and last.hypothesis.fits_better_than(given.hypothesis)):
            return given
        docked = list(self._on_docks(scans[-1], points))
        lead = last or min(docked, key=lambda each: each.hypothesis.score.cost, default=None)
        # Any robot stands on a dock in the same way, so that is no coincidence.
        is_ambiguous = lead and any(
            pose_distance(lead.pose, other.pose) > SAME_POSE
            and not lead.hypothesis.fits_better_than(other.hypothesis)
            for other in docked
        )
        return None if is_ambiguous else lead

    def nearby(self, points: AggregatedCloud, motion: Pose2) -> list[PoseHypothesis]:
        """The poses close to a guess, as of a robot that lost its power while it drove."""
        found = [
            each
            for dock in self.docks
            for each in self._near(dock.base_pose, DOCK_WINDOW, points, motion)
        ]
        if last := self._last:
            near = self._near(last.map_from_base, LAST_WINDOW, points, motion)
            view = Surfels(cloud_of(last.scan), Pose2())
            found += [self._credited(each, points, view, last.map_from_base) for each in near]
        return found

    def _near(
        self, start: Pose2, window: Window, points: AggregatedCloud, motion: Pose2
    ) -> list[PoseHypothesis]:
        return [
            each
            for each in local_search(self._reference, points, start @ motion, window)
            if start.is_near(each.match.pose @ motion.inverse(), window.x_m, window.yaw)
        ]

    def _credited(
        self, found: PoseHypothesis, points: AggregatedCloud, view: Surfels, view_pose: Pose2
    ) -> PoseHypothesis:
        """What the stored scan shows too fits, even if it is furniture that the map lacks."""
        offset = view_pose.between(found.match.pose)
        if not len(view.cloud) or not self._is_same_map:
            return found
        match = view.match(points.cloud, offset, prior=1.0)
        if not match.pose.is_near(offset, UNMOVED_M, UNMOVED_RAD):
            return found
        rest = self._reference.score(
            points.select(np.flatnonzero(~match.inliers)), found.match.pose
        )
        seen = int(np.count_nonzero(match.inliers))
        return replace(found, score=replace(rest, inliers=rest.inliers + seen))

    def _at_given(self, points: AggregatedCloud, motion: Pose2) -> Lead | None:
        if not (given := self._given):
            return None
        start = Pose2(given.x, given.y, given.yaw or 0.0)
        headings = [0.0] if given.yaw is not None else np.arange(4) * math.pi / 2
        found = [
            best
            for yaw in headings
            if (best := near_hint(self._reference, points, start @ Pose2(yaw=yaw) @ motion))
        ]
        if not (best := min(found, key=lambda each: each.score.cost, default=None)):
            return None
        others = (h for h in found if pose_distance(h.match.pose, best.match.pose) > SAME_POSE)
        is_clear = all(map(best.fits_better_than, others))
        return Lead(Source.GIVEN, best, best.match.pose) if is_clear else None

    def _at_last(
        self, scan: PosedScan, points: AggregatedCloud, motion: Pose2, odometry: Pose2 | None
    ) -> Lead | None:
        last = None if self._has_moved else self._last
        if not last or len(cloud := cloud_of(last.scan)) < MIN_SEEN_AGAIN:
            return None
        expected = [motion]
        if odometry and last.odom_from_base:  # the base may have stayed on, and have rolled on
            expected.append(last.odom_from_base.between(odometry))
        for offset in expected:
            match = Surfels(cloud, Pose2()).match(scan.points.cloud, offset)
            is_unmoved = (
                match.pose.is_near(offset, UNMOVED_M, UNMOVED_RAD)
                and match.support >= MIN_SUPPORT
                and match.fitness >= MIN_SEEN_FRACTION
                and np.count_nonzero(match.inliers) >= MIN_SEEN_AGAIN
            )
            if not is_unmoved:
                continue
            pose = last.map_from_base @ match.pose
            here = refine(self._reference, points, pose)
            then = PosedScan(last.scan, cloud, scan.pose @ match.pose.inverse())
            view = aggregate([then]).moved(match.pose.inverse())
            if self._is_same_map:
                changed = then.in_free_space(scan).sum() + scan.in_free_space(then).sum()
                return Lead(Source.LAST_POSE, here, pose, bool(changed <= MAX_CHANGED), view)
            if here.is_plausible() and here.match.pose.is_near(pose, MAP_ERROR_M, MAP_ERROR_RAD):
                return Lead(Source.LAST_POSE, here, here.match.pose, view=view)
        return None

    def _on_docks(self, scan: PosedScan, points: AggregatedCloud) -> Iterator[Lead]:
        for dock in self._docks_in_view(scan):
            pose = dock.base_pose
            here = refine(self._reference, points, pose)
            is_fixed = here.is_plausible() and here.match.support >= MIN_SUPPORT
            if is_fixed and here.match.pose.is_near(pose, DOCKED_M, DOCKED_RAD):
                yield Lead(Source.DOCK, here, here.match.pose)

    def _docks_in_view(self, scan: PosedScan) -> list[Dock]:
        """Those whose shape is where it would be if the robot stood on them."""
        shaped = (dock for dock in self.docks if dock.shape)
        return [
            dock
            for dock in shaped
            if _is_near(np.array(dock.shape), scan.points.cloud[:, :2]).mean() >= MIN_DOCK_FRACTION
        ]


def near_hint(
    reference: ReferenceMap, points: AggregatedCloud, hint: Pose2
) -> PoseHypothesis | None:
    """The best pose near an operator's rough one, if the scans fit there."""
    found = local_search(reference, points, hint, GIVEN_WINDOW)
    best = min(found, key=lambda each: each.score.cost + 5 * pose_distance(each.match.pose, hint))
    return best if best.is_plausible() else None


def _is_near(points: Floats | Cloud, others: Floats | Cloud) -> NDArray[np.bool_]:
    gaps = np.abs((points @ (1, 1j))[:, None] - others @ (1, 1j))
    return np.asarray(gaps.min(axis=1, initial=math.inf) < ON_DOCK_M)
