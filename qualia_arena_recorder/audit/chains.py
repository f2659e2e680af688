"""Joins stretches of trouble into chains, and finds the one that began the failure."""

import math
from typing import NamedTuple

import numpy as np

from qualia_arena_recorder.audit.claims import Stage
from qualia_arena_recorder.audit.endings import GOOD_PROGRESS, STAGE_OF, Scope, driving_of
from qualia_arena_recorder.audit.signals import Signals
from qualia_arena_recorder.audit.symptoms import DRIVING, Symptom
from qualia_arena_recorder.audit.timeline import STEP_S

HEALED_S, FORGOTTEN_S, ADJOINING_S = 4.0, 60.0, 1.0
SLIGHT = 0.2  # of the longest chain
DROVE_WELL, TRIFLE = 0.6, 0.1  # of its time: then a mission would have timed out anyway


class Stretch(NamedTuple):
    """An episode, in steps."""

    symptom: Symptom
    start: int
    stop: int


Chain = list[Stretch]


def first_cause(stretches: list[Stretch], signals: Signals, scope: Scope) -> Stretch | None:
    chain = _culprit(stretches, signals, scope)
    return _first_bout(_head(chain), stretches) if chain else None


def _culprit(stretches: list[Stretch], signals: Signals, scope: Scope) -> Chain:
    """The chain that reaches the failure, or else the first that is not slight."""
    is_healthy = signals.values["progress"] > GOOD_PROGRESS
    healthy_s = np.r_[0, np.cumsum(is_healthy)] * STEP_S

    def reaches(last: Stretch, step: int) -> bool:
        has_healed = healthy_s[step] - healthy_s[last.stop] >= HEALED_S
        is_recent = (step - last.stop) * STEP_S < FORGOTTEN_S
        return is_recent and (last.symptom.lingers or not has_healed)

    chains: list[Chain] = []
    for each in (each for each in stretches if not each.symptom.is_harmless):
        if chains and reaches(chains[-1][-1], each.start):
            chains[-1].append(each)
        else:
            chains.append([each])
    if scope.state and (failed := scope.failed) is not None:
        before = [chain for chain in chains if chain[0].start <= failed + 1]
        last = before[-1][-1] if before else None
        if last and (reaches(last, failed) or _is_given_as_reason(last, failed, scope)):
            return [each for each in before[-1] if each.start <= failed + 1]
        drove = is_healthy[driving_of(signals, scope)]
        lost = sum(_delay(each) for chain in before for each in chain)
        drove_well = drove.sum() > DROVE_WELL * len(drove) and lost < TRIFLE * len(drove)
        if (drove_well and scope.state.code == "timeout") or not scope.any_delay_counts:
            return []  # what had healed did not do it
        chains, stretches = before, [each for each in stretches if each.start <= failed]
    chains = chains or [[each] for each in stretches]
    lengths = [sum(each.stop - each.start for each in chain) for chain in chains]
    weighty = (c for c, n in zip(chains, lengths, strict=True) if n >= SLIGHT * max(lengths))
    return next(weighty, [])


def _is_given_as_reason(last: Stretch, failed: int, scope: Scope) -> bool:
    """The mission's code names its stage. A robot may drive on for a while before it gives up."""
    assert scope.state
    is_recent = (failed - last.stop) * STEP_S < FORGOTTEN_S
    is_named = STAGE_OF.get(scope.state.code) is last.symptom.stage
    return is_recent and is_named and not scope.any_delay_counts


def _delay(stretch: Stretch) -> float:
    """The steps that it can have cost. A shut door or a bad plan may mean a long way round."""
    is_rerouted = stretch.symptom.stage in (Stage.WORLD, Stage.PLANNING)
    return math.inf if is_rerouted else stretch.stop - stretch.start


def _head(chain: Chain) -> Stretch:
    """Its first stretch. But a person in the way, or a bad plan, does not break a later stage.

    So trouble in driving is passed over if it had ended when a sensor, the base or a node failed.
    """
    head = chain[-1]
    for each in reversed(chain[:-1]):
        adjoins = (head.start - each.stop) * STEP_S <= ADJOINING_S
        if adjoins or each.symptom.stage not in DRIVING or head.symptom.stage in DRIVING:
            head = each
    return head


def _first_bout(head: Stretch, stretches: list[Stretch]) -> Stretch:
    """Trouble that keeps coming back began with its first bout. Each blockage or order is new."""
    first, stage = head, head.symptom.stage
    for each in reversed(stretches if stage not in (Stage.WORLD, Stage.OPERATOR) else []):
        is_recent = 0 <= (first.start - each.stop) * STEP_S < FORGOTTEN_S
        if is_recent and each.symptom.stage is stage and not each.symptom.is_harmless:
            first = each
    return first
