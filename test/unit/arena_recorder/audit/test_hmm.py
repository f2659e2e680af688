"""The model against a sum over every path."""

from itertools import pairwise, product

import numpy as np
import pytest

from qualia_arena_recorder.audit.hmm import HiddenMarkovModel

STATES, STEPS = 3, 6


@pytest.fixture(params=range(5))
def drawn(request):
    random = np.random.default_rng(request.param)
    return random.dirichlet(np.ones(STATES), STATES), random.normal(0, 2, (STEPS, STATES))


def every_path(transitions, log_emissions):
    """From health, with its joint probability."""
    return {
        path: np.prod([transitions[pair] for pair in pairwise((0, *path))])
        * np.exp(log_emissions[range(len(path)), path].sum())
        for path in product(range(STATES), repeat=len(log_emissions))
    }


def test_viterbi_finds_the_likeliest_path(drawn):
    paths = every_path(*drawn)
    assert tuple(HiddenMarkovModel(*drawn).likeliest_states()) == max(paths, key=paths.get)


def test_first_passage_sums_the_paths_that_leave_health_by_each_state(drawn):
    transitions, log_emissions = drawn
    odds, span = np.zeros(STATES), slice(1, 5)
    for path, probability in every_path(transitions, log_emissions[span]).items():
        odds[next(filter(None, path), 0)] += probability
    assert HiddenMarkovModel(*drawn).first_passage(span) == pytest.approx(odds / odds.sum())


def test_an_hour_of_overwhelming_evidence_does_not_underflow():
    transitions = np.full((STATES, STATES), 1e-4) + np.eye(STATES) * (1 - STATES * 1e-4)
    log_emissions = np.repeat(np.eye(STATES)[[0, 2, 1]] * 900, 5000, axis=0)
    odds = HiddenMarkovModel(transitions, log_emissions).first_passage(slice(None))
    assert odds == pytest.approx([0, 0, 1], abs=1e-6)
