"""The catalog: every receipt, what has expired, what is pinned, and what was quarantined."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from qualia_arena_recorder.receipts import Receipt, Seal
from qualia_arena_recorder.segment import Channel
from qualia_braid.events import Event, EvidenceSealed, Quarantined
from qualia_core.errors import CorruptFileError
from qualia_core.state.home import Home
from qualia_core.storage.database import open_database

MIGRATIONS = (
    """
    CREATE TABLE segments (
        sequence INTEGER PRIMARY KEY,
        run_id TEXT NOT NULL,
        name TEXT NOT NULL UNIQUE,
        sha256 TEXT NOT NULL,
        size_bytes INTEGER NOT NULL,
        start_ns INTEGER NOT NULL,
        end_ns INTEGER NOT NULL,
        body TEXT NOT NULL,
        signature TEXT NOT NULL,
        expiry_signature TEXT,
        reported INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX kept_segments ON segments (run_id) WHERE expiry_signature IS NULL;
    CREATE INDEX unreported_segments ON segments (sequence) WHERE NOT reported;
    CREATE TABLE pins (sha256 TEXT NOT NULL, reason TEXT NOT NULL, PRIMARY KEY (sha256, reason));
    CREATE TABLE quarantines (
        name TEXT PRIMARY KEY,
        reason TEXT NOT NULL,
        salvaged INTEGER NOT NULL DEFAULT 0,
        reported INTEGER NOT NULL DEFAULT 0
    );
    CREATE TABLE incidents (
        run_id TEXT NOT NULL, from_ns INTEGER NOT NULL, to_ns INTEGER NOT NULL, reason TEXT NOT NULL
    );
    CREATE TRIGGER pin_on_seal AFTER INSERT ON segments BEGIN
        INSERT OR IGNORE INTO pins SELECT new.sha256, reason FROM incidents
        WHERE run_id = new.run_id AND from_ns <= new.end_ns AND to_ns >= new.start_ns;
    END;
    CREATE TRIGGER pin_on_incident AFTER INSERT ON incidents BEGIN
        INSERT OR IGNORE INTO pins SELECT sha256, new.reason FROM segments
        WHERE run_id = new.run_id AND expiry_signature IS NULL
            AND new.from_ns <= end_ns AND new.to_ns >= start_ns;
    END
    """,
)
KEPT = "expiry_signature IS NULL"

Reporter = Callable[[Event, str], object]


@dataclass(frozen=True)
class CatalogEntry:
    receipt: Receipt
    path: Path
    expiry_signature: str | None
    pins: list[str]
    catalog_path: Path

    @property
    def seal(self) -> Seal:
        try:
            return self.receipt.seal
        except ValidationError as error:
            raise CorruptFileError(self.catalog_path, f"the row of {self.path.name}") from error


class Catalog:
    """Rows are stored, then reported with an idempotency key: a crash between loses nothing."""

    def __init__(self, home: Home, *, check: bool = False) -> None:
        self._home = home
        self._database = open_database(home.catalog, MIGRATIONS, check=check)

    def close(self) -> None:
        self._database.close()

    def add(self, receipt: Receipt) -> None:
        s = receipt.seal
        self._commit(
            "INSERT INTO segments VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, 0)",
            *(s.sequence, s.run_id, s.name, s.sha256, s.size_bytes, s.start_ns, s.end_ns),
            *(receipt.body, receipt.signature),
        )

    def entries(self, condition: str = "1", *values: object, limit: int = -1) -> list[CatalogEntry]:
        """In the order of sealing, which does not depend on the wall clock."""
        rows = self._database.execute(
            "SELECT run_id, name, body, signature, expiry_signature, "
            "(SELECT group_concat(reason, char(10)) FROM pins WHERE pins.sha256 = segments.sha256) "
            f"FROM segments WHERE {condition} ORDER BY sequence LIMIT ?",
            (*values, limit),
        )
        return [
            CatalogEntry(
                Receipt(body=body, signature=signature),
                self._home.evidence / run_id / name,
                expiry,
                (pins or "").splitlines(),
                self._home.catalog,
            )
            for run_id, name, body, signature, expiry, pins in rows
        ]

    def newest(self) -> CatalogEntry | None:
        return next(iter(self.entries("sequence = (SELECT max(sequence) FROM segments)")), None)

    def kept_files(self) -> dict[str, Path]:
        """By SHA-256, oldest first."""
        query = f"SELECT sha256, run_id, name FROM segments WHERE {KEPT} ORDER BY sequence"
        return {
            sha: self._home.evidence / run / name
            for sha, run, name in self._database.execute(query)
        }

    def kept_bytes(self, condition: str = KEPT) -> int:
        query = f"SELECT total(size_bytes) FROM segments WHERE {condition}"
        return int(self._database.execute(query).fetchone()[0])

    def spans(self, run_id: str) -> list[tuple[str, int, int, int]]:
        """The name, start, end and message count of each segment that a run still has."""
        query = f"""SELECT name, start_ns, end_ns,
            (SELECT sum(json_extract(value, '$[1]')) FROM json_each(body, '$.counts'))
            FROM segments WHERE run_id = ? AND {KEPT} ORDER BY sequence"""
        return self._from_receipts(query, run_id)

    def topic_counts(self, run_id: str) -> list[tuple[Channel, int]]:
        query = f"""SELECT json_extract(value, '$[0]'), sum(json_extract(value, '$[1]'))
            FROM segments, json_each(body, '$.counts') WHERE run_id = ? AND {KEPT} GROUP BY 1"""
        try:
            return [
                (Channel.model_validate_json(c), n) for c, n in self._from_receipts(query, run_id)
            ]
        except ValidationError as error:
            raise CorruptFileError(self._home.catalog, f"a row of {run_id}") from error

    def _from_receipts(self, query: str, run_id: str) -> list[Any]:
        """Aggregate receipts in SQLite, which releases the GIL: a long run has thousands."""
        broken = f"SELECT 1 FROM segments WHERE run_id = ? AND {KEPT} AND NOT json_valid(body)"
        if self._database.execute(broken, (run_id,)).fetchall():
            raise CorruptFileError(self._home.catalog, f"a row of {run_id}")
        return self._database.execute(query, (run_id,)).fetchall()

    def names(self, run_id: str) -> list[str]:
        """Every name that a run has used."""
        query = (
            "SELECT name FROM segments WHERE name GLOB :run "
            "UNION SELECT name FROM quarantines WHERE name GLOB :run"
        )
        return [name for (name,) in self._database.execute(query, {"run": f"{run_id}_*"})]

    def expire(self, entry: CatalogEntry, signature: str) -> None:
        statement = "UPDATE segments SET expiry_signature = ? WHERE name = ?"
        self._commit(statement, signature, entry.path.name)

    def pin(self, sha256: str, reason: str) -> None:
        self._commit("INSERT OR IGNORE INTO pins VALUES (?, ?)", sha256, reason)

    def unpin(self, sha256: str) -> None:
        self._commit("DELETE FROM pins WHERE sha256 = ?", sha256)

    def pin_only(self, hashes: Iterable[str], reason: str) -> None:
        """Make these the only segments that are pinned for this reason."""
        with self._database:
            self._database.execute("DELETE FROM pins WHERE reason = ?", (reason,))
            rows = [(sha256, reason) for sha256 in set(hashes)]
            self._database.executemany("INSERT INTO pins VALUES (?, ?)", rows)

    def pin_around(self, run_id: str, from_ns: int, to_ns: int, reason: str) -> None:
        """Pin a time range of a run, including the segments that are not sealed yet."""
        self._commit("INSERT INTO incidents VALUES (?, ?, ?, ?)", run_id, from_ns, to_ns, reason)

    def quarantine(self, name: str, reason: str) -> None:
        self._commit("INSERT OR IGNORE INTO quarantines (name, reason) VALUES (?, ?)", name, reason)

    def quarantined(self, *, salvaged: bool) -> list[str]:
        query = "SELECT name FROM quarantines WHERE salvaged = ? ORDER BY rowid"
        return [name for (name,) in self._database.execute(query, (salvaged,))]

    def mark_salvaged(self, name: str) -> None:
        self._commit("UPDATE quarantines SET salvaged = 1 WHERE name = ?", name)

    def report_seals(self, report: Reporter) -> None:
        query = "SELECT name, sha256 FROM segments WHERE NOT reported ORDER BY sequence"
        for name, sha256 in self._database.execute(query).fetchall():
            report(EvidenceSealed(sha256=sha256), f"evidence/{name}")
            self._commit("UPDATE segments SET reported = 1 WHERE name = ?", name)

    def report_quarantines(self, report: Reporter) -> None:
        query = "SELECT name, reason FROM quarantines WHERE NOT reported ORDER BY rowid"
        for name, reason in self._database.execute(query).fetchall():
            path = str(self._home.quarantine / name)
            report(Quarantined(path=path, reason=reason), f"quarantine/{name}")
            self._commit("UPDATE quarantines SET reported = 1 WHERE name = ?", name)

    def _commit(self, statement: str, *values: object) -> None:
        with self._database:
            self._database.execute(statement, values)
