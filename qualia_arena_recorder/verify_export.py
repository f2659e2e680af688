"""Verifies a home's evidence against its receipts, and exports a time range of it."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from qualia_arena_recorder.catalog import KEPT, CatalogEntry
from qualia_arena_recorder.expiries import Link
from qualia_arena_recorder.latched_topics import LatchedTopics
from qualia_arena_recorder.payloads import ThinnedStretch
from qualia_arena_recorder.segment import PARTIAL, Message, Segment, messages_in, sha256_of
from qualia_arena_recorder.store import EvidenceStore
from qualia_core.errors import QualiaError
from qualia_core.storage.files import rename_durably
from qualia_core.storage.locks import folder_lock


def verify_evidence(store: EvidenceStore) -> Iterator[str]:
    """Name every segment that was changed, truncated, removed or added without a receipt."""
    store.catalog.check()
    files = set(store.home.evidence.glob("*/*.mcap"))
    reached, notes = Link(first=0, last=0, previous="", digest=""), deque[Link]()
    with closing(store.catalog.stream()) as entries:
        first = list(islice(entries, 1))  # this fixes the rows: the notes can then only be newer
        with folder_lock(store.home.evidence):
            notes += store.expiries.links()
        for entry in chain(first, entries):
            receipt, name = entry.receipt, entry.path.name
            files.discard(entry.path)
            signed = store.keys.verify_signature(receipt.body, receipt.signature)
            if not signed or receipt.seal.name != name:
                yield f"{name}: its receipt was not signed by this robot"
                reached = reached.model_copy(update={"last": reached.last + 1, "digest": ""})
                continue
            link, is_broken = Link.of(receipt), False
            while notes and notes[0].first <= link.first:
                is_broken |= not _continues(reached, note := notes.popleft())
                reached = note if note.last > reached.last else reached
            if is_broken or not _continues(reached, link):
                yield f"{name}: the chain of receipts is broken before it"
            reached = link if link.last > reached.last else reached
            if (problem := _problem_of(store, entry)) and not _has_expired_since(store, link):
                yield f"{name}: {problem}"
    for path in sorted(filter(Path.exists, files)):
        if not store.catalog.entries("name = ? AND run_id = ?", path.name, path.parent.name):
            yield f"{path.name}: not in the catalog"


def count_expired(store: EvidenceStore) -> int:
    """Every number in the chain that no kept segment has."""
    newest = store.catalog.newest()
    return newest.seal.sequence - store.catalog.kept_count() if newest else 0


def _continues(reached: Link, later: Link) -> bool:
    """After a forged receipt, which has been reported, any digest will do."""
    is_next = later.first == reached.last + 1
    return reached.leads_to(later) or (is_next and not reached.digest)


def _has_expired_since(store: EvidenceStore, link: Link) -> bool:
    """A running recorder goes on expiring segments."""
    with folder_lock(store.home.evidence):
        return any(note.first <= link.first <= note.last for note in store.expiries.links())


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
    for message in (_with_note_in_range(each, from_ns) for each in messages):
        if message.received_ns < from_ns:
            latched_topics.update(message)
        elif message.received_ns <= to_ns:
            for latched in () if count else latched_topics:
                segment.write(replace(latched, received_ns=from_ns))
            segment.write(message)
            count += 1
    return count


def _with_note_in_range(message: Message, from_ns: int) -> Message:
    """A range that begins inside a thinned stretch must still say that it is thinned."""
    if message.channel.is_thinning_note and ThinnedStretch.from_cdr(message.cdr).to_ns > from_ns:
        return replace(message, received_ns=max(message.received_ns, from_ns))
    return message
