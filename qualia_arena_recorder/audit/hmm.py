"""A hidden Markov model whose state 0 is health, with Viterbi and forward-backward."""

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import Floats


class HiddenMarkovModel:
    """`log_emissions` is by step and state, and `transitions` by state before and after."""

    def __init__(self, transitions: Floats, log_emissions: Floats) -> None:
        self._transitions = transitions
        self._log_emissions = log_emissions - log_emissions.max(axis=1, keepdims=True)

    def likeliest_states(self) -> NDArray[np.intp]:
        """Viterbi, from health."""
        log_into, steps = np.log(self._transitions.T), len(self._log_emissions)
        states = np.arange(len(log_into))
        best, came_from = log_into[:, 0], np.zeros((steps, len(states)), np.uint8)
        for step, log_emission in enumerate(self._log_emissions):
            if step:
                routes = log_into + best
                came_from[step] = routes.argmax(axis=1)
                best = routes[states, came_from[step]]
            best = best + log_emission
        path = np.full(steps, best.argmax())
        for step in range(steps - 1, 0, -1):
            path[step - 1] = came_from[step, path[step]]
        return path

    def first_passage(self, span: slice) -> Floats:
        """The probability that each state is the first after health, within a span of steps.

        It is given health before the span, and what was seen up to its end. State 0's is that
        health lasted.
        """
        emissions = np.exp(self._log_emissions[span].clip(-200))
        backward, log_scales = np.ones(emissions.shape), np.zeros(len(emissions))
        for step in range(len(emissions) - 1, 0, -1):
            message = self._transitions @ (emissions[step] * backward[step])
            backward[step - 1] = message / message.max()
            log_scales[step - 1] = log_scales[step] + np.log(message.max())
        forward = np.cumsum(np.log(self._transitions[0, 0] * emissions[:, 0]))  # all in health
        log_reached = np.r_[0.0, forward[:-1]] + log_scales
        scale = max(log_reached.max(), forward[-1])
        odds = np.exp(log_reached - scale) @ (self._transitions[0] * emissions * backward)
        odds[0] = np.exp(forward[-1] - scale)
        probabilities: Floats = odds / odds.sum()
        return probabilities
