"""What drift is measured from: the robot's first good driving, and its model's training data.

The baseline is learned in the order of sealing, whichever evidence is audited. Then it is frozen,
since one that went on learning would follow a slow decay and never show it.
"""

from collections.abc import Collection, Iterator
from contextlib import closing
from typing import Literal

import numpy as np
from pydantic import BaseModel

from qualia_arena_recorder.audit.cause import diagnose
from qualia_arena_recorder.audit.claims import Stage
from qualia_arena_recorder.audit.indicators import (
    INDICATORS,
    SAMPLE_S,
    Indicator,
    SegmentSamples,
    joined,
    take_samples,
)
from qualia_arena_recorder.audit.origins import Origin, Origins
from qualia_arena_recorder.audit.signals import SignalReader, Signals
from qualia_arena_recorder.catalog import KEPT, Catalog
from qualia_arena_recorder.pins import FOR_MODEL
from qualia_arena_recorder.segment_index import (
    END_OF_TIME_NS,
    Gap,
    SealedSegment,
    SegmentIndex,
    recorded_runs,
)
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.state.home import Home
from qualia_ros.topics import MAP, SCAN

MIN_SAMPLES, MAX_SAMPLES = round(60 / SAMPLE_S), round(600 / SAMPLE_S)
LEARNING_NS = 7 * 86_400 * NS_PER_S  # from when a key has its `MIN_SAMPLES`
TRAINING_SEGMENTS = 10
# Of evidence, beyond what one audit is about. A shorter segment counts as the last.
LEARNING_BUDGET_S, TRAINING_BUDGET_S, MIN_COST_S = 420, 240, 10
TOPICS = SignalReader.TOPICS - {MAP.name}  # a large map would cost more than the driving
OUTSIDE_THE_ROBOT = (Stage.OPERATOR, Stage.WORLD)


class Baseline(BaseModel):
    version: Literal[1] = 1
    read_to: int = 0
    """The sequence number of the last segment that was learned from, or passed over."""
    good: list[SegmentSamples] = []
    frozen: list[str] = []
    """The keys that take no more samples."""
    training: list[SegmentSamples] = []
    """A cache: the segments stay pinned for as long as their model is active."""

    def learn(self, origins: Origins, keys: Collection[str], until: int) -> None:
        """Read on, up to a sequence number, while any of these keys is not frozen."""
        budget_s = float(LEARNING_BUDGET_S)
        segments = _segments_after(origins, self.read_to)
        while not set(keys) <= set(self.frozen):
            if budget_s <= 0 or not (segment := next(segments, None)) or segment.sequence > until:
                return
            self.read_to, budget_s = segment.sequence, budget_s - _cost_s(segment)
            if not segment.salvaged and (signals := _read(origins, segment)):
                self._offer(signals, segment)
        self.read_to = max(self.read_to, until)

    def start_afresh(self, home: Home) -> None:
        """Nothing that is sealed already will be learned from."""
        newest = (SegmentIndex(home, run_id).newest() for run_id in recorded_runs(home)[:1])
        self.read_to = max((each.sequence for each in newest if each), default=0)
        self.good, self.frozen = [], []

    def follow_model(self, origins: Origins) -> None:
        """Sample the active model's training data, evenly."""
        pinned = _training_segments(origins.home)
        places = np.linspace(0, len(pinned) - 1, min(len(pinned), TRAINING_SEGMENTS))
        known = {each.origin: each for each in self.training if each.samples}
        self.training, budget_s = [], float(TRAINING_BUDGET_S)
        for origin in (pinned[round(place)] for place in places):
            if origin in known:
                self.training.append(known[origin])
            elif budget_s > 0 and (segment := origins.find(origin)):
                if signals := _read(origins, segment):
                    budget_s -= _cost_s(segment)
                    self.training.append(take_samples(signals, segment))
                else:  # for `Origins` to name, now and until it can be read
                    self.training.append(SegmentSamples(origin=origin, samples={}))

    def _offer(self, signals: Signals, segment: SealedSegment) -> None:
        offered = take_samples(signals, segment)
        if not offered.samples or signals.run.get("source") == "player":
            return
        if any(episode.stage not in OUTSIDE_THE_ROBOT for episode in diagnose(signals).story):
            return
        for indicator in INDICATORS:
            key = indicator.key(signals)
            if key in offered.samples and not self._admits(indicator, key, offered):
                del offered.samples[key]
        if offered.samples:
            self.good.append(offered)
        self.frozen += [k for k in offered.samples if len(joined(self.good, k)) >= MAX_SAMPLES]

    def _admits(self, indicator: Indicator, key: str, offered: SegmentSamples) -> bool:
        """Not what is worse than the first samples: those cannot creep, as their mean would."""
        if key in self.frozen:
            return False
        counts = np.cumsum([len(each.samples.get(key, ())) for each in self.good])
        if (last := int(np.searchsorted(counts, MIN_SAMPLES))) == len(counts):
            return True
        if offered.origin.start_ns - self.good[last].origin.start_ns > LEARNING_NS:
            self.frozen.append(key)
            return False
        first, mean = joined(self.good[: last + 1], key), float(np.mean(offered.samples[key]))
        is_further = abs(mean - indicator.ideal) > abs(first.mean() - indicator.ideal)
        margin = max(indicator.tolerance_at(first) / 2, 2 * float(first.std()))
        return not (is_further and abs(mean - first.mean()) > margin)


def _cost_s(segment: SealedSegment) -> float:
    return max((segment.end_ns - segment.start_ns) / NS_PER_S, MIN_COST_S)


def _read(origins: Origins, segment: SealedSegment) -> Signals | None:
    """None if it cannot be used, or has no scans."""
    reader, has_scans = SignalReader(), False
    evidence = origins.run(segment.path.parent.name)
    for record in evidence.read_segments([segment], topics=TOPICS):
        if isinstance(record, Gap):
            return None
        reader.add(record)
        has_scans |= record.topic == SCAN.name
    origins.add_intact(segment)
    return reader.finish() if has_scans else None


def _segments_after(origins: Origins, sequence: int) -> Iterator[SealedSegment]:
    """Those that can hold driving. A catalog spares reading the receipts of all earlier ones."""
    if origins.home.catalog.exists():
        limit = LEARNING_BUDGET_S // MIN_COST_S * 10
        listed = _listed(origins.home, "sequence > ? AND NOT thinned", sequence, limit=limit)
        yield from filter(None, map(origins.find, listed))
        return
    for run_id in reversed(recorded_runs(origins.home)):
        index = origins.run(run_id).index
        if (newest := index.newest()) and newest.sequence > sequence:
            for entry in index.between(0, END_OF_TIME_NS):
                if not isinstance(entry, Gap) and entry.sequence > sequence and not entry.thinned:
                    yield entry


def _training_segments(home: Home) -> list[Origin]:
    pinned = "sha256 IN (SELECT sha256 FROM pins WHERE reason = ?) AND NOT thinned"
    return _listed(home, pinned, FOR_MODEL) if home.catalog.exists() else []


def _listed(home: Home, condition: str, value: object, limit: int = -1) -> list[Origin]:
    with closing(Catalog(home)) as catalog:
        entries = catalog.stream(f"{KEPT} AND {condition}", value, limit=limit)
        return [Origin.model_validate(entry.seal, from_attributes=True) for entry in entries]
