"""The pose at every scan, pinned to keyframes so that it follows them when they move."""

import numpy as np

from qualia_core.geometry.pose import Floats, Pose2, wrap
from qualia_core.mapfiles import Trajectory
from qualia_runners.slam.pose_graph import Rows

STEP = np.dtype([("stamp_ns", "<i8"), ("track_from_base", "<f8", 3)])
PIN = np.dtype(
    [("step", "<i8"), ("keyframe", "<i8"), ("keyframe_from_track", "<f8", 3), ("loose", "<i8")]
)


class AnchoredTrajectory:
    """Every scan is a step in the tracker's frame, and every view pins that frame to a keyframe."""

    def __init__(self) -> None:
        self.steps = Rows(STEP)
        self.pins = Rows(PIN)

    def add(
        self, steps: Trajectory, keyframe: int, keyframe_from_track: Pose2, *, loose: bool
    ) -> None:
        """Add steps, and pin the last of them. A loose pin gives way to the next firm one."""
        self.steps.extend(steps)
        self.pins.extend([(len(self.steps.all) - 1, keyframe, keyframe_from_track, loose)])

    def trajectory(self, poses: Floats) -> Trajectory:
        """Each step in the map, shared between the pins before and after it."""
        steps, pins = self.steps.all, self.pins.all
        if not len(steps):
            return []
        map_from_track = _compose(poses[pins["keyframe"]], pins["keyframe_from_track"])
        firm = np.append(np.flatnonzero(pins["loose"] == 0), len(pins) - 1)
        map_from_track = map_from_track[firm[np.searchsorted(firm, np.arange(len(pins)))]]
        place = np.interp(np.arange(len(steps)), pins["step"], np.arange(len(pins)))
        before = _compose(map_from_track[np.floor(place).astype(int)], steps["track_from_base"])
        after = _compose(map_from_track[np.ceil(place).astype(int)], steps["track_from_base"])
        change = after - before
        change[:, 2] = wrap(change[:, 2])
        blended = before + change * (place % 1)[:, None]
        blended[:, 2] = wrap(blended[:, 2])
        return list(
            zip(steps["stamp_ns"].tolist(), map(Pose2._make, blended.tolist()), strict=True)
        )


def _compose(a: Floats, b: Floats) -> Floats:
    cos, sin = np.cos(a[:, 2]), np.sin(a[:, 2])
    turned = cos * b[:, 0] - sin * b[:, 1], sin * b[:, 0] + cos * b[:, 1], b[:, 2]
    return a + np.column_stack(turned)
