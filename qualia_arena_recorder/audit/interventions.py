"""Signals of what an operator did to a mission: a stop, a takeover, a pause or a cancel."""

import numpy as np

from qualia_arena_recorder.audit.missions import guard_says
from qualia_arena_recorder.audit.recording import Recording
from qualia_arena_recorder.audit.timeline import EVENT_S, steps
from qualia_core.geometry.pose import Floats
from qualia_core.missions import Ending, name_of
from qualia_core.state.run import EXPLORE_FRONTIER
from qualia_runners.safety.reasons import GuardReason

HALTS = (GuardReason.STOPPED, GuardReason.DISARMED)


def interventions(recording: Recording, count: int) -> dict[str, Floats]:
    """Each signal is 1 for a moment. The guard's status tells why a mission was paused."""
    signals = {name: np.zeros(count) for name in ("stopped", "taken_over", "paused", "cancelled")}
    is_halted, is_driven = guard_says(recording, count, *HALTS), np.zeros(count, bool)
    for span, guard in recording.guard.spans():
        is_driven[span] |= guard.teleop
    before: dict[str, str] = {}
    for at_s, state in zip(recording.missions.times_s, recording.missions.values, strict=True):
        was, before[state.id] = before.get(state.id), state.status
        span, around = steps(at_s, at_s + EVENT_S), steps(at_s - 1, at_s + 1)
        if recording.stopped_itself.at(at_s + 1) and state.status != "cancelled":
            continue
        if state.status == "paused" and was == "running":
            name = "taken_over" if is_driven[around].any() else "paused"
            signals["stopped" if is_halted[around].any() else name][span] = 1
        elif was in ("running", "queued") and state.code == name_of(Ending.HALTED):
            signals["stopped"][span] = 1
        elif was and state.status == "cancelled" and state.code != name_of(Ending.REPLACED):
            signals["cancelled"][span] = state.id != EXPLORE_FRONTIER
    return signals
