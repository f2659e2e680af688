"""The pose at every scan, anchored to keyframes so that optimization corrects it too."""

import numpy as np

from qualia_core.geometry.pose import Floats, Pose2, wrap
from qualia_core.mapfiles import Trajectory
from qualia_runners.slam.pose_graph import GrowableArray

STEP = np.dtype([("stamp_ns", "<i8"), ("track_from_base", "<f8", 3)])
ANCHOR = np.dtype(
    [("step", "<i8"), ("keyframe", "<i8"), ("keyframe_from_track", "<f8", 3), ("loose", "<i8")]
)


class AnchoredTrajectory:
    """Each scan is a step in the `track` frame. Each anchor relates that frame to a keyframe."""

    def __init__(self) -> None:
        self.steps = GrowableArray(STEP)
        self.anchors = GrowableArray(ANCHOR)

    def add(
        self, steps: Trajectory, keyframe: int, keyframe_from_track: Pose2, *, loose: bool
    ) -> None:
        """Add steps, and anchor the last. A loose anchor is replaced by the next fixed one."""
        self.steps.extend(steps)
        self.anchors.extend([(len(self.steps.all) - 1, keyframe, keyframe_from_track, loose)])

    def in_map(self, poses: Floats) -> Trajectory:
        """Each step in the map, interpolated between the anchors before and after it."""
        steps, anchors = self.steps.all, self.anchors.all
        if not len(steps):
            return []
        map_from_track = _compose(poses[anchors["keyframe"]], anchors["keyframe_from_track"])
        fixed = np.append(np.flatnonzero(anchors["loose"] == 0), len(anchors) - 1)
        map_from_track = map_from_track[fixed[np.searchsorted(fixed, np.arange(len(anchors)))]]
        position = np.interp(np.arange(len(steps)), anchors["step"], np.arange(len(anchors)))
        before = _compose(map_from_track[np.floor(position).astype(int)], steps["track_from_base"])
        after = _compose(map_from_track[np.ceil(position).astype(int)], steps["track_from_base"])
        change = after - before
        change[:, 2] = wrap(change[:, 2])
        blended = before + change * (position % 1)[:, None]
        blended[:, 2] = wrap(blended[:, 2])
        stamps_ns = steps["stamp_ns"].tolist()
        return list(zip(stamps_ns, map(Pose2._make, blended.tolist()), strict=True))

    def anchor_positions(self, poses: Floats, first: int, end: int) -> Floats:
        """Where the robot was at each of a range of anchors. NaN for a loose one."""
        anchors = self.anchors.all[first:end]
        map_from_track = _compose(poses[anchors["keyframe"]], anchors["keyframe_from_track"])
        in_map = _compose(map_from_track, self.steps.all["track_from_base"][anchors["step"]])
        return np.where(anchors["loose"][:, None], np.nan, in_map[:, :2])


def _compose(a: Floats, b: Floats) -> Floats:
    cos, sin = np.cos(a[:, 2]), np.sin(a[:, 2])
    turned = cos * b[:, 0] - sin * b[:, 1], sin * b[:, 0] + cos * b[:, 1], b[:, 2]
    return a + np.column_stack(turned)
