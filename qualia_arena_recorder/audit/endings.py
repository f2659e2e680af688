"""How a mission ended, and what its code alone suggests when no signal explains that."""

import math
from typing import NamedTuple

import numpy as np

from qualia_arena_recorder.audit.citations import cite
from qualia_arena_recorder.audit.claims import SURE, Cause, Stage
from qualia_arena_recorder.audit.episodes import pose_at
from qualia_arena_recorder.audit.messages import MissionState
from qualia_arena_recorder.audit.signals import EVENT_S, Signals
from qualia_arena_recorder.audit.timeline import STEP_S, step_of
from qualia_arena_recorder.sealed import Record

LEAD_IN_S = 15.0
SUGGESTED = 0.6  # the probability given to the stage that a code suggests
GOOD_PROGRESS = 0.4
BY_ORDER = ("cancelled", "replaced", "displaced", "run_ended", "halted")
"""The codes that say for certain that someone wanted otherwise."""
_BY_STAGE = {
    Stage.SENSORS: "task_failed",
    Stage.LOCALIZATION: "lost not_localized",
    Stage.PLANNING: "no_path oscillating search_limit exception empty_map",
    Stage.CONTROL: "off_goal not_at_rest cannot_turn",
    Stage.BASE: "stuck low_battery out_of_range command_failed not_undocked",
    Stage.COMPUTE: "not_ready",
    Stage.OPERATOR: "timeout goal_in_obstacle goal_off_map no_room " + " ".join(BY_ORDER),
    Stage.WORLD: "blocked goal_occupied stale_map",
}
STAGE_OF = {code: stage for stage, codes in _BY_STAGE.items() for code in codes.split()}


class Ending(NamedTuple):
    """The numbers are steps."""

    span: slice
    submitted: int
    failed: int | None = None
    state: MissionState | None = None
    record: Record | None = None

    @property
    def is_out_of_time(self) -> bool:
        """Then a delay at any time can have done it."""
        return bool(self.state and self.state.code in ("timeout", *BY_ORDER))


def ending_of(signals: Signals, mission_id: str) -> Ending:
    """The mission's failure, or else its last skipped waypoint. With no id, the last of any."""
    history, count = signals.recording.missions, len(signals.times_ns)
    changes = zip(history.times_s, history.values, history.records, strict=True)
    own = [change for change in changes if mission_id in ("", change[1].id)]
    ending = Ending(slice(0, count), 0)
    if mission_id and own:
        end_s = math.inf if own[-1][1].is_open else own[-1][0] + EVENT_S
        span = slice(step_of(own[0][0] - LEAD_IN_S), step_of(min(end_s, count * STEP_S)))
        ending = Ending(span, step_of(own[0][0]))
    before: dict[str, MissionState] = {}
    for at_s, state, record in own:
        last, before[state.id] = before.get(state.id), state
        has_skipped = last and state.skipped > last.skipped
        is_over = state.status == "failed" or (
            last and state.status in ("interrupted", "cancelled")
        )
        if has_skipped or (is_over and (mission_id or state.code not in BY_ORDER)):
            ending = ending._replace(failed=step_of(at_s), state=state, record=record)
    return ending


def cause_by_code(signals: Signals, ending: Ending) -> Cause | None:
    _, _, step, state, record = ending
    if step is None or not (state and record and (stage := STAGE_OF.get(state.code))):
        return None
    probability, text = SUGGESTED, f"No signal shows why; the mission says: {state.reason}"
    if state.code in BY_ORDER:
        probability, text = 1.0, f"It was ended by order: {state.reason}"
    elif state.code == "timeout":
        legs = [leg for leg in signals.orders.legs if leg.mission.id == state.id]
        begun = step_of(legs[0].start_s) if legs else step
        progress = signals.values["progress"][begun:step]
        if len(known := progress[~np.isnan(progress)]) and np.median(known) > GOOD_PROGRESS:
            probability, step = max(float(np.mean(known > 0)), SUGGESTED), begun
            text = f"The time allowed was too short: the robot drove well, and {state.reason}"
    others = round((1 - probability) / (len(Stage) - 1), 3)
    return Cause(
        text=text,
        citations=(cite(record),),
        stage=stage,
        symptom=state.code,
        start_ns=int(signals.times_ns[step]),
        end_ns=record.time_ns,
        pose=pose_at(signals, step),
        probability=round(probability, 3),
        is_sure=probability >= SURE,
        odds=dict.fromkeys(Stage, others) | {stage: round(probability, 3)},
    )
