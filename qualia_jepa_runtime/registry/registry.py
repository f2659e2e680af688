"""The registry: candidates, rounds and generations in SQLite, and the generation pointer.

Each change is one transaction. The pointer file is rewritten after it, and checked whenever the
registry is opened, so after a crash it names either the old generation or the new one.
"""

import hashlib
import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from qualia_arena_recorder.catalog import Catalog
from qualia_arena_recorder.pins import FOR_MODEL
from qualia_core.errors import ErrorCode, QualiaError, RefusedError
from qualia_core.state.home import Home
from qualia_core.state.run import Run
from qualia_core.storage.database import open_database
from qualia_core.storage.files import write_atomically, write_model
from qualia_core.storage.kept_open import KeptOpen
from qualia_core.storage.locks import hold_lock, lock_holder
from qualia_jepa_runtime.model.checkpoint import MAX_BYTES
from qualia_jepa_runtime.registry.paths import ModelFolder
from qualia_jepa_runtime.registry.pruning import MAX_WAITING, prune
from qualia_jepa_runtime.registry.records import (
    Approval,
    Gate,
    Generation,
    ModelDetails,
    Overview,
    Pointer,
    Round,
)
from qualia_jepa_runtime.training.scheduler import TORCH_PENDING, is_torch_pending

MAX_ROUNDS_LISTED = 20
MAX_NAME, MAX_REASON = 64, 500

_APPEND_ONLY = "".join(
    f"CREATE TRIGGER IF NOT EXISTS {table}_no_{change} BEFORE {change} ON {table} "
    f"BEGIN SELECT RAISE(ABORT, '{table} are append-only'); END;"
    for table in ("rounds", "moves", "approvals")
    for change in ("update", "delete")
)
MIGRATIONS = (  # several processes may create the tables concurrently
    f"""
    CREATE TABLE IF NOT EXISTS candidates (sha256 TEXT PRIMARY KEY, waiting INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS rounds (
        number INTEGER PRIMARY KEY, candidate TEXT NOT NULL, body TEXT NOT NULL
    );
    CREATE TABLE IF NOT EXISTS moves (
        sequence INTEGER PRIMARY KEY,
        stamp_ns INTEGER NOT NULL,
        source INTEGER NOT NULL,
        target INTEGER NOT NULL,
        promoted TEXT,
        rolled_back TEXT
    );
    CREATE TABLE IF NOT EXISTS approvals (
        generation INTEGER NOT NULL, stamp_ns INTEGER NOT NULL, operator TEXT NOT NULL
    );
    {_APPEND_ONLY}
    CREATE TABLE IF NOT EXISTS logs (
        sha256 TEXT PRIMARY KEY, file TEXT NOT NULL, log TEXT NOT NULL
    );
    CREATE TABLE IF NOT EXISTS surveys (
        source TEXT PRIMARY KEY, driving_s REAL NOT NULL, learned INTEGER NOT NULL DEFAULT 0
    )
    """,
    """
    DROP TRIGGER rounds_no_delete;
    CREATE TRIGGER rounds_no_delete BEFORE DELETE ON rounds
    WHEN old.number > (SELECT max(number) FROM rounds) - 1000
        OR json_extract(old.body, '$.generation') IS NOT NULL
    BEGIN SELECT RAISE(ABORT, 'rounds are append-only'); END
    """,
    "ALTER TABLE moves ADD COLUMN operator TEXT NOT NULL DEFAULT ''",
)

# The columns are in the order of `Generation`'s fields.
_GENERATIONS = """
    SELECT m.target, m.promoted, m.stamp_ns, ifnull(a.operator, ''), back.rolled_back,
        a.stamp_ns, back.stamp_ns, back.target, ifnull(back.operator, '')
    FROM moves m
    LEFT JOIN approvals a
        ON a.rowid = (SELECT max(rowid) FROM approvals WHERE generation = m.target)
    LEFT JOIN moves back ON back.source = m.target AND back.rolled_back NOT NULL
    WHERE m.promoted NOT NULL ORDER BY m.target
"""


class UnknownModelError(RefusedError):
    def __init__(self, message: str) -> None:
        super().__init__(ErrorCode.NOT_FOUND, message)


class ModelRefusedError(RefusedError):
    def __init__(self, message: str) -> None:
        super().__init__(ErrorCode.CONFLICT, message)


class Registry:
    """Any process may open one: SQLite serialises their changes."""

    def __init__(self, home: Home) -> None:
        self.home, self.folder = home, ModelFolder(home)
        self.database = open_database(self.folder.path / "registry.sqlite", MIGRATIONS, check=True)
        self._catalog = KeptOpen(home.catalog, partial(Catalog, home))
        self.sync_pointer()

    def close(self) -> None:
        self._catalog.close()
        self.database.close()

    def submit(self, data: bytes) -> str:
        """Store a candidate's file for evaluation. Returns its name, which is its SHA-256."""
        if len(data) > MAX_BYTES:
            raise ModelRefusedError(f"a model is at most {MAX_BYTES >> 20} MiB")
        sha256 = hashlib.sha256(data).hexdigest()
        path = self.folder.candidate_file(sha256)
        path.parent.mkdir(exist_ok=True)
        with self.transaction():  # so that pruning cannot come between the file and its row
            if len({*self.waiting(), sha256}) > MAX_WAITING:
                raise ModelRefusedError(f"{MAX_WAITING} models are waiting to be evaluated already")
            write_atomically(path, data)
            self.database.execute("REPLACE INTO candidates VALUES (?, 1)", (sha256,))
        return sha256

    def conclude(self, candidate: str, incumbent: int, gates: Sequence[Gate], now_ns: int) -> Round:
        """Record a round and, if the candidate passed every gate, promote it."""
        with self.transaction():
            generations, gates = self.generations(), list(gates)
            if any(g.candidate == candidate and g.rolled_back is not None for g in generations):
                gates.append(Gate(name="history", passed=False, detail="it has been rolled back"))
            if self.pointer().generation != incumbent:
                moved = f"generation {incumbent} was replaced during the round"
                gates.append(Gate(name="incumbent", passed=False, detail=moved))
            findings = "; ".join(gate.finding for gate in gates if not gate.passed)
            (rounds,) = self.database.execute("SELECT max(number) FROM rounds").fetchone()
            entry = Round(
                number=(rounds or 0) + 1,
                stamp_ns=now_ns,
                candidate=candidate,
                incumbent=incumbent,
                gates=gates,
                generation=None if findings else len(generations) + 1,
                reason=findings and f"refused: {findings}",
            )
            row = entry.number, candidate, entry.model_dump_json()
            self.database.execute("INSERT INTO rounds VALUES (?, ?, ?)", row)
            self.database.execute("UPDATE candidates SET waiting = 0 WHERE sha256 = ?", [candidate])
            if entry.generation:
                self._move(now_ns, incumbent, entry.generation, promoted=candidate)
        self.sync_pointer()
        with suppress(ModelRefusedError, OSError), self.transaction():  # or after the next round
            prune(self.database, self.folder, self.generations(), self.pointer().generation)
        return entry

    def roll_back(self, generation: int, reason: str, now_ns: int, by: str = "") -> Pointer:
        """Permanently retire the current generation, and return to the last good one."""
        if not reason.strip() or len(reason) > MAX_REASON:
            raise ModelRefusedError(f"a rollback needs a reason, of up to {MAX_REASON} characters")
        if (by := by.strip()) and not _is_name(by):
            raise ModelRefusedError(f"a name has up to {MAX_NAME} printable characters")
        with self.transaction():
            if not (current := self.pointer().generation):
                raise ModelRefusedError("there is no model to roll back")
            if generation != current:
                raise ModelRefusedError(f"generation {generation} is not current: {current} is")
            earlier = [g for g in self.generations()[: generation - 1] if g.rolled_back is None]
            kept = (g for g in earlier if self.folder.candidate_file(g.candidate).exists())
            good = max((g.generation for g in kept), default=0)
            self._move(now_ns, generation, good, rolled_back=reason, by=by)
        return self.sync_pointer()

    def approve(self, generation: int, operator: str, now_ns: int) -> Generation:
        """Enable a generation's alarms, and record who approved that."""
        if not _is_name(operator := operator.strip()):
            raise ModelRefusedError(f"approval needs a name, of 1 to {MAX_NAME} characters")
        with self.transaction():
            if (model := self._generation(generation)).rolled_back is not None:
                raise ModelRefusedError(f"generation {generation} has been rolled back")
            if not self.folder.candidate_file(model.candidate).exists():
                raise ModelRefusedError(f"the file of generation {generation} is no longer kept")
            row = generation, now_ns, operator
            self.database.execute("INSERT INTO approvals VALUES (?, ?, ?)", row)
        self.sync_pointer()
        return self._generation(generation)

    def pointer(self) -> Pointer:
        query = "SELECT sequence, stamp_ns, target, rolled_back FROM moves ORDER BY sequence DESC"
        if not (last := self.database.execute(f"{query} LIMIT 1").fetchone()):
            return Pointer()
        sequence, stamp_ns, generation, rolled_back = last
        current = self._generation(generation) if generation else Pointer()
        return Pointer(
            generation=generation,
            candidate=current.candidate,
            approved_by=current.approved_by,
            move=f"{sequence}/{stamp_ns}",
            rolled_back=rolled_back,
        )

    def sync_pointer(self) -> Pointer:
        """Rewrite the pointer file if it is corrupt or differs from the database."""
        try:
            if (written := self.folder.pointer()) == self.pointer():
                return written
        except QualiaError:
            with suppress(ValueError, KeyError, TypeError):  # never overwrite a newer format
                if json.loads(self.folder.pointer_file.read_bytes())["version"] > Pointer().version:
                    raise
        with self.transaction():  # so that a slower writer cannot restore an older pointer
            pointer = self.pointer()
            write_model(self.folder.pointer_file, pointer)
        self.pin_evidence()
        return pointer

    def pin_evidence(self) -> None:
        """Pin the active model's training evidence. An error here must not block a rollback."""
        with suppress(QualiaError, sqlite3.Error):
            sha256 = self.pointer().candidate
            cited = self.folder.candidate(sha256).manifest.evidence if sha256 else ()
            with self._catalog.use() as catalog:
                catalog.pins.set_only(cited, FOR_MODEL)

    def newest_seal(self) -> str:
        """The SHA-256 of the newest segment, if there is one."""
        with self._catalog.use() as catalog:
            return catalog.newest_sha256()

    def generations(self) -> list[Generation]:
        rows = self.database.execute(_GENERATIONS).fetchall()
        return [Generation(**dict(zip(Generation.model_fields, row, strict=True))) for row in rows]

    def approvals(self) -> list[Approval]:
        """Oldest first. A generation may have several."""
        query = "SELECT generation, stamp_ns, operator FROM approvals ORDER BY rowid"
        rows = self.database.execute(query).fetchall()
        return [Approval(generation=number, stamp_ns=at_ns, by=by) for number, at_ns, by in rows]

    def waiting(self) -> list[str]:
        query = "SELECT sha256 FROM candidates WHERE waiting ORDER BY rowid"
        return [sha256 for (sha256,) in self.database.execute(query).fetchall()]

    def new_driving_s(self) -> float:
        query = "SELECT total(driving_s) FROM surveys WHERE NOT learned"
        return float(self.database.execute(query).fetchone()[0])

    @contextmanager
    def pipeline_lock(self) -> Iterator[None]:
        """Hold the lock that allows only one training pipeline in a home."""
        with ExitStack() as held:
            try:
                held.enter_context(hold_lock(self.folder.lock_file, "pipeline"))
            except BlockingIOError:
                raise QualiaError("a model is already being trained or evaluated here") from None
            yield

    def is_improving(self) -> bool:
        return lock_holder(self.folder.lock_file) is not None

    def is_requested(self) -> bool:
        """Whether the running stack has a request to train. One ends with its run."""
        with suppress(QualiaError):
            return Run.live(self.home).improve_request.exists()
        return False

    def note_cut_short(self, why: str, will_retry: bool) -> None:
        """Record why training did not finish. A request stands only while it will be served."""
        with suppress(QualiaError, OSError):
            if not will_retry:
                Run.live(self.home).improve_request.unlink(missing_ok=True)
        with suppress(OSError):
            self.folder.write_last_word(why)

    def overview(self) -> Overview:
        requested, improving = self.is_requested(), self.is_improving()
        last_word = self.folder.last_word(is_improving=improving)
        return Overview(
            generation=self.pointer().generation,
            generations=self.generations(),
            rounds=self._rounds("number > (SELECT max(number) FROM rounds) - ?", MAX_ROUNDS_LISTED),
            waiting=self.waiting(),
            new_driving_s=self.new_driving_s(),
            improving=improving,
            requested=requested,
            last_word=TORCH_PENDING if is_torch_pending() else last_word,
        )

    def details(self, name: str) -> ModelDetails:
        """`name` is a generation, or at least 8 digits from the start of a candidate's SHA-256."""
        if name.isdecimal() and len(name) < 8:
            name = self._generation(int(name)).candidate
        query = "SELECT sha256 FROM candidates WHERE instr(sha256, ?) = 1"
        found = self.database.execute(query, (name.lower(),)).fetchall()
        if len(name) < 8 or len(found) != 1:
            raise UnknownModelError(f"{name!r:.80} matches no generation and no unique candidate")
        (sha256,), manifest = found[0], None
        with suppress(QualiaError):
            manifest = self.folder.candidate(sha256).manifest
        return ModelDetails(
            candidate=sha256,
            generation=next((g for g in self.generations() if g.candidate == sha256), None),
            manifest=manifest,
            rounds=self._rounds("candidate = ?", sha256),
        )

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            with self.database:
                self.database.execute("BEGIN IMMEDIATE")
                yield
        except sqlite3.Error as error:
            raise ModelRefusedError(f"cannot write the registry: {error}") from error

    def _generation(self, number: int) -> Generation:
        for generation in self.generations():
            if generation.generation == number:
                return generation
        raise UnknownModelError(f"there is no model of generation {number}")

    def _rounds(self, condition: str, value: object) -> list[Round]:
        query = f"SELECT body FROM rounds WHERE {condition} ORDER BY number"
        return [Round.model_validate_json(b) for (b,) in self.database.execute(query, (value,))]

    def _move(
        self,
        now_ns: int,
        source: int,
        target: int,
        *,
        promoted: str | None = None,
        rolled_back: str | None = None,
        by: str = "",
    ) -> None:
        row = now_ns, source, target, promoted, rolled_back, by
        self.database.execute("INSERT INTO moves VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)


def _is_name(text: str) -> bool:
    return 0 < len(text) <= MAX_NAME and text.isprintable()
