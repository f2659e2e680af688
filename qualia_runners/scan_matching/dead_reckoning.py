"""The part of the pose's covariance that came from driving with nothing to match.

The whole covariance grows without bound in a large building, while the robot tracks well. This part
grows only in the open, and shrinks when a loop closure ties the robot to a better known place.
"""

import math

import numpy as np

from qualia_core.geometry.pose import Floats, Pose2
from qualia_runners.scan_matching.covariance import PoseWithCovariance
from qualia_runners.slam.loop_closure import REACH_M
from qualia_runners.slam.pose_graph import PoseGraph

WIDEST_SIGMA_M = 1.0
BLIND_RAD = 0.007  # odometry alone leaves a step's heading less sure than this
FIRM_M = 0.01  # a match that fixes both directions leaves a step surer than this
MAP_ON_AFTER = 15  # firm views


def _variance_m2(covariance: Floats) -> float:
    return float(covariance[0, 0] + covariance[1, 1])


def _is_blind(step: PoseWithCovariance) -> bool:
    return bool(step.covariance[2, 2] > BLIND_RAD**2)


def _after(covariance: Floats, step: PoseWithCovariance) -> Floats:
    return (
        (PoseWithCovariance(Pose2(), covariance) @ step).covariance
        if _is_blind(step)
        else covariance
    )


class DeadReckoning:
    def __init__(self, graph: PoseGraph) -> None:
        self._graph = graph
        self._covariance: Floats = np.zeros((3, 3))
        self._of_keyframes: list[Floats] = []
        self._firm_views = 0

    @property
    def is_lost(self) -> bool:
        return _variance_m2(self._covariance) > WIDEST_SIGMA_M**2

    def move(self, step: PoseWithCovariance) -> None:
        """From one view to the next."""
        self._covariance = _after(self._covariance, step)
        firm = _variance_m2(step.covariance) < FIRM_M**2
        self._firm_views = 0 if _is_blind(step) else self._firm_views + firm

    def tie(self, keyframe: int, covariance: Floats) -> None:
        """The view has been placed from a keyframe, with this covariance."""
        theirs = self._of_keyframes[keyframe]
        if _variance_m2(theirs + covariance) < _variance_m2(self._covariance):
            self._covariance = theirs

    def settle(self, pose: Pose2) -> None:
        """Call it after each view. Rooms too far off to be taken for known ones are mapped on."""
        if self.is_lost and self._firm_views >= MAP_ON_AFTER:
            reach_m = REACH_M + 3 * math.sqrt(_variance_m2(self._covariance))
            near = self._graph.within(
                pose, reach_m, range(len(self._of_keyframes), len(self._graph))
            )
            if all(self._is_unsure(keyframe) for keyframe in near[0]):
                self.reset()
        self._of_keyframes += [self._covariance] * (len(self._graph) - len(self._of_keyframes))

    def reset(self) -> None:
        self._covariance = np.zeros((3, 3))

    def resume(self, anchor: int, here: PoseWithCovariance) -> None:
        """Work it out again from a stored graph's edges."""
        known = self._of_keyframes = [np.zeros((3, 3))] * len(self._graph)
        for (old, new), pose, _, covariance, is_tie in self._graph.edges:
            if is_tie:
                self._covariance = known[new]
                self.tie(old, covariance)
                known[new] = self._covariance
            else:
                known[new] = _after(known[old], PoseWithCovariance(Pose2(*pose), covariance))
        self._covariance = _after(known[anchor], here)

    def _is_unsure(self, keyframe: int) -> bool:
        return _variance_m2(self._of_keyframes[keyframe]) > _variance_m2(self._covariance) / 4
