"""Finds a waypoint's picture in the evidence by its SHA-256, whether or not it is sealed yet."""

import hashlib
from contextlib import closing, suppress
from pathlib import Path

from mcap import records

from qualia_arena_recorder.catalog import Catalog
from qualia_arena_recorder.payloads import Picture, picture_in
from qualia_arena_recorder.segment import PARTIAL
from qualia_core.logs.streams import read_intact_chunks
from qualia_core.state.home import Home


def find_picture(home: Home, sha256: str) -> Picture | None:
    """None if it was never stored, has expired, or is damaged. It reads one chunk."""
    for path, offset in _places(home, sha256):
        unsealed = path.name + PARTIAL
        # In the order in which a segment moves, so that one which moves meanwhile is still found.
        for file in (path.with_name(unsealed), home.quarantine / unsealed, path):
            with suppress(FileNotFoundError):
                for record in read_intact_chunks(file, only_at=offset):
                    picture = isinstance(record, records.Message) and picture_in(record.data)
                    if picture and hashlib.sha256(picture.data).hexdigest() == sha256:
                        return picture
    return None


def _places(home: Home, sha256: str) -> list[tuple[Path, int]]:
    if not home.catalog.exists():
        return []
    with closing(Catalog(home)) as catalog:
        return catalog.places_of_picture(sha256)
