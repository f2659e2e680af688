"""Puts a stretch of one symptom into words, with its place and its citations."""

import numpy as np

from qualia_arena_recorder.audit.claims import Episode, Stage
from qualia_arena_recorder.audit.recording import node_source
from qualia_arena_recorder.audit.signals import Signals
from qualia_arena_recorder.audit.symptoms import Symptom
from qualia_arena_recorder.audit.timeline import STEP_S, steps
from qualia_arena_recorder.audit.timing import DRIVING_NODES
from qualia_core.state.site import MapPose

ANY_SOURCE = ("mission", "odom", "scan", "drive_status")


def describe(signals: Signals, symptom: Symptom, start: int, stop: int) -> Episode:
    values, sources = signals.values[symptom.signal][start:stop], symptom.sources
    worst = start + int(
        np.argmax(np.nan_to_num(values * (symptom.bad - symptom.usual), nan=-np.inf))
    )
    node, fate = "", ""
    if not sources:
        node, fate = _node(signals, symptom, worst)
        sources = (node_source(node),)
    guard = signals.recording.guard.at((worst + 1) * STEP_S)
    fields = {"node": node, "fate": fate, "reason": guard.reason if guard else ""}
    last = min(stop, len(signals.times_ns) - 1)
    cited = [each for step in (start, worst, last) for each in signals.citations(sources, step)]
    blockers = signals.blockers[start:stop][~np.isnan(signals.blockers[start:stop])]
    at = blockers[0] if symptom.stage is Stage.WORLD and len(blockers) else None
    return Episode(
        text=symptom.sentence.format(value=signals.values[symptom.signal][worst], **fields),
        citations=tuple(dict.fromkeys(cited or signals.citations(ANY_SOURCE, start))),
        stage=symptom.stage,
        symptom=symptom.name,
        start_ns=int(signals.times_ns[start]),
        end_ns=int(signals.times_ns[last]),
        pose=pose_at(signals, start),
        subject=node,
        blocked_at=None if at is None else MapPose(x=round(at.real, 2), y=round(at.imag, 2)),
    )


def pose_at(signals: Signals, step: int) -> MapPose | None:
    """The last before that step, which the trouble had not yet spoilt."""
    known = np.flatnonzero(~np.isnan(signals.poses[: max(step, 1), 0]))
    if not len(known):
        return None
    x, y, yaw = signals.poses[known[-1]].round(3).tolist()
    return MapPose(x=x, y=y, yaw=yaw)


def _node(signals: Signals, symptom: Symptom, step: int) -> tuple[str, str]:
    """The first that was down at a step, and what became of it."""
    troubles = [
        each
        for each in signals.troubles
        if (each.node in DRIVING_NODES) != symptom.is_harmless
        and step in range(len(signals.times_ns))[steps(each.start_s, each.end_s)]
    ]
    first = max(troubles, key=lambda each: (each.has_died, each.silent_s))
    silence = f"was silent for {first.silent_s:.0f} s"
    return first.node, "died, and was restarted" if first.has_died else silence
