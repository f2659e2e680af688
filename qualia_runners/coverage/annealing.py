"""A short path through strokes that may each be driven either way."""

import math

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import Floats
from qualia_core.jit import kernel

NEIGHBOURS, MOVES_PER_STROKE = 14, 3000
HOT_M, COLD_M = 0.5, 0.02

Ends = NDArray[np.intp]


def shortest_order(costs_m: Floats) -> list[int]:
    """The end by which to enter each stroke, in order. The path may finish anywhere.

    `costs_m` is symmetric. Ends 2k and 2k + 1 are one stroke's, and the last is the start.
    """
    with_finish = np.pad(costs_m.astype(np.float32, order="C"), (0, 1))
    near = np.ascontiguousarray(with_finish.argsort(axis=1)[:, :NEIGHBOURS])
    path = _nearest_neighbour(with_finish)
    _anneal(path, with_finish, near, MOVES_PER_STROKE * (len(costs_m) // 2))
    order: list[int] = path[1:-1:2].tolist()
    return order


def _nearest_neighbour(costs_m: NDArray[np.float32]) -> Ends:
    start = len(costs_m) - 2
    path, taken = [start], np.zeros(start, np.float32)
    while len(path) <= start:
        end = int((costs_m[path[-1], :start] + taken).argmin())
        path += end, end ^ 1
        taken[[end, end ^ 1]] = math.inf
    return np.array([*path, start + 1], np.intp)


@kernel
def _anneal(path: Ends, costs_m: NDArray[np.float32], near: Ends, moves: int) -> None:
    """Simulated annealing, with 2-opt and 3-opt moves among near neighbours.

    Link i joins `path[2 i]` to `path[2 i + 1]`. A move cuts three, and so frees two stretches.
    """
    place, state = np.empty_like(path), 1
    for i in range(len(path)):
        place[path[i]] = i
    for move in range(moves):
        state = (state * 6364136223846793005 + 1442695040888963407) & (2**63 - 1)
        first = (state >> 40) % len(path)
        second = place[near[path[first], (state >> 32 & 255) % near.shape[1]]]
        freed = (first if state >> 31 & 1 else second) ^ 1
        third = place[near[path[freed], (state >> 23 & 255) % near.shape[1]]]
        i, k = min(first, second, third) // 2, max(first, second, third) // 2
        j = first // 2 + second // 2 + third // 2 - i - k
        if i == k:
            continue
        a, b, e, f = path[2 * i], path[2 * i + 1], path[2 * k], path[2 * k + 1]
        change_m = costs_m[a, e] + costs_m[b, f] - costs_m[a, b] - costs_m[e, f]
        flips = 4  # bits: reverse the first stretch, the second, and then both as one
        if i < j < k:
            c, d = path[2 * j], path[2 * j + 1]
            options = (
                (costs_m[a, c] + costs_m[b, e] + costs_m[d, f], 3),
                (costs_m[a, e] + costs_m[d, b] + costs_m[c, f], 5),
                (costs_m[a, d] + costs_m[e, c] + costs_m[b, f], 6),
                (costs_m[a, d] + costs_m[e, b] + costs_m[c, f], 7),
            )
            change_m = math.inf
            for option in options:
                if option[0] < change_m:
                    change_m, flips = option
            change_m -= costs_m[a, b] + costs_m[c, d] + costs_m[e, f]
        heat_m = HOT_M + (COLD_M - HOT_M) * move / moves
        if change_m > 7 * heat_m or change_m > heat_m * math.log(1024 / (1 + (state >> 13 & 1023))):
            continue
        for bit in range(3):
            low, high = 2 * (j if bit == 1 else i) + 1, 2 * (j if bit == 0 else k)
            while flips >> bit & 1 and low < high:
                path[low], path[high] = path[high], path[low]
                place[path[low]], place[path[high]] = low, high
                low, high = low + 1, high - 1
