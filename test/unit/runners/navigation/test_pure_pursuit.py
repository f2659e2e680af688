import math

import numpy as np

from qualia_core.geometry.pose import Pose2, Velocity
from qualia_core.settings import Settings
from qualia_runners.navigation.controllers.pure_pursuit import PurePursuitController
from qualia_runners.navigation.interfaces import ControlRequest
from qualia_runners.navigation.path import FORWARD, REVERSE, Path, no_points


def test_it_drives_up_to_a_cusp_and_reverses_from_there():
    out, back = np.linspace((0, 0), (2, 0), 21), np.linspace((2, 0), (0.5, 0.4), 17)
    parts = Path.through(out), Path.through(back, direction=REVERSE)
    path = Path(
        np.vstack((out[:-1], back)),
        np.append(parts[0].yaws[:-1], parts[1].yaws),
        np.repeat([FORWARD, REVERSE], [20, 17]),
    )
    index, controller = 0, PurePursuitController(Settings())
    poses, velocity = [Pose2()], Velocity()
    while math.dist(poses[-1][:2], back[-1]) > 0.1 and len(poses) < 300:
        index = path.advance(index, poses[-1])
        request = ControlRequest(path, index, poses[-1], velocity, None, no_points())
        velocity = controller.compute_velocity(request)
        poses.append(poses[-1] @ velocity.over(0.1))
    assert len(poses) < 300
    assert 1.9 < max(pose.x for pose in poses) < 2.1
    assert max(abs(pose.yaw) for pose in poses) < 0.5
    assert abs(poses[-1].yaw - path.yaws[-1]) < 0.1
