"""The part of an audit that remembers earlier ones: drift, and findings."""

from collections.abc import Iterable
from datetime import date

from qualia_arena_recorder.audit.baseline import Baseline
from qualia_arena_recorder.audit.claims import Cause, Diagnosis
from qualia_arena_recorder.audit.drift import DriftMeter, Measured
from qualia_arena_recorder.audit.finding_log import FindingLog
from qualia_arena_recorder.audit.findings import Review
from qualia_arena_recorder.audit.findings_folder import FindingsFolder
from qualia_arena_recorder.audit.origins import Origins
from qualia_arena_recorder.audit.selection import Selection
from qualia_arena_recorder.audit.sightings import Observer
from qualia_arena_recorder.audit.signals import Signals
from qualia_core.errors import QualiaError
from qualia_core.state.home import Home
from qualia_core.storage.database import DISK_ERRORS


def review(
    home: Home,
    selection: Selection,
    signals: Signals,
    diagnosis: Diagnosis,
    other_causes: Iterable[Cause] = (),
    today: date | None = None,
) -> Review:
    """The selection must have an intact segment. To review it again changes no count.

    `other_causes` are those of the missions that failed in it.
    """
    folder, origins = FindingsFolder(home), Origins(home)
    for segment in selection.segments:
        origins.add_intact(segment)

    meter = DriftMeter(signals, selection.segments, origins)
    drifts: list[Measured] = []
    with folder.editing(folder.baseline, Baseline) as baseline:
        try:
            drifts = meter.measure(baseline)
        except (QualiaError, *DISK_ERRORS) as error:  # as from a damaged catalog
            meter.notes.append(f"Drift could not be measured: {error}")

    observer = Observer(selection, signals, diagnosis, drifts, origins)
    with folder.editing(folder.log, FindingLog) as log:
        seen = {each.finding.id: each for each in map(log.add, observer.sightings(other_causes))}
        log.trim(seen.__contains__)
        others = [name for name, f in log.findings.items() if name not in seen and not f.gone_at]
        for name in others:
            observer.watch(log.findings[name])

    today = today or date.today()
    findings = folder.listed(log, [*seen, *others], origins, today, seen)
    notes = *meter.notes, *folder.notes
    return Review(drifts=tuple(each.drift for each in drifts), findings=findings, notes=notes)
