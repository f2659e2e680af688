"""An audit's answer in brief, and the store of those of the automatic audit, with their reports."""

from collections.abc import Iterable
from contextlib import closing, suppress
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import zstandard
from pydantic import BaseModel, Field, ValidationError

from qualia_arena_recorder.audit.claims import Stage
from qualia_arena_recorder.expiries import Expiries, Link
from qualia_arena_recorder.receipts import Keys
from qualia_arena_recorder.segment_index import Problem
from qualia_core.errors import CorruptFileError, QualiaError
from qualia_core.missions import Ending, name_of
from qualia_core.state.home import Home
from qualia_core.state.site import MapPose
from qualia_core.storage.database import DISK_ERRORS, open_database
from qualia_core.storage.files import explain

MIGRATIONS = (
    """
    CREATE TABLE verdicts (
        sequence INTEGER PRIMARY KEY,
        run_id TEXT NOT NULL,
        id TEXT NOT NULL,
        record TEXT NOT NULL,
        UNIQUE (id, run_id)
    );
    CREATE TABLE reports (sequence INTEGER PRIMARY KEY, json BLOB NOT NULL, html BLOB NOT NULL)
    """,
)
VERDICTS_KEPT, VERDICT_BYTES, REPORT_BYTES = 10_000, 10_000_000, 25_000_000
SHUT_DOWN = name_of(Ending.RUN_ENDED)
"""It explains the mission that it cut short. But every run ends, so it is no trouble of the run."""
_CALLED_OFF = (Ending.CANCELLED, Ending.REPLACED, Ending.DISPLACED)
MissionKey = tuple[str, str]
"""Its run, and its id."""


class Outcome(Enum):
    CAUSE = "cause"
    """A stage went wrong."""
    CLEAN = "clean"
    """Nothing went wrong."""
    UNEXPLAINED = "unexplained"
    """A mission did not go well, and its evidence, which is whole, blames no stage."""
    INCOMPLETE = "incomplete"
    """No verdict: what can be used shows no cause, and the rest might have."""
    NO_EVIDENCE = "no_evidence"
    """No verdict: nothing can be used."""

    @property
    def is_verdict(self) -> bool:
        return self not in (Outcome.INCOMPLETE, Outcome.NO_EVIDENCE)


class Verdict(BaseModel, frozen=True):
    outcome: Outcome
    text: str = Field(description="All of it, in a line for people.")
    stage: Stage | None = None
    symptom: str = ""
    is_sure: bool = False
    probability: float | None = None
    at_ns: int | None = Field(default=None, description="When the cause began, as a log time.")
    pose: MapPose | None = None
    is_partial: bool = Field(default=False, description="Some of its evidence could not be used.")
    lapsed: Problem | None = Field(
        default=None,
        description="What has since become of the evidence that it cites, such as `expired`.",
    )

    def after_lapse(self, problem: Problem) -> "Verdict":
        """It outlasts retention, and says so. It does not outlast tampering."""
        if problem is not Problem.EXPIRED:
            text = f"No verdict: evidence that it rested on is now {problem.value}."
            return Verdict(outcome=Outcome.INCOMPLETE, text=text, is_partial=True, lapsed=problem)
        text = f"{self.text} Its evidence has since expired, so this can no longer be checked."
        return self.model_copy(update={"lapsed": problem, "text": text})


class Source(NamedTuple):
    """A segment that a verdict rests on."""

    name: str
    sequence: int
    size_bytes: int


class StoredVerdict(BaseModel, frozen=True):
    version: Literal[1] = 1
    verdict: Verdict
    sources: tuple[Source, ...] = ()
    fingerprint: str = ""
    """Of the files that its report rests on, to tell cheaply that one has been touched."""
    awaited: tuple[str, ...] = ()
    """The segments that were not sealed yet. Once one is, the mission is audited again."""


class StoredReport(NamedTuple):
    json: bytes
    html: bytes


def went_wrong(status: str, code: str, skipped: int) -> bool:
    """Whether a mission's ending calls for an audit. One that someone called off does not."""
    is_called_off = code in map(name_of, _CALLED_OFF) or (status == "cancelled" and not code)
    is_cut_short = status in ("cancelled", "interrupted") and not is_called_off
    return status == "failed" or is_cut_short or skipped > 0


def verdicts_path(home: Home) -> Path:
    return home.path / "audits.sqlite"


class VerdictStore:
    """Any process may read it; only the audit's worker writes."""

    def __init__(self, home: Home, *, owner: bool = False) -> None:
        self._database = open_database(verdicts_path(home), MIGRATIONS, check=owner)

    def close(self) -> None:
        self._database.close()

    def find(self, key: MissionKey) -> StoredVerdict | None:
        row = self._row("SELECT record FROM verdicts", key)
        try:
            return StoredVerdict.model_validate_json(row[0]) if row else None
        except ValidationError as error:
            raise CorruptFileError(self._database.path, explain(error)) from error

    def report(self, key: MissionKey) -> StoredReport | None:
        """An old verdict outlasts its report."""
        row = self._row("SELECT json, html FROM verdicts JOIN reports USING (sequence)", key)
        try:
            return StoredReport(*map(zstandard.decompress, row)) if row else None
        except zstandard.ZstdError as error:
            raise CorruptFileError(self._database.path, str(error)) from error

    def write(self, key: MissionKey, verdict: StoredVerdict, report: StoredReport) -> None:
        with self._database:
            row = *key, verdict.model_dump_json()
            added = self._database.execute("REPLACE INTO verdicts VALUES (NULL, ?, ?, ?)", row)
            packed = map(zstandard.ZstdCompressor(write_checksum=True).compress, report)
            self._database.execute(
                "REPLACE INTO reports VALUES (?, ?, ?)", (added.lastrowid, *packed)
            )
            self._keep_newest("verdicts", "length(CAST(record AS BLOB))", VERDICT_BYTES)
            self._database.execute(
                "DELETE FROM reports WHERE sequence NOT IN (SELECT sequence FROM verdicts)"
            )
            self._keep_newest("reports", "length(json) + length(html)", REPORT_BYTES)

    def _keep_newest(self, table: str, size: str, most_bytes: int) -> None:
        self._database.execute(
            f"""DELETE FROM {table} WHERE sequence IN (SELECT sequence FROM (
                SELECT sequence, sum({size}) OVER newer AS bytes, count(*) OVER newer AS rank
                FROM {table} WINDOW newer AS (ORDER BY sequence DESC)
            ) WHERE rank > 1 AND (bytes > ? OR rank > ?))""",
            (most_bytes, VERDICTS_KEPT),
        )

    def _row(self, query: str, key: MissionKey) -> tuple[bytes, ...] | None:
        with self._database.reporting_corruption():
            rows = self._database.execute(f"{query} WHERE run_id = ? AND id = ?", key).fetchall()
        return rows[0] if rows else None


def stored_verdicts(home: Home, keys: Iterable[MissionKey]) -> dict[MissionKey, StoredVerdict]:
    """A store that cannot be read has none: they are made again, and the history still lists."""
    found = {}
    if verdicts_path(home).exists():
        with suppress(QualiaError, *DISK_ERRORS), closing(VerdictStore(home)) as store:
            found = {key: stored for key in keys if (stored := store.find(key))}
    return found


def read_verdicts(home: Home, keys: Iterable[MissionKey]) -> dict[MissionKey, Verdict]:
    """Of those missions that have one. It hashes nothing, so it is cheap enough for each row."""

    @cache
    def expired() -> list[Link]:
        return Expiries(home.path / "expired", Keys(home.keys)).links()

    def as_of_now(run_id: str, stored: StoredVerdict) -> Verdict:
        for name, sequence, size_bytes in stored.sources:
            try:
                if (home.evidence / run_id / name).stat().st_size != size_bytes:
                    return stored.verdict.after_lapse(Problem.CHANGED)
            except OSError:
                is_expired = any(link.first <= sequence <= link.last for link in expired())
                problem = Problem.EXPIRED if is_expired else Problem.MISSING
                return stored.verdict.after_lapse(problem)
        return stored.verdict

    return {key: as_of_now(key[0], each) for key, each in stored_verdicts(home, keys).items()}
