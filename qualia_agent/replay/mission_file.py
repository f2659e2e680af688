"""A mission's evidence as one MCAP, written to a stream as it is read."""

import json
from dataclasses import dataclass
from typing import IO, cast

from qualia_agent.replay.extent import MissionEvidence, gaps_in, named
from qualia_agent.replay.views import GapView
from qualia_arena_recorder.export import exported_messages
from qualia_arena_recorder.segment import McapWriter
from qualia_arena_recorder.segment_index import Gap, SealedSegment
from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.missions import Mission

METADATA = "qualia"


@dataclass(frozen=True)
class MissionFile:
    mission: Mission
    evidence: MissionEvidence
    segments: list[SealedSegment]
    gaps: list[GapView]
    is_partial: bool

    @classmethod
    def checked(
        cls, mission: Mission, evidence: MissionEvidence, *, partial: bool
    ) -> "MissionFile":
        """Hashes each segment. Without `partial`, it refuses a file that would lack anything."""
        run = evidence.run
        entries = [e if isinstance(e, Gap) else run.check(e) or e for e in evidence.entries]
        every_gap = gaps_in(entries, evidence.from_ns, evidence.to_ns)
        gaps = [gap for gap in every_gap if gap.kind != "thinned"]
        lacks = [gap.reason for gap in gaps]
        if mission.is_open:
            lacks.append("the mission has not ended")
        elif not (lacks or evidence.has_end or mission.status == "interrupted"):
            lacks.append("the mission's end was not recorded")
        if lacks and not partial:
            message = f"its evidence is not whole ({named(lacks)}); ?partial=true gives the rest"
            raise RefusedError(ErrorCode.CONFLICT, message)
        segments = [each for each in entries if not isinstance(each, Gap)]
        return cls(mission, evidence, segments, gaps, is_partial=bool(lacks))

    def write(self, pipe: IO[bytes]) -> None:
        evidence, writer = self.evidence, McapWriter(cast(IO[bytes], _Counting(pipe)))
        about = {
            "mission": self.mission.id,
            "run": self.mission.run_id,
            "partial": json.dumps(self.is_partial),
            "segments": json.dumps({each.path.name: each.sha256 for each in self.segments}),
            "gaps": json.dumps([gap.model_dump() for gap in self.gaps]),
        }
        writer.add_metadata(METADATA, about)
        paths = [segment.path for segment in self.segments]
        home = evidence.run.index.home
        for message in exported_messages(home, paths, evidence.from_ns, evidence.to_ns):
            writer.write(message)
        writer.finish()


class _Counting:
    """A pipe cannot tell its position, which MCAP's index needs."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe, self._position = pipe, 0
        self.flush = pipe.flush

    def write(self, data: bytes) -> int:
        self._position += len(data)
        return self._pipe.write(data)

    def tell(self) -> int:
        return self._position
