"""The SLAM back end: selects keyframes, adds loop constraints and optimizes the pose graph."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.sensors.scans import Observation
from qualia_runners.scan_matching.covariance import PoseWithCovariance, position_variance
from qualia_runners.scan_matching.local_map import MAX_KEY_SCANS
from qualia_runners.scan_matching.scan_odometry import UNKNOWN_JUMP, TrackingResult
from qualia_runners.slam.dead_reckoning import DeadReckoning
from qualia_runners.slam.keyframe_selection import KeyframeSelector
from qualia_runners.slam.loop_closure import LOOP_HOPS, LoopCloser, LoopConstraint
from qualia_runners.slam.loop_verification import LoopQuery
from qualia_runners.slam.optimizer import optimize
from qualia_runners.slam.pose_graph import Ids, PoseGraph
from qualia_runners.slam.trajectory import AnchoredTrajectory

MIN_CORRECTION_M = 0.03  # a smaller correction waits for the final optimization
MAX_KEYFRAMES_NEARBY = 7  # within a metre: about two passes
LEVER_M = 5.0
IDLE_M, IDLE_STEPS = 0.2, 10
MAX_PARKED_KEYFRAMES = 50  # in one spot: passing people would add more for ever
RELOCALIZE_FOR = 15  # candidates: after a jump, search the old map this long before mapping again


@dataclass(frozen=True, eq=False)
class KeyframeCandidate:
    """A key scan, or an idle update: a scan taken while the robot is too slow to make key scans."""

    observation: Observation
    tracking: TrackingResult
    motion: PoseWithCovariance
    """Since the previous candidate."""
    query: LoopQuery | None
    steps: list[tuple[int, Pose2]]
    """The stamp and `track` pose of each scan since the previous candidate, this one last."""
    is_parked: bool = False
    """Then it leaves no record, unless it changes the map."""


class SlamBackend:
    """The newest candidate's pose is `anchor_from_base`, relative to the keyframe `anchor`."""

    def __init__(self) -> None:
        self.graph = PoseGraph()
        self.trajectory = AnchoredTrajectory()
        self.anchor = 0
        self.anchor_from_base = PoseWithCovariance.exactly(Pose2())
        self.odom_from_base: Pose2 | None = None
        self.loops_closed = 0
        self.relocalizing_for = 0
        self.dead_reckoning = DeadReckoning(self.graph)
        self._loop_closer = LoopCloser(self.graph)
        self._selector = KeyframeSelector(self.graph)
        self._unchecked_scans, self._parked_keyframes = IDLE_STEPS, 0
        # For each key scan in scan odometry's local map, the keyframe that it became, if any.
        self._local_map: deque[int | None] = deque(maxlen=MAX_KEY_SCANS)

    def map_from_base(self) -> PoseWithCovariance:
        return self.graph.pose_with_covariance(self.anchor) @ self.anchor_from_base

    def add(self, candidate: KeyframeCandidate) -> bool:
        """Returns whether it has left a record."""
        scan, tracking, count = candidate.observation.scan, candidate.tracking, len(self.graph)
        if count == 0:
            self.graph.add_keyframe(scan, tracking.cloud, self.anchor_from_base)
        else:
            # 1. Predict the pose from scan odometry.
            self._predict(candidate)
            # 2. Find loop constraints to keyframes outside the local map.
            loops = self._find_loops(candidate)
            # 3. Add a keyframe and optimize, or else only correct the pose by the constraint.
            if not self.relocalizing_for and self._is_keyframe(candidate, loops):
                self._add_keyframe(candidate, loops)
            elif loops:
                self.anchor, self.anchor_from_base = loops[-1].keyframe, loops[-1].fused
            self.relocalizing_for = 0 if loops else max(self.relocalizing_for - 1, 0)

        # 4. Record the result, and anchor the scans since the last candidate to the graph.
        if len(self.graph) > count:
            self._local_map.append(count)
        elif tracking.is_key_scan:
            self._local_map.append(None)
        self.dead_reckoning.update(self.graph.pose(self.anchor) @ self.anchor_from_base.pose)
        self.odom_from_base = candidate.observation.odom_from_base
        self._unchecked_scans += len(candidate.steps)
        is_keyframe = len(self.graph) > count
        self._parked_keyframes = self._parked_keyframes + is_keyframe if candidate.is_parked else 0
        if candidate.is_parked and not is_keyframe:
            return False
        anchor_from_track = self.anchor_from_base.pose @ tracking.track_from_base.inverse()
        # After a jump, the keyframe from before it does not constrain the trajectory.
        loose = bool(self.anchor_from_base.covariance[2, 2] >= UNKNOWN_JUMP[2, 2])
        self.trajectory.add(candidate.steps, self.anchor, anchor_from_track, loose=loose)
        return True

    def _predict(self, candidate: KeyframeCandidate) -> None:
        self.anchor_from_base @= candidate.motion
        if candidate.tracking.is_key_scan:
            self.dead_reckoning.predict(candidate.motion)
        if candidate.tracking.jumped:
            self._local_map.clear()
            self.relocalizing_for = RELOCALIZE_FOR

    def _find_loops(self, candidate: KeyframeCandidate) -> list[LoopConstraint]:
        tracking, query = candidate.tracking, candidate.query
        if not (query and tracking.matched and (tracking.is_key_scan or self.relocalizing_for)):
            return []
        base = self.anchor, self.anchor_from_base
        loops = self._loop_closer.find_constraints(base, tracking.cloud, query, self._recent())
        for loop in loops:
            self.dead_reckoning.constrain(loop.keyframe, loop.fused.covariance)
        return loops

    def _recent(self) -> Ids:
        return np.array([k for k in self._local_map if k is not None], np.int64)

    def _is_keyframe(self, candidate: KeyframeCandidate, loops: list[LoopConstraint]) -> bool:
        """In a new area, every key scan is a keyframe. Other scans must change the grid."""
        tracking = candidate.tracking
        if candidate.is_parked and self._parked_keyframes >= MAX_PARKED_KEYFRAMES:
            return False
        if loops and self._is_redundant(loops[-1]):
            return self._is_informative(candidate, self._corrected(loops[-1]).pose)
        moved = _shift_m(self.anchor_from_base.pose) > IDLE_M
        if tracking.is_key_scan and len(tracking.cloud) and (loops or moved):
            return True
        pose = self.map_from_base().pose
        return not tracking.conflicting and self._is_informative(candidate, pose)

    def _is_redundant(self, loop: LoopConstraint) -> bool:
        """Whether the graph already predicted the constraint, or has enough keyframes there."""
        if loop.hops > LOOP_HOPS:
            return False
        if loop.predicted:
            return True
        near, _ = self.graph.within(self.graph.pose(loop.keyframe), 1.0, self._recent())
        return len(near) >= MAX_KEYFRAMES_NEARBY

    def _is_informative(self, candidate: KeyframeCandidate, pose: Pose2) -> bool:
        """An idle robot checks only now and then, so that passing people have time to leave."""
        if _shift_m(candidate.motion.pose) < IDLE_M and self._unchecked_scans < IDLE_STEPS:
            return False
        self._unchecked_scans = 0
        return self._selector.is_informative(candidate.observation.scan, pose)

    def _corrected(self, loop: LoopConstraint) -> PoseWithCovariance:
        return self.graph.pose_with_covariance(loop.keyframe) @ loop.fused

    def _add_keyframe(self, candidate: KeyframeCandidate, loops: list[LoopConstraint]) -> None:
        graph, step, tracked = self.graph, self.anchor_from_base, self.map_from_base()
        corrected = self._corrected(loops[-1]) if loops else tracked
        covariance = min(tracked.covariance, corrected.covariance, key=_trace)
        estimate = PoseWithCovariance(corrected.pose, covariance)
        new = graph.add_keyframe(candidate.observation.scan, candidate.tracking.cloud, estimate)
        information = np.linalg.inv(step.covariance)
        graph.add_edge(((self.anchor, new), step.pose, information, step.covariance, 0))
        for loop in loops:
            self._add_loop_edge(new, loop)
        self.anchor, self.anchor_from_base = new, PoseWithCovariance.exactly(Pose2())

        if loops:
            self._optimize_around(new, loops[-1].hops, tracked.pose.between(corrected.pose))
        graph.remove_dynamic_points(new)
        if loops and loops[-1].hops > LOOP_HOPS:
            self.loops_closed += 1
            self._add_backward_constraints(new, loops[-1].keyframe)

    def _add_loop_edge(self, keyframe: int, loop: LoopConstraint) -> None:
        ends = loop.keyframe, keyframe
        self.graph.add_edge((ends, loop.measured, loop.information, loop.fused.covariance, 1))

    def _optimize_around(self, keyframe: int, hops: int, correction: Pose2) -> None:
        """Optimize only the keyframes within `hops` edges, which contain the whole loop."""
        if _shift_m(correction) > MIN_CORRECTION_M:
            free = self.graph.neighbors(keyframe, max(LOOP_HOPS, hops), len(self.graph))
            optimize(self.graph.poses, self.graph.edges, free)

    def _add_backward_constraints(self, new: int, old: int) -> None:
        """Add constraints for the keyframes that revisited the map before the loop was verified."""
        last_constrained = new
        for keyframe in range(new - 1, old, -1):
            if last_constrained - keyframe > LOOP_HOPS:
                break
            first_newer = max(keyframe - 2 * LOOP_HOPS, old + 1)
            if loop := self._loop_closer.find_backward_constraint(keyframe, first_newer):
                self._add_loop_edge(keyframe, loop)
                last_constrained = keyframe
                correction = self.graph.pose(keyframe).between(self._corrected(loop).pose)
                self._optimize_around(keyframe, loop.hops, correction)


def _trace(covariance: Floats) -> float:
    return position_variance(covariance) + float(covariance[2, 2])


def _shift_m(motion: Pose2) -> float:
    """Roughly how far a motion displaces points that are `LEVER_M` away."""
    return abs(motion.x) + abs(motion.y) + LEVER_M * abs(motion.yaw)
