"""Signals of what an operator did to a mission: a stop, a takeover, a pause or a cancel."""

from collections.abc import Iterator

import numpy as np

from qualia_arena_recorder.audit.missions import Event, guard_says
from qualia_arena_recorder.audit.recording import Recording
from qualia_arena_recorder.audit.timeline import EVENT_S, steps
from qualia_core.missions import Ending, name_of
from qualia_core.state.run import EXPLORE_FRONTIER
from qualia_runners.safety.reasons import GuardReason

SIGNALS = ("stopped", "taken_over", "paused", "cancelled")
BY_HAND = (name_of(Ending.CANCELLED), "")  # format version 1 has no code
HALTS = (GuardReason.STOPPED, GuardReason.DISARMED)


def interventions(recording: Recording, count: int) -> Iterator[Event]:
    """The guard's status tells why a mission was paused. A plain pause that ended is no trouble."""
    is_halted, is_driven = guard_says(recording, count, *HALTS), np.zeros(count, bool)
    for span, guard in recording.guard.spans():
        is_driven[span] |= guard.teleop
    changes = list(zip(recording.missions.times_s, recording.missions.values, strict=True))
    last_ran_s = {state.id: at_s for at_s, state in changes if state.status == "running"}
    before: dict[str, str] = {}
    for at_s, state in changes:
        was, before[state.id] = before.get(state.id), state.status
        around, name = steps(at_s - 1, at_s + 1), ""
        is_paused = state.status == "paused" and was == "running"
        if was and state.status == "cancelled" and state.code in BY_HAND:
            name = "cancelled" if state.id != EXPLORE_FRONTIER else ""
        elif recording.stopped_itself.at(at_s + 1):
            continue
        elif is_paused and is_halted[around].any():
            name = "stopped"
        elif is_paused and is_driven[around].any():
            name = "taken_over"
        elif is_paused and last_ran_s[state.id] <= at_s:
            name = "paused"
        elif was in ("running", "queued") and state.code == name_of(Ending.HALTED):
            name = "stopped"
        if name:
            yield Event(name, state.id, steps(at_s, at_s + EVENT_S))
