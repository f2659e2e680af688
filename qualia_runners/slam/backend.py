"""The SLAM back end: selects keyframes, adds loop constraints and optimizes the pose graph."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from qualia_core.geometry.pose import Pose2
from qualia_core.sensors.scans import Observation
from qualia_runners.scan_matching.covariance import PoseWithCovariance
from qualia_runners.scan_matching.dead_reckoning import DeadReckoning
from qualia_runners.scan_matching.local_map import MAX_KEY_SCANS
from qualia_runners.scan_matching.scan_odometry import UNKNOWN_JUMP, TrackingResult
from qualia_runners.slam.keyframe_selection import KeyframeSelector
from qualia_runners.slam.loop_closure import LOOP_HOPS, LoopCloser, LoopConstraint
from qualia_runners.slam.loop_verification import LoopQuery
from qualia_runners.slam.optimizer import optimize
from qualia_runners.slam.pose_graph import PoseGraph
from qualia_runners.slam.trajectory import AnchoredTrajectory

MIN_CORRECTION_M = 0.03  # a smaller correction waits for the final optimization
MAX_KEYFRAMES_NEARBY = 7  # within a metre: about two passes
LEVER_M = 5.0
IDLE_M, IDLE_STEPS = 0.2, 10
RELOCALIZE_FOR = 15  # candidates. After a jump, search this long for the old map, then map on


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
        self._checked_at = -IDLE_STEPS
        self._recent: deque[int | None] = deque(maxlen=MAX_KEY_SCANS)  # the local map's keyframes

    def map_from_base(self) -> PoseWithCovariance:
        return self.graph.pose_with_covariance(self.anchor) @ self.anchor_from_base

    def add(self, candidate: KeyframeCandidate) -> None:
        count = len(self.graph)
        if count:
            self._follow(candidate)
        else:
            self.graph.add_keyframe(
                candidate.observation.scan, candidate.tracking.cloud, self.anchor_from_base
            )
        if len(self.graph) > count:
            self._recent.append(count)
        elif candidate.tracking.is_key_scan:
            self._recent.append(None)
        self.dead_reckoning.update(self.graph.pose(self.anchor) @ self.anchor_from_base.pose)
        self.odom_from_base = candidate.observation.odom_from_base
        anchor_from_track = (
            self.anchor_from_base.pose @ candidate.tracking.track_from_base.inverse()
        )
        # After a jump, the keyframe from before it does not constrain the trajectory.
        loose = bool(self.anchor_from_base.covariance[2, 2] >= UNKNOWN_JUMP[2, 2])
        self.trajectory.add(candidate.steps, self.anchor, anchor_from_track, loose=loose)

    def _follow(self, candidate: KeyframeCandidate) -> None:
        tracking = candidate.tracking
        self.anchor_from_base @= candidate.motion
        if tracking.jumped:
            self._recent.clear()
            self.relocalizing_for = RELOCALIZE_FOR
        constraints = []
        recent = [keyframe for keyframe in self._recent if keyframe is not None]
        if candidate.query and tracking.matched and (tracking.is_key_scan or self.relocalizing_for):
            constraints = self._loop_closer.find_constraints(
                self.anchor, self.anchor_from_base, tracking.cloud, candidate.query, recent
            )
        if tracking.is_key_scan:
            self.dead_reckoning.predict(candidate.motion)
        for constraint in constraints:
            self.dead_reckoning.constrain(constraint.keyframe, constraint.fused.covariance)

        if self.relocalizing_for:
            self.relocalizing_for = 0 if constraints else self.relocalizing_for - 1
            if constraints:
                self.anchor, self.anchor_from_base = constraints[-1].keyframe, constraints[-1].fused
        elif constraints and self._is_redundant(constraints[-1], recent):
            constraint = constraints[-1]
            if self._is_informative(
                candidate, self.graph.pose(constraint.keyframe) @ constraint.fused.pose
            ):
                self._add_keyframe(candidate, constraints)
            else:
                self.anchor, self.anchor_from_base = constraint.keyframe, constraint.fused
        elif (
            tracking.is_key_scan
            and len(tracking.cloud)
            and (constraints or _shift_m(self.anchor_from_base.pose) > IDLE_M)
        ):
            self._add_keyframe(candidate, constraints)
        elif not tracking.conflicting and self._is_informative(
            candidate, self.map_from_base().pose
        ):
            self._add_keyframe(candidate, [])

    def _is_redundant(self, constraint: LoopConstraint, recent: list[int]) -> bool:
        """Whether the graph already predicted the constraint, or has enough keyframes there."""
        if constraint.hops > LOOP_HOPS:
            return False
        return (
            constraint.predicted
            or len(self.graph.within(self.graph.pose(constraint.keyframe), 1.0, recent)[0])
            >= MAX_KEYFRAMES_NEARBY
        )

    def _is_informative(self, candidate: KeyframeCandidate, pose: Pose2) -> bool:
        """An idle robot checks only now and then, so that passing people have time to leave."""
        steps = len(self.trajectory.steps.all)
        if _shift_m(candidate.motion.pose) < IDLE_M and steps - self._checked_at < IDLE_STEPS:
            return False
        self._checked_at = steps
        return self._selector.is_informative(candidate.observation.scan, pose)

    def _add_keyframe(
        self, candidate: KeyframeCandidate, constraints: list[LoopConstraint]
    ) -> None:
        graph, anchor_from_base = self.graph, self.anchor_from_base
        tracked = self.map_from_base()
        corrected = (
            graph.pose_with_covariance(constraints[-1].keyframe) @ constraints[-1].fused
            if constraints
            else tracked
        )
        covariance = min(tracked.covariance, corrected.covariance, key=np.trace)
        new = graph.add_keyframe(
            candidate.observation.scan,
            candidate.tracking.cloud,
            PoseWithCovariance(corrected.pose, covariance),
        )
        graph.add_edge(
            (
                (self.anchor, new),
                anchor_from_base.pose,
                np.linalg.inv(anchor_from_base.covariance),
                anchor_from_base.covariance,
                0,
            )
        )
        for constraint in constraints:
            self._add_constraint(new, constraint)
        self.anchor, self.anchor_from_base = new, PoseWithCovariance.exactly(Pose2())

        if constraints and _needs_optimization(tracked.pose, corrected.pose):
            self._optimize_around(new, constraints[-1].hops)
        graph.remove_dynamic_points(new)
        if constraints and constraints[-1].hops > LOOP_HOPS:
            self.loops_closed += 1
            self._add_backward_constraints(new, constraints[-1].keyframe)

    def _add_constraint(self, keyframe: int, constraint: LoopConstraint) -> None:
        ends = constraint.keyframe, keyframe
        self.graph.add_edge(
            (ends, constraint.measured, constraint.information, constraint.fused.covariance, 1)
        )

    def _optimize_around(self, keyframe: int, hops: int) -> None:
        """Optimize only the keyframes within `hops` edges, which contain the whole loop."""
        graph = self.graph
        optimize(
            graph.poses, graph.edges, graph.neighbors(keyframe, max(LOOP_HOPS, hops), len(graph))
        )

    def _add_backward_constraints(self, new: int, old: int) -> None:
        """Add constraints for the keyframes that revisited the map before the loop was verified."""
        graph, last_constrained = self.graph, new
        for keyframe in range(new - 1, old, -1):
            if last_constrained - keyframe > LOOP_HOPS:
                break
            constraint = self._loop_closer.find_backward_constraint(
                keyframe, max(keyframe - 2 * LOOP_HOPS, old + 1)
            )
            if constraint:
                self._add_constraint(keyframe, constraint)
                last_constrained = keyframe
                if _needs_optimization(
                    graph.pose(keyframe), graph.pose(constraint.keyframe) @ constraint.fused.pose
                ):
                    self._optimize_around(keyframe, constraint.hops)


def _shift_m(motion: Pose2) -> float:
    """Roughly how far a motion displaces points that are `LEVER_M` away."""
    return abs(motion.x) + abs(motion.y) + LEVER_M * abs(motion.yaw)


def _needs_optimization(before: Pose2, after: Pose2) -> bool:
    return _shift_m(before.inverse() @ after) > MIN_CORRECTION_M
