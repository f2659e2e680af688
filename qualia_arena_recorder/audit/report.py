"""An audit's report, as it is stored and as `--json` prints it."""

from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel, Field

from qualia_arena_recorder.audit.claims import Cause, Citation, Claim, Episode
from qualia_arena_recorder.audit.findings import Drift, Finding
from qualia_arena_recorder.audit.verdicts import Outcome, Verdict
from qualia_arena_recorder.segment_index import Gap

HTML_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'"
UNFINISHED = "unfinished"  # the status of a mission that is over, and whose end is not recorded


class AuditedMission(BaseModel, frozen=True):
    """As its last message in the evidence has it."""

    id: str
    title: str
    status: str
    reason: str
    code: str
    skipped: int
    submitted_ns: int
    ended_ns: int | None
    """None if the evidence does not hold its end."""
    went_wrong: bool
    cause: Cause | None = None
    citations: tuple[Citation, ...] = Field(min_length=1)

    @property
    def is_unexplained(self) -> bool:
        return self.went_wrong and not self.cause


class UsedSegment(BaseModel, frozen=True):
    run_id: str
    name: str
    sha256: str


class Report(BaseModel, frozen=True):
    version: Literal[1] = 1
    qualia_version: str
    run_id: str
    mission_id: str | None
    """None for the audit of a run."""
    outcome: Outcome
    summary: str
    cause: Cause | None
    from_ns: int | None
    to_ns: int | None
    """The evidence that was read. None if there was none."""
    unusable: tuple[Gap, ...]
    missions: tuple[AuditedMission, ...]
    story: tuple[Episode, ...]
    drifts: tuple[Drift, ...]
    findings: tuple[Finding, ...]
    findings_given: tuple[str, ...]
    """The ids of the findings that the report was given, all of which it must hold."""
    notes: tuple[str, ...]
    segments: tuple[UsedSegment, ...]
    """Those that were read, and those of other runs that are cited."""

    @property
    def verdict(self) -> Verdict:
        verdict = Verdict(outcome=self.outcome, text=self.summary, is_partial=bool(self.unusable))
        if not self.cause:
            return verdict
        shared = ("stage", "symptom", "is_sure", "probability", "pose")
        fields = {name: getattr(self.cause, name) for name in shared}
        return verdict.model_copy(update=fields | {"at_ns": self.cause.start_ns})

    def citations(self, *, of_other_runs: bool = True) -> Iterator[Citation]:
        """Only drift and findings may cite another run."""
        causes = filter(None, (self.cause, *(mission.cause for mission in self.missions)))
        claims: list[Claim | AuditedMission | Finding] = [*causes, *self.missions, *self.story]
        if of_other_runs:
            claims += *self.drifts, *self.findings
        return (citation for claim in claims for citation in claim.citations)
