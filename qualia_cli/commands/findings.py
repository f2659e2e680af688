"""`qualia finding` and `qualia baseline`: what the audits of a home remember."""

from __future__ import annotations

import json
from datetime import date, datetime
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
from qualia_core.errors import QualiaError

if TYPE_CHECKING:
    from qualia_arena_recorder.audit.findings import Finding

AllOption = Annotated[
    bool, typer.Option("--all", help="Also those that are deferred, or are gone.")
]


def list_findings(
    everything: AllOption = False, as_json: JsonOption = False, home: HomeOption = None
) -> None:
    """List the open findings of all audits, the latest first."""
    from qualia_arena_recorder.audit.finding_log import FindingLog
    from qualia_arena_recorder.audit.findings import State
    from qualia_arena_recorder.audit.findings_folder import FindingsFolder, read_or_new
    from qualia_arena_recorder.audit.origins import Origins

    found = find_home(home).existing()
    folder = FindingsFolder(found)
    log = read_or_new(folder.log, FindingLog)
    names = [name for name, each in log.findings.items() if everything or not each.gone_at]
    findings = folder.listed(log, names, Origins(found), date.today())
    shown = [each for each in findings if everything or each.state is State.OPEN]
    for note in folder.notes:
        print_warning(note)
    if as_json:
        print(json.dumps([each.model_dump(mode="json") for each in shown], indent=2))
        return
    for finding in shown:
        for line in _lines(finding):
            print_line(line)
    if not shown:
        print_error("there are no findings" if everything else "there are no open findings")
    elif any(each.state is State.OPEN for each in shown):
        print_error(f"to defer one, give its id, a reason and a revisit date in {folder.deferrals}")
    if deferred := len(findings) - len(shown):
        print_error(f"{deferred} deferred: --all lists them")


def show(home: HomeOption = None) -> None:
    """Show what drift is measured from: each signal in the robot's first good driving."""
    from qualia_arena_recorder.audit.baseline import MIN_SAMPLES, Baseline
    from qualia_arena_recorder.audit.findings_folder import FindingsFolder, read_or_new
    from qualia_arena_recorder.audit.indicators import INDICATORS, SAMPLE_S, joined

    baseline = read_or_new(FindingsFolder(find_home(home).existing()).baseline, Baseline)
    keys = sorted({key for each in baseline.good for key in each.samples})
    for indicator in INDICATORS:
        for key in (key for key in keys if key.startswith(f"{indicator.signal}/")):
            samples = joined(baseline.good, key)
            first = next(each.origin for each in baseline.good if key in each.samples)
            state = "learning" if len(samples) >= MIN_SAMPLES else "too little to use"
            print_line(
                f"{key:{max(map(len, keys))}}  {indicator.show(samples.mean()):>7}  "
                f"{len(samples) * SAMPLE_S:4.0f} s of driving from {_time(first.start_ns)}  "
                f"{'frozen' if key in baseline.frozen else state}"
            )
    if not keys:
        print_error("there is no baseline yet: audits learn one from the robot's good driving")


def reset(home: HomeOption = None) -> None:
    """Learn a new baseline from the driving to come, after a deliberate change to the robot."""
    from qualia_arena_recorder.audit.baseline import Baseline
    from qualia_arena_recorder.audit.findings_folder import FindingsFolder
    from qualia_core.storage.files import write_model

    found = find_home(home, prefer_robot=True).existing()
    folder = FindingsFolder(found)
    backup = None
    with folder.editing(folder.baseline, Baseline) as baseline:
        if baseline.good:
            write_model(backup := folder.baseline.with_suffix(".previous.json"), baseline)
        baseline.start_afresh(found)
    if not folder.is_saved:
        raise QualiaError("; ".join(folder.notes))
    for note in folder.notes:
        print_warning(note)
    print_line("the next good driving will make a new baseline")
    if backup:
        print_line(f"the previous one is now in {backup}")


def _lines(finding: Finding) -> list[str]:
    from qualia_arena_recorder.audit import wording

    stage = f" in {finding.stage.value}" if finding.stage else ""
    seen = f"seen once, {_time(finding.last_seen_ns)}"
    if finding.count > 1:
        first, last = _time(finding.first_seen_ns), _time(finding.last_seen_ns)
        seen = f"seen {finding.count} times, from {first} to {last}"
    details = [finding.text]
    if finding.place:
        details.append(wording.near(finding.place))
    if deferral := finding.deferral:
        details.append(f"deferred until {deferral.revisit}: {deferral.reason}")
    details += (f"cites {wording.cited(each)}" for each in finding.citations[:1])
    if finding.uncited:
        details.append(wording.uncited(finding))
    head = f"{finding.id}  {finding.state.value}  {finding.kind.value}{stage}, {seen}"
    return [head, *(f"    {line}" for line in details)]


def _time(time_ns: int) -> str:
    return f"{datetime.fromtimestamp(time_ns / 1e9):%Y-%m-%d %H:%M}"
