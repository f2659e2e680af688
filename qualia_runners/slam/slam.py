"""Simultaneous localisation and mapping: a tracker for each scan, and a survey behind it.

The tracker never waits for the survey or hears from it, so the graph comes out the same whether
the survey runs in line or on a thread of its own.
"""

import math
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.mapfiles import Trajectory
from qualia_core.sensors.scans import Observation, Scan
from qualia_runners.mapping.keyframes import GraphDiffer, GraphUpdate
from qualia_runners.scan_matching.covariance import PoseWithCovariance
from qualia_runners.scan_matching.local_map import VIEWS
from qualia_runners.scan_matching.scan_odometry import ScanOdometry, TrackingResult
from qualia_runners.slam.backend import KeyframeCandidate, SlamBackend
from qualia_runners.slam.final_optimization import refine
from qualia_runners.slam.graph_store import GraphStore
from qualia_runners.slam.loop_verification import LoopQuery

GLANCE_EVERY = 15  # scans, when the robot lingers and so makes no views
GLANCE_COVARIANCE = np.eye(3) * 1e-10


@dataclass(frozen=True, eq=False)
class Estimate:
    stamp_ns: int
    map_from_base: Pose2
    map_from_odom: Pose2
    """Without odometry, this is `map_from_base`."""
    covariance: Floats
    """Of `map_from_base`'s (x, y, yaw), along the map's axes."""
    lost: bool
    """The scans should say where the robot is, and do not. The pose is dead reckoning."""


@dataclass(frozen=True, eq=False)
class _Progress:
    """The survey after some view, as the tracking thread may read it."""

    map_from_view: PoseWithCovariance
    poses: Floats
    adrift: bool = False
    unsure: bool = False
    """Dead reckoning has left the covariance too large."""


class Slam:
    def __init__(self, store: Path | None = None, *, background: bool = False) -> None:
        self._tracker = ScanOdometry()
        self._survey = SlamBackend()
        self._store = GraphStore(store, self._survey) if store else None
        self._worker = ThreadPoolExecutor(1, "survey") if background else None
        self._pending: deque[tuple[KeyframeCandidate, Future[_Progress]]] = deque()
        self._progress = _Progress(PoseWithCovariance.exactly(Pose2()), np.empty((0, 3)))
        self._courier = GraphDiffer()
        self._delivered: _Progress | None = None
        self._steps: list[tuple[int, Pose2]] = []
        self._newest: tuple[Observation, TrackingResult] | None = None
        if self._survey.graph:
            self._resume()
        self._map_from_view = self._progress.map_from_view
        self._track_from_view = self._map_from_view.pose

    @property
    def loops_closed(self) -> int:
        return self._survey.loops_closed

    @property
    def problem(self) -> str:
        """Why the graph is not being saved, or empty."""
        return self._store.problem if self._store else ""

    @property
    def why_lost(self) -> str:
        if self._progress.unsure and not self._progress.adrift:
            return "the pose's covariance is too large: drive the robot back to a mapped place"
        return "scans do not match the map"

    def track(self, observation: Observation) -> Estimate:
        self._collect()
        fix = self._tracker.track(observation)
        stamp_ns, first = observation.scan.stamp_ns, self._newest is None
        self._steps.append((stamp_ns, fix.track_from_base))
        self._newest = observation, fix
        if fix.is_view or first or len(self._steps) >= GLANCE_EVERY:
            self._hand_over(observation, fix)

        since_view = self._track_from_view.inverse() @ fix.track_from_base
        doubt = GLANCE_COVARIANCE if fix.is_view else fix.covariance
        base = self._map_from_view @ PoseWithCovariance(since_view, doubt)
        odom_from_base = observation.odom_from_base
        if odom_from_base is None or not math.isfinite(sum(odom_from_base)):
            odom_from_base = Pose2()
        adrift = self._progress.adrift or any(view.fix.jumped for view, _ in self._pending)
        lost = adrift or fix.lost or self._progress.unsure
        map_from_odom = base.pose @ odom_from_base.inverse()
        return Estimate(stamp_ns, base.pose, map_from_odom, base.in_parent_axes(), lost)

    def take_update(self) -> GraphUpdate | None:
        """What changed since the last call."""
        self._collect()
        if self._progress is self._delivered:
            return None
        self._delivered = self._progress
        return self._courier.update(self._survey.graph.scans, self._progress.poses)

    def whole_graph(self) -> GraphUpdate:
        """Every keyframe. Later updates follow on from this one."""
        self._courier, self._delivered = GraphDiffer(), None
        return self.take_update() or GraphUpdate(0, (), 0, np.empty((0, 3)))

    def finish(self) -> Trajectory:
        """Make the last pass, and return the base's pose at every scan, in arrival order."""
        self._drain()
        if self._survey.graph:
            refine(self._survey.graph)
            self._take(self._saved_progress())
        return self._survey.trail.trajectory(self._survey.graph.poses)

    def close(self) -> None:
        try:
            self._drain()
        finally:
            if self._worker:
                self._worker.shutdown(cancel_futures=True)
            if self._store:
                self._store.close()

    def _resume(self) -> None:
        survey, graph = self._survey, self._survey.graph
        survey.reckoning.resume(survey.anchor, survey.here)
        self._progress = self._saved_progress()
        nearest_last = graph.around(survey.anchor, VIEWS, VIEWS)[::-1]
        views = [(graph.scans[k], graph.clouds[k], graph.pose(k)) for k in nearest_last]
        self._tracker.resume(views, self._progress.map_from_view.pose, survey.odom_from_view)

    def _hand_over(self, observation: Observation, fix: TrackingResult) -> None:
        pose, local = fix.track_from_base, self._tracker.local_map
        # A glance adds no doubt: the next view's covariance covers the way from the last one.
        doubt = fix.covariance if fix.is_view else GLANCE_COVARIANCE
        motion = PoseWithCovariance(self._track_from_view.inverse() @ pose, doubt)
        around = LoopQuery(local.surfels.cloud, tuple(local.sights), pose) if local else None
        view = KeyframeCandidate(observation, fix, motion, around, self._steps)
        self._track_from_view, self._steps = pose, []
        if self._worker:
            self._pending.append((view, self._worker.submit(self._surveyed, view)))
            self._map_from_view @= motion
        else:
            self._take(self._surveyed(view))

    def _surveyed(self, view: KeyframeCandidate) -> _Progress:
        self._survey.add(view)
        return self._saved_progress()

    def _saved_progress(self) -> _Progress:
        survey = self._survey
        if self._store:  # before anyone hears of it, so that `map` is never ahead of the file
            self._store.save()
        poses, adrift = survey.graph.poses.copy(), survey.adrift_views > 0
        return _Progress(survey.map_from_view(), poses, adrift, survey.reckoning.is_lost)

    def _collect(self) -> None:
        """Take what the worker has finished, without waiting for the rest."""
        progress = None
        while self._pending and self._pending[0][1].done():
            progress = self._pending.popleft()[1].result()
        if progress:
            self._take(progress)

    def _take(self, progress: _Progress) -> None:
        self._progress, self._map_from_view = progress, progress.map_from_view
        for view, _ in self._pending:
            self._map_from_view @= view.motion

    def _drain(self) -> None:
        if self._steps and self._newest:
            self._hand_over(*self._newest)
        while self._pending:
            self._take(self._pending.popleft()[1].result())


def warm_up() -> None:
    """Compile or load every kernel, so that no scan waits for it."""
    slam = Slam()
    bearings = np.linspace(-3, 3, 90)
    room = 2 / np.maximum(np.abs(np.cos(bearings)), np.abs(np.sin(bearings)))
    # Turning on the spot ties views to old keyframes, and a room that shrinks starts a search.
    for turn, size in enumerate([1.0] * (VIEWS + 2) + [0.5]):
        scan = Scan(0, (0.0, 0.0), bearings - 0.4 * turn, room * size, 1.0)
        slam.track(Observation(scan, Pose2(yaw=0.4 * turn)))
    slam.finish()
