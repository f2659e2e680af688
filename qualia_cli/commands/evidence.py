"""`qualia evidence …`. These read the home directly, so they work with the stack up or down."""

import json
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from qualia_cli.options import (
    HomeOption,
    JsonOption,
    find_home,
    print_line,
)
from qualia_core.errors import CorruptFileError, QualiaError
from qualia_core.storage.locks import folder_lock

if TYPE_CHECKING:
    from qualia_arena_recorder.catalog import CatalogEntry
    from qualia_arena_recorder.store import EvidenceStore
    from qualia_core.state.home import Home

    FateOf = Callable[[CatalogEntry], str]

SegmentName = Annotated[
    str,
    typer.Argument(metavar="SEGMENT", help="A segment's name, the start of its SHA-256, or a run."),
]


def list_segments(
    last: Annotated[
        int | None, typer.Option(min=1, max=10**9, metavar="N", help="Only the newest N.")
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """List the segments, in the order in which they were sealed."""
    from qualia_arena_recorder.catalog import LISTED, NEWEST

    with open_store(home) as store:
        entries = store.catalog.stream(NEWEST, last) if last else store.catalog.stream(LISTED)
        fate_of = _fates(store)
        if as_json:
            _print_json(entries, fate_of)
        elif store.catalog.newest():
            for entry in entries:
                print_line(_summary(entry, fate_of(entry)))
        else:
            print_line("nothing has been sealed")


def show(which: SegmentName, as_json: JsonOption = False, home: HomeOption = None) -> None:
    """Show a segment's receipt and topics."""
    with open_store(home) as store:
        entries, fate_of = _find(store, which), _fates(store)
    if as_json:
        _print_json(entries, fate_of)
        return
    for entry in entries:
        seal, summary = entry.seal, _summary(entry, fate_of(entry))
        for line in (summary, f"  file      {entry.path}", f"  sha256    {seal.sha256}"):
            print_line(line)
        print_line(f"  receipt   {seal.sequence}, after {seal.previous[:16] or 'none'}")
        for channel, count in sorted(seal.counts, key=lambda pair: pair[0].topic):
            print_line(f"  {count:8,}  {channel.topic}  {channel.type_name}")


def verify(home: HomeOption = None) -> None:
    """Check each segment against its receipt. Exits 1 if any is changed, truncated or gone."""
    from qualia_arena_recorder.verify import count_expired, verify_evidence
    from qualia_cli.mirror_report import print_verification

    with open_store(home) as store:
        if store.home.is_mirror():
            raise typer.Exit(0 if print_verification(store) else 1)
        found = list(verify_evidence(store))
        intact, expired = store.catalog.kept_count(), count_expired(store)
    for problem in found:
        print_line(problem)
    if found:
        raise typer.Exit(1)
    print_line(f"{intact} segments are as they were sealed, and {expired} have expired")


def pin(
    which: SegmentName,
    reason: str = "pinned by the operator",
    remove: Annotated[bool, typer.Option("--remove", help="Remove all pins instead.")] = False,
    home: HomeOption = None,
) -> None:
    """Keep a segment, or a run's segments, from expiring."""
    from qualia_arena_recorder.retention import check_room_to_pin

    with open_store(home) as store, folder_lock(store.home.evidence):
        if store.home.is_mirror():
            raise QualiaError("nothing expires in a mirror: pin the segment on the robot")
        if not (entries := [entry for entry in _find(store, which) if not entry.expiry_signature]):
            raise QualiaError(f"{which} has expired")
        hashes = [entry.seal.sha256 for entry in entries]
        if remove:
            store.catalog.pins.remove(hashes)
        else:
            check_room_to_pin(store.catalog, entries, _quota_mb(store.home))
            store.catalog.pins.add(hashes, " ".join(reason.split()) or "pinned")
    with open_store(home) as store:  # without the lock, which the recorder needs to seal
        store.catalog.pins.save()
        for entry in _find(store, which):
            print_line(_summary(entry))


def recover(home: HomeOption = None) -> None:
    """Quarantine and salvage segments left open by a crash, as the recorder does at start-up."""
    from qualia_core.state.corruption import move_corrupt_file

    try:
        notes = _recover(home)
    except CorruptFileError as error:
        print_line(move_corrupt_file(error))
        notes = _recover(home)
    for note in notes or ["nothing needed recovering"]:
        print_line(note)


def _recover(home: Path | None) -> list[str]:
    with open_store(home) as store:
        store.catalog.check()
        notes, is_settling = store.recover(), True
        while is_settling:
            with folder_lock(store.home.evidence):
                is_settling = store.settle_expiries()
        store.catalog.pins.save()
    return notes


def _quota_mb(home: "Home") -> float:
    """That of the last run whose file can be read."""
    from qualia_core.settings.evidence import EvidenceSettings
    from qualia_core.state.run import Run

    for run_id in reversed(home.run_ids()):
        with suppress(QualiaError, OSError):
            return Run.load(home.run_folder(run_id)).settings.evidence.quota_mb
    return EvidenceSettings().quota_mb


def open_store(home: Path | None) -> "closing[EvidenceStore]":
    from qualia_arena_recorder.store import EvidenceStore

    if not (found := find_home(home)).evidence.is_dir():
        raise QualiaError(f"there is no evidence in {found.path}")
    return closing(EvidenceStore(found))


def _find(store: "EvidenceStore", which: str) -> "list[CatalogEntry]":
    name = Path(which).name.removesuffix(".mcap")
    condition = "name = ? OR run_id = ? OR instr(sha256, ?) = 1"
    hash_start = name if len(name) >= 8 else None
    if not (entries := store.catalog.entries(condition, f"{name}.mcap", name, hash_start)):
        raise QualiaError(f"{which!r} is not a segment or a run: see `qualia evidence list`")
    return entries


def local_date(unix_s: float) -> str:
    return f"{datetime.fromtimestamp(unix_s):%Y-%m-%d %H:%M:%S}"


def _fates(store: "EvidenceStore") -> "FateOf":
    """In a mirror, what has become of each segment on the robot."""
    from qualia_arena_recorder.mirror.folder import Mirror

    if not store.home.is_mirror():
        return lambda _: ""
    state, expired = (mirror := Mirror(store)).state, mirror.expired()

    def fate_of(entry: "CatalogEntry") -> str:
        if loss := state.loss_of(entry.sequence):
            return loss.value
        return "expired" if entry.expiry_signature or entry.sequence in expired else "kept"

    return fate_of


def _print_json(entries: "Iterable[CatalogEntry]", fate_of: "FateOf") -> None:
    """One array, an entry at a time. `json.dumps` escapes whatever a terminal would act on."""
    print("[", end="")
    for number, entry in enumerate(entries):
        print(", " * bool(number), json.dumps(_as_json(entry, fate_of(entry))), sep="", end="")
    print("]")


def _as_json(entry: "CatalogEntry", fate: str) -> dict[str, object]:
    extra = {"path": str(entry.path), "pins": entry.pins, "expired": bool(entry.expiry_signature)}
    return entry.seal.model_dump(mode="json") | extra | ({"on_robot": fate} if fate else {})


def _summary(entry: "CatalogEntry", fate: str = "") -> str:
    seal = entry.seal
    remarks = ["salvaged"] * seal.salvaged + ["thinned"] * seal.thinned
    remarks += ["expired"] * bool(entry.expiry_signature)
    remarks += [f"{fate} on the robot"] * (fate not in ("", "kept") and not entry.expiry_signature)
    remarks += [f"pinned ({', '.join(entry.pins)})"] * bool(entry.pins)
    span = f"{local_date(seal.start_ns / 1e9)} {(seal.end_ns - seal.start_ns) / 1e9:5.0f} s"
    return f"{seal.name:32} {span} {seal.size_bytes / 1e6:7.1f} MB  {', '.join(remarks)}".rstrip()
