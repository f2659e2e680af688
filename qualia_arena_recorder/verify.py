"""Verifies a home's evidence against its receipts."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path

from qualia_arena_recorder.catalog import CatalogEntry
from qualia_arena_recorder.expiries import Link
from qualia_arena_recorder.segment import sha256_of
from qualia_arena_recorder.store import EvidenceStore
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
            if (problem := problem_of(store, entry)) and not _has_expired_since(store, link):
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


def problem_of(store: EvidenceStore, entry: CatalogEntry) -> str:
    """How its file differs from its receipt, if it does."""
    seal = entry.seal
    if store.has_expired(entry):
        return ""
    if not entry.path.exists():
        return "removed"
    if (size := entry.path.stat().st_size) < seal.size_bytes:
        return f"cut to {size:,} of {seal.size_bytes:,} bytes"
    return "" if sha256_of(entry.path) == seal.sha256 else "changed"
