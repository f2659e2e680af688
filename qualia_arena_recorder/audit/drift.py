"""Drift: the audited evidence's latest driving, against each reference, signal by signal."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qualia_arena_recorder.audit import baseline as references
from qualia_arena_recorder.audit.divergence import compare
from qualia_arena_recorder.audit.findings import Drift, Reference, Trend
from qualia_arena_recorder.audit.indicators import (
    INDICATORS,
    SAMPLE_S,
    Indicator,
    SegmentSamples,
    joined,
    take_samples,
    usable_steps,
)
from qualia_arena_recorder.audit.origins import Origins
from qualia_arena_recorder.audit.signals import Signals
from qualia_arena_recorder.segment_index import Problem, SealedSegment
from qualia_core.geometry.pose import Floats

MIN_SAMPLES = round(20 / SAMPLE_S)
RECENT_SAMPLES = round(300 / SAMPLE_S)  # more would dilute a decay with the time before it
MAX_NAMED = 5


class Measured(NamedTuple):
    drift: Drift
    key: str
    from_ns: int
    to_ns: int


class DriftMeter:
    def __init__(self, signals: Signals, segments: list[SealedSegment], origins: Origins) -> None:
        self._signals, self._origins = signals, origins
        self._recent: list[SegmentSamples] = []
        self._segments: list[SealedSegment] = []
        self.notes: list[str] = []
        count = 0
        for segment in reversed(segments):
            if count < RECENT_SAMPLES and (taken := take_samples(signals, segment)).samples:
                self._recent.insert(0, taken)
                self._segments.insert(0, segment)
                count += max(map(len, taken.samples.values()))

    def measure(self, baseline: references.Baseline) -> list[Measured]:
        """It brings the baseline up to date first."""
        if self._signals.run.get("source") == "player":
            self.notes.append("A replayed log has no drift: it may be another robot's")
            return []
        keys = {indicator.key(self._signals): indicator for indicator in INDICATORS}
        if self._recent:
            present = [key for key in keys if len(joined(self._recent, key))]
            baseline.learn(self._origins, present, self._recent[-1].origin.sequence)
        keys = {k: each for k, each in keys.items() if len(joined(self._recent, k)) >= MIN_SAMPLES}
        if not keys:
            self.notes.append(
                f"Drift needs {MIN_SAMPLES * SAMPLE_S:g} s of driving, and this has less"
            )
            return []
        baseline.follow_model(self._origins)
        first, own = self._recent[0].origin.sequence, [each.origin for each in self._recent]
        earlier = [each for each in baseline.good if each.origin.sequence < first]
        measured = list(self._against(Reference.GOOD_RUNS, earlier, keys))
        if baseline.training:
            others = [each for each in baseline.training if each.origin not in own]
            measured += self._against(Reference.TRAINING_DATA, others, keys)
        else:
            self.notes.append("No active model has training data here to compare with")
        if left_out := [each.signal for each in INDICATORS if each not in keys.values()]:
            self.notes.append(f"Too little of this driving shows {', '.join(left_out)}")
        return measured

    def _against(
        self, reference: Reference, segments: list[SegmentSamples], keys: dict[str, Indicator]
    ) -> Iterator[Measured]:
        segments, lacking = self._usable(reference, segments), []
        for key, indicator in keys.items():
            if len(before := joined(segments, key)) >= references.MIN_SAMPLES:
                yield self._measured(indicator, key, reference, before)
            else:
                lacking.append(indicator.signal)
        if lacking:
            which = "" if len(lacking) == len(keys) else f" for {', '.join(lacking)}"
            needed_s = references.MIN_SAMPLES * SAMPLE_S
            self.notes.append(
                f"There is no baseline{which} yet: it takes {needed_s:g} s of earlier good driving"
                if reference is Reference.GOOD_RUNS
                else f"The active model's training data has too little other driving{which}"
            )

    def _usable(self, reference: Reference, segments: list[SegmentSamples]) -> list[SegmentSamples]:
        """Samples outlive a segment that retention removed, but not one that was tampered with."""
        usable, expired, spoiled = [], [], []
        for each in segments:
            problem = self._origins.problem(each.origin)
            if problem is Problem.EXPIRED:
                expired.append(each.origin.name)
            elif problem:
                spoiled.append(f"{each.origin.name} ({problem.sentence})")
                continue
            usable.append(each)
        if spoiled:
            self.notes.append(f"Left out of {reference.noun}: {_some(spoiled)}")
        if expired:
            self.notes.append(
                f"Of {reference.noun}, these have expired, and only the samples that were taken "
                f"from them remain: {_some(expired)}"
            )
        return usable

    def _measured(
        self, indicator: Indicator, key: str, reference: Reference, before: Floats
    ) -> Measured:
        now = joined(self._recent, key)
        kl_nats, trend = compare(now, before, indicator.tolerance_at(before), indicator.ideal)
        mean, reference_mean = float(now.mean()), float(before.mean())
        text = (
            f"{indicator.title}: {indicator.show(mean)}, against "
            f"{indicator.show(reference_mean)} in {reference.noun} (KL {kl_nats:.1f} nats)"
        )
        if trend is Trend.WORSE:
            is_own = reference is Reference.GOOD_RUNS
            text += f". {indicator.advice}" + ("" if is_own else "; or train the model again")
        values = indicator.values(self._signals)
        steps = np.concatenate([usable_steps(self._signals, s, indicator) for s in self._segments])
        typical = (part[np.abs(values[part] - mean).argmin()] for part in np.array_split(steps, 3))
        drift = Drift(
            text=text,
            citations=tuple(self._signals.cite(indicator.signal, int(step)) for step in typical),
            signal=indicator.signal,
            stage=indicator.stage,
            reference=reference,
            trend=trend,
            kl_nats=round(kl_nats, 3),
            mean=round(mean, 5),
            reference_mean=round(reference_mean, 5),
            driving_s=len(now) * SAMPLE_S,
            reference_driving_s=len(before) * SAMPLE_S,
        )
        return Measured(drift, key, *map(int, self._signals.times_ns[steps[[0, -1]]]))


def _some(names: list[str]) -> str:
    others = len(names) - MAX_NAMED
    return ", ".join(names[:MAX_NAMED]) + (f", and {others} more" if others > 0 else "")
