"""The mean delay of each step's messages, for drift.

The cause takes each step's least delay. That would hide a starved CPU, which works in bursts.
"""

import numpy as np

from qualia_arena_recorder.audit.signals import Signals
from qualia_arena_recorder.audit.timeline import STEP_S
from qualia_arena_recorder.audit.timing import scans_of_poses
from qualia_core.geometry.pose import Floats


def scan_delays_s(signals: Signals) -> Floats:
    """From a scan's stamp to its arrival, beyond the least."""
    if not (scans := signals.recording.scans):
        return np.full(len(signals.times_ns), np.nan)
    return _means(signals, scans.arrived_s, scans.arrived_s - scans.stamps_s - scans.offsets_s())


def pose_delays_s(signals: Signals) -> Floats:
    """From a scan's arrival to that of its pose, on the steady clock."""
    scans, poses = signals.recording.scans, signals.recording.poses
    if not (scans and poses):
        return np.full(len(signals.times_ns), np.nan)
    own = scans_of_poses(signals.recording)
    return _means(signals, scans.arrived_s[own], poses.logged_s - scans.logged_s[own])


def _means(signals: Signals, times_s: Floats, values: Floats) -> Floats:
    count = len(signals.times_ns)
    steps = np.clip(times_s / STEP_S, 0, count - 1).astype(int)
    with np.errstate(invalid="ignore"):  # NaN for a step with no message
        means: Floats = np.bincount(steps, values, count) / np.bincount(steps, minlength=count)
    return means
