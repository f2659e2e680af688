"""The signals that show decay, and their samples: the means of a few seconds of driving.

None of them may depend on the building, the route or the crowd. So each is taken only while the
robot drives, and is compared only with driving under the same conditions.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, FiniteFloat

from qualia_arena_recorder.audit import delays
from qualia_arena_recorder.audit.claims import Stage
from qualia_arena_recorder.audit.lidar_wear import PERIOD_S
from qualia_arena_recorder.audit.origins import Origin
from qualia_arena_recorder.audit.signals import Signals
from qualia_arena_recorder.audit.timeline import STEP_S
from qualia_arena_recorder.segment_index import SealedSegment
from qualia_core.geometry.pose import Floats

SAMPLE_S = 5.0
MIN_SPEED_MPS = 0.08
MAX_CURVATURE = 0.6  # rad/m. In a bend, a skid-steered base always turns less than its wheels say
_SCALES = {"%": 100, "ms": 1000, "°/m": math.degrees(1)}
_FORMATS = {"%": "{:.1f}%", "ms": "{:.0f} ms", "°/m": "{:+.1f}°/m"}


@dataclass(frozen=True)
class Indicator:
    signal: str
    stage: Stage
    title: str
    unit: str
    tolerance: float
    """Healthy robots differ by less, from floor to floor and from day to day."""
    advice: str
    ideal: float = 0.0
    relative_tolerance: float = 0.0
    """As a fraction of the reference's mean, where that is more."""
    depends_on_mapping: bool = False
    needs_straight_line: bool = False
    has_unknown_offset: bool = False
    """As from another computer's clock. Each segment's least value is then taken as zero."""
    measure: Callable[[Signals], Floats] | None = None
    """Where it is not the cause's signal of that name."""

    def values(self, signals: Signals) -> Floats:
        return self.measure(signals) if self.measure else signals.values[self.signal]

    def tolerance_at(self, reference: Floats) -> float:
        return max(self.tolerance, self.relative_tolerance * abs(float(reference.mean())))

    def key(self, signals: Signals) -> str:
        """The signal and its conditions. Only samples with one key are compared."""
        key = f"{self.signal}/{signals.run.get('source', 'robot')}"
        is_mapping = signals.run.get("extend") or not signals.run.get("map_path")
        return (
            f"{key}/{'mapping' if is_mapping else 'localizing'}" if self.depends_on_mapping else key
        )

    def show(self, value: float) -> str:
        return _FORMATS[self.unit].format(value * _SCALES[self.unit])


INDICATORS = (
    Indicator(
        *("scan_dropouts", Stage.SENSORS, "Beams lost on near surfaces", "%"),
        tolerance=0.01,
        relative_tolerance=0.5,
        advice="Clean the lidar's window",
    ),
    Indicator(
        *("scan_blind", Stage.SENSORS, "Beams that never return", "%"),
        tolerance=0.02,
        advice="Look for a smear on the lidar's window, or something in front of it",
    ),
    Indicator(
        *("scan_delay_s", Stage.SENSORS, "The jitter in the delay of scans", "ms"),
        tolerance=0.03,
        relative_tolerance=0.5,
        has_unknown_offset=True,
        measure=delays.scan_delays_s,
        advice="Check the lidar's driver and its link",
    ),
    Indicator(
        *("wheel_ratio", Stage.BASE, "Travel over the ground, of the wheels' travel", "%"),
        tolerance=0.05,
        ideal=1.0,
        advice="Check the tyres and the encoders",
    ),
    Indicator(
        *("turn_error", Stage.BASE, "Veering to the left that the wheels do not report", "°/m"),
        tolerance=0.06,
        needs_straight_line=True,
        advice="Check the wheel on the side to which it veers",
    ),
    Indicator(
        *("pose_delay_s", Stage.COMPUTE, "The time from a scan to its pose", "ms"),
        tolerance=0.02,
        relative_tolerance=1.0,
        depends_on_mapping=True,
        measure=delays.pose_delays_s,
        advice="Look for another process that takes the CPU, or a hot board",
    ),
)


class SegmentSamples(BaseModel):
    origin: Origin
    samples: dict[str, list[FiniteFloat]]
    """By `Indicator.key`, in order of time."""


def is_driving(signals: Signals) -> NDArray[np.bool_]:
    return np.abs(signals.values["speed_mps"]) >= MIN_SPEED_MPS


def usable_steps(
    signals: Signals, segment: SealedSegment, indicator: Indicator
) -> NDArray[np.intp]:
    first, end = np.searchsorted(signals.times_ns, (segment.start_ns, segment.end_ns), "right")
    speeds, turns = (np.abs(signals.values[n][first:end]) for n in ("speed_mps", "turn_radps"))
    is_usable = np.isfinite(indicator.values(signals)[first:end]) & (speeds >= MIN_SPEED_MPS)
    if indicator.needs_straight_line:
        is_usable &= turns <= MAX_CURVATURE * speeds
    return np.flatnonzero(is_usable) + int(first)


def take_samples(signals: Signals, segment: SealedSegment) -> SegmentSamples:
    """Each from one segment, so that it can be left out if that segment is changed."""
    samples = {}
    for indicator in INDICATORS:
        steps = usable_steps(signals, segment, indicator)
        spans_s = np.minimum(np.diff(steps) * STEP_S, PERIOD_S)  # some signals skip steps
        if count := round(float(spans_s.sum()) / SAMPLE_S):
            values = indicator.values(signals)[steps]
            parts = np.array_split(values - values.min() * indicator.has_unknown_offset, count)
            samples[indicator.key(signals)] = [round(float(part.mean()), 5) for part in parts]
    return SegmentSamples(origin=Origin.of(segment), samples=samples)


def joined(segments: list[SegmentSamples], key: str) -> Floats:
    return np.array([value for each in segments for value in each.samples.get(key, ())], float)
