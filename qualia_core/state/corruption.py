"""A corrupt store is renamed and reported, never silently reset."""

from itertools import count
from pathlib import Path

from qualia_core.errors import CorruptFileError
from qualia_core.state.home import Home

SUFFIX = ".damaged-"


def move_corrupt_file(error: CorruptFileError) -> str:
    """Rename the file, and SQLite's -wal and -shm files. Returns a line for the log."""
    path = error.path
    names = (path.with_name(f"{path.name}{SUFFIX}{number}") for number in count(1))
    target = next(name for name in names if not name.exists())
    for suffix in ("-wal", "-shm", ""):
        if (part := Path(f"{path}{suffix}")).exists():
            part.rename(f"{target}{suffix}")
    return f"{error}; it was renamed to {target.name}"


def list_corrupt_files(home: Home, run_id: str) -> list[str]:
    """The renamed files that are still in a home, as paths relative to it."""
    of_run = f"runs/{run_id}/", f"maps/{run_id}/"
    folders = ("", "outbox/*/", "keys/", "models/", "findings/", *of_run)
    found = (path for folder in folders for path in home.path.glob(f"{folder}*{SUFFIX}*[0-9]"))
    return sorted(str(path.relative_to(home.path)) for path in found)
