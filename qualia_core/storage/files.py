"""Reads JSON with clear errors, and writes files so that they survive a power cut."""

import os
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from qualia_core.errors import CorruptFileError, QualiaError

Model = TypeVar("Model", bound=BaseModel)
MAX_PROBLEMS = 10


def expand_user(path: Path | str) -> Path:
    try:
        return Path(path).expanduser()
    except (RuntimeError, ValueError):  # as for a container's user that has only a number
        raise QualiaError(f"{path} is in the folder of an unknown user: give a full path") from None


def write_atomically(path: Path, data: bytes, *, mode: int = 0o666, durable: bool = True) -> None:
    """Replace `path` so that a crash leaves the old contents or the new, never a part.

    A file that only has to outlast a process need not be `durable`, which waits for the disk.
    """
    scratch = path.with_name(f".{path.name}.{threading.get_native_id()}.tmp")
    try:
        with open(scratch, "wb", opener=partial(os.open, mode=mode)) as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        scratch.replace(path)
        if durable:
            sync_folder(path.parent)
    finally:
        scratch.unlink(missing_ok=True)


def remove_scratch_files(folder: Path) -> None:
    """Those of `write_atomically` whose thread was killed."""
    for path in folder.glob(".*.[0-9]*.tmp"):
        if not Path("/proc", path.suffixes[-2][1:]).exists():
            with suppress(OSError):
                path.unlink()


def set_flag(path: Path, *, raised: bool) -> None:
    """Store a boolean as the presence of an empty file, so that it survives a node's restart."""
    if raised and not path.exists():
        path.touch()
    elif not raised:
        path.unlink(missing_ok=True)


def try_set_flag(path: Path, *, raised: bool) -> None:
    """For work that must go on with a full disk."""
    with suppress(OSError):
        set_flag(path, raised=raised)


def rename_durably(source: Path, target: Path) -> None:
    source.replace(target)
    sync_folder(target.parent)


def sync_folder(path: Path) -> None:
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def read_model(path: Path, model: type[Model]) -> Model:
    """Read one of Qualia's own JSON files."""
    try:
        return model.model_validate_json(path.read_bytes())
    except ValidationError as error:
        if any(p["loc"] == ("version",) and type(p["input"]) is int for p in error.errors()):
            raise QualiaError(
                f"{path} is from a newer Qualia: upgrade, or use another home"
            ) from error
        raise CorruptFileError(path, explain(error)) from error


def write_model(path: Path, model: BaseModel, *, durable: bool = True) -> None:
    write_atomically(path, model.model_dump_json(indent=2).encode(), durable=durable)


def explain(error: ValidationError) -> str:
    """One line that names each key that failed validation, and why."""
    problems, errors = [], error.errors()
    for problem in errors[:MAX_PROBLEMS]:
        key = ".".join(map(str, problem["loc"]))
        why = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            why = "unknown key"
        elif problem["type"] == "model_type":
            why = "expected an object, of keys and values"
        elif problem["type"] != "missing" and not isinstance(problem["input"], dict | bytes):
            why += f" (got {problem['input']!r:.60})"
        problems.append(f"{key}: {why}" if key else why)
    if (others := len(errors) - MAX_PROBLEMS) > 0:
        problems.append(f"and {others} more")
    return "; ".join(problems)
