"""The robot's side of a pull. It reads the evidence, and changes none of it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import IO

from qualia_arena_recorder.catalog import KEPT, Catalog
from qualia_arena_recorder.expiries import Expiries, Link
from qualia_arena_recorder.mirror.protocol import ChainEnd, Head, Row, SignedHead, signed_text
from qualia_arena_recorder.mirror.ranges import Ranges
from qualia_arena_recorder.receipts import Keys, Receipt
from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.state.home import Home
from qualia_core.storage.kept_open import KeptOpen
from qualia_core.storage.locks import folder_lock


class EvidenceSource:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._catalog = KeptOpen(home.catalog, partial(Catalog, home))

    def head(self, challenge: str) -> SignedHead:
        """Files are looked at before notes: one that expires meanwhile is then in one of them."""
        keys = Keys(self._home.keys)  # afresh, since a damaged key is replaced
        public_key, (end, kept) = keys.public_pem(), self._sealed()
        notes: dict[Link, Receipt] = {}
        if self._home.evidence.is_dir():
            with folder_lock(self._home.evidence):
                notes = Expiries(self._home.path / "expired", keys).notes()
        for link in notes:  # a rebuilt catalog may end before the last note
            if link.last > end.sequence:
                end = ChainEnd(sequence=link.last, digest=link.digest)
        body = Head(challenge=challenge, end=end, kept=kept, keys=keys.pems()).model_dump_json()
        signature = keys.sign(signed_text(body))
        return SignedHead(body=body, signature=signature, key=public_key, expired=[*notes.values()])

    def rows(self, first: int, last: int, limit: int) -> list[Row]:
        if not self._home.catalog.exists():
            return []
        with self._catalog.use() as catalog:
            entries = catalog.entries("sequence BETWEEN ? AND ?", first, last, limit=limit)
        return [
            Row(
                sequence=each.sequence, receipt=each.receipt, expiry_signature=each.expiry_signature
            )
            for each in entries
        ]

    def open(self, name: str) -> IO[bytes]:
        """The name only selects a row of the catalog, so no other file can be reached."""
        if self._home.catalog.exists():
            with self._catalog.use() as catalog:
                entries = catalog.entries(f"name = ? AND {KEPT}", name)
            for entry in entries:
                with suppress(FileNotFoundError):
                    return entry.path.open("rb")
        raise RefusedError(ErrorCode.NOT_FOUND, "there is no sealed segment of that name")

    def _sealed(self) -> tuple[ChainEnd, Ranges]:
        if self._home.catalog.exists():
            with self._catalog.use() as catalog:
                if newest := catalog.newest():
                    end = ChainEnd(sequence=newest.sequence, digest=newest.receipt.digest)
                    return end, Ranges.of(_whole(catalog.kept_between(1, end.sequence)))
        if any(self._home.evidence.glob("*/*.receipt.json")):  # an empty head would be a removal
            raise RefusedError(
                ErrorCode.UNAVAILABLE,
                "the catalog lacks the receipts: run `qualia evidence recover` on the robot",
            )
        return ChainEnd(), Ranges()


def _whole(files: list[tuple[int, str, int]]) -> Iterator[int]:
    for sequence, path, size_bytes in files:
        with suppress(FileNotFoundError, NotADirectoryError):
            if os.stat(path).st_size == size_bytes:  # noqa: PTH116
                yield sequence
