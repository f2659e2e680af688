"""Bilinear interpolation, for kernels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from qualia_core.jit import kernel

Values = NDArray[np.floating[Any]]


@kernel
def bilinear(values: Values, x: float, y: float) -> float:
    """At a fractional column and row. Each must be at least 0, and less than the last."""
    column, row = int(x), int(y)
    x, y = x - column, y - row
    low = values[row, column] * (1 - x) + values[row, column + 1] * x
    high = values[row + 1, column] * (1 - x) + values[row + 1, column + 1] * x
    return float(low * (1 - y) + high * y)


@kernel
def sample(field: Values, x: float, y: float) -> float:
    """A grid's field, at a point that is given in cells. Beyond its edge it does not change."""
    x = min(max(x - 0.5, 0.0), field.shape[1] - 1.001)
    y = min(max(y - 0.5, 0.0), field.shape[0] - 1.001)
    return bilinear(field, x, y)
