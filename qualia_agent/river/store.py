"""River's rows in SQLite, with the text that a search reads. Only the agent opens it."""

import threading
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from qualia_agent.river.entries import SEALED, Entry, RiverPage, RiverRow
from qualia_core.storage.database import open_database, used_bytes

MIGRATIONS = (
    f"""
    CREATE TABLE river (
        sequence INTEGER PRIMARY KEY,
        run_id TEXT NOT NULL,
        stamp_ns INTEGER NOT NULL,
        kind TEXT NOT NULL,
        tone TEXT NOT NULL,
        title TEXT NOT NULL,
        detail TEXT NOT NULL,
        subject TEXT NOT NULL,
        key TEXT,
        words TEXT NOT NULL
    );
    CREATE UNIQUE INDEX keys ON river (key) WHERE key NOT NULL;
    CREATE INDEX notable ON river (sequence) WHERE kind != '{SEALED}';
    CREATE TABLE journal (sequence INTEGER NOT NULL);
    INSERT INTO journal VALUES (0)
    """,
)
MAX_ROWS, MAX_BYTES, PRUNED_ROWS = 120_000, 32_000_000, 256
MAX_TITLE, MAX_DETAIL, MAX_WORDS = 200, 1000, 16_000
MAX_SEQUENCE = 2**63 - 1
MIN_SUBJECT = 6  # a shorter word would match hashes by chance
_COLUMNS = tuple(name for name in RiverRow.model_fields if name != "count")
_SELECT = f"SELECT {', '.join(_COLUMNS)} FROM river"


def search_words(text: str) -> list[str]:
    """Without case or accents."""
    letters = unicodedata.normalize("NFKD", text).casefold().replace("_", " ").replace("\0", " ")
    if not letters.isascii():
        letters = "".join(c for c in letters if not unicodedata.combining(c))
    return letters.split()


class RiverStore:
    """A search has a connection of its own, so that it holds up no write."""

    def __init__(self, path: Path) -> None:
        self._writer = open_database(path, MIGRATIONS)
        self._reader, self._reading = open_database(path, MIGRATIONS), threading.Lock()
        (self.journal_sequence,) = self._writer.execute("SELECT * FROM journal").fetchone()
        """The last of the journal's events that it holds."""

    def append(self, entries: Iterable[Entry], journal_sequence: int) -> None:
        """All or none."""
        execute = self._writer.execute
        with self._writer:
            self._writer.executemany(
                "INSERT OR IGNORE INTO river VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                map(_values, entries),
            )
            execute("UPDATE journal SET sequence = ?", (journal_sequence,))
            oldest, newest = (f"(SELECT {end}(sequence) FROM river)" for end in ("min", "max"))
            execute(f"DELETE FROM river WHERE sequence <= {newest} - ?", (MAX_ROWS,))
            prune = f"DELETE FROM river WHERE sequence < min({oldest} + ?, {newest})"
            while used_bytes(self._writer) > MAX_BYTES and execute(prune, [PRUNED_ROWS]).rowcount:
                pass
        self.journal_sequence = journal_sequence

    def last_keyed(self, prefix: str) -> tuple[str, str] | None:
        """The run and the kind of the newest row whose key starts with this."""
        query = "SELECT run_id, kind, max(sequence) FROM river WHERE key BETWEEN ? AND ?"
        run_id, kind, _ = self._writer.execute(query, (prefix, f"{prefix}\U0010ffff")).fetchone()
        return (run_id, kind) if kind else None

    def pruned_until_ns(self) -> int:
        """What happened before this has been forgotten."""
        query = "SELECT sequence, stamp_ns FROM river ORDER BY sequence LIMIT 1"
        sequence, stamp_ns = self._writer.execute(query).fetchone() or (1, 0)
        return int(stamp_ns) if sequence > 1 else 0

    def page(self, words: list[str], limit: int, before: int) -> RiverPage:
        """The rows that have every word. With no word, each stretch of seals is one extra row."""
        has_word = f"(instr(words, ?) OR length(?) >= {MIN_SUBJECT} AND instr(subject, ?) = 1)"
        condition = " AND ".join([has_word] * len(words)) or f"kind != '{SEALED}'"
        query = f"{_SELECT} WHERE sequence < ? AND {condition} ORDER BY sequence DESC LIMIT ?"
        with self._reading, self._reader, self._reader.reporting_corruption():
            self._reader.execute("BEGIN")  # the folds must see the same rows
            rows = self._rows(query, before, *(w for w in words for _ in range(3)), limit + 1)
            is_last, rows = len(rows) <= limit, rows[:limit]
            next_before = None if is_last else rows[-1].sequence
            if not words:
                rows = self._with_seals(rows, before, is_last=is_last)
        return RiverPage(rows=rows, before=next_before)

    def close(self) -> None:
        with self._reading:
            self._reader.close()
        self._writer.close()

    def _with_seals(self, rows: list[RiverRow], before: int, *, is_last: bool) -> list[RiverRow]:
        merged: list[RiverRow] = []
        for row in rows:
            merged += [*self._folded(row.sequence, before), row]
            before = row.sequence
        return merged + (self._folded(0, before) if is_last else [])

    def _folded(self, after: int, before: int) -> list[RiverRow]:
        """Rows are numbered without gaps, so the two ends of a stretch give its length."""
        between = f"{_SELECT} WHERE sequence > ? AND sequence < ? ORDER BY sequence"
        if before - after < 2 or not (ends := self._rows(f"{between} DESC LIMIT 1", after, before)):
            return []
        [last], [first] = ends, self._rows(f"{between} LIMIT 1", after, before)
        count = last.sequence - first.sequence + 1
        title = f"{count:,} segment{'s' * (count > 1)} of evidence sealed"
        return [last.model_copy(update={"title": title, "detail": "", "count": count})]

    def _rows(self, query: str, *values: object) -> list[RiverRow]:
        rows = self._reader.execute(query, values).fetchall()
        return [RiverRow(**dict(zip(_COLUMNS, row, strict=True))) for row in rows]


def _values(entry: Entry) -> tuple[object, ...]:
    title, detail = _cut(entry.title, MAX_TITLE), _cut(entry.detail, MAX_DETAIL)
    text = f"{entry.kind} {entry.keywords} {detail} {entry.title}"
    text = title if entry.kind == SEALED else text
    words = " ".join(dict.fromkeys(search_words(text)))[:MAX_WORDS]
    what = entry.kind, entry.tone, title, detail, entry.subject
    return entry.run_id, entry.stamp_ns, *what, entry.key, words


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"
