"""`qualia audit`. It reads the home directly, so it works with the stack up or down."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from qualia_cli.options import (
    HomeOption,
    JsonOption,
    find_home,
    print_error,
    print_line,
    print_warning,
)
from qualia_cli.progress import progress_bar
from qualia_core.errors import QualiaError

if TYPE_CHECKING:
    from qualia_arena_recorder.audit.report import Report
    from qualia_core.state.home import Home

SEALING_S = 5.0
MAX_REPORT_BYTES = 50_000_000


def audit(
    which: Annotated[
        str | None,
        typer.Argument(metavar="[RUN or MISSION]", help="Its id. By default, the last run."),
    ] = None,
    run: Annotated[
        str | None,
        typer.Option(metavar="ID", help="The run of an explore-frontier. By default, the last."),
    ] = None,
    as_json: JsonOption = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write it with a map and a timeline.")
    ] = None,
    verify: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Check a report from --json against the evidence."),
    ] = None,
    home: HomeOption = None,
) -> None:
    """Say what went wrong first, from sealed evidence. Exits 1 if there is no verdict."""
    if verify and (which or run or as_json or html):
        raise typer.BadParameter("it takes only --home beside it", param_hint="--verify")
    if html and (html.is_dir() or not html.parent.is_dir()):
        raise QualiaError(f"cannot write {html}: give a file in a folder that exists")
    found = find_home(home).existing()
    if verify:
        _verify(found, verify)
        return
    from qualia_arena_recorder.audit import auditing, page, subject, text

    named = subject.subject_named(found, which, run, SEALING_S)
    with progress_bar() as progress:
        report, scene = auditing.audit(found, named, on_progress=partial(progress, "auditing"))
    if html:
        html.write_bytes(page.as_html(report, scene).encode())  # a rename would replace a link
    print(_as_json(report) if as_json else text.as_text(report))
    if not (which or run):
        _point_to_last_failure(found, report)
    if not report.outcome.is_verdict:
        if as_json:
            print_error(report.summary)
        raise typer.Exit(1)


def _as_json(report: "Report") -> str:
    """In ASCII, so that no name can steer a terminal."""
    import json

    return json.dumps(report.model_dump(mode="json"), indent=2)


def _point_to_last_failure(home: "Home", report: "Report") -> None:
    """After a restart, the failure that the user has in mind is in an earlier run."""
    from qualia_arena_recorder.audit.subject import last_failure
    from qualia_core.state.run import EXPLORE_FRONTIER

    listed = {(report.run_id, mission.id) for mission in report.missions}
    if (last := last_failure(home)) and (last.run_id, last.id) not in listed:
        of_run = f" --run {last.run_id}" * (last.id == EXPLORE_FRONTIER)
        print_error(f"for the last mission that went wrong: qualia audit {last.id}{of_run}")


def _verify(home: "Home", path: Path) -> None:
    from qualia_arena_recorder.audit.recheck import recheck

    report = _read_report(path)
    problems, not_compared = recheck(home, report)
    if problems:
        for problem in problems:
            print_line(f"refused: {problem}")
        raise typer.Exit(1)
    print_line("verified: each citation resolves, and no finding is dropped")
    if not_compared:
        print_warning(f"its verdict was not compared with a new audit's: {not_compared}")
    else:
        print_line("a new audit of its evidence gives the same verdict")


def _read_report(path: Path) -> "Report":
    import json

    from pydantic import ValidationError

    from qualia_arena_recorder.audit.report import Report
    from qualia_core.storage.files import explain

    with path.open("rb") as file:
        if len(data := file.read(MAX_REPORT_BYTES + 1)) > MAX_REPORT_BYTES:
            raise QualiaError(f"{path} is over {MAX_REPORT_BYTES // 10**6} MB, so it is no report")
    try:
        return Report.model_validate(json.loads(data))  # which takes a BOM, and UTF-16
    except (ValueError, RecursionError) as error:
        why = explain(error) if isinstance(error, ValidationError) else "it is not JSON"
        raise QualiaError(f"{path} is not a report of `qualia audit --json`: {why}") from error
