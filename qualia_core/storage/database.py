"""Opens Qualia's SQLite stores: durable, versioned, and migrated forwards only."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from qualia_core.errors import CorruptFileError, QualiaError
from qualia_core.storage.files import rename_durably
from qualia_core.storage.locks import folder_lock

BUSY_TIMEOUT_S = 2.0
MAX_WAL_BYTES = 4 << 20  # SQLite checkpoints at about this size
MAX_FREE_BYTES = 8 << 20
DISK_ERRORS = OSError, sqlite3.OperationalError
"""What a write to a full or failing disk raises."""


class Database(sqlite3.Connection):
    """Raises `CorruptFileError`, with the file's path, when SQLite finds corruption."""

    path: Path

    def execute(self, sql: str, parameters: Any = (), /) -> sqlite3.Cursor:
        with self.reporting_corruption():
            return super().execute(sql, parameters)

    def executemany(self, sql: str, parameters: Any, /) -> sqlite3.Cursor:
        with self.reporting_corruption():
            return super().executemany(sql, parameters)

    @contextmanager
    def reporting_corruption(self) -> Iterator[None]:
        """For fetching the rows of a query, which reads pages too."""
        try:
            yield
        except sqlite3.DatabaseError as error:
            if type(error) is sqlite3.DatabaseError:  # its subclasses are for everything else
                raise CorruptFileError(self.path, str(error)) from error
            raise


def open_database(path: Path, migrations: Sequence[str], *, check: bool = False) -> Database:
    """Open or create a store. `migrations[n]` is the SQL that takes version n to n + 1.

    A commit is on disk when it returns. Any thread may use the connection, one at a time.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        if not path.exists():
            _create(path, migrations[0])
        database = sqlite3.connect(path, BUSY_TIMEOUT_S, factory=Database, check_same_thread=False)
        database.path = path
        try:
            _prepare(database, migrations, check=check)
        except BaseException:
            database.close()
            raise
    except sqlite3.Error as error:
        raise QualiaError(f"cannot open {path}: {error}") from error
    return database


def check_database(database: Database) -> None:
    """Read the whole file, to find damage now and not later."""
    if (finding := database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
        raise CorruptFileError(database.path, " ".join(finding.split()))


def used_bytes(database: Database) -> int:
    return _pages_bytes(database, "page_count") - _pages_bytes(database, "freelist_count")


def shrink_database(database: Database) -> None:
    """Give the disk back what a large deletion freed. Small ones leave room that is used again."""
    if _pages_bytes(database, "freelist_count") > MAX_FREE_BYTES:
        with suppress(sqlite3.OperationalError):  # it is busy, or there is no room for the copy
            database.execute("VACUUM")
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _pages_bytes(database: Database, count: str) -> int:
    query = f"SELECT {count} * page_size FROM pragma_{count}, pragma_page_size"
    return int(database.execute(query).fetchone()[0])


def _create(path: Path, script: str) -> None:
    """Create the store atomically, so that an empty one can only be corrupt."""
    with folder_lock(path.parent):  # two nodes may open a new store at the same time
        if not path.exists():
            (scratch := path.with_name(f".{path.name}.new")).unlink(missing_ok=True)
            with closing(sqlite3.connect(scratch)) as database:
                database.executescript(f"BEGIN; {script}; PRAGMA user_version = 1; COMMIT")
                database.execute("PRAGMA journal_mode = WAL")
            for stale in ("-wal", "-shm"):
                Path(f"{path}{stale}").unlink(missing_ok=True)
            rename_durably(scratch, path)


def _prepare(database: Database, migrations: Sequence[str], *, check: bool) -> None:
    def version() -> int:
        return int(database.execute("PRAGMA user_version").fetchone()[0])

    if version() > len(migrations):
        raise QualiaError(
            f"{database.path} has format version {version()}, and this Qualia reads up to "
            f"{len(migrations)}: upgrade Qualia, or use another home"
        )
    if not version():
        raise CorruptFileError(database.path, "it is empty")
    if check:
        check_database(database)
    database.execute(f"PRAGMA journal_size_limit = {MAX_WAL_BYTES}")
    database.execute("PRAGMA synchronous = FULL")
    if version() < len(migrations):
        with folder_lock(database.path.parent):
            for reached, script in enumerate(migrations[version() :], start=version() + 1):
                database.executescript(f"BEGIN; {script}; PRAGMA user_version = {reached}; COMMIT;")
