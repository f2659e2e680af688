"""Pose-graph optimization: sparse Gauss-Newton, with a Huber loss on loop constraints."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_matrix
from scipy.sparse.linalg import splu

from qualia_core.geometry.pose import Floats, wrap
from qualia_core.jit import kernel
from qualia_runners.slam.pose_graph import Ids

HUBER_SIGMAS = 3.0
CONVERGED_RAD = 1e-3
MAX_ITERATIONS = 12


def optimize(poses: Floats, edges: NDArray[np.void], free: Ids) -> None:
    """Optimize the `free` poses in place. The first pose is always fixed."""
    free = free[free > 0]
    if not len(free):
        return
    slots = np.full(len(poses), -1)
    slots[free] = np.arange(len(free))
    size = 3 * len(free)
    for _ in range(MAX_ITERATIONS):
        values, rows, columns, gradient = _normal_equations(poses, edges, slots, size)
        hessian = csc_matrix((values, (rows, columns)), shape=(size, size))
        factors = splu(hessian, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
        step = factors.solve(-gradient).reshape(-1, 3)
        poses[free] += step
        poses[free, 2] = wrap(poses[free, 2])
        if np.abs(step[:, 2]).max() < CONVERGED_RAD:  # with the headings fixed, the rest is linear
            break


@kernel
def _normal_equations(
    poses: Floats, edges: Any, slots: Ids, size: int
) -> tuple[Floats, NDArray[np.int32], NDArray[np.int32], Floats]:
    """The Hessian's entries, their rows and columns, and the gradient."""
    active = 0
    for edge in edges:
        active += max(slots[edge.ends[0]], slots[edge.ends[1]]) >= 0
    values = np.empty(36 * active)
    rows, columns = np.empty(36 * active, np.int32), np.empty(36 * active, np.int32)
    gradient = np.full(size, 0.0)
    jacobian, weighted, error = np.empty((3, 6)), np.empty((3, 6)), np.empty(3)
    count = 0
    for edge in edges:
        if max(slots[edge.ends[0]], slots[edge.ends[1]]) < 0:
            continue
        _linearize(poses[edge.ends[0]], poses[edge.ends[1]], edge, error, jacobian, weighted)
        for a in range(6):
            row = 3 * slots[edge.ends[a // 3]] + a % 3
            if row < 0:
                continue
            for axis in range(3):
                gradient[row] += weighted[axis, a] * error[axis]
            for b in range(6):
                column = 3 * slots[edge.ends[b // 3]] + b % 3
                if column >= 0:
                    rows[count], columns[count], values[count] = row, column, 0.0
                    for axis in range(3):
                        values[count] += weighted[axis, a] * jacobian[axis, b]
                    count += 1
    return values[:count], rows[:count], columns[:count], gradient


@kernel
def _linearize(
    first: Floats, second: Floats, edge: Any, error: Floats, jacobian: Floats, weighted: Floats
) -> None:
    """Fill in an edge's error, its Jacobian for both poses, and information × Jacobian."""
    dx, dy = second[0] - first[0], second[1] - first[1]
    cos, sin = math.cos(first[2] + edge.pose[2]), math.sin(first[2] + edge.pose[2])
    x, y = cos * dx + sin * dy, cos * dy - sin * dx
    edge_cos, edge_sin = math.cos(edge.pose[2]), math.sin(edge.pose[2])
    error[0] = x - edge_cos * edge.pose[0] - edge_sin * edge.pose[1]
    error[1] = y - edge_cos * edge.pose[1] + edge_sin * edge.pose[0]
    error[2] = (second[2] - first[2] - edge.pose[2] + math.pi) % math.tau - math.pi
    for column, value in enumerate((-cos, -sin, y, cos, sin, 0.0)):
        jacobian[0, column] = value
    for column, value in enumerate((sin, -cos, -x, -sin, cos, 0.0)):
        jacobian[1, column] = value
    for column, value in enumerate((0.0, 0.0, -1.0, 0.0, 0.0, 1.0)):
        jacobian[2, column] = value

    squared = 0.0
    for a in range(3):
        for b in range(3):
            squared += error[a] * edge.information[a, b] * error[b]
    outlier = edge.matched and squared > HUBER_SIGMAS**2
    weight = HUBER_SIGMAS / math.sqrt(squared) if outlier else 1.0
    for a in range(3):
        for column in range(6):
            weighted[a, column] = 0.0
            for b in range(3):
                weighted[a, column] += weight * edge.information[a, b] * jacobian[b, column]
