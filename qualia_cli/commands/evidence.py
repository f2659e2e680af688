"""`qualia evidence …`. These read the home directly, so they work with the stack up or down."""

import json
import re
from collections.abc import Iterable
from contextlib import closing, suppress
from datetime import date, datetime, time
from pathlib import Path
from time import monotonic_ns, sleep
from typing import TYPE_CHECKING, Annotated

import typer

from qualia_cli.options import (
    HomeOption,
    JsonOption,
    find_home,
    live_run,
    print_line,
    print_warning,
)
from qualia_core.errors import CorruptFileError, QualiaError
from qualia_core.storage.locks import folder_lock

if TYPE_CHECKING:
    from qualia_arena_recorder.catalog import CatalogEntry
    from qualia_arena_recorder.store import EvidenceStore
    from qualia_core.state.home import Home

HELD_S, FLUSH_TIMEOUT_S = 100.0, 5.0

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

    with _open_store(home) as store:
        entries = store.catalog.stream(NEWEST, last) if last else store.catalog.stream(LISTED)
        if as_json:
            _print_json(entries)
        elif store.catalog.newest():
            for entry in entries:
                print_line(_summary(entry))
        else:
            print_line("nothing has been sealed")


def show(which: SegmentName, as_json: JsonOption = False, home: HomeOption = None) -> None:
    """Show a segment's receipt and topics."""
    with _open_store(home) as store:
        entries = _find(store, which)
    if as_json:
        _print_json(entries)
        return
    for entry in entries:
        seal = entry.seal
        for line in (_summary(entry), f"  file      {entry.path}", f"  sha256    {seal.sha256}"):
            print_line(line)
        print_line(f"  receipt   {seal.sequence}, after {seal.previous[:16] or 'none'}")
        for channel, count in sorted(seal.counts, key=lambda pair: pair[0].topic):
            print_line(f"  {count:8,}  {channel.topic}  {channel.type_name}")


def verify(home: HomeOption = None) -> None:
    """Check each segment against its receipt. Exits 1 if any is changed, truncated or gone."""
    from qualia_arena_recorder.verify import count_expired, verify_evidence

    with _open_store(home) as store:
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

    with _open_store(home) as store, folder_lock(store.home.evidence):
        if not (entries := [entry for entry in _find(store, which) if not entry.expiry_signature]):
            raise QualiaError(f"{which} has expired")
        hashes = [entry.seal.sha256 for entry in entries]
        if remove:
            store.catalog.pins.remove(hashes)
        else:
            check_room_to_pin(store.catalog, entries, _quota_mb(store.home))
            store.catalog.pins.add(hashes, " ".join(reason.split()) or "pinned")
    with _open_store(home) as store:  # without the lock, which the recorder needs to seal
        store.catalog.pins.save()
        for entry in _find(store, which):
            print_line(_summary(entry))


def export(
    around: Annotated[
        str,
        typer.Option(
            metavar="TIME", help="now, 14:32:05 today, an ISO date and time, or Unix seconds."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE")] = Path("incident.mcap"),
    seconds: Annotated[float, typer.Option(min=0, max=86_400, help="Before and after TIME.")] = 30,
    home: HomeOption = None,
) -> None:
    """Write one MCAP file of an incident."""
    from qualia_arena_recorder.export import export as write_range

    at_s = _now_s(home) if around.strip() == "now" else _unix_s(around)
    if out.exists():
        raise QualiaError(f"{out} exists: pass another --out")
    if at_s + seconds > _now_s(home) - HELD_S:
        _flush_recorder(home)
    with _open_store(home) as store:
        count = write_range(
            store, round((at_s - seconds) * 1e9), round((at_s + seconds) * 1e9), out
        )
    if not count:
        raise QualiaError(
            f"nothing is recorded within {seconds:g} s of {_date(at_s)}: see `qualia evidence list`"
        )
    print_line(f"{count:,} messages around {_date(at_s)} are in {out}")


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
    with _open_store(home) as store:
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


def _flush_recorder(home: Path | None) -> None:
    """While nothing happens, a running recorder holds the newest messages in memory."""
    from qualia_arena_recorder.store import flush_request

    with suppress(QualiaError, OSError):
        if (run := live_run(home)).pid_of("recorder"):
            (request := flush_request(run)).touch()
            deadline_ns = monotonic_ns() + FLUSH_TIMEOUT_S * 1e9
            while request.exists() and monotonic_ns() < deadline_ns:
                sleep(0.05)
            if request.exists():
                print_warning("the recorder did not answer, so the last seconds may be missing")


def _open_store(home: Path | None) -> "closing[EvidenceStore]":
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


def _now_s(home: Path | None) -> float:
    """The time on the running recorder's clock, which ignores steps of the system clock."""
    with suppress(QualiaError):
        run = live_run(home)
        return (run.started_unix_ns + monotonic_ns() - run.started_steady_ns) / 1e9
    return datetime.now().timestamp()


def _unix_s(text: str) -> float:
    """A time with no zone is local."""
    text = text.strip()
    with suppress(ValueError):
        if ":" not in text:
            if 1e8 < float(text) < 9e9:
                return float(text)
        elif len(text.partition(":")[0]) <= 2:
            return datetime.combine(
                date.today(), time.fromisoformat(re.sub(r"^(?=\d:)", "0", text))
            ).timestamp()
        elif 0 < (at_s := datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()) < 9e9:
            return at_s
    raise QualiaError(f"{text!r} is not now, 14:32:05, 2026-03-01T14:32:05, or Unix seconds")


def _date(unix_s: float) -> str:
    return f"{datetime.fromtimestamp(unix_s):%Y-%m-%d %H:%M:%S}"


def _print_json(entries: "Iterable[CatalogEntry]") -> None:
    """One array, an entry at a time. `json.dumps` escapes whatever a terminal would act on."""
    print("[", end="")
    for number, entry in enumerate(entries):
        print(", " * bool(number), json.dumps(_as_json(entry)), sep="", end="")
    print("]")


def _as_json(entry: "CatalogEntry") -> dict[str, object]:
    extra = {"path": str(entry.path), "pins": entry.pins, "expired": bool(entry.expiry_signature)}
    return entry.seal.model_dump(mode="json") | extra


def _summary(entry: "CatalogEntry") -> str:
    seal = entry.seal
    remarks = ["salvaged"] * seal.salvaged + ["thinned"] * seal.thinned
    remarks += ["expired"] * bool(entry.expiry_signature)
    remarks += [f"pinned ({', '.join(entry.pins)})"] * bool(entry.pins)
    span = f"{_date(seal.start_ns / 1e9)} {(seal.end_ns - seal.start_ns) / 1e9:5.0f} s"
    return f"{seal.name:32} {span} {seal.size_bytes / 1e6:7.1f} MB  {', '.join(remarks)}".rstrip()
