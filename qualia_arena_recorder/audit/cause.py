"""Names the stage that went wrong first.

1. Each symptom's signal gives a likelihood ratio for each step.
2. A state explains its own symptom, and may explain those that it leads to.
3. Viterbi cuts the time into episodes. Those with no healthy driving between them form a chain.
4. The cause is the head of the chain that ends in the failure. Forward-backward gives its odds.
"""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise

import numpy as np

from qualia_arena_recorder.audit.chains import Stretch, first_cause
from qualia_arena_recorder.audit.claims import SURE, Cause, Diagnosis, Stage
from qualia_arena_recorder.audit.endings import Scope, cause_by_code, scope_of
from qualia_arena_recorder.audit.episodes import describe
from qualia_arena_recorder.audit.hmm import HiddenMarkovModel
from qualia_arena_recorder.audit.signals import Signals
from qualia_arena_recorder.audit.symptoms import DRIVING, SYMPTOMS
from qualia_arena_recorder.audit.timeline import STEP_S
from qualia_core.geometry.pose import Floats

ONSET, RECOVERY, CASCADE = 1e-4, 0.02, 1e-3  # for a step
LEAD_S, CREEP_S = 5.0, 4.0
MAX_STORY = 200


def diagnose(signals: Signals, mission_id: str = "") -> Diagnosis:
    """Of one mission or, with no id, of whatever the signals cover."""
    scope = scope_of(signals, mission_id)
    first, scored = scope.span.start, scores(signals, scope)
    model = HiddenMarkovModel(_transitions(), _log_emissions(scored))
    every = list(_stretches(model.likeliest_states().tolist(), scored, first))
    stretches = [each for each in every if each.stop > scope.begun]
    story = tuple(describe(signals, *each) for each in stretches[-MAX_STORY:])
    if not (head := first_cause(stretches, signals, scope)):
        return Diagnosis(cause=cause_by_code(signals, scope), story=story)

    earlier = [each.stop for each in every if each.stop <= head.start]
    since = max(head.start - round(LEAD_S / STEP_S), first, *earlier)
    by_state = model.first_passage(slice(since - first, head.stop - first))
    odds = dict.fromkeys(Stage, 0.0)
    for symptom, probability in zip(SYMPTOMS, by_state[1:].tolist(), strict=True):
        odds[symptom.stage] += probability
    probability = round(odds[head.symptom.stage], 3)
    cause = Cause(
        **dict(describe(signals, *head)),
        probability=probability,
        is_sure=probability >= SURE,
        odds={stage: round(each, 3) for stage, each in odds.items()},
    )
    return Diagnosis(cause=cause, story=story)


def scores(signals: Signals, scope: Scope) -> Floats:
    """By step and symptom. How the robot was driven for another mission does not count."""
    events = signals.events_of(scope.mission_id)
    values = signals.values | events
    table = np.column_stack([each.score(values[each.signal][scope.span]) for each in SYMPTOMS])
    of_driving = [each.stage in DRIVING and each.signal not in events for each in SYMPTOMS]
    table[: scope.begun - scope.span.start, of_driving] = -1
    return table


def _log_emissions(scored: Floats) -> Floats:
    """Against health. A symptom's weight lets it outweigh an onset in its `needs_s`.

    As far as its own symptom shows, a state takes the credit for those that it explains.
    """
    weights = [-np.log(ONSET * RECOVERY) * STEP_S / each.needs_s for each in SYMPTOMS]
    log_ratios = scored * weights
    by_symptom = log_ratios + scored.clip(0) * (log_ratios.clip(0) @ _explains().T)
    return np.column_stack((np.zeros(len(by_symptom)), by_symptom))


@cache
def _explains() -> Floats:
    return np.array([[a is not b and a.explains(b) for b in SYMPTOMS] for a in SYMPTOMS], float)


@cache
def _transitions() -> Floats:
    table = np.full((len(SYMPTOMS) + 1,) * 2, ONSET)
    table[1:, 0], table[1:, 1:] = RECOVERY, np.where(_explains(), CASCADE, ONSET)
    np.fill_diagonal(table, 0)
    np.fill_diagonal(table, 1 - table.sum(axis=1))
    return table


def _stretches(states: list[int], scored: Floats, first: int) -> Iterator[Stretch]:
    """Trouble that creeps in is dated from when its stage's signals left their usual range."""
    edges, healthy_since = np.flatnonzero(np.diff(states, prepend=0, append=0)).tolist(), 0
    for start, end in pairwise(edges):
        if states[start]:
            symptom = SYMPTOMS[states[start] - 1]
            shown = np.flatnonzero(scored[start:end, states[start] - 1] > 0)
            stop = start + 1 + int(shown.max(initial=0))  # a state outlasts a signal that has ended
            own = [each.stage is symptom.stage and each.creeps for each in SYMPTOMS]
            lead_up = scored[max(start - round(CREEP_S / STEP_S), healthy_since) : start, own]
            is_raised = ((lead_up > -1) & (lead_up != 0)).any(axis=1)
            creeping = int(np.cumprod(is_raised[::-1]).sum())
            yield Stretch(symptom, first + start - creeping, first + stop)
            healthy_since = stop
