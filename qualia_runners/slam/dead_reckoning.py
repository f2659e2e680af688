"""The part of the pose's covariance that came from driving with no scan match.

The full covariance grows without bound in a large building, even while tracking is good. This part
grows only in open space, and shrinks when a loop closure links to a better known keyframe.
"""

import math

import numpy as np

from qualia_core.geometry.pose import Floats, Pose2
from qualia_runners.scan_matching.covariance import PoseWithCovariance, position_variance
from qualia_runners.slam.loop_closure import OVERLAP_M
from qualia_runners.slam.pose_graph import PoseGraph

MAX_SIGMA_M = 1.0
UNMATCHED_RAD = 0.007  # a step on odometry alone has a larger yaw sigma than this
WELL_MATCHED_M = 0.01  # a step matched in both directions has a smaller sigma than this
RESET_AFTER = 15  # well-matched key scans


def _is_unmatched(step: PoseWithCovariance) -> bool:
    return bool(step.covariance[2, 2] > UNMATCHED_RAD**2)


def _propagate(covariance: Floats, step: PoseWithCovariance) -> Floats:
    if not _is_unmatched(step):
        return covariance
    return (PoseWithCovariance(Pose2(), covariance) @ step).covariance


class DeadReckoning:
    def __init__(self, graph: PoseGraph) -> None:
        self._graph = graph
        self._covariance: Floats = np.zeros((3, 3))
        self._of_keyframes: list[Floats] = []
        self._well_matched = 0

    @property
    def is_lost(self) -> bool:
        return position_variance(self._covariance) > MAX_SIGMA_M**2

    def predict(self, step: PoseWithCovariance) -> None:
        """Propagate from one key scan to the next."""
        self._covariance = _propagate(self._covariance, step)
        well_matched = position_variance(step.covariance) < WELL_MATCHED_M**2
        self._well_matched = 0 if _is_unmatched(step) else self._well_matched + well_matched

    def constrain(self, keyframe: int, covariance: Floats) -> None:
        """Apply a loop constraint to `keyframe` that has this covariance."""
        of_keyframe = self._of_keyframes[keyframe]
        if position_variance(of_keyframe + covariance) < position_variance(self._covariance):
            self._covariance = of_keyframe

    def update(self, pose: Pose2) -> None:
        """Call after each candidate. Resets in new rooms that cannot overlap better known ones."""
        if self.is_lost and self._well_matched >= RESET_AFTER:
            variance = position_variance(self._covariance)
            new = range(len(self._of_keyframes), len(self._graph))
            near, _ = self._graph.within(pose, OVERLAP_M + 3 * math.sqrt(variance), without=new)
            if all(position_variance(self._of_keyframes[k]) > variance / 4 for k in near):
                self.reset()
        self._of_keyframes += [self._covariance] * (len(self._graph) - len(self._of_keyframes))

    def reset(self) -> None:
        self._covariance = np.zeros((3, 3))

    def resume(self, anchor: int, anchor_from_base: PoseWithCovariance) -> None:
        """Recompute the covariances from a stored graph's edges."""
        known = self._of_keyframes = [np.zeros((3, 3))] * len(self._graph)
        for (old, new), pose, _, covariance, is_constraint in self._graph.edges:
            if is_constraint:
                self._covariance = known[new]
                self.constrain(old, covariance)
                known[new] = self._covariance
            else:
                known[new] = _propagate(known[old], PoseWithCovariance(Pose2(*pose), covariance))
        self._covariance = _propagate(known[anchor], anchor_from_base)
