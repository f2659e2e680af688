"""Names the stage that went wrong first.

1. Each symptom's signal gives a likelihood ratio for each step.
2. A state explains its own symptom, and may explain those that it leads to.
3. Viterbi cuts the time into episodes. Those with no healthy driving between them form a chain.
4. The cause is the head of the chain that ends in the failure. Forward-backward gives its odds.
"""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from qualia_arena_recorder.audit.claims import SURE, Cause, Diagnosis, Stage
from qualia_arena_recorder.audit.endings import Ending, cause_by_code, ending_of
from qualia_arena_recorder.audit.episodes import describe
from qualia_arena_recorder.audit.hmm import HiddenMarkovModel
from qualia_arena_recorder.audit.signals import Signals
from qualia_arena_recorder.audit.symptoms import DRIVING, SYMPTOMS, Symptom
from qualia_arena_recorder.audit.timeline import STEP_S
from qualia_core.geometry.pose import Floats

ONSET, RECOVERY, CASCADE = 1e-4, 0.02, 1e-3  # for a step
HEALED_S, FORGOTTEN_S, ADJOINING_S, LEAD_S = 4.0, 60.0, 1.0, 5.0
CREEP_S = 4.0
SLIGHT = 0.2  # of the longest chain
MAX_STORY = 200


class Stretch(NamedTuple):
    symptom: Symptom
    start: int
    stop: int


def diagnose(signals: Signals, mission_id: str = "") -> Diagnosis:
    """Of one mission or, with no id, of whatever the signals cover."""
    ending = ending_of(signals, mission_id)
    first, scored = ending.span.start, scores(signals, ending)
    model = HiddenMarkovModel(_transitions(), _log_emissions(scored))
    every = list(_stretches(model.likeliest_states().tolist(), scored, first))
    stretches = [each for each in every if each.stop > ending.submitted]
    story = tuple(describe(signals, *each) for each in stretches[-MAX_STORY:])
    if not (head := _head(stretches, signals, ending)):
        return Diagnosis(cause=cause_by_code(signals, ending), story=story)
    head = _first_bout(head, stretches)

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


def scores(signals: Signals, ending: Ending) -> Floats:
    """By step and symptom. How the robot was driven before a mission belongs to another."""
    table = np.column_stack([s.score(signals.values[s.signal][ending.span]) for s in SYMPTOMS])
    table[: ending.submitted - ending.span.start, [s.stage in DRIVING for s in SYMPTOMS]] = -1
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


def _head(stretches: list[Stretch], signals: Signals, ending: Ending) -> Stretch | None:
    """That of the chain which reaches the failure, or else of the first that is not slight."""
    healthy_s = np.r_[0, np.cumsum(signals.values["progress"] > 0.4)] * STEP_S

    def is_linked(last: Stretch, start: int) -> bool:
        has_healed = healthy_s[start] - healthy_s[last.stop] >= HEALED_S
        is_recent = (start - last.stop) * STEP_S < FORGOTTEN_S
        return is_recent and (last.symptom.lingers or not has_healed)

    chains: list[list[Stretch]] = []
    for each in (each for each in stretches if not each.symptom.is_harmless):
        if chains and is_linked(chains[-1][-1], each.start):
            chains[-1].append(each)
        else:
            chains.append([each])
    if (failed := ending.failed) is not None:
        before = [chain for chain in chains if chain[0].start <= failed + 1]
        if before and is_linked(before[-1][-1], failed):
            return _first_cause([each for each in before[-1] if each.start <= failed + 1])
        if not ending.is_out_of_time:
            return None  # what had healed did not do it
    chains = chains or [[each] for each in stretches]
    lengths = [sum(each.stop - each.start for each in chain) for chain in chains]
    weighty = (
        c for c, length in zip(chains, lengths, strict=True) if length >= SLIGHT * max(lengths)
    )
    return next(map(_first_cause, weighty), None)


def _first_bout(head: Stretch, stretches: list[Stretch]) -> Stretch:
    """Trouble that keeps coming back began with its first bout. Each blockage or order is new."""
    for each in reversed(stretches):
        is_recent = 0 <= (head.start - each.stop) * STEP_S < FORGOTTEN_S
        is_alike = each.symptom.stage is head.symptom.stage and not each.symptom.is_harmless
        if is_recent and is_alike and each.symptom.stage not in (Stage.WORLD, Stage.OPERATOR):
            head = each
    return head


def _first_cause(chain: list[Stretch]) -> Stretch:
    """The first, but for trouble in driving that was over before something else broke.

    Someone who stood in the way did not kill a node.
    """
    head = chain[-1]
    for each in reversed(chain[:-1]):
        adjoins = (head.start - each.stop) * STEP_S <= ADJOINING_S
        if adjoins or each.symptom.stage not in DRIVING or head.symptom.stage in DRIVING:
            head = each
    return head
