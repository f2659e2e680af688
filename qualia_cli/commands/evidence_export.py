"""`qualia evidence export`."""

import re
from contextlib import suppress
from datetime import date, datetime, time
from pathlib import Path
from time import monotonic_ns, sleep
from typing import Annotated

import typer

from qualia_cli.commands.evidence import local_date, open_store
from qualia_cli.options import HomeOption, live_run, print_line, print_warning
from qualia_core.errors import QualiaError

HELD_S, FLUSH_TIMEOUT_S = 100.0, 5.0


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
    """Write one MCAP file of an incident, without the home's path."""
    from qualia_arena_recorder.export import export as write_range

    at_s = _now_s(home) if around.strip() == "now" else _unix_s(around)
    if out.exists():
        raise QualiaError(f"{out} exists: pass another --out")
    if at_s + seconds > _now_s(home) - HELD_S:
        _flush_recorder(home)
    with open_store(home) as store:
        count = write_range(
            store, round((at_s - seconds) * 1e9), round((at_s + seconds) * 1e9), out
        )
    if not count:
        raise QualiaError(
            f"nothing is recorded within {seconds:g} s of {local_date(at_s)}: "
            "see `qualia evidence list`"
        )
    print_line(f"{count:,} messages around {local_date(at_s)} are in {out}")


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
