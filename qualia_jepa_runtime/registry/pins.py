"""Finds evidence in the recorder's catalog, and pins it so that retention keeps it."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from qualia_arena_recorder.catalog import Catalog
from qualia_arena_recorder.receipts import Seal
from qualia_core.state.home import Home

FOR_TRAINING = "training"  # a reason for a pin, stored in the catalog


def sealed_files(home: Home, *, with_thinned: bool = True) -> dict[str, Path]:
    """By SHA-256, oldest first."""
    with closing(Catalog(home)) as catalog:
        return catalog.kept_files("1" if with_thinned else "NOT thinned")


def newest_seal(home: Home) -> Seal | None:
    with closing(Catalog(home)) as catalog:
        entry = catalog.newest()
    return entry.seal if entry else None


def set_pins(home: Home, reason: str, hashes: Iterable[str]) -> None:
    with closing(Catalog(home)) as catalog:
        catalog.pins.set_only(hashes, reason)
