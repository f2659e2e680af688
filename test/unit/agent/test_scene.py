import math

import numpy as np
import pytest

from qualia_agent.scene import SceneCache
from qualia_core.geometry.pose import Pose2
from qualia_core.settings import Settings


def test_moving_obstacles_are_placed_by_the_pose_of_their_scan_until_they_are_stale():
    cache = SceneCache(Settings())
    cache.moving.append((1, np.array([[2, 0, 0, 0.5, 0, 0.3, 0.02, 0.1, 7]])))
    cache.poses.extend([(1, Pose2(1, 1, math.pi / 2)), (2, Pose2(9, 9, 0))])
    (walker,) = cache.scene().moving
    assert (*walker.position, *walker.velocity_mps) == pytest.approx((1, 3, 0, 0.5))
    assert (walker.id, walker.radius_m) == (7, 0.3)
    cache.poses.extend((stamp_ns, Pose2()) for stamp_ns in range(3, 10))
    assert cache.scene().moving == []
