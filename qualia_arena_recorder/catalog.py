"""The catalog: an index of the receipts, pins and pictures, and of what was quarantined."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from qualia_arena_recorder.catalog_schema import MIGRATIONS
from qualia_arena_recorder.metadata import Span
from qualia_arena_recorder.pins import Pins
from qualia_arena_recorder.receipts import Receipt, Seal
from qualia_arena_recorder.segment import Channel
from qualia_braid.events import Event, EvidenceSealed, Quarantined
from qualia_core.errors import CorruptFileError
from qualia_core.state.home import Home
from qualia_core.storage.database import check_database, open_database, shrink_database

EXPIRED_KEPT = QUARANTINES_KEPT = 1000
MAX_REPORTS = 50  # in one call: a rebuilt catalog has thousands, and recording must go on
KEPT, EXPIRED = "expiry_signature IS NULL", "expiry_signature IS NOT NULL"
_KEPT_ROWS = f"FROM segments INDEXED BY kept_in_order WHERE {KEPT}"
_EXPIRED_ROWS = f"FROM segments INDEXED BY expired_segments WHERE {EXPIRED}"
LISTED = f"""sequence IN (SELECT sequence {_KEPT_ROWS} UNION ALL SELECT * FROM
    (SELECT sequence {_EXPIRED_ROWS} ORDER BY sequence DESC LIMIT {EXPIRED_KEPT}))"""
"""What remains once the catalog is pruned, which for an upgraded home takes some minutes."""
NEWEST = "sequence > (SELECT max(sequence) FROM segments) - ?"
UNSETTLED = f"{EXPIRED} AND settled = 0"
"""Expired here, but perhaps still on disk, in `metadata.yaml`, or without a note in the chain."""

Reporter = Callable[[Event, str], object]


@dataclass(frozen=True)
class CatalogEntry:
    receipt: Receipt
    path: Path
    expiry_signature: str | None
    pins: list[str]
    catalog_path: Path
    sequence: int

    @property
    def seal(self) -> Seal:
        try:
            return self.receipt.seal
        except ValidationError as error:
            raise CorruptFileError(self.catalog_path, f"the row of {self.path.name}") from error


class Catalog:
    """Rows are stored, then reported with an idempotency key: a crash between loses nothing."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._database = open_database(home.catalog, MIGRATIONS)
        self.pins = Pins(self._database, home.evidence)

    def close(self) -> None:
        self._database.close()

    def check(self) -> None:
        check_database(self._database)

    def add(self, receipts: Iterable[Receipt], expiry_signature: str | None = None) -> None:
        """With the pins that their files hold, all or none. A mirror adds expired ones too."""
        has_expired = expiry_signature is not None
        with self._database:
            for receipt in receipts:
                s = receipt.seal
                row = s.sequence, s.run_id, s.name, s.sha256, s.size_bytes, s.start_ns, s.end_ns
                self.pins.restore(s.sha256, self._home.evidence / s.run_id / s.name)
                self._database.execute(
                    "INSERT INTO segments VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, ?, ?)",
                    (
                        *row,
                        receipt.body,
                        receipt.signature,
                        expiry_signature,
                        s.thinned,
                        has_expired,
                    ),
                )
                self._database.execute("DELETE FROM pictures WHERE name = ?", (s.name,))
                pictures = {} if has_expired else s.pictures
                rows = [(s.name, sha256, s.run_id, at) for sha256, at in pictures.items()]
                self._database.executemany("INSERT INTO pictures VALUES (?, ?, ?, ?)", rows)

    def entries(self, condition: str = "1", *values: object, limit: int = -1) -> list[CatalogEntry]:
        return list(self.stream(condition, *values, limit=limit))

    def stream(
        self, condition: str = "1", *values: object, limit: int = -1
    ) -> Generator[CatalogEntry, None, None]:
        """In the order of sealing, which does not depend on the wall clock."""
        rows = self._database.execute(
            "SELECT sequence, run_id, name, body, signature, expiry_signature, "
            "(SELECT group_concat(reason, char(10)) FROM pins WHERE pins.sha256 = segments.sha256) "
            f"FROM segments WHERE {condition} ORDER BY sequence LIMIT ?",
            (*values, limit),
        )
        evidence, catalog = self._home.evidence, self._home.catalog
        with self._database.reporting_corruption():
            for number, run_id, name, body, signature, expiry, pins in rows:
                receipt, path = Receipt(body=body, signature=signature), evidence / run_id / name
                yield CatalogEntry(
                    receipt, path, expiry, (pins or "").splitlines(), catalog, number
                )

    def newest(self) -> CatalogEntry | None:
        return next(iter(self.entries("sequence = (SELECT max(sequence) FROM segments)")), None)

    def newest_sha256(self) -> str:
        rows = self._rows("SELECT sha256 FROM segments ORDER BY sequence DESC LIMIT 1")
        return rows[0][0] if rows else ""

    def kept_files(self, condition: str = "1") -> dict[str, Path]:
        """By SHA-256, oldest first."""
        query = f"SELECT sha256, run_id, name {_KEPT_ROWS} AND {condition} ORDER BY sequence"
        evidence = self._home.evidence
        return {sha: evidence / run / name for sha, run, name in self._rows(query)}

    def kept_between(self, first: int, last: int) -> list[tuple[int, str, int]]:
        """Each one's sequence number, path and size, without reading its receipt."""
        query = f"""SELECT sequence, run_id, name, size_bytes {_KEPT_ROWS}
            AND sequence BETWEEN ? AND ? ORDER BY sequence"""
        rows, evidence = self._rows(query, first, last), str(self._home.evidence)
        return [(number, f"{evidence}/{run}/{name}", size) for number, run, name, size in rows]

    def sequences(self) -> Iterator[int]:
        with self._database.reporting_corruption():
            yield from (
                n for (n,) in self._database.execute("SELECT sequence FROM segments ORDER BY 1")
            )

    def kept_sizes(self, condition: str, limit: int) -> list[tuple[int, int]]:
        """The sequence number and the size of the oldest."""
        query = f"SELECT sequence, size_bytes {_KEPT_ROWS} AND {condition} ORDER BY 1 LIMIT ?"
        return self._rows(query, limit)

    def kept_bytes(self, condition: str = "1") -> int:
        return int(self._rows(f"SELECT total(size_bytes) {_KEPT_ROWS} AND {condition}")[0][0])

    def kept_count(self) -> int:
        return int(self._rows(f"SELECT count(*) {_KEPT_ROWS}")[0][0])

    def unreported_runs(self) -> set[str]:
        """A seal is reported last, so only in these can a crash have left `metadata.yaml` stale."""
        return {run for (run,) in self._rows("SELECT run_id FROM segments WHERE NOT reported")}

    def spans(self, run_id: str) -> list[Span]:
        """Of the segments that a run still has."""
        query = f"""SELECT name, start_ns, end_ns,
            (SELECT sum(json_extract(value, '$[1]')) FROM json_each(body, '$.counts'))
            FROM segments WHERE run_id = ? AND {KEPT} ORDER BY sequence"""
        return [Span(*row) for row in self._from_receipts(query, run_id)]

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
        if self._rows(broken, run_id):
            raise CorruptFileError(self._home.catalog, f"a row of {run_id}")
        return self._rows(query, run_id)

    def names(self, run_id: str) -> list[str]:
        """The names that a run has used, but for those that expired long ago."""
        query = "SELECT name FROM {} WHERE name GLOB ?"
        both = " UNION ".join(map(query.format, ("segments", "quarantines")))
        return [name for (name,) in self._rows(both, f"{run_id}_*", f"{run_id}_*")]

    def expire(self, signatures: dict[str, str]) -> None:
        """By the segments' names."""
        with self._database:
            for name, signature in signatures.items():
                statement = "UPDATE segments SET expiry_signature = ? WHERE name = ?"
                self._database.execute(statement, (signature, name))
                self._database.execute("DELETE FROM pictures WHERE name = ?", (name,))

    def settle(self, names: Sequence[str], forged: Sequence[str]) -> None:
        """Mark expiries as carried out, and forget the oldest. Forged ones stay, for `verify`."""
        with self._database:
            rows = [(1, name) for name in names] + [(-1, name) for name in forged]
            self._database.executemany("UPDATE segments SET settled = ? WHERE name = ?", rows)
            # Later ones are not settled yet, and to skip them spares reading their rows.
            self._database.execute(
                f"""DELETE {_EXPIRED_ROWS} AND settled = 1 AND reported AND sequence <= min(
                    (SELECT sequence {_EXPIRED_ROWS} ORDER BY 1 DESC LIMIT 1 OFFSET ?),
                    ifnull((SELECT min(sequence) FROM segments WHERE {UNSETTLED}), 1 << 62))""",
                (EXPIRED_KEPT,),
            )
        if not self.entries(UNSETTLED, limit=1):
            shrink_database(self._database)

    def add_picture(self, sha256: str, segment: Path, offset: int) -> None:
        """For a segment that is still open. `add` takes over when it is sealed."""
        row = segment.name, sha256, segment.parent.name, offset
        self._commit("REPLACE INTO pictures VALUES (?, ?, ?, ?)", *row)

    def places_of_picture(self, sha256: str) -> list[tuple[Path, int]]:
        """Each segment that holds it, and the offset of its chunk there."""
        rows = self._rows("SELECT run_id, name, offset FROM pictures WHERE sha256 = ?", sha256)
        return [(self._home.evidence / run_id / name, offset) for run_id, name, offset in rows]

    def quarantine(self, name: str, reason: str) -> None:
        self._commit("INSERT OR IGNORE INTO quarantines (name, reason) VALUES (?, ?)", name, reason)

    def quarantined(self, *, salvaged: bool) -> list[str]:
        query = "SELECT name FROM quarantines WHERE salvaged = ? ORDER BY rowid"
        return [name for (name,) in self._rows(query, salvaged)]

    def mark_salvaged(self, name: str) -> None:
        with self._database:
            self._database.execute("UPDATE quarantines SET salvaged = 1 WHERE name = ?", (name,))
            self._database.execute(
                "DELETE FROM quarantines WHERE salvaged "
                "AND rowid <= (SELECT max(rowid) FROM quarantines) - ?",
                (QUARANTINES_KEPT,),
            )

    def report_seals(self, report: Reporter) -> None:
        query = "SELECT name, sha256 FROM segments WHERE NOT reported ORDER BY sequence LIMIT ?"
        for name, sha256 in (rows := self._rows(query, MAX_REPORTS)):
            report(EvidenceSealed(sha256=sha256), f"evidence/{name}")
        if rows:
            with self._database:
                statement = "UPDATE segments SET reported = 1 WHERE name = ?"
                self._database.executemany(statement, [(name,) for name, _ in rows])

    def mark_reported(self) -> None:
        """For a mirror, which has no braid to report to."""
        self._commit("UPDATE segments SET reported = 1 WHERE NOT reported")

    def report_quarantines(self, report: Reporter) -> None:
        query = "SELECT name, reason FROM quarantines WHERE NOT reported ORDER BY rowid"
        for name, reason in self._rows(query):
            path = f"{self._home.quarantine.name}/{name}"  # the home's own path is private
            report(Quarantined(path=path, reason=reason), f"quarantine/{name}")
            self._commit("UPDATE quarantines SET reported = 1 WHERE name = ?", name)

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._database.reporting_corruption():
            return self._database.execute(query, values).fetchall()

    def _commit(self, statement: str, *values: object) -> None:
        with self._database:
            self._database.execute(statement, values)
