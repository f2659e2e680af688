"""The part of a run that an audit has read."""

from typing import NamedTuple

from qualia_arena_recorder.sealed import RunEvidence
from qualia_arena_recorder.segment_index import Gap, SealedSegment


class Selection(NamedTuple):
    evidence: RunEvidence
    from_ns: int
    to_ns: int
    segments: list[SealedSegment]
    """Those that were as they were sealed."""
    gaps: list[Gap]
