import numpy as np
import pytest

from qualia_core.geometry.pose import Pose2
from qualia_core.settings.robot import Robot
from qualia_runners.navigation.robot_state import RobotState
from qualia_runners.navigation.velocity_estimator import VelocityEstimator


def test_with_no_twist_it_follows_the_pose_though_scans_outpace_odometry_and_it_is_reset():
    estimator, speeds = VelocityEstimator(Robot()), []
    for now_s in np.arange(0, 3, 0.025):
        pose = Pose2(0.5 * (now_s // 0.05) * 0.05 - 7 * (now_s > 2))
        speeds.append(estimator.measure(RobotState(pose, pose), now_s).linear_mps)
    assert speeds[10:] == pytest.approx([0.5] * 110, abs=0.26)
