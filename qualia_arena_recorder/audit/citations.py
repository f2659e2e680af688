"""Makes a citation of a message, and finds the message of a citation."""

from collections import defaultdict
from collections.abc import Iterable

from qualia_arena_recorder.audit.claims import Citation
from qualia_arena_recorder.sealed import Record, RunEvidence
from qualia_arena_recorder.segment_index import Gap


def cite(record: Record) -> Citation:
    return Citation(
        sha256=record.sha256,
        offset=record.offset,
        offset_in_chunk=record.offset_in_chunk,
        time_ns=record.time_ns,
        topic=record.topic,
    )


def unresolved(evidence: RunEvidence, citations: Iterable[Citation]) -> dict[Citation, Gap | None]:
    """Those that are not a message of the run, each with what became of its segment, if known.

    Each segment is hashed again, once.
    """
    by_segment: dict[str, list[Citation]] = defaultdict(list)
    for citation in dict.fromkeys(citations):
        by_segment[citation.sha256].append(citation)
    failed: dict[Citation, Gap | None] = {}
    for sha256, cited in by_segment.items():
        times_ns = [citation.time_ns for citation in cited]
        entries = list(evidence.index.between(min(times_ns), max(times_ns)))
        segment = next((e for e in entries if not isinstance(e, Gap) and e.sha256 == sha256), None)
        if segment is None:
            failed |= dict.fromkeys(cited, next((e for e in entries if isinstance(e, Gap)), None))
            continue
        with evidence.open(segment) as file:
            places = {citation.offset_in_chunk for citation in cited}
            records = (r for offset in {c.offset for c in cited} for r in file.chunk_at(offset))
            found = {cite(record) for record in records if record.offset_in_chunk in places}
            failed |= {citation: file.gap for citation in cited if citation not in found}
    return failed
