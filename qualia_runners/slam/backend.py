"""Builds the pose graph from the tracker's views, keeping only the views that add to it."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from qualia_core.geometry.pose import Pose2
from qualia_core.sensors.scans import Observation
from qualia_runners.scan_matching.covariance import PoseWithCovariance
from qualia_runners.scan_matching.dead_reckoning import DeadReckoning
from qualia_runners.scan_matching.local_map import VIEWS
from qualia_runners.scan_matching.scan_odometry import UNKNOWN_JUMP, TrackingResult
from qualia_runners.slam.keyframe_selection import KeyframeSelector
from qualia_runners.slam.loop_closure import LOOP_HOPS, LoopCloser, LoopConstraint
from qualia_runners.slam.loop_verification import LoopQuery
from qualia_runners.slam.optimizer import optimize
from qualia_runners.slam.pose_graph import PoseGraph
from qualia_runners.slam.trajectory import AnchoredTrajectory

STRAIN_M = 0.03  # a tie that moves the base less than this waits for the last pass
CROWDED = 7  # keyframes within a metre: two passes
LEVER_M = 5.0
LINGERING_M, LINGERING_STEPS = 0.2, 10
ADRIFT_VIEWS = 15  # how long to look for the old map after a jump, before mapping on


@dataclass(frozen=True, eq=False)
class KeyframeCandidate:
    """A scan that joined the local map, or one taken at a glance while the robot lingers."""

    observation: Observation
    fix: TrackingResult
    motion: PoseWithCovariance
    """From the view before."""
    surroundings: LoopQuery | None
    steps: list[tuple[int, Pose2]]
    """The stamp and tracked pose of each scan since the view before, this one last."""


class SlamBackend:
    """The newest view lies at `here`, seen from the keyframe `anchor`."""

    def __init__(self) -> None:
        self.graph = PoseGraph()
        self.trail = AnchoredTrajectory()
        self.anchor = 0
        self.here = PoseWithCovariance.exactly(Pose2())
        self.odom_from_view: Pose2 | None = None
        self.loops_closed = 0
        self.adrift_views = 0
        self.reckoning = DeadReckoning(self.graph)
        self._finder = LoopCloser(self.graph)
        self._novelty = KeyframeSelector(self.graph)
        self._asked_at = -LINGERING_STEPS
        self._recent: deque[int | None] = deque(maxlen=VIEWS)  # what the tracker still holds

    def map_from_view(self) -> PoseWithCovariance:
        return self.graph.uncertain(self.anchor) @ self.here

    def add(self, view: KeyframeCandidate) -> None:
        count = len(self.graph)
        if count:
            self._follow(view)
        else:
            self.graph.add_keyframe(view.observation.scan, view.fix.cloud, self.here)
        if len(self.graph) > count:
            self._recent.append(count)
        elif view.fix.is_view:
            self._recent.append(None)
        self.reckoning.settle(self.graph.pose(self.anchor) @ self.here.pose)
        self.odom_from_view = view.observation.odom_from_base
        anchor_from_track = self.here.pose @ view.fix.track_from_base.inverse()
        # After a jump, the keyframe from before it says nothing of where the robot has been.
        loose = bool(self.here.covariance[2, 2] >= UNKNOWN_JUMP[2, 2])
        self.trail.add(view.steps, self.anchor, anchor_from_track, loose=loose)

    def _follow(self, view: KeyframeCandidate) -> None:
        fix = view.fix
        self.here @= view.motion
        if fix.jumped:
            self._recent.clear()
            self.adrift_views = ADRIFT_VIEWS
        ties = []
        recent = [keyframe for keyframe in self._recent if keyframe is not None]
        if view.surroundings and fix.matched and (fix.is_view or self.adrift_views):
            ties = self._finder.ties(self.anchor, self.here, fix.cloud, view.surroundings, recent)
        if fix.is_view:
            self.reckoning.move(view.motion)
        for tie in ties:
            self.reckoning.tie(tie.keyframe, tie.fused.covariance)

        if self.adrift_views:
            self.adrift_views = 0 if ties else self.adrift_views - 1
            if ties:
                self.anchor, self.here = ties[-1].keyframe, ties[-1].fused
        elif ties and self._adds_nothing(ties[-1], recent):
            tie = ties[-1]
            if self._is_news(view, self.graph.pose(tie.keyframe) @ tie.fused.pose):
                self._add_keyframe(view, ties)
            else:
                self.anchor, self.here = tie.keyframe, tie.fused
        elif fix.is_view and len(fix.cloud) and (ties or _shift_m(self.here.pose) > LINGERING_M):
            self._add_keyframe(view, ties)
        elif not fix.misfit and self._is_news(view, self.map_from_view().pose):
            self._add_keyframe(view, [])

    def _adds_nothing(self, tie: LoopConstraint, recent: list[int]) -> bool:
        """Whether the graph knew the tie already, or has had enough tries at this place."""
        if tie.hops > LOOP_HOPS:
            return False
        return (
            tie.expected
            or len(self.graph.within(self.graph.pose(tie.keyframe), 1.0, recent)[0]) >= CROWDED
        )

    def _is_news(self, view: KeyframeCandidate, pose: Pose2) -> bool:
        """A robot that lingers asks only now and then, to give passers-by time to pass."""
        steps = len(self.trail.steps.all)
        if _shift_m(view.motion.pose) < LINGERING_M and steps - self._asked_at < LINGERING_STEPS:
            return False
        self._asked_at = steps
        return self._novelty.is_informative(view.observation.scan, pose)

    def _add_keyframe(self, view: KeyframeCandidate, ties: list[LoopConstraint]) -> None:
        graph, here = self.graph, self.here
        tracked = self.map_from_view()
        placed = graph.uncertain(ties[-1].keyframe) @ ties[-1].fused if ties else tracked
        surest = min(tracked.covariance, placed.covariance, key=np.trace)
        new = graph.add_keyframe(
            view.observation.scan, view.fix.cloud, PoseWithCovariance(placed.pose, surest)
        )
        graph.add_edge(
            ((self.anchor, new), here.pose, np.linalg.inv(here.covariance), here.covariance, 0)
        )
        for tie in ties:
            self._add_tie(new, tie)
        self.anchor, self.here = new, PoseWithCovariance.exactly(Pose2())

        if ties and _strained(tracked.pose, placed.pose):
            self._relax_around(new, ties[-1].hops)
        graph.sweep(new)
        if ties and ties[-1].hops > LOOP_HOPS:
            self.loops_closed += 1
            self._add_backward_constraints(new, ties[-1].keyframe)

    def _add_tie(self, keyframe: int, tie: LoopConstraint) -> None:
        ends = tie.keyframe, keyframe
        self.graph.add_edge((ends, tie.measured, tie.information, tie.fused.covariance, 1))

    def _relax_around(self, keyframe: int, hops: int) -> None:
        """A loop of this many edges lies within as many of its end. The rest can wait."""
        graph = self.graph
        optimize(graph.poses, graph.edges, graph.around(keyframe, max(LOOP_HOPS, hops), len(graph)))

    def _add_backward_constraints(self, new: int, old: int) -> None:
        """Tie the stretch that was driven over old ground before the loop could be trusted."""
        graph, last_tied = self.graph, new
        for keyframe in range(new - 1, old, -1):
            if last_tied - keyframe > LOOP_HOPS:
                break
            tie = self._finder.tie_across(keyframe, max(keyframe - 2 * LOOP_HOPS, old + 1))
            if tie:
                self._add_tie(keyframe, tie)
                last_tied = keyframe
                if _strained(graph.pose(keyframe), graph.pose(tie.keyframe) @ tie.fused.pose):
                    self._relax_around(keyframe, tie.hops)


def _shift_m(motion: Pose2) -> float:
    """About how far a motion moves the walls around it."""
    return abs(motion.x) + abs(motion.y) + LEVER_M * abs(motion.yaw)


def _strained(before: Pose2, after: Pose2) -> bool:
    return _shift_m(before.inverse() @ after) > STRAIN_M
