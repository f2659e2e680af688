"""Stores a mission's audit, and tells whether a stored one may still be shown."""

import hashlib
from contextlib import closing, suppress

from pydantic import ValidationError

from qualia_arena_recorder.audit.report import Report
from qualia_arena_recorder.audit.verdicts import (
    MissionKey,
    Outcome,
    Source,
    StoredReport,
    StoredVerdict,
    VerdictStore,
    read_verdicts,
    stored_verdicts,
    verdicts_path,
)
from qualia_arena_recorder.audit.verifier import verify
from qualia_arena_recorder.segment_index import Gap, Problem, SegmentIndex
from qualia_core.errors import QualiaError
from qualia_core.state.home import Home

MAX_SOURCES = 8


def store_audit(
    home: Home, store: VerdictStore, key: MissionKey, report: Report, html: str
) -> None:
    """A verdict whose evidence has expired stays on its row, unless the rest gives a cause."""
    stored = StoredVerdict(
        verdict=report.verdict,
        sources=_sources(home, report),
        awaited=tuple(gap.name for gap in report.unusable if gap.problem is Problem.UNSEALED),
    )
    if expired_verdict(home, key) and report.outcome is not Outcome.CAUSE:
        stored = stored_verdicts(home, [key])[key]
    stored = stored.model_copy(update={"fingerprint": _fingerprint(home, report)})
    store.write(key, stored, StoredReport(report.model_dump_json().encode(), html.encode()))


def expired_verdict(home: Home, key: MissionKey) -> str:
    """What an audit found while the evidence was still there, if it has expired since."""
    verdict = read_verdicts(home, [key]).get(key)
    is_expired = verdict and verdict.lapsed is Problem.EXPIRED and verdict.outcome.is_verdict
    return verdict.text if verdict and is_expired else ""


def current_report(home: Home, key: MissionKey) -> StoredReport | None:
    """None if there is none, if the verifier now refuses it, or if its evidence was touched."""
    if verdicts_path(home).exists():
        with suppress(QualiaError, ValidationError), closing(VerdictStore(home)) as store:
            if (verdict := store.find(key)) and (stored := store.report(key)):
                report = Report.model_validate_json(stored.json)
                if verdict.fingerprint == _fingerprint(home, report):
                    verify(home, report)
                    return stored
    return None


def _sources(home: Home, report: Report) -> tuple[Source, ...]:
    """Those that the cause cites. Any other verdict rests on all, and the oldest expire first."""
    if report.from_ns is None or report.to_ns is None:
        return ()
    claims = report.cause.citations if report.cause else report.segments
    wanted = {each.sha256 for each in claims}
    entries = SegmentIndex(home, report.run_id).between(report.from_ns, report.to_ns)
    found = [e for e in entries if not isinstance(e, Gap) and e.sha256 in wanted][:MAX_SOURCES]
    return tuple(Source(each.path.name, each.sequence, each.size_bytes) for each in found)


def _fingerprint(home: Home, report: Report) -> str:
    """Of the segments that it read and of those that it could not, which may have come back."""
    folder, digest = home.evidence / report.run_id, hashlib.sha256()
    read = (each.name for each in report.segments if each.run_id == report.run_id)
    for name in (*read, *(gap.name for gap in report.unusable)):
        with suppress(OSError):
            status = (folder / name).stat()
            digest.update(f"{name} {status.st_size} {status.st_ctime_ns}\n".encode())
    return digest.hexdigest()[:16]
