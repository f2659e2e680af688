"""Signed notes that stand in the chain for the receipts of segments that have expired.

Neighbours merge, so there is one note for each gap between the segments that remain.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from qualia_arena_recorder.receipts import Keys, Receipt
from qualia_core.errors import CorruptFileError
from qualia_core.storage.files import read_model, write_model


class Link(BaseModel):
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
        return _merged(filter(None, map(self._read, self._files())))

    def add(self, links: Iterable[Link]) -> None:
        self._folder.mkdir(exist_ok=True)
        for new in _merged(links):
            near = {
                path: link
                for path, (first, last) in self._files().items()
                if first <= new.last + 1 and last >= new.first - 1 and (link := self._read(path))
            }
            for link in _merged([new, *near.values()]):
                if (path := self._folder / f"{link.first}-{link.last}.json") in near:
                    del near[path]
                else:
                    body = link.model_dump_json()
                    write_model(path, Receipt(body=body, signature=self._keys.sign(body)))
            for path in near:
                path.unlink()

    def _files(self) -> dict[Path, tuple[int, int]]:
        names = {path: path.stem.partition("-") for path in self._folder.glob("?*-?*.json")}
        return {p: (int(a), int(b)) for p, (a, _, b) in names.items() if (a + b).isdecimal()}

    def _read(self, path: Path) -> Link | None:
        with suppress(CorruptFileError, FileNotFoundError, ValidationError):
            note = read_model(path, Receipt)
            if self._keys.verify_signature(note.body, note.signature):
                return Link.model_validate_json(note.body)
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
