"""Signals of when messages came: silences, delays, and the nodes' heartbeats.

The audit reads afterwards, so each step of a silence is given the length of the whole of it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qualia_arena_recorder.audit.missions import Orders
from qualia_arena_recorder.audit.recording import Recording
from qualia_arena_recorder.audit.timeline import (
    BREAK_S,
    STEP_S,
    Mask,
    Stream,
    near,
    per_step,
    runs_of,
    step_of,
    steps,
)
from qualia_core.geometry.pose import Floats

DRIVING_NODES = ("pose", "explore", "drive", "mission_broker", "belief", "obstacles")
SOURCES = ("sim", "player")
MIN_TROUBLE_S = 1.5
MIN_NODE_SILENCE_S, MIN_DELAY_S = 1.5, 0.15


class NodeTrouble(NamedTuple):
    node: str
    start_s: float
    end_s: float
    silent_s: float
    """On the steady clock."""
    has_died: bool


def silence_s(stream: Stream, count: int, is_known: Mask) -> Floats:
    """The gap in the stamps that each step lies in, less the usual period."""
    if len(stream) < 3:
        return np.full(count, np.nan)
    gaps_s, silent_s = np.diff(stream.stamps_s), np.zeros(count)
    period_s, arrived_s = float(np.median(gaps_s)), stream.arrived_s
    gaps_s = np.minimum(gaps_s, np.diff(arrived_s))  # or a clock was set
    for index in np.flatnonzero((gaps_s > period_s + STEP_S) & ~stream.spans_break):
        silent_s[steps(arrived_s[index] + period_s, arrived_s[index + 1])] = (
            gaps_s[index] - period_s
        )
    for index in np.flatnonzero(stream.spans_break):
        span = steps(arrived_s[index], arrived_s[index + 1])
        silent_s[span] = max(np.count_nonzero(is_known[span]) * STEP_S - BREAK_S, 0)
    last = step_of(arrived_s[-1] + period_s)
    silent_s[last:] = max(np.count_nonzero(is_known[last:]) * STEP_S - period_s, 0)
    silent_s[: step_of(arrived_s[0])] = np.nan
    return silent_s


def excess_s(stream: Stream, count: int) -> Floats:
    """How much later than at best its messages came. A wait for a late one counts too."""
    if not stream:
        return np.full(count, np.nan)
    due_s = stream.stamps_s + stream.offsets_s()
    late_s = stream.arrived_s - due_s
    return np.fmax(per_step(stream.arrived_s, late_s, count), per_step(due_s, late_s, count))


def scans_of_poses(recording: Recording) -> NDArray[np.intp]:
    """For each pose, the row of the scan with the nearest stamp."""
    order = np.argsort(recording.scans.stamps_s, kind="stable")
    stamps_s = recording.scans.stamps_s[order] + recording.settings.lidar.stamp_offset_s
    return order.take(np.searchsorted((stamps_s[1:] + stamps_s[:-1]) / 2, recording.poses.stamps_s))


def pose_delays_s(recording: Recording, count: int) -> Floats:
    """From a scan's arrival to that of its pose."""
    if not (recording.scans and recording.poses):
        return np.full(count, np.nan)
    scanned_s = recording.scans.arrived_s[scans_of_poses(recording)]
    return per_step(scanned_s, recording.poses.arrived_s - scanned_s, count)


def confirmed(delay_s: Floats, is_late: Mask) -> Floats:
    """The worst of each stretch of delay that the guard noticed too; or the recorder was behind."""
    worst_s = np.where(is_late, 1.0, 0.0)
    for run in runs_of(near(delay_s > MIN_DELAY_S, 0, STEP_S) | is_late):
        if is_late[run].any():
            worst_s[run] = np.nanmax(delay_s[run], initial=0.5)
    return worst_s


def node_troubles(recording: Recording, orders: Orders, is_known: Mask) -> Iterator[NodeTrouble]:
    """A death counts at any time. A silence counts only if a mission needed the node."""
    end_s = (np.flatnonzero(is_known).max(initial=0) + 1) * STEP_S
    last_logged_s = max((beats.logged_s[-1] for beats in recording.beats.values()), default=0.0)
    for node, beats in recording.beats.items():
        if node in SOURCES:
            continue
        health, times_s = recording.health[node], np.append(beats.arrived_s, end_s)
        silences_s = np.diff(beats.logged_s, append=last_logged_s)
        silences_s[:-1][beats.spans_break] = 0
        pairs = zip(health.times_s[1:], health.values, health.values[1:], strict=False)
        reborn_s = [at_s for at_s, before, after in pairs if before.pid != after.pid]
        deaths = np.maximum(np.searchsorted(times_s, reborn_s) - 1, 0).tolist()
        for index in sorted({*deaths, *np.flatnonzero(silences_s > MIN_NODE_SILENCE_S).tolist()}):
            start_s, until_s = times_s[index] + STEP_S, times_s[index + 1]
            span = steps(start_s, until_s := max(until_s, start_s + MIN_TROUBLE_S))
            if index in deaths or (orders.is_wanted[span] & is_known[span]).any():
                yield NodeTrouble(node, start_s, until_s, silences_s[index], index in deaths)


def request_silence_s(recording: Recording, is_expected: Mask) -> Floats:
    """For how long `explore` asked for nothing, though it had a mission, scans and a pose."""
    count = len(is_expected)
    arrived_s = recording.requests.arrived_s
    is_silent = np.isnan(per_step(arrived_s, arrived_s, count)) & is_expected
    silent_s = np.where(is_expected, 0.0, np.nan)
    for run in runs_of(is_silent):
        silent_s[run] = (run.stop - run.start) * STEP_S
    return silent_s
