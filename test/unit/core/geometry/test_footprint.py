import numpy as np
import pytest
from pydantic import ValidationError

from qualia_core.geometry.footprint import Footprint
from qualia_core.settings.robot import Robot

BOX = (0.3, 0.2, -0.1, 0.2, -0.1, -0.2, 0.3, -0.2)
CLOCKWISE = (0.3, -0.2, -0.1, -0.2, -0.1, 0.2, 0.3, 0.2)


@pytest.mark.parametrize("corners", [BOX, CLOCKWISE, BOX + BOX[:2]])
def test_a_polygons_gap_is_signed_however_it_is_listed(corners):
    footprint = Footprint(Robot(footprint=corners))
    x, y = np.transpose([(0.5, 0), (0, 0), (0.6, 0.6), (-0.3, 0.2)])
    assert footprint.gap_m(x, y) == pytest.approx([0.2, -0.1, 0.5, 0.2])
    assert (footprint.half_width_m, footprint.reach_m) == pytest.approx((0.2, np.hypot(0.3, 0.2)))


@pytest.mark.parametrize(
    ("corners", "complaint"),
    [
        (BOX[:-1], "3 to 64 corners"),
        (BOX[:4], "3 to 64 corners"),
        (tuple(100 * number for number in BOX), "in metres"),
        ((1, 1, 1.2, 1, 1, 1.2), "round the base's origin"),
        ((0, 0, 0.3, -0.2, 0.3, 0.2), "round the base's origin"),
        ((-0.3, 0, 0.3, 0, 0.1, 0), "round the base's origin"),  # a line, of no width
    ],
)
def test_a_bad_polygon_is_refused_with_the_reason(corners, complaint):
    with pytest.raises(ValidationError, match=complaint):
        Robot(footprint=corners)


def test_an_outline_that_goes_round_twice_still_loads():
    assert Footprint(Robot(footprint=BOX * 2)).half_width_m == 0.2
