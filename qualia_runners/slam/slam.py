"""Graph SLAM: scan odometry is the front end, and the pose graph is the back end.

The front end never waits for the back end or uses its results, so the graph is the same whether the
back end runs inline or on its own thread.
"""

import math
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

import numpy as np

from qualia_core.geometry.pose import NS_PER_S, Floats, Pose2
from qualia_core.mapfiles import Trajectory
from qualia_core.sensors.scans import Observation, Scan
from qualia_runners.mapping.keyframes import GraphDiffer, GraphUpdate
from qualia_runners.scan_matching.covariance import PoseWithCovariance
from qualia_runners.scan_matching.local_map import MAX_KEY_SCANS
from qualia_runners.scan_matching.scan_odometry import ScanOdometry, TrackingResult
from qualia_runners.slam.backend import KeyframeCandidate, SlamBackend
from qualia_runners.slam.final_optimization import refine
from qualia_runners.slam.graph_store import GraphStore
from qualia_runners.slam.loop_verification import LoopQuery
from qualia_runners.tracking.moving_filter import MovingFilter

IDLE_UPDATE_EVERY = 15  # scans, while the robot moves too little to make key scans
IDLE_COVARIANCE = np.eye(3) * 1e-10
PARKED_SCANS, PARKED_M, PARKED_RAD = 60, 0.05, 0.05


class LostReason(Enum):
    NO_MATCH = "scans do not match the map"
    DEAD_RECKONING = "the pose's covariance is too large: drive the robot back to a mapped place"
    # In a saved map:
    SEARCHING = "searching for the robot's pose in the map"
    AMBIGUOUS = "several places match the scans: drive on, or send initialpose"
    NOT_FOUND = "no place matches the scans yet: drive on, or send initialpose"
    KIDNAPPED = "the scans no longer match the map"
    OFF_MAP = "the robot has left the map, or the building has changed"
    UNCERTAIN = "the pose's covariance is too large"
    BETTER_MATCH = "another place matches the scans better"


@dataclass(frozen=True, eq=False)
class Estimate:
    stamp_ns: int
    map_from_base: Pose2
    map_from_odom: Pose2
    """Without odometry, this is `map_from_base`."""
    covariance: Floats
    """Of `map_from_base`'s (x, y, yaw), along the map's axes."""
    lost: bool
    """Scan matching has failed, and the pose is dead reckoning."""
    in_doubt: bool = False
    """The robot may have been carried off, and the next scans will tell."""


@dataclass(frozen=True, eq=False)
class _BackendState:
    """A copy of the back end's state after some candidate, for the tracking thread to read."""

    map_from_base: PoseWithCovariance
    poses: Floats
    relocalizing: bool = False
    drifted: bool = False
    """Dead reckoning has made the covariance too large."""
    anchors: int = 0
    """How many the trajectory had."""


class Slam:
    """If it `parks`, it leaves a standing robot's scans out of the trajectory and the store."""

    def __init__(
        self, store: Path | None = None, *, background: bool = False, parks: bool = False
    ) -> None:
        self._parks, self._rest_pose, self._resting_scans = parks, Pose2(), 0
        self._scan_odometry = ScanOdometry()
        self._moving_filter = MovingFilter()
        self._backend = SlamBackend()
        self._store = GraphStore(store, self._backend) if store else None
        self._worker = ThreadPoolExecutor(1, "slam-backend") if background else None
        self._pending: deque[tuple[KeyframeCandidate, Future[_BackendState]]] = deque()
        self._state = _BackendState(PoseWithCovariance.exactly(Pose2()), np.empty((0, 3)))
        self._differ = GraphDiffer()
        self._delivered: _BackendState | None = None
        self._steps: list[tuple[int, Pose2]] = []
        self._newest: tuple[Observation, TrackingResult] | None = None
        if self._backend.graph:
            self._resume()
        self._map_from_submitted = self._state.map_from_base
        self._track_from_submitted = self._map_from_submitted.pose

    @property
    def loops_closed(self) -> int:
        return self._backend.loops_closed

    @property
    def problem(self) -> str:
        """Why the graph is not being saved, or empty."""
        return self._store.problem if self._store else ""

    @property
    def why_lost(self) -> LostReason:
        drifted = self._state.drifted and not self._state.relocalizing
        return LostReason.DEAD_RECKONING if drifted else LostReason.NO_MATCH

    def track(self, observation: Observation) -> Estimate:
        """Add a scan, and compose the last submitted pose in the map with the motion since then."""
        tracking = self._add(observation)
        motion = self._track_from_submitted.between(tracking.track_from_base)
        covariance = IDLE_COVARIANCE if tracking.is_key_scan else tracking.covariance
        base = self._map_from_submitted @ PoseWithCovariance(motion, covariance)
        map_from_odom = base.pose @ odometry_or_identity(observation).inverse()
        stamp_ns, lost = observation.scan.stamp_ns, self._is_lost(tracking)
        return Estimate(stamp_ns, base.pose, map_from_odom, base.in_parent_axes(), lost)

    def add_all(self, observations: Iterable[Observation]) -> int:
        """As `track`, where the poses can wait for `finish`. Returns how many scans were lost."""
        return sum(self._is_lost(self._add(observation)) for observation in observations)

    def take_update(self) -> GraphUpdate | None:
        """What changed since the last call."""
        self._collect()
        if self._state is self._delivered:
            return None
        self._delivered = self._state
        return self._differ.update(self._backend.graph.scans, self._state.poses)

    def whole_graph(self) -> GraphUpdate:
        """Every keyframe. Later updates follow on from this one."""
        self._differ, self._delivered = GraphDiffer(), None
        return self.take_update() or GraphUpdate(0, (), 0, np.empty((0, 3)))

    @property
    def position_count(self) -> int:
        """It grows whenever `positions` changes, and not while the robot is parked."""
        return self._state.anchors

    def positions(self, count: int) -> Floats:
        """Where the robot was at its newest key scans, as the graph now has it. NaN if unknown."""
        poses, end = self._state.poses, self._state.anchors
        return self._backend.trajectory.anchor_positions(poses, max(end - count, 0), end)

    def finish(self) -> Trajectory:
        """Run the final optimization, and return the pose at every scan, in arrival order."""
        self._drain()
        if self._backend.graph:
            refine(self._backend.graph)
            self._set_state(self._save_state())
        return self._backend.trajectory.in_map(self._backend.graph.poses)

    def close(self) -> None:
        try:
            self._drain()
        finally:
            if self._worker:
                self._worker.shutdown(cancel_futures=True)
            if self._store:
                self._store.close()

    def _is_lost(self, tracking: TrackingResult) -> bool:
        if tracking.lost or self._state.relocalizing or self._state.drifted:
            return True
        return bool(self._pending) and any(each.tracking.jumped for each, _ in self._pending)

    def _add(self, observation: Observation) -> TrackingResult:
        # 1. Take the corrections that the back end has finished.
        self._collect()

        # 2. Front end: scan odometry, without the hits on what is predicted to move.
        whole, observation = observation, self._moving_filter.remove(observation)
        tracking = self._scan_odometry.track(observation)
        self._moving_filter.update(whole, tracking.track_from_base, is_matched=tracking.matched)
        stamp_ns, first = observation.scan.stamp_ns, self._newest is None
        self._steps.append((stamp_ns, tracking.track_from_base))
        self._newest = observation, tracking
        self._resting_scans += 1
        pose = tracking.track_from_base
        if tracking.jumped or not pose.is_near(self._rest_pose, PARKED_M, PARKED_RAD):
            self._rest_pose, self._resting_scans = pose, 0

        # 3. Back end: submit each key scan, or an idle update when there has been none for a while.
        if tracking.is_key_scan or first or len(self._steps) >= IDLE_UPDATE_EVERY:
            is_parked = self._parks and self._resting_scans > PARKED_SCANS
            self._submit(observation, tracking, is_parked=is_parked)
        return tracking

    def _resume(self) -> None:
        backend, graph = self._backend, self._backend.graph
        backend.dead_reckoning.resume(backend.anchor, backend.anchor_from_base)
        self._state = self._save_state()
        nearest_last = graph.neighbors(backend.anchor, MAX_KEY_SCANS, MAX_KEY_SCANS)[::-1]
        scans = [(graph.scans[k], graph.clouds[k], graph.pose(k)) for k in nearest_last]
        self._scan_odometry.resume(scans, self._state.map_from_base.pose, backend.odom_from_base)

    def _submit(
        self, observation: Observation, tracking: TrackingResult, *, is_parked: bool = False
    ) -> None:
        pose, local = tracking.track_from_base, self._scan_odometry.local_map
        # An idle update adds no covariance: the next key scan's covers the whole motion.
        covariance = tracking.covariance if tracking.is_key_scan else IDLE_COVARIANCE
        motion = PoseWithCovariance(self._track_from_submitted.between(pose), covariance)
        query = LoopQuery(local.surfels.cloud, tuple(local.free_spaces), pose) if local else None
        candidate = KeyframeCandidate(observation, tracking, motion, query, self._steps, is_parked)
        self._track_from_submitted, self._steps = pose, []
        if self._worker:
            self._pending.append((candidate, self._worker.submit(self._run_backend, candidate)))
            self._map_from_submitted @= motion
        else:
            self._set_state(self._run_backend(candidate))

    def _run_backend(self, candidate: KeyframeCandidate) -> _BackendState:
        return self._save_state() if self._backend.add(candidate) else self._copy_state()

    def _save_state(self) -> _BackendState:
        if self._store:  # before it is published, so that `map` is never ahead of the file
            self._store.save()
        return self._copy_state()

    def _copy_state(self) -> _BackendState:
        backend = self._backend
        relocalizing, drifted = backend.relocalizing_for > 0, backend.dead_reckoning.is_lost
        poses, anchors = backend.graph.poses.copy(), len(backend.trajectory.anchors.all)
        return _BackendState(backend.map_from_base(), poses, relocalizing, drifted, anchors)

    def _collect(self) -> None:
        """Take what the worker has finished, without waiting for the rest."""
        state = None
        while self._pending and self._pending[0][1].done():
            state = self._pending.popleft()[1].result()
        if state:
            self._set_state(state)

    def _set_state(self, state: _BackendState) -> None:
        self._state, self._map_from_submitted = state, state.map_from_base
        for candidate, _ in self._pending:
            self._map_from_submitted @= candidate.motion

    def _drain(self) -> None:
        if self._steps and self._newest:
            self._submit(*self._newest)
        while self._pending:
            self._set_state(self._pending.popleft()[1].result())


def odometry_or_identity(observation: Observation) -> Pose2:
    pose = observation.odom_from_base
    return pose if pose is not None and math.isfinite(sum(pose)) else Pose2()


def warm_up() -> None:
    """Compile or load every kernel, so that no scan waits for it."""
    slam = Slam()
    bearings = np.linspace(-3, 3, 90)
    room = 2 / np.maximum(np.abs(np.cos(bearings)), np.abs(np.sin(bearings)))
    # Turning on the spot makes loop constraints, and a room that shrinks starts a search.
    for turn, size in enumerate([1.0] * (MAX_KEY_SCANS + 2) + [0.5]):
        scan = Scan(turn * NS_PER_S // 10, (0.0, 0.0), bearings - 0.4 * turn, room * size, 1.0)
        slam.track(Observation(scan, Pose2(yaw=0.4 * turn)))
    slam.finish()
