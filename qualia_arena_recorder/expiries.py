"""Signed notes that stand in the chain for the receipts of segments that have expired.

Neighbours merge, so there is one note for each gap between the segments that remain.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from qualia_arena_recorder.receipts import MAX_SEQUENCE, Keys, Receipt
from qualia_core.errors import CorruptFileError
from qualia_core.storage.files import read_model, write_model

_NAME = re.compile(r"(\d+)-(\d+)\.json")


class Link(BaseModel, frozen=True):
    """The receipts with the sequence numbers from `first` to `last`."""

    first: int
    last: int
    previous: str
    """The digest of the receipt before them."""
    digest: str
    """The digest of the last of them."""

    @classmethod
    def of(cls, receipt: Receipt) -> "Link":
        number, previous = receipt.seal.sequence, receipt.seal.previous
        return cls(first=number, last=number, previous=previous, digest=receipt.digest)

    @property
    def file_name(self) -> str:
        return f"{self.first}-{self.last}.json"

    def leads_to(self, later: "Link") -> bool:
        """Two may overlap, after a crash in the middle of a merge."""
        follows = later.first == self.last + 1 and later.previous == self.digest
        return follows or later.first <= self.last


class Expiries:
    """`FIRST-LAST.json` in a folder. The caller of `add` holds the evidence's lock."""

    def __init__(self, folder: Path, keys: Keys) -> None:
        self._folder, self._keys = folder, keys

    def links(self) -> list[Link]:
        """In order, and only those that this robot signed."""
        return _merged(self.notes())

    def notes(self) -> dict[Link, Receipt]:
        """Those that this robot signed, as they are on disk."""
        notes = filter(None, map(self._note, self._files()))
        return {link: note for note in notes if (link := self.link_in(note))}

    def link_in(self, note: Receipt) -> Link | None:
        """None unless this robot signed it."""
        with suppress(ValidationError):
            if self._keys.verify_signature(note.body, note.signature):
                link = Link.model_validate_json(note.body)
                return link if 0 < link.first <= link.last <= MAX_SEQUENCE else None
        return None

    def keep(self, notes: Iterable[Receipt]) -> None:
        """For a mirror, which cannot sign: store the robot's, and drop those that they cover."""
        self._folder.mkdir(exist_ok=True)
        known = self.notes()
        both = {link: note for note in notes if (link := self.link_in(note))} | known
        reached = 0
        for link in sorted(both, key=lambda link: (link.first, -link.last, link not in known)):
            if link.last > reached and link not in known:
                write_model(self._folder / link.file_name, both[link])
            elif link.last <= reached and link in known:
                (self._folder / link.file_name).unlink(missing_ok=True)
            reached = max(reached, link.last)

    def add(self, links: Iterable[Link]) -> None:
        self._folder.mkdir(exist_ok=True)
        new = _merged(links)
        near = {
            name: link
            for name, (first, last) in self._files().items()
            if any(first <= each.last + 1 and last >= each.first - 1 for each in new)
            and (link := self._read(name))
        }
        for link in _merged([*new, *near.values()]):
            if not near.pop(name := link.file_name, None):
                body = link.model_dump_json()
                note = Receipt(body=body, signature=self._keys.sign(body))
                write_model(self._folder / name, note)
        for name in near:
            (self._folder / name).unlink()

    def _files(self) -> dict[str, tuple[int, int]]:
        names = os.listdir(self._folder) if self._folder.is_dir() else []  # noqa: PTH208
        return {m[0]: (int(m[1]), int(m[2])) for m in map(_NAME.fullmatch, names) if m}

    def _read(self, name: str) -> Link | None:
        return self.link_in(note) if (note := self._note(name)) else None

    def _note(self, name: str) -> Receipt | None:
        with suppress(CorruptFileError, FileNotFoundError):
            return read_model(self._folder / name, Receipt)
        return None


def _merged(links: Iterable[Link]) -> list[Link]:
    """A break in the chain is never merged over, so that `verify` still finds it."""
    merged: list[Link] = []
    for link in sorted(links, key=lambda link: link.first):
        if not merged or not merged[-1].leads_to(link):
            merged.append(link)
        elif link.last > merged[-1].last:
            merged[-1] = merged[-1].model_copy(update={"last": link.last, "digest": link.digest})
    return merged
