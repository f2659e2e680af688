"""Pins. The catalog holds them, and a file beside each pinned segment lets a rebuild keep them."""

import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel

from qualia_core.errors import CorruptFileError
from qualia_core.storage.files import read_model, write_model

INCIDENTS_KEPT = 1000
FOR_MODEL = "the active model"  # the reason on the pins of its training data
_PINNED = """FROM segments INDEXED BY kept_in_order WHERE expiry_signature IS NULL
    AND sha256 IN (SELECT sha256 FROM pins WHERE incident = ?)"""


class SavedPins(BaseModel):
    version: Literal[1] = 1
    pins: dict[str, bool]
    """Each reason, and whether it is an incident's, which expires."""


class Pinned(NamedTuple):
    sha256: str
    size_bytes: int
    end_ns: int


def pins_path(segment: Path) -> Path:
    return segment.with_suffix(".pins.json")


class Pins:
    """A change is committed, and then `save` brings the files up to date."""

    def __init__(self, database: sqlite3.Connection, evidence: Path) -> None:
        self._database, self._evidence = database, evidence

    def add(self, hashes: Iterable[str], reason: str) -> None:
        with self._database:
            rows = [(sha256, reason) for sha256 in hashes]
            self._database.executemany("REPLACE INTO pins VALUES (?, ?, 0)", rows)

    def remove(self, hashes: Iterable[str], *, incidents_only: bool = False) -> None:
        with self._database:
            rows = [(sha256, incidents_only) for sha256 in hashes]
            self._database.executemany("DELETE FROM pins WHERE sha256 = ? AND incident >= ?", rows)

    def set_only(self, hashes: Iterable[str], reason: str) -> None:
        """Make these the only segments pinned for this reason. With no change, it only reads."""
        query, wanted = "SELECT sha256 FROM pins WHERE reason = ?", set(hashes)
        pinned = {sha256 for (sha256,) in self._database.execute(query, (reason,))}
        if pinned != wanted:
            with self._database:
                for statement, changed in (
                    ("DELETE FROM pins WHERE sha256 = ? AND reason = ?", pinned - wanted),
                    ("REPLACE INTO pins VALUES (?, ?, 0)", wanted - pinned),
                ):
                    self._database.executemany(statement, [(sha, reason) for sha in changed])

    def add_incident(self, run_id: str, from_ns: int, to_ns: int, reason: str) -> None:
        """Pin a time range of a run, including the segments that are not sealed yet."""
        with self._database:
            row = run_id, from_ns, to_ns, reason
            newest = self._database.execute("INSERT INTO incidents VALUES (?, ?, ?, ?)", row)
            statement = "DELETE FROM incidents WHERE rowid <= ? - ?"
            self._database.execute(statement, (newest.lastrowid, INCIDENTS_KEPT))

    def segments(self, *, incident: bool) -> list[Pinned]:
        """Those that have a pin of that kind, oldest first."""
        query = f"SELECT sha256, size_bytes, end_ns {_PINNED} ORDER BY sequence"
        return [Pinned(*row) for row in self._database.execute(query, (incident,))]

    def restore(self, sha256: str, segment: Path) -> None:
        """From the segment's file, in the caller's transaction. A corrupt file still pins it."""
        try:
            pins = read_model(pins_path(segment), SavedPins).pins
        except FileNotFoundError:
            return
        except CorruptFileError:
            pins = {"its pins could not be read": False}
        rows = [(sha256, *pin) for pin in pins.items()]
        self._database.executemany("INSERT OR IGNORE INTO pins VALUES (?, ?, ?)", rows)
        self._database.execute("DELETE FROM unsaved_pins WHERE sha256 = ?", (sha256,))

    def save(self, limit: int = -1) -> None:
        """One transaction for each segment, so that no other process waits long or overtakes it."""
        execute = self._database.execute
        for (sha256,) in execute("SELECT * FROM unsaved_pins LIMIT ?", (limit,)).fetchall():
            with self._database:
                execute("DELETE FROM unsaved_pins WHERE sha256 = ?", (sha256,))
                pins = dict(execute("SELECT reason, incident FROM pins WHERE sha256 = ?", [sha256]))
                query = "SELECT run_id, name FROM segments INDEXED BY segment_hashes "
                query += "WHERE sha256 = ? AND expiry_signature IS NULL"
                for run_id, name in execute(query, (sha256,)).fetchall():
                    with suppress(FileNotFoundError):  # someone has removed the run's folder
                        path = pins_path(self._evidence / run_id / name)
                        if pins:
                            write_model(path, SavedPins(pins=pins))
                        else:
                            path.unlink()
