"""Verifies a home's evidence against its receipts, and exports a time range of it."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path

from qualia_arena_recorder.catalog import KEPT, CatalogEntry
from qualia_arena_recorder.latched_topics import LatchedTopics
from qualia_arena_recorder.segment import PARTIAL, Message, Segment, messages_in, sha256_of
from qualia_arena_recorder.store import EvidenceStore
from qualia_core.errors import QualiaError
from qualia_core.storage.files import rename_durably


def verify_evidence(store: EvidenceStore) -> Iterator[str]:
    """Name every segment that was changed, truncated, removed or added without a receipt."""
    files = sorted(store.home.evidence.glob("*/*.mcap"))
    entries = store.catalog.entries()
    sequence, digest = 0, ""
    for entry in entries:
        receipt, name = entry.receipt, entry.path.name
        signed = store.keys.verify_signature(receipt.body, receipt.signature)
        if not signed or receipt.seal.name != name:
            yield f"{name}: its receipt was not signed by this robot"
            sequence, digest = sequence + 1, ""
            continue
        seal = receipt.seal
        if seal.sequence != sequence + 1 or (digest and seal.previous != digest):
            yield f"{name}: the chain of receipts is broken before it"
        sequence, digest = seal.sequence, receipt.digest
        if problem := _problem_of(store, entry):
            yield f"{name}: {problem}"
    for path in sorted(set(files) - {entry.path for entry in entries}):
        yield f"{path.name}: not in the catalog"


def _problem_of(store: EvidenceStore, entry: CatalogEntry) -> str:
    seal = entry.seal
    if store.has_expired(entry):
        return ""
    if not entry.path.exists():
        return "removed"
    if (size := entry.path.stat().st_size) < seal.size_bytes:
        return f"cut to {size:,} of {seal.size_bytes:,} bytes"
    return "" if sha256_of(entry.path) == seal.sha256 else "changed"


def export(store: EvidenceStore, from_ns: int, to_ns: int, target: Path) -> int:
    """Write one MCAP of a time range, and return how many messages fall within it.

    It starts with the latched messages of that time, and includes the segment being written.
    """
    # Listed first, so that one which is sealed meanwhile is not missed.
    unsealed = sorted(store.home.evidence.glob(f"*/*{PARTIAL}"))
    entries = store.catalog.entries(f"{KEPT} AND start_ns <= ? AND end_ns >= ?", to_ns, from_ns)
    for entry in entries:
        if problem := _problem_of(store, entry):
            raise QualiaError(f"{entry.path.name} is not as it was sealed: {problem}")
    sealed = [entry.path for entry in entries]
    unsealed = [path for path in unsealed if path.with_suffix("") not in sealed]
    sources = chain(sealed, (path if path.exists() else path.with_suffix("") for path in unsealed))
    scratch = target.with_name(f".{target.name}{PARTIAL}")
    scratch.unlink(missing_ok=True)
    try:
        with closing(Segment(scratch)) as segment:
            count = sum(_copy(messages_in(path), from_ns, to_ns, segment) for path in sources)
            segment.finish()
        if count:
            rename_durably(scratch, target)
    finally:
        scratch.unlink(missing_ok=True)
    return count


def _copy(messages: Iterator[Message], from_ns: int, to_ns: int, segment: Segment) -> int:
    latched_topics, count = LatchedTopics(), 0
    for message in messages:
        if message.received_ns < from_ns:
            latched_topics.update(message)
        elif message.received_ns <= to_ns:
            for latched in () if count else latched_topics:
                segment.write(replace(latched, received_ns=from_ns))
            segment.write(message)
            count += 1
    return count
