import numpy as np
import pytest
from scipy import ndimage

from benchmarks.narrow_plans import narrow_plan
from qualia_core.geometry.pose import Pose2
from qualia_sim.raycast import Walls


@pytest.mark.parametrize("seed", range(5))
def test_every_room_is_joined_by_gaps_as_wide_as_they_claim(seed):
    plan, gaps = narrow_plan(seed, robot_width_m=0.44)
    walls = Walls(plan)
    assert ndimage.label(~walls.solid)[1] == 1
    for gap in gaps:
        line = [Pose2(gap.x, gap.y, gap.yaw) @ Pose2(along) for along in np.linspace(-1, 1, 101)]
        width_m = 2 * min(walls.clearance_m(x, y, 1.0) for x, y, _ in line)
        assert width_m == pytest.approx(gap.width_m, abs=0.01)
        assert 0.439 < width_m < 0.65
