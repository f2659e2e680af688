"""`qualia evidence …`. These read the home directly, so they work with the stack up or down."""

import json
import re
from contextlib import closing, suppress
from datetime import date, datetime, time
from pathlib import Path
from time import monotonic_ns
from typing import TYPE_CHECKING, Annotated

import typer

from qualia_cli.options import HomeOption, JsonOption, find_home, live_run, print_line
from qualia_core.errors import CorruptFileError, QualiaError

if TYPE_CHECKING:
    from qualia_arena_recorder.catalog import CatalogEntry
    from qualia_arena_recorder.store import EvidenceStore

SegmentName = Annotated[
    str,
    typer.Argument(metavar="SEGMENT", help="A segment's name, the start of its SHA-256, or a run."),
]


def list_segments(as_json: JsonOption = False, home: HomeOption = None) -> None:
    """List the segments, in the order in which they were sealed."""
    with _open_store(home) as store:
        entries = store.catalog.entries()
    if as_json:
        print_line(json.dumps(list(map(_as_json, entries))))
    else:
        for line in map(_summary, entries) if entries else ["nothing has been sealed"]:
            print_line(line)


def show(which: SegmentName, as_json: JsonOption = False, home: HomeOption = None) -> None:
    """Show a segment's receipt and topics."""
    with _open_store(home) as store:
        entries = _find(store, which)
    if as_json:
        print_line(json.dumps(list(map(_as_json, entries))))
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
    from qualia_arena_recorder.verify_export import verify_evidence

    with _open_store(home) as store:
        found, entries = list(verify_evidence(store)), store.catalog.entries()
    for problem in found:
        print_line(problem)
    if found:
        raise typer.Exit(1)
    expired = sum(entry.expiry_signature is not None for entry in entries)
    intact = len(entries) - expired
    print_line(f"{intact} segments are as they were sealed, and {expired} have expired")


def pin(
    which: SegmentName,
    reason: str = "pinned by the operator",
    remove: Annotated[bool, typer.Option("--remove", help="Remove all pins instead.")] = False,
    home: HomeOption = None,
) -> None:
    """Keep a segment, or a run's segments, from expiring."""
    with _open_store(home) as store:
        if not (entries := [entry for entry in _find(store, which) if not entry.expiry_signature]):
            raise QualiaError(f"{which} has expired")
        for sha256 in (entry.seal.sha256 for entry in entries):
            if remove:
                store.catalog.unpin(sha256)
            else:
                store.catalog.pin(sha256, " ".join(reason.split()) or "pinned")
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
    from qualia_arena_recorder import verify_export

    at_s = _now_s(home) if around.strip() == "now" else _unix_s(around)
    if out.exists():
        raise QualiaError(f"{out} exists: pass another --out")
    with _open_store(home) as store:
        count = verify_export.export(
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
        opened = _open_store(home)
    except CorruptFileError as error:
        print_line(move_corrupt_file(error))
        opened = _open_store(home)
    with opened as store:
        for note in store.recover() or ["nothing needed recovering"]:
            print_line(note)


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


def _as_json(entry: "CatalogEntry") -> dict[str, object]:
    extra = {"path": str(entry.path), "pins": entry.pins, "expired": bool(entry.expiry_signature)}
    return entry.seal.model_dump(mode="json") | extra


def _summary(entry: "CatalogEntry") -> str:
    seal = entry.seal
    remarks = ["salvaged"] * seal.salvaged + ["expired"] * bool(entry.expiry_signature)
    remarks += [f"pinned ({', '.join(entry.pins)})"] * bool(entry.pins)
    span = f"{_date(seal.start_ns / 1e9)} {(seal.end_ns - seal.start_ns) / 1e9:5.0f} s"
    return f"{seal.name:32} {span} {seal.size_bytes / 1e6:7.1f} MB  {', '.join(remarks)}".rstrip()
