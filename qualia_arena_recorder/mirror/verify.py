"""Checks a mirror against its receipts, and tells what its pulls have found on the robot."""

from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from qualia_arena_recorder.catalog import CatalogEntry
from qualia_arena_recorder.expiries import Link
from qualia_arena_recorder.mirror.folder import Mirror, is_whole
from qualia_arena_recorder.mirror.ranges import Ranges
from qualia_arena_recorder.mirror.state import Loss
from qualia_arena_recorder.receipts import Receipt, receipt_path
from qualia_arena_recorder.verify import problem_of
from qualia_core.errors import QualiaError
from qualia_core.storage.files import read_model


class LostSegments(NamedTuple):
    """One segment or, where the mirror has no receipts, several in a row."""

    name: str | None
    first: int
    last: int
    loss: Loss
    is_held: bool
    is_acknowledged: bool

    def __str__(self) -> str:
        copy = "the mirror has it" if self.is_held else "the mirror has no copy"
        name = self.name or _numbers(self.first, self.last)
        return f"{name}: {self.loss.sentence}; {copy}{' (acknowledged)' * self.is_acknowledged}"


def lost_on_robot(mirror: Mirror) -> Iterator[LostSegments]:
    state = mirror.state
    for loss, lost in state.losses.items():
        for ranges, is_known in (
            (lost - state.acknowledged, False),
            (lost & state.acknowledged, True),
        ):
            for first, last in ranges.root:
                for entry in mirror.catalog.stream("sequence BETWEEN ? AND ?", first, last):
                    if first < (at := entry.sequence):
                        yield LostSegments(None, first, at - 1, loss, False, is_known)
                    yield LostSegments(entry.path.name, at, at, loss, entry.path.exists(), is_known)
                    first = at + 1
                if first <= last:
                    yield LostSegments(None, first, last, loss, False, is_known)


def verify_mirror(mirror: Mirror) -> Iterator[str]:
    """Name what has happened to the mirror itself. An expiry on the robot excuses nothing here."""
    store, state = mirror.store, mirror.state
    store.catalog.check()
    never_pulled, listed = state.lost - state.pulled, Ranges.of(store.catalog.sequences())
    reached = Link(first=0, last=0, previous="", digest="")
    with closing(store.catalog.stream()) as entries:
        for entry in entries:
            if not _is_signed(mirror, entry):
                yield f"{entry.path.name}: its receipt was not signed by this robot"
                continue
            link = Link.of(entry.receipt)
            is_broken = link.first == reached.last + 1 and not reached.leads_to(link)
            if is_broken and state.loss_of(entry.sequence) is not Loss.UNCHAINED:
                yield f"{entry.path.name}: the chain of receipts is broken before it"
            reached = link
            if not (problem := problem_of(store, entry)):
                continue
            if entry.path.exists():
                yield f"{entry.path.name}: {problem}, in the mirror"
            elif entry.sequence not in never_pulled:
                yield f"{entry.path.name}: missing from the mirror"
    for first, last in (state.pulled - listed).root:
        yield f"{_numbers(first, last)}: missing from the mirror"
    for path in mirror.home.evidence.glob("*/*.mcap"):
        is_listed = store.catalog.entries("name = ? AND run_id = ?", path.name, path.parent.name)
        if not is_listed and not _has_just_arrived(mirror, path):
            yield f"{path.name}: not in the catalog"


def _is_signed(mirror: Mirror, entry: CatalogEntry) -> bool:
    receipt = entry.receipt
    is_valid = mirror.store.keys.verify_signature(receipt.body, receipt.signature)
    return is_valid and (entry.seal.name, entry.seal.sequence) == (entry.path.name, entry.sequence)


def _has_just_arrived(mirror: Mirror, path: Path) -> bool:
    """A pull lists a segment last, and may have been killed before that."""
    with suppress(OSError, QualiaError, ValueError):
        receipt = read_model(receipt_path(path), Receipt)
        if mirror.store.keys.verify_signature(receipt.body, receipt.signature):
            return mirror.path_of(receipt.seal) == path and is_whole(path, receipt.seal)
    return False


def _numbers(first: int, last: int) -> str:
    return f"receipt {first}" if first == last else f"receipts {first} to {last}"
