"""Moving obstacles as a `PointCloud2`, one point each, as radar drivers publish their targets."""

from array import array
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sensor_msgs.msg import PointCloud2, PointField

from qualia_core.geometry.pose import Floats
from qualia_ros.convert import header

FIELDS = ("x", "y", "z", "vx", "vy", "radius", "position_sigma", "velocity_sigma", "id")
_LAYOUT = [
    PointField(name=name, offset=4 * index, datatype=PointField.FLOAT32, count=1)
    for index, name in enumerate(FIELDS)
]
_STEP = 4 * len(FIELDS)


def cloud(stamp_ns: int, frame: str, rows: ArrayLike) -> Any:
    """From rows of `FIELDS`."""
    data = np.asarray(rows, "<f4").tobytes()
    return PointCloud2(
        header=header(stamp_ns, frame),
        height=1,
        width=len(data) // _STEP,
        fields=_LAYOUT,
        point_step=_STEP,
        row_step=len(data),
        data=array("B", data),
        is_dense=True,
    )


def rows_from(message: Any) -> Floats:
    """Rows of `FIELDS`. A cloud with other fields gives none, and a row must be finite."""
    is_ours = message.fields == _LAYOUT and not len(message.data) % _STEP
    rows = np.frombuffer(message.data if is_ours else b"", "<f4").reshape(-1, len(FIELDS))
    return np.array(rows[np.isfinite(rows).all(axis=1)], float)
