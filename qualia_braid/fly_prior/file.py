"""Fly priors on disk: versioned JSON, with a checksum over the cell types."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from qualia_braid.fly_prior.prior import DEFAULT_PRIOR, CellType, FlyPrior
from qualia_core.errors import QualiaError
from qualia_core.settings.schema import Fly
from qualia_core.storage.files import explain, write_atomically

FORMAT, VERSION = "qualia.fly-prior", 1
MAX_BYTES = 8 << 20


class _PriorFile(BaseModel):
    sha256: str
    types: tuple[CellType, ...]


def choose_prior(fly: Fly) -> FlyPrior | None:
    """The prior that the settings ask for, or None when it is off."""
    if fly.mode == "off":
        return None
    return load_prior(fly.prior_path) if fly.prior_path else DEFAULT_PRIOR


def checksum(prior: FlyPrior) -> str:
    """The SHA-256 of the values, so that reformatting the file does not change it."""
    rows = [(cell.name, float(cell.in_strength), cell.dimorphism) for cell in prior.types]
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()


def save_prior(path: Path, prior: FlyPrior) -> None:
    stored = {"format": FORMAT, "version": VERSION, "sha256": checksum(prior)} | asdict(prior)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            _read_document(path)  # never replace a newer format, or a file that is not a prior
        write_atomically(path, f"{json.dumps(stored, indent=2, ensure_ascii=False)}\n".encode())
    except OSError as error:
        raise QualiaError(f"cannot write {path}: {error.strerror}") from error
    except ValueError as error:
        raise QualiaError(f"will not replace {path}: {error}") from error


def load_prior(path: Path) -> FlyPrior:
    try:
        stored = _PriorFile.model_validate(_read_document(path))
        prior = FlyPrior(stored.types)
        if checksum(prior) != stored.sha256:
            raise ValueError("its checksum does not match, so build it again")
    except OSError as error:
        raise QualiaError(f"bad fly prior {path}: {error.strerror}") from error
    except ValidationError as error:
        raise QualiaError(f"bad fly prior {path}: {explain(error)}") from error
    except ValueError as error:
        raise QualiaError(f"bad fly prior {path}: {error}") from error
    return prior


def _read_document(path: Path) -> Any:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"it is over {MAX_BYTES >> 20} MiB")
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError("it is not a complete file from `qualia prior build`")
    if (version := document.get("version")) != VERSION:
        raise ValueError(f"it has version {version!r:.20}, and this Qualia reads version {VERSION}")
    return document
