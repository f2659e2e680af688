"""How a mission ended, and what its code and the guard suggest when no signal explains that."""

import math
from typing import NamedTuple

import numpy as np

from qualia_arena_recorder.audit.citations import cite
from qualia_arena_recorder.audit.claims import SURE, Cause, Stage
from qualia_arena_recorder.audit.episodes import pose_at
from qualia_arena_recorder.audit.messages import MissionState
from qualia_arena_recorder.audit.missions import guard_says
from qualia_arena_recorder.audit.signals import Signals
from qualia_arena_recorder.audit.timeline import EVENT_S, STEP_S, step_of
from qualia_arena_recorder.sealed import Record
from qualia_core.missions import name_of
from qualia_runners.safety.reasons import GuardReason

LEAD_IN_S = 15.0
SUGGESTED = 0.6  # the probability given to the stage that a code suggests
GOOD_PROGRESS = 0.4
BY_ORDER = ("cancelled", "replaced", "displaced", "run_ended", "halted")
"""The codes that say for certain that someone wanted otherwise."""
_BY_STAGE = {
    Stage.LOCALIZATION: "lost not_localized",
    Stage.PLANNING: "no_path oscillating search_limit exception empty_map",
    Stage.CONTROL: "off_goal not_at_rest cannot_turn misaligned",
    Stage.BASE: "stuck low_battery out_of_range command_failed not_undocked not_charging",
    Stage.COMPUTE: "not_ready",
    Stage.OPERATOR: "timeout goal_in_obstacle goal_off_map no_room no_dock no_shape cannot_reverse",
    Stage.WORLD: "blocked goal_occupied stale_map staging_failed dock_not_found dock_blocked",
}
STAGE_OF = {code: stage for stage, codes in _BY_STAGE.items() for code in codes.split()}
STAGE_OF |= dict.fromkeys(BY_ORDER, Stage.OPERATOR)
HELD_BY = {
    GuardReason.NO_RETURNS: Stage.SENSORS,
    GuardReason.BLIND_DIRECTION: Stage.SENSORS,
    GuardReason.ODOM_COMMAND_MISMATCH: Stage.BASE,
    GuardReason.ODOM_SCAN_MISMATCH: Stage.BASE,
    GuardReason.CANNOT_SPIN: Stage.BASE,
    GuardReason.ZONES_UNPLACED: Stage.LOCALIZATION,
    GuardReason.INSIDE_ZONE: Stage.OPERATOR,
    GuardReason.OBSTACLE: Stage.WORLD,
}
"""The guard's reasons that no symptom reads. Some stand from before the mission."""


class Scope(NamedTuple):
    """What is diagnosed, and how it ended. The numbers are steps."""

    span: slice
    mission_id: str
    begun: int
    """When it had been submitted, and no other mission had the robot any more."""
    failed: int | None = None
    state: MissionState | None = None
    record: Record | None = None

    @property
    def any_delay_counts(self) -> bool:
        """It ran out of time, or of someone's patience."""
        return bool(self.state and self.state.code in ("timeout", *BY_ORDER))


def scope_of(signals: Signals, mission_id: str) -> Scope:
    """Up to the mission's failure, or else its last skipped waypoint. With no id, of any."""
    history, count = signals.recording.missions, len(signals.times_ns)
    changes = zip(history.times_s, history.values, history.records, strict=True)
    own = [change for change in changes if mission_id in ("", change[1].id)]
    scope = Scope(slice(0, count), mission_id, 0)
    if mission_id and own:
        end_s = math.inf if own[-1][1].is_open else own[-1][0] + EVENT_S
        span = slice(step_of(own[0][0] - LEAD_IN_S), step_of(min(end_s, count * STEP_S)))
        legs = signals.orders.legs
        start_s = next((leg.start_s for leg in legs if leg.mission.id == mission_id), own[-1][0])
        others_s = (leg.end_s for leg in legs if leg.mission.id != mission_id)
        begun_s = max([own[0][0], *(each for each in others_s if each <= start_s)])
        scope = Scope(span, mission_id, step_of(begun_s))
    before: dict[str, MissionState] = {}
    for at_s, state, record in own:
        last, before[state.id] = before.get(state.id), state
        has_skipped = last and state.skipped > last.skipped
        is_over = state.status == "failed" or (
            last and state.status in ("interrupted", "cancelled")
        )
        if has_skipped or (is_over and (mission_id or state.code not in BY_ORDER)):
            scope = scope._replace(failed=step_of(at_s), state=state, record=record)
    return scope


class _Guess(NamedTuple):
    stage: Stage
    symptom: str
    text: str
    step: int
    probability: float = SUGGESTED
    records: tuple[Record, ...] = ()


def cause_by_code(signals: Signals, scope: Scope) -> Cause | None:
    step, state, record = scope.failed, scope.state, scope.record
    if step is None or not (state and record and (stage := STAGE_OF.get(state.code))):
        return None
    driving = driving_of(signals, scope)
    if state.code == "exception" and signals.has_plan[max(step - 2, 0) : step + 1].any():
        stage = Stage.CONTROL
    if state.code in BY_ORDER:
        guess = _Guess(stage, state.code, f"It was ended by order: {state.reason}", step, 1.0)
    else:
        text = f"No signal shows why; the mission says: {state.reason}"
        guess = (
            _held_by_guard(signals, driving)
            or _too_little_time(signals, driving, state)
            or _Guess(stage, state.code, text, step)
        )
    others = round((1 - guess.probability) / (len(Stage) - 1), 3)
    return Cause(
        text=guess.text,
        citations=tuple(map(cite, (*guess.records, record))),
        stage=guess.stage,
        symptom=guess.symptom,
        start_ns=int(signals.times_ns[guess.step]),
        end_ns=record.time_ns,
        pose=pose_at(signals, guess.step),
        probability=round(guess.probability, 3),
        is_sure=guess.probability >= SURE,
        odds=dict.fromkeys(Stage, others) | {guess.stage: round(guess.probability, 3)},
    )


def driving_of(signals: Signals, scope: Scope) -> slice:
    """From when the mission that failed began to run."""
    assert scope.state
    starts_s = (leg.start_s for leg in signals.orders.legs if leg.mission.id == scope.state.id)
    return slice(next(map(step_of, starts_s), scope.failed), scope.failed)


def _held_by_guard(signals: Signals, driving: slice) -> _Guess | None:
    """For one reason, for most of the mission."""
    guard = signals.recording.guard
    for reason, stage in HELD_BY.items():
        is_held = guard_says(signals.recording, len(signals.times_ns), reason)[driving]
        if is_held.sum() > len(is_held) / 2:
            step = driving.start + int(is_held.argmax())
            upto = guard.index_at((step + 1) * STEP_S)
            index = next(i for i in range(upto, -1, -1) if guard.values[i].code is reason)
            text = f"The guard held the robot for {is_held.sum() * STEP_S:.0f} s: {reason.value}"
            return _Guess(stage, name_of(reason), text, step, records=(guard.records[index],))
    return None


def _too_little_time(signals: Signals, driving: slice, state: MissionState) -> _Guess | None:
    progress = signals.values["progress"][driving]
    known = progress[~np.isnan(progress)]
    if state.code != "timeout" or not len(known) or np.median(known) <= GOOD_PROGRESS:
        return None
    text = f"The time allowed was too short: the robot drove well, and {state.reason}"
    probability = max(float(np.mean(known > 0)), SUGGESTED)
    return _Guess(Stage.OPERATOR, state.code, text, driving.start, probability)
