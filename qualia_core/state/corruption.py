"""A damaged store is set aside and named, never silently reset."""

from itertools import count
from pathlib import Path

from qualia_core.errors import CorruptFileError
from qualia_core.state.home import Home

MARK = ".damaged-"


def move_corrupt_file(error: CorruptFileError) -> str:
    """Rename the file, with SQLite's companions to it. Returns a line that says so."""
    path = error.path
    names = (path.with_name(f"{path.name}{MARK}{number}") for number in count(1))
    aside = next(name for name in names if not name.exists())
    for suffix in ("-wal", "-shm", ""):
        if (part := Path(f"{path}{suffix}")).exists():
            part.rename(f"{aside}{suffix}")
    return f"{error}; it is set aside as {aside.name}"


def move_corrupt_file_in(home: Home, run_id: str) -> list[str]:
    """What has been set aside in a home and not yet removed, by paths within it."""
    folders = ("", "outbox/*/", "keys/", "models/", f"runs/{run_id}/", f"maps/{run_id}/")
    found = (path for folder in folders for path in home.path.glob(f"{folder}*{MARK}*[0-9]"))
    return sorted(str(path.relative_to(home.path)) for path in found)
