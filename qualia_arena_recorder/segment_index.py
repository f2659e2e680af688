"""Which segments a run has had, by their signed receipts, and what became of those that are gone.

It needs only `evidence/`, `expired/` and the public keys, so it works on a mirror. A catalog, where
there is one, adds the receipts of segments that were removed with them.
"""

import glob
import os
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from enum import Enum
from functools import cached_property
from pathlib import Path
from sys import intern
from typing import NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError

from qualia_arena_recorder.catalog import Catalog, CatalogEntry
from qualia_arena_recorder.expiries import Expiries, Link
from qualia_arena_recorder.receipts import Keys, Receipt, Seal, receipt_path
from qualia_arena_recorder.segment import PARTIAL
from qualia_core.errors import QualiaError
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.state.home import Home
from qualia_core.storage.database import DISK_ERRORS
from qualia_core.storage.files import read_model

END_OF_TIME_NS = 2**63 - 1
MAX_SILENCE_NS = 10 * NS_PER_S  # between two segments, while every node sends heartbeats
Row = TypeVar("Row")


class Problem(Enum):
    """Why a stretch of a run's evidence cannot be used."""

    CHANGED = "changed"
    MISSING = "missing"
    EXPIRED = "expired"
    UNSIGNED = "unsigned"
    UNSEALED = "unsealed"
    UNRECORDED = "unrecorded"

    @property
    def sentence(self) -> str:
        return _SENTENCES[self]


_SENTENCES = {
    Problem.CHANGED: "changed after it was sealed",
    Problem.MISSING: "missing",
    Problem.EXPIRED: "expired",
    Problem.UNSIGNED: "has no receipt that this robot signed",
    Problem.UNSEALED: "not sealed yet",
    Problem.UNRECORDED: "followed by a time in which nothing was recorded",
}


class Gap(BaseModel, frozen=True):
    """Segments in a row that cannot be used, for one reason."""

    problem: Problem
    name: str
    last_name: str
    """The same as `name`, if it is one segment."""
    from_ns: int
    to_ns: int
    """Without a receipt these are its neighbours' times: 0 and `END_OF_TIME_NS` if it has none."""
    sha256: str = ""
    """As it was sealed, if it is one segment and has a receipt."""

    def __str__(self) -> str:
        names = self.name if self.name == self.last_name else f"{self.name} to {self.last_name}"
        return f"{names}: {self.problem.sentence}"


class SealedSegment(NamedTuple):
    """What a signed receipt says. The file itself has not been checked."""

    path: Path
    sha256: str
    size_bytes: int
    start_ns: int
    end_ns: int
    sequence: int
    thinned: bool
    salvaged: bool
    digest: str
    previous: str
    latched: tuple[str, ...]
    """The topics that it repeats from the segment before."""

    def gap(self, problem: Problem) -> Gap:
        name = self.path.name
        times = {"from_ns": self.start_ns, "to_ns": self.end_ns}
        return Gap(problem=problem, name=name, last_name=name, sha256=self.sha256, **times)


class SegmentIndex:
    """As the run was when this was made. Only the receipts that are needed are read."""

    def __init__(self, home: Home, run_id: str) -> None:
        self.home, self.run_id = home, run_id
        self._folder, self._keys = home.evidence / run_id, Keys(home.keys)
        names = self._from_catalog(lambda catalog: catalog.names(run_id))
        with suppress(OSError, ValueError):
            names += os.listdir(self._folder)  # noqa: PTH208
        pattern = re.compile(rf"{re.escape(run_id)}_(0|[1-9]\d{{0,9}})\.(mcap|receipt\.json)")
        self._numbers = sorted({int(found[1]) for found in map(pattern.match, names) if found})
        self._segments: dict[int, SealedSegment | None] = {}

    def __bool__(self) -> bool:
        return bool(self._numbers)

    def between(self, from_ns: int, to_ns: int) -> Iterator[SealedSegment | Gap]:
        """In order of time, which is the order of a run's numbers."""
        count = len(self._numbers)
        first = bisect_left(range(count), from_ns, key=self._earliest_end_ns)
        while first and not self._segment(first - 1):
            first -= 1
        for position in range(first, count):
            for entry in self._entries_at(position):
                start_ns, end_ns = _times(entry)
                if start_ns > to_ns:
                    return
                if end_ns >= from_ns:
                    yield entry

    def is_being_sealed(self) -> bool:
        """Whether a segment is still open, or waits to be salvaged."""
        left = self.home.quarantine.glob(f"{glob.escape(self.run_id)}_*{PARTIAL}")
        is_salvaged = all((self._folder / path.stem).exists() for path in left)
        return not is_salvaged or any(self._folder.glob(f"*{PARTIAL}"))

    def newest_first(self) -> Iterator[SealedSegment | Gap]:
        for position in reversed(range(len(self._numbers))):
            yield from reversed(self._entries_at(position))

    def oldest(self) -> SealedSegment | None:
        return self._nearest(0, 1)

    def newest(self) -> SealedSegment | None:
        return self._nearest(len(self._numbers) - 1, -1)

    def seal_of(self, segment: SealedSegment) -> Seal | None:
        """The whole receipt, unless it has gone meanwhile."""
        receipts = self._receipts(segment.path)
        return next((each.seal for each in receipts if each.digest == segment.digest), None)

    def has_expired(self, sequence: int) -> bool:
        return any(link.first <= sequence <= link.last for link in self._expired)

    def why_absent(self, segment: SealedSegment) -> Problem:
        """For a segment whose file is not there. Retention may have taken it a moment ago."""
        if segment.path.with_name(segment.path.name + PARTIAL).exists():
            return Problem.UNSEALED
        if not self.has_expired(segment.sequence):
            del self._expired
        if self.has_expired(segment.sequence) or any(
            self._keys.verify_signature(f"expired {segment.digest}", row.expiry_signature or "")
            for row in self._rows(segment.path.name)
        ):
            return Problem.EXPIRED
        return Problem.MISSING

    def _entries_at(self, position: int) -> list[SealedSegment | Gap]:
        """A listed number's segment, after the numbers before it of which there is no trace."""
        number, first_absent = self._numbers[position], 0
        if position:
            first_absent = self._numbers[position - 1] + 1
        before, after = self._nearest(position - 1, -1), self._nearest(position, 1)
        from_ns, to_ns = before.end_ns if before else 0, after.start_ns if after else END_OF_TIME_NS
        is_unbroken = before and after and after.previous == before.digest

        def gap(problem: Problem, first: int, last: int) -> Gap:
            names = {"name": self._name(first), "last_name": self._name(last)}
            return Gap(problem=problem, from_ns=from_ns, to_ns=max(from_ns, to_ns), **names)

        entries: list[SealedSegment | Gap] = []
        if first_absent < number and after and not is_unbroken:
            absent = range(first_absent, number)
            entries += (gap(*each) for each in self._fates(absent, before, after))
        if segment := self._segment(position):
            is_next = before and _number(before) == number - 1
            if before and is_next and (before.salvaged or to_ns - from_ns > MAX_SILENCE_NS):
                entries.append(gap(Problem.UNRECORDED, _number(before), _number(before)))
            entries.append(segment)
        elif (path := self._folder / self._name(number)).exists() or receipt_path(path).exists():
            entries.append(gap(Problem.UNSIGNED, number, number))
        elif path.with_name(path.name + PARTIAL).exists():
            entries.append(gap(Problem.UNSEALED, number, number))
        elif before and after:  # its recorder died before it had written anything
            entries.append(gap(Problem.UNRECORDED, _number(before), _number(before)))
        return entries

    def _fates(
        self, absent: range, before: SealedSegment | None, after: SealedSegment
    ) -> Iterator[tuple[Problem, int, int]]:
        """Numbers and the chain advance together, so the chain's notes say which have expired."""
        shift = after.sequence - _number(after)
        number = max(absent.start, (before.sequence if before else 0) + 1 - shift)
        for link in self._expired:
            first, last = max(link.first - shift, number), min(link.last - shift, absent[-1])
            if first <= last:
                if number < first:
                    yield Problem.MISSING, number, first - 1
                yield Problem.EXPIRED, first, last
                number = last + 1
        if number < absent.stop:
            yield Problem.MISSING, number, absent[-1]

    def _earliest_end_ns(self, position: int) -> int:
        segment = self._nearest(position, 1)
        return segment.end_ns if segment else END_OF_TIME_NS

    def _nearest(self, position: int, step: int) -> SealedSegment | None:
        positions = range(position, len(self._numbers) if step > 0 else -1, step)
        return next(filter(None, map(self._segment, positions)), None) if self else None

    def _segment(self, position: int) -> SealedSegment | None:
        if position not in self._segments:
            path = self._folder / self._name(self._numbers[position])
            signed = (self._signed(path, receipt) for receipt in self._receipts(path))
            self._segments[position] = next(filter(None, signed), None)
        return self._segments[position]

    def _receipts(self, path: Path) -> Iterator[Receipt]:
        with suppress(OSError, QualiaError):
            yield read_model(receipt_path(path), Receipt)
        yield from (row.receipt for row in self._rows(path.name))

    def _signed(self, path: Path, receipt: Receipt) -> SealedSegment | None:
        with suppress(ValidationError):
            is_signed = self._keys.verify_signature(receipt.body, receipt.signature)
            if is_signed and (seal := receipt.seal).name == path.name:
                return SealedSegment(
                    *(path, seal.sha256, seal.size_bytes, seal.start_ns, seal.end_ns),
                    *(seal.sequence, seal.thinned, seal.salvaged, receipt.digest, seal.previous),
                    tuple(intern(channel.topic) for channel, _ in seal.counts if channel.latched),
                )
        return None

    def _name(self, number: int) -> str:
        return f"{self.run_id}_{number}.mcap"

    @cached_property
    def _expired(self) -> list[Link]:
        return Expiries(self.home.path / "expired", self._keys).links()

    def _rows(self, name: str) -> list[CatalogEntry]:
        return self._from_catalog(lambda catalog: catalog.entries("name = ?", name))

    def _from_catalog(self, ask: Callable[[Catalog], list[Row]]) -> list[Row]:
        if self.home.catalog.exists():
            with (
                suppress(QualiaError, UnicodeError, *DISK_ERRORS),
                closing(Catalog(self.home)) as catalog,
            ):
                return ask(catalog)
        return []


def recorded_runs(home: Home) -> list[str]:
    """The runs that have a folder of evidence, newest first: by the chain, and not by the clock."""

    def order(run_id: str) -> tuple[int, str]:
        newest = SegmentIndex(home, run_id).newest()
        return newest.sequence if newest else 0, run_id

    runs = (path.name for path in home.evidence.glob("*") if path.is_dir())
    return sorted(runs, key=order, reverse=True)


def _number(segment: SealedSegment) -> int:
    return int(segment.path.stem.rpartition("_")[2])


def _times(entry: SealedSegment | Gap) -> tuple[int, int]:
    """A gap's ends are its neighbours' messages, so a range that only touches it lacks nothing."""
    if isinstance(entry, Gap):
        return entry.from_ns + 1, entry.to_ns - 1
    return entry.start_ns, entry.end_ns
