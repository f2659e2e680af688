"""Values that no robot can produce are dropped and counted."""

import math
from dataclasses import replace

import pytest

from qualia_core.geometry.pose import Pose2, Velocity
from qualia_core.sensors.synchronizer import ScanOdomSynchronizer
from qualia_core.settings import Settings
from support.ideal_sensors import mount, odometry, scan
from support.sensing import feed


@pytest.mark.parametrize("twist", [(100, 0), (math.inf, 0), (0, -1e19), (math.nan, 0)])
def test_an_impossible_twist_is_replaced_by_the_last_and_keeps_its_pose(twist):
    synchronizer = ScanOdomSynchronizer(Settings())
    synchronizer.add(replace(odometry(), velocity=Velocity(0.3, 0)))
    synchronizer.add(replace(odometry(0.1, Pose2(0.03)), velocity=Velocity(*twist)))
    assert (synchronizer.odometry.pose, synchronizer.odometry.velocity) == (Pose2(0.03), (0.3, 0))
    assert synchronizer.impossible == {"odometry twist": 1}


@pytest.mark.parametrize("pose", [(1e19, 0, 0), (0, math.nan, 0), (0, 0, math.inf), (50, 0, 0)])
def test_one_outlier_pose_is_dropped(pose):
    synchronizer = ScanOdomSynchronizer(Settings())
    feed(synchronizer, mount(), odometry(), odometry(0.1, Pose2(*pose)), odometry(0.2))
    [seen] = synchronizer.add(scan(0.1))
    assert seen.odom_from_base == Pose2()
    assert synchronizer.impossible == {"odometry pose": 1}


def test_a_base_that_reboots_is_accepted_from_its_second_reading():
    synchronizer = ScanOdomSynchronizer(Settings())
    feed(synchronizer, odometry(0, Pose2(50)), odometry(0.1), odometry(0.2))
    assert synchronizer.odometry.pose == Pose2()


@pytest.mark.parametrize("x", [1e19, math.inf, math.nan])
def test_an_impossible_mount_leaves_the_last_one_in_force(x):
    synchronizer = ScanOdomSynchronizer(Settings())
    [seen] = feed(synchronizer, mount(Pose2(0.1)), mount(Pose2(x)), odometry(), scan())
    assert seen.scan.origin == (0.1, 0)
    assert synchronizer.impossible == {"transform": 1}


def test_scans_from_a_lidar_far_off_the_robot_are_dropped():
    synchronizer = ScanOdomSynchronizer(Settings())
    assert not feed(synchronizer, mount(Pose2(5000)), odometry(), scan())
    assert synchronizer.dropped == {"the lidar is mounted over 10 m from the base": 1}
