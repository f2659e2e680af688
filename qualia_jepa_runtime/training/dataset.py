"""Extracts steps of normal driving from logs, and splits them into training and held-out sets."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import NS_PER_S, Pose2
from qualia_core.sensors.scans import Observation
from qualia_jepa_runtime.model.features import (
    BINS,
    MAX_STEP_NS,
    Array,
    Frame,
    FrameHistory,
    Steps,
    is_driving,
)
from qualia_jepa_runtime.model.scan_match_check import CONSISTENT, verdict_on
from qualia_runners.scan_matching.scan_odometry import ScanOdometry

STRETCH_NS = 5 * NS_PER_S
HELD_OUT_EVERY = 5
MAX_STEPS = 6000  # per log


@dataclass(frozen=True, eq=False)
class Dataset:
    before: Array
    action: Array
    after: Array
    stretch: NDArray[np.int64]
    """The scan's stamp // `STRETCH_NS`, so the split is the same for every file and machine."""
    duration_s: Array

    @classmethod
    def joined(cls, parts: Sequence["Dataset"]) -> "Dataset":
        parts = parts or [extract([])]
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    @property
    def steps(self) -> Steps:
        return Steps(self.before, self.action, self.after)

    @property
    def held_out(self) -> NDArray[np.bool_]:
        return np.equal(self.stretch % HELD_OUT_EVERY, 0)

    @property
    def driving_s(self) -> float:
        return float(self.duration_s.sum())


def extract(observations: Iterable[Observation]) -> Dataset:
    """Steps on which the scan matcher agrees with odometry: slip must not be learned as normal."""
    scan_odometry, history = ScanOdometry(), FrameHistory()
    matched: dict[Frame, Pose2] = {}
    rows: list[tuple[Array, Pose2, Array, int, float]] = []
    stride, found = 1, 0
    for observation in observations:
        frame, tracked = Frame.of(observation), scan_odometry.track(observation)
        if not tracked.matched or tracked.jumped:
            history.clear()
            continue
        matched = {earlier: matched[earlier] for earlier in history}
        matched[frame] = tracked.track_from_base @ Pose2(*observation.scan.origin)
        if (start := history.start_for(frame)) and is_driving(action := start.action_to(frame)):
            stretch = frame.stamp_ns // STRETCH_NS
            verdict = verdict_on(action, matched[start].inverse() @ matched[frame])
            if verdict == CONSISTENT and start.stamp_ns // STRETCH_NS == stretch:
                since_s = min(max(frame.stamp_ns - history[-1].stamp_ns, 0), MAX_STEP_NS) / NS_PER_S
                if found % stride == 0:
                    rows.append((start.features, action, frame.features, stretch, since_s))
                found += 1
            if len(rows) > MAX_STEPS:  # a long log is downsampled evenly
                rows, stride = rows[::2], 2 * stride
        history.append(frame)
    before, actions, after, stretches, durations_s = ([row[i] for row in rows] for i in range(5))
    return Dataset(
        np.array(before, np.float32).reshape(-1, BINS),
        np.array(actions, np.float32).reshape(-1, 3),
        np.array(after, np.float32).reshape(-1, BINS),
        np.array(stretches, np.int64),
        np.array(durations_s, np.float32) * stride,
    )
