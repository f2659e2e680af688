"""Orders a few stops exactly, by the Held-Karp algorithm."""

import numpy as np

from qualia_core.geometry.pose import Floats
from qualia_core.jit import kernel


@kernel
def tour_costs(first_m: Floats, between_m: Floats, weights: Floats, length_weight: float) -> Floats:
    """For each stop, the cost of the best open tour that begins with it.

    Each metre costs `length_weight` plus the weights of the stops still waiting. So a tour is
    short, and yet reaches the stops of most weight early.
    """
    count = len(weights)
    onward = np.zeros((1 << count, count))  # to finish a set of waiting stops, from each stop
    rate = length_weight
    for waiting in range(1, 1 << count):
        rate = length_weight
        for stop in range(count):
            rate += weights[stop] * (waiting >> stop & 1)
            onward[waiting, stop] = np.inf
        for stop in range(count):
            if waiting >> stop & 1:
                rest = onward[waiting ^ 1 << stop, stop]
                for here in range(count):
                    cost = rate * between_m[stop, here] + rest
                    onward[waiting, here] = min(onward[waiting, here], cost)
    costs = np.empty(count)
    for stop in range(count):
        costs[stop] = rate * first_m[stop] + onward[(1 << count) - 1 ^ 1 << stop, stop]
    return costs
