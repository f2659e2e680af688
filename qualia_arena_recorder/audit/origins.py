"""The segments that earlier audits drew on, and what has become of them since."""

from pydantic import BaseModel

from qualia_arena_recorder.sealed import RunEvidence
from qualia_arena_recorder.segment_index import Gap, Problem, SealedSegment
from qualia_core.state.home import Home


class Origin(BaseModel, frozen=True):
    """A segment that was intact when it was read."""

    run_id: str
    name: str
    sha256: str
    sequence: int
    start_ns: int

    @classmethod
    def of(cls, segment: SealedSegment) -> "Origin":
        return cls(
            run_id=segment.path.parent.name,
            name=segment.path.name,
            sha256=segment.sha256,
            sequence=segment.sequence,
            start_ns=segment.start_ns,
        )


class Origins:
    """For one audit: it opens each run once, and hashes each segment once."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._runs: dict[str, RunEvidence] = {}
        self._problems: dict[str, Problem | None] = {}

    def run(self, run_id: str) -> RunEvidence:
        if run_id not in self._runs:
            self._runs[run_id] = RunEvidence(self.home, run_id)
        return self._runs[run_id]

    def add_intact(self, segment: SealedSegment) -> None:
        self._problems[segment.sha256] = None

    def find(self, origin: Origin) -> SealedSegment | None:
        """By its signed receipt."""
        entries = self.run(origin.run_id).index.between(origin.start_ns, origin.start_ns)
        segments = (each for each in entries if not isinstance(each, Gap))
        return next((each for each in segments if each.sha256 == origin.sha256), None)

    def problem(self, origin: Origin) -> Problem | None:
        if origin.sha256 not in self._problems:
            self._problems[origin.sha256] = self._check(origin)
        return self._problems[origin.sha256]

    def _check(self, origin: Origin) -> Problem | None:
        evidence = self.run(origin.run_id)
        if segment := self.find(origin):
            gap = evidence.check(segment)
            return gap.problem if gap else None
        if (self.home.evidence / origin.run_id / origin.name).exists():
            return Problem.UNSIGNED
        return Problem.EXPIRED if evidence.index.has_expired(origin.sequence) else Problem.MISSING
