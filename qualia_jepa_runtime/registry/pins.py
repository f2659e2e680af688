"""What the world model asks of the recorder's catalog."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from qualia_arena_recorder.catalog import Catalog
from qualia_arena_recorder.receipts import Seal
from qualia_core.state.home import Home


def sealed_files(home: Home) -> dict[str, Path]:
    """By SHA-256, oldest first."""
    with closing(Catalog(home)) as catalog:
        return catalog.kept_files()


def newest_seal(home: Home) -> Seal | None:
    with closing(Catalog(home)) as catalog:
        entry = catalog.newest()
    return entry.seal if entry else None


def keep_for_the_model(home: Home, cited: Iterable[str]) -> None:
    with closing(Catalog(home)) as catalog:
        catalog.pin_only(cited, "the active model")


def keep_for_training(home: Home, hashes: Iterable[str]) -> None:
    with closing(Catalog(home)) as catalog:
        catalog.pin_only(hashes, "training")
