"""Hybrid A* (Dolgov et al.), weighted, with soft duplicate detection.

A state is a continuous pose. In the open, a coarse bin is expanded once. Near obstacles it may be
expanded again, from other poses in it, but each time later. So the search is only as fine as the
place requires.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import Floats
from qualia_core.jit import kernel
from qualia_runners.navigation.costmap import Mask
from qualia_runners.navigation.planners.hybrid_astar.arrival import (
    AT_START,
    NO_SHOT,
    SHOT_M,
    Shot,
    finish,
    shoot,
)
from qualia_runners.navigation.planners.hybrid_astar.cost_to_go import CostToGo
from qualia_runners.navigation.planners.hybrid_astar.gaps import (
    LEAVING_SLACK_M,
    MARGIN_M,
    TURN_MARGIN_M,
    Body,
    Obstacles,
    gather,
    penalty,
)
from qualia_runners.navigation.planners.hybrid_astar.primitives import (
    BENDING_M2,
    DIRECTIONS,
    HEADING_RAD,
    HEADINGS,
    LOWEST_M,
    ROTATION_M,
    STEP_M,
    STOP_M,
    TURNS,
    Sweeps,
    along_arc,
    sweep_gaps,
)
from qualia_runners.navigation.planners.hybrid_astar.route import Route
from qualia_runners.navigation.planners.hybrid_astar.scene import Cells, Scene
from qualia_runners.navigation.planners.hybrid_astar.target import Target

WEIGHT = 1.5
REVISIT_M = 0.5  # the delay for each earlier visit to a bin, in metres of driving there
PATIENCE = 8000  # expansions that get no nearer to the target
PATIENCE_AT_TARGET = 1500
MAX_STATES = 1 << 20
OPEN_M = 0.4  # beyond the body's reach. Steps are doubled there, and need no check
FINE, COARSE = 3 * 3 * HEADINGS // 2, HEADINGS // 3  # bins in a block of the lattice
PENALTIES = penalty(LOWEST_M + np.arange(256) / 1000)

STATE = np.dtype(
    [
        *((name, np.float64) for name in ("x", "y")),
        *((name, np.float32) for name in ("cost_m", "to_go_m")),
        ("parent", np.int32),
        ("heading", np.int16),  # not wrapped
        ("direction", np.int8),
        ("visits", np.uint8),  # of its bin, when it was queued
        ("is_leaving", np.bool_),  # the margin that the robot started inside
    ],
    align=True,
)
States = NDArray[np.void]


class Query(NamedTuple):
    yaw: float
    """The first state's, from which headings are counted."""
    floor_m: float
    """The least gap while leaving the margin."""
    prices: tuple[float, float]
    """Of a metre forwards and in reverse."""
    target: Target
    room_m: float
    """A state with this clearance ends the search too."""


def search(scene: Scene, target: Target, to_go: CostToGo) -> tuple[Route, bool]:
    """A route to the target and True, or else the route that comes nearest and False."""
    return _run(scene, scene.start, (1.0, scene.reverse_cost), target, math.inf, to_go)


def search_back(scene: Scene, end: Floats, robot: Target, to_go: CostToGo) -> tuple[Route, bool]:
    """The last part of a route, searched from its end back to the robot or to room for rotating."""
    room_m = scene.body.reach_m + TURN_MARGIN_M + scene.cells.size_m
    route, is_found = _run(scene, end, (scene.reverse_cost, 1.0), robot, room_m, to_go)
    return Route(route.poses[::-1].copy(), -route.directions[::-1]), is_found


def _run(
    scene: Scene,
    start: Floats,
    prices: tuple[float, float],
    target: Target,
    room_m: float,
    to_go: CostToGo,
) -> tuple[Route, bool]:
    gap_m, states = scene.gaps_m(start[None])[0], np.empty(MAX_STATES, STATE)
    states[0] = (*start[:2], 0, np.inf, -1, 0, AT_START, 0, gap_m < TURN_MARGIN_M)
    floor_m = max(min(MARGIN_M, gap_m - LEAVING_SLACK_M), LOWEST_M + 0.001)
    query = Query(start[2], floor_m, prices, target, room_m)
    world = scene.cells, scene.obstacles, scene.body, scene.sweeps
    last, is_found, shot = _search(states, query, to_go, *world)
    chain, parents = [last], states["parent"]
    while chain[-1]:
        chain.append(parents[chain[-1]])
    found = states[chain[::-1]]
    poses = np.column_stack((found["x"], found["y"], start[2] + found["heading"] * HEADING_RAD))
    route = Route(poses, found["direction"][1:].astype(np.intp))
    return route if math.isnan(shot[0]) else finish(route, target, *shot), is_found


@kernel
def _search(
    states: States,
    query: Query,
    to_go: CostToGo,
    cells: Cells,
    obstacles: Obstacles,
    body: Body,
    sweeps: Sweeps,
) -> tuple[int, bool, Shot]:
    """The last state, whether it ends the search, and the shot from it to the target, if any."""
    target, open_m = query.target, body.reach_m + OPEN_M
    slot_of_block = np.zeros(to_go.node_of_block.shape, np.int32)
    bins = np.empty((min(slot_of_block.size + 2, MAX_STATES // 8), COARSE + FINE), np.uint8)
    bins[0] = 0  # for every block that has not been visited
    near, gaps = np.empty((len(obstacles.points) + 1, 2)), np.empty(len(TURNS), np.uint8)
    queue, slots = [0], 1
    count = len(queue)  # not a literal, for which numba would compile `_expand` a second time
    last, ending, arrived_m = 0, NO_SHOT, math.inf
    nearest_m, patience = math.inf, PATIENCE
    while queue and patience > 0 and count + len(TURNS) < MAX_STATES and slots < len(bins):
        # 1. Take the most promising state, unless a route that has arrived is better.
        entry = heapq.heappop(queue)
        if entry // MAX_STATES >= arrived_m * 1000:
            break
        index = entry % MAX_STATES
        state = states[index]
        x, y, facing = state["x"], state["y"], query.yaw + state["heading"] * HEADING_RAD
        cell = int(y / cells.size_m), int(x / cells.size_m)
        here, is_open = cells.cost[cell], cells.clearance_m[cell] >= open_m
        if cells.clearance_m[cell] >= query.room_m:
            return index, True, NO_SHOT

        # 2. Drop it if it is a duplicate, and delay it if its bin has since been visited.
        heading = state["heading"] % HEADINGS  # and 64 bits wide, or `_bins` is compiled twice
        block, coarse, fine = _bins(x / to_go.block_m, y / to_go.block_m, heading, is_open)
        if not slot_of_block[block]:
            slot_of_block[block], bins[slots] = slots, 0
            slots += 1
        slot = slot_of_block[block]
        if bins[slot, fine]:
            continue
        if bins[slot, coarse] > state["visits"]:
            delay_m = (bins[slot, coarse] - state["visits"]) * REVISIT_M * here
            state["visits"] = bins[slot, coarse]
            heapq.heappush(queue, entry + int(delay_m * 1000) * MAX_STATES)
            continue
        bins[slot, coarse] += 1
        bins[slot, fine] = 1

        # 3. Near the target, try to finish with one arc and a rotation.
        away_m, patience = math.hypot(target.x - x, target.y - y), patience - 1
        if arrived_m == math.inf and state["to_go_m"] < nearest_m:
            last, nearest_m = index, state["to_go_m"]
            patience = PATIENCE_AT_TARGET if away_m < SHOT_M else PATIENCE
        if away_m < SHOT_M:
            pose = x, y, facing
            shot_m, shot = shoot(pose, state["direction"], target, query.prices, body, obstacles)
            if state["cost_m"] + here * shot_m < arrived_m:
                last, ending, arrived_m = index, shot, state["cost_m"] + here * shot_m

        # 4. Check every primitive at once, and queue where those that are clear lead.
        gaps[:] = 255
        if not is_open:
            sweep_gaps(sweeps, near[: gather(obstacles, x, y, facing, sweeps.radius_m, near)], gaps)
        visited = slot_of_block, bins
        count = _expand(states, index, count, queue, gaps, query, to_go, cells, open_m, visited)
    return last, arrived_m < math.inf, ending


@kernel
def _expand(
    states: States,
    index: int,
    count: int,
    queue: list[int],
    gaps: NDArray[np.uint8],
    query: Query,
    to_go: CostToGo,
    cells: Cells,
    open_m: float,
    visited: tuple[NDArray[np.int32], NDArray[np.uint8]],
) -> int:
    """Add the successors of a state, and return the new count of states."""
    (cost, clearance_m, allowed, cell_m), (slot_of_block, bins) = cells, visited
    (node_of_block, block_m, nodes), state = to_go, states[index]
    yaw = query.yaw + state["heading"] * HEADING_RAD
    needed_m = query.floor_m if state["is_leaving"] else MARGIN_M
    scale = 2 if clearance_m[int(state["y"] / cell_m), int(state["x"] / cell_m)] >= open_m else 1
    for primitive in range(len(TURNS)):
        direction, gap_m = DIRECTIONS[primitive], LOWEST_M + gaps[primitive] / 1000
        price = query.prices[1 if direction < 0 else 0] if direction else 1.0
        if gap_m < needed_m or price == math.inf:
            continue
        heading, length_m = state["heading"] + scale * TURNS[primitive], scale * STEP_M
        turn = scale * TURNS[primitive] * HEADING_RAD
        x, y = along_arc(state["x"], state["y"], yaw, direction * length_m, turn)
        cell = int(y / cell_m), int(x / cell_m)
        if not _is_allowed(allowed, cell_m, state["x"], state["y"], x, y):
            continue
        block, coarse, fine = _bins(x / block_m, y / block_m, heading, clearance_m[cell] >= open_m)
        slot, node = slot_of_block[block], _node_near(node_of_block, x / block_m, y / block_m)
        if bins[slot, fine] or node < 0 or nodes[node, 2] == math.inf:
            continue

        there, step_m = cost[cell], ROTATION_M * abs(turn)
        if direction:
            step_m = price * (length_m + BENDING_M2 / 2 * turn * turn / length_m)
        step_m += STOP_M * abs(direction - state["direction"]) if index else 0.0
        cost_m = state["cost_m"] + step_m * (there + PENALTIES[gaps[primitive]])

        # The estimate: the disc's cost, and turning to face along its way or else to reverse.
        dx, dy, bearing = nodes[node, 0] - x, nodes[node, 1] - y, nodes[node, 3]
        behind_m = dx * math.cos(bearing) + dy * math.sin(bearing)
        to_go_m = max(nodes[node, 2] + there * behind_m, 1e-3)
        off = abs((yaw + turn - bearing + math.pi) % math.tau - math.pi)
        forwards_m = there * (ROTATION_M * off + STOP_M * (1 - direction))
        backwards_m = there * (ROTATION_M * (math.pi - off) + STOP_M * (1 + direction))
        estimate_m = min(
            forwards_m + query.prices[0] * to_go_m, backwards_m + query.prices[1] * to_go_m
        )
        rank_m = cost_m + WEIGHT * estimate_m + bins[slot, coarse] * REVISIT_M * there

        new = states[count]
        new["x"], new["y"], new["heading"], new["direction"] = x, y, heading, direction
        new["cost_m"], new["to_go_m"], new["parent"] = cost_m, to_go_m, index
        new["visits"] = bins[slot, coarse]
        new["is_leaving"] = state["is_leaving"] and gap_m < TURN_MARGIN_M
        heapq.heappush(queue, int(rank_m * 1000) * MAX_STATES + count)
        count += 1
    return count


@kernel
def _is_allowed(allowed: Mask, cell_m: float, x: float, y: float, to_x: float, to_y: float) -> bool:
    """Whether a step stays on the costmap, in cells that may be entered."""
    height, width = allowed.shape
    if not (0 <= to_x / cell_m < width and 0 <= to_y / cell_m < height):
        return False
    is_allowed = True
    for part in 0.0, 0.25, 0.5, 0.75:
        row, column = (to_y + part * (y - to_y)) / cell_m, (to_x + part * (x - to_x)) / cell_m
        is_allowed &= allowed[int(row), int(column)]
    return is_allowed


@kernel
def _bins(x: float, y: float, heading: int, is_open: bool) -> tuple[tuple[int, int], int, int]:
    """The block of a point in blocks, and its coarse and fine bins. In the open they are one."""
    i, j, heading = int(y), int(x), heading % HEADINGS
    if is_open:
        return (i & -2, j & -2), heading // 6 * 2, heading // 6 * 2
    third = int(3 * (y - i)) * 3 + int(3 * (x - j))
    return (i, j), heading // 3, COARSE + third * HEADINGS // 2 + heading // 2


@kernel
def _node_near(node_of_block: NDArray[np.int32], x: float, y: float) -> int:
    """The node of the nearest block that has one: the origin can be where the disc cannot."""
    row, column = int(y), int(x)
    node: int = node_of_block[row, column]
    least = math.inf
    if node < 0:
        for i in range(max(row - 3, 0), min(row + 4, node_of_block.shape[0])):
            for j in range(max(column - 3, 0), min(column + 4, node_of_block.shape[1])):
                square = (i + 0.5 - y) ** 2 + (j + 0.5 - x) ** 2
                if node_of_block[i, j] >= 0 and square < least:
                    node, least = node_of_block[i, j], square
    return node
