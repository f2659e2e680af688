"""A mirror on disk: a home with evidence and public keys alone. No segment in it is replaced."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from qualia_arena_recorder.mirror.ranges import Ranges
from qualia_arena_recorder.mirror.state import MirrorState
from qualia_arena_recorder.receipts import MAX_SEQUENCE, Receipt, Seal, receipt_path
from qualia_arena_recorder.segment import sha256_of
from qualia_arena_recorder.store import EvidenceStore
from qualia_core.errors import QualiaError
from qualia_core.state.home import Home
from qualia_core.storage.files import read_model, rename_durably, sync_folder, write_model
from qualia_core.storage.locks import hold_lock

_OF_A_HOME = (
    *("runs", "lock", "keys", "tokens", "maps", "saved_maps", "models"),
    *("evidence", "expired", "catalog.sqlite", "journal.sqlite", "missions.sqlite"),
)
_NAME = re.compile(r"(\w[\w.-]{0,127})_\d{1,12}\.mcap", re.ASCII)


class Mirror:
    def __init__(self, store: EvidenceStore) -> None:
        self.store, self.home, self.catalog = store, store.home, store.catalog
        self.state = read_model(self.home.mirror_state, MirrorState)

    @property
    def fork(self) -> Home:
        """The mirror of the chain that the robot went on with, once it had left this one."""
        return Home(self.home.path / "fork")

    @property
    def last_sequence(self) -> int:
        newest = self.catalog.newest()
        return newest.sequence if newest else 0

    def save(self) -> None:
        write_model(self.home.mirror_state, self.state)

    def expired(self) -> Ranges:
        """On the robot, by its signed notes."""
        return Ranges(tuple((link.first, link.last) for link in self.store.expiries.links()))

    def held(self, among: Ranges) -> Ranges:
        files = (file for pair in among.root for file in self.catalog.kept_between(*pair))
        return Ranges.of(number for number, path, _ in files if os.path.exists(path))  # noqa: PTH110

    def held_count(self) -> int:
        """Some rows stand for segments that the robot had lost before they were pulled."""
        never_pulled = self.state.lost - self.state.pulled
        rows = sum(len(self.catalog.kept_between(*pair)) for pair in never_pulled.root)
        return self.catalog.kept_count() - rows

    def digest_at(self, sequence: int) -> str | None:
        """Of the receipt with that number, if the mirror knows it."""
        if sequence == self.state.end.sequence:
            return self.state.end.digest
        for entry in self.catalog.entries("sequence BETWEEN ? AND ?", sequence, sequence + 1):
            return entry.receipt.digest if entry.sequence == sequence else entry.seal.previous
        return None

    def path_of(self, seal: Seal) -> Path:
        return self.home.evidence / seal.run_id / seal.name

    def can_take(self, receipt: Receipt) -> bool:
        """Whether its name stays inside the mirror, and is not that of anything else there."""
        seal = receipt.seal
        name = _NAME.fullmatch(seal.name)
        numbers = seal.size_bytes, seal.start_ns, seal.end_ns, *seal.pictures.values()
        if not name or name[1] != seal.run_id or not all(0 <= n <= MAX_SEQUENCE for n in numbers):
            return False
        rows = self.catalog.entries("name = ? OR sequence = ?", seal.name, seal.sequence)
        if any(row.receipt.digest != receipt.digest for row in rows):
            return False
        path = self.path_of(seal)
        return not os.path.lexists(path) or is_whole(path, seal)

    def incoming(self, receipt: Receipt) -> Path:
        """Where a segment waits until it is whole and checked. No other command looks there."""
        (folder := self.home.path / "incoming").mkdir(exist_ok=True)
        return folder / receipt.digest

    def add(self, receipt: Receipt, checked: Path | None) -> None:
        """The catalog comes last, so it never lists what a kill has kept from arriving."""
        path = self.path_of(receipt.seal)
        if not path.parent.exists():
            path.parent.mkdir()
            sync_folder(self.home.evidence)
        if checked:
            with checked.open("rb") as file:
                os.fsync(file.fileno())
        if not receipt_path(path).exists():
            write_model(receipt_path(path), receipt)
        if checked:
            rename_durably(checked, path)
        self.index(receipt)

    def index(self, receipt: Receipt, expiry_signature: str | None = None) -> None:
        if not self.catalog.entries("sequence = ?", receipt.seal.sequence):
            self.catalog.add([receipt], expiry_signature)

    def clear_incoming(self) -> None:
        shutil.rmtree(self.home.path / "incoming", ignore_errors=True)


def is_whole(path: Path, seal: Seal) -> bool:
    with suppress(FileNotFoundError):
        return path.stat().st_size == seal.size_bytes and sha256_of(path) == seal.sha256
    return False


def check_is_no_home(home: Home) -> None:
    names = ("runs", "keys/evidence.key") if home.is_mirror() else _OF_A_HOME
    if found := [name for name in names if (home.path / name).exists()]:
        raise QualiaError(
            f"{home.path} has {found[0]}, so it is a home and not a mirror: "
            "pass a new folder as --home"
        )


@contextmanager
def locked_for_pull(home: Home) -> Iterator[None]:
    home.path.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(hold_lock(home.path / "pull.lock", str(os.getpid())))
        except BlockingIOError:
            raise QualiaError(f"another pull into {home.path} is running") from None
        yield


@contextmanager
def open_mirror(home: Home, key: str) -> Iterator[Mirror]:
    """A new one pins `key` before it holds anything else."""
    if not home.is_mirror():
        write_model(home.mirror_state, MirrorState(key=key))
    with closing(EvidenceStore(home)) as store:
        yield Mirror(store)
