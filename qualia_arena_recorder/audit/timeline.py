"""The audit's time: the robot's own clock, in steps, with what is not on record cut short.

Under simulated time that clock is the messages' stamps, so a slow simulation looks like any other.
"""

import math
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from qualia_arena_recorder.sealed import Record
from qualia_core.geometry.pose import NS_PER_S, Floats

STEP_S = 0.25
EVENT_S = 2.0  # how long an event shows, after the evidence has ended too
MAX_QUIET_S = 3.0  # with no message at all; every node has a heartbeat each second
BREAK_S = 3.0  # the clock's time for a break of any length
MAX_STEP_BACK_S, MAX_LEAP_S = 30.0, 2.0
Mask = NDArray[np.bool_]
Value = TypeVar("Value")


class Break(NamedTuple):
    start_s: float
    is_explained: bool
    """By a gap in the segments, or by thinning. Otherwise the recorder was not recording."""


class Clock:
    def __init__(self) -> None:
        self.is_simulated = False
        self.now_s = 0.0
        self.breaks: list[Break] = []
        self.times_ns = array("q")
        """The log time of each step."""
        self._log_ns = self._stamp_ns = 0

    def interrupt(self, *, is_explained: bool) -> None:
        if self._log_ns:
            self.breaks.append(Break(self.now_s, is_explained))
            self._advance(BREAK_S, self._log_ns)
        self._log_ns = self._stamp_ns = 0

    def on_message(self, log_ns: int) -> None:
        if log_ns - self._log_ns > MAX_QUIET_S * NS_PER_S:
            self.interrupt(is_explained=False)
        if not self._log_ns:
            self._advance(0.0, log_ns)
        elif not self.is_simulated and log_ns > self._log_ns:
            self._advance((log_ns - self._log_ns) / NS_PER_S, log_ns)
        self._log_ns = max(self._log_ns, log_ns)

    def on_stamp(self, stamp_ns: int) -> None:
        """Of a message from the robot or the guard."""
        if self.is_simulated:
            elapsed_s = (stamp_ns - self._stamp_ns) / NS_PER_S
            if elapsed_s > 0 and self._stamp_ns:
                self._advance(min(elapsed_s, MAX_STEP_BACK_S), self._log_ns)
            if not -MAX_STEP_BACK_S < elapsed_s <= 0:
                self._stamp_ns = stamp_ns

    def pad(self, duration_s: float) -> None:
        """Add steps at the end, so that the last events have some."""
        self._advance(duration_s, self._log_ns or self.times_ns[-1])

    def _advance(self, duration_s: float, log_ns: int) -> None:
        self.now_s += duration_s
        while len(self.times_ns) * STEP_S <= self.now_s:
            self.times_ns.append(log_ns)


class Stream:
    """The arrivals of a stamped topic, with some numbers from each message."""

    def __init__(self, width: int = 0) -> None:
        self._rows, self._width = array("d"), 4 + width

    def __len__(self) -> int:
        return len(self._rows) // self._width

    def add(self, clock: Clock, log_ns: int, stamp_ns: int, *values: float) -> None:
        log_s = (log_ns - clock.times_ns[0]) / NS_PER_S
        self._rows.extend((clock.now_s, log_s, stamp_ns / NS_PER_S, len(clock.breaks), *values))

    @property
    def _table(self) -> Floats:
        return np.frombuffer(self._rows).reshape(-1, self._width)

    @property
    def arrived_s(self) -> Floats:
        return self._table[:, 0]

    @property
    def logged_s(self) -> Floats:
        return self._table[:, 1]

    @property
    def stamps_s(self) -> Floats:
        return self._table[:, 2]

    @property
    def values(self) -> Floats:
        return self._table[:, 4:]

    @property
    def spans_break(self) -> Mask:
        """For each interval between two messages."""
        spans: Mask = np.diff(self._table[:, 3]) > 0
        return spans

    def offsets_s(self) -> Floats:
        """From each stamp to the audit's clock: the least delay since either clock last jumped."""
        stamps_s, arrived_s = self.stamps_s, self.arrived_s
        steps_s = np.diff(stamps_s)
        jumps = self.spans_break | (steps_s < -0.1) | (steps_s > np.diff(arrived_s) + MAX_LEAP_S)
        starts = np.flatnonzero(np.r_[True, jumps][: len(self)])
        least_s = np.minimum.reduceat(arrived_s - stamps_s, starts)
        return np.repeat(least_s, np.diff(starts, append=len(self)))


class History(Generic[Value]):
    """A value that holds until it changes."""

    def __init__(self) -> None:
        self.times_s: list[float] = []
        self.values: list[Value] = []
        self.records: list[Record] = []

    def add(self, at_s: float, value: Value, record: Record) -> None:
        self.times_s.append(at_s)
        self.values.append(value)
        self.records.append(record._replace(data=b""))

    def set(self, at_s: float, value: Value, record: Record) -> None:
        """Add it unless it is the present value."""
        if not self.values or self.values[-1] != value:
            self.add(at_s, value, record)

    def index_at(self, at_s: float) -> int:
        """-1 before the first."""
        return bisect_right(self.times_s, at_s) - 1

    def at(self, at_s: float) -> Value | None:
        return self.values[index] if (index := self.index_at(at_s)) >= 0 else None

    def spans(self) -> Iterator[tuple[slice, Value]]:
        """The steps in which each value held. Even the briefest has one."""
        for start_s, end_s, value in zip(
            self.times_s, [*self.times_s[1:], math.inf], self.values, strict=False
        ):
            yield steps(start_s, end_s), value


def step_of(at_s: float) -> int:
    return max(int(at_s / STEP_S), 0)


def steps(start_s: float, end_s: float) -> slice:
    first = step_of(start_s)
    return slice(first, None if end_s == math.inf else max(step_of(end_s), first + 1))


def runs_of(mask: Mask) -> list[slice]:
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return [slice(*pair) for pair in zip(edges[::2], edges[1::2], strict=True)]


def windows(values: Floats, before: int, after: int) -> Floats:
    """For each step, a row of the values round it. The ends are repeated."""
    padded = np.pad(values, (before, after), "edge")
    return np.lib.stride_tricks.sliding_window_view(padded, before + after + 1)


def near(mask: Mask, before_s: float, after_s: float) -> Mask:
    """Also the steps up to this long before and after those that are set."""
    reach = round(after_s / STEP_S), round(before_s / STEP_S)
    return np.asarray(windows(mask.astype(float), *reach).any(axis=1))


def per_step(times_s: Floats, values: Floats, count: int) -> Floats:
    """The least of the values in each step; NaN if it has none."""
    least = np.full(count, np.nan)
    np.fmin.at(least, np.clip(times_s / STEP_S, 0, count - 1).astype(int), values)
    return least
