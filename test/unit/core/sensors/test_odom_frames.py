"""A robot whose EKF owns tf, while its `odom` topic has raw odometry from skidding wheels."""

import math
from dataclasses import replace

import pytest

from qualia_core.geometry.pose import NS_PER_MS, NS_PER_S, Pose2, Velocity
from qualia_core.sensors.odom_frames import LocalizationListener, TfSchedule
from qualia_core.sensors.readings import Odometry, Transform

TICK_NS = 20 * NS_PER_MS
MAP_FROM_TF = Pose2(4, -1, 0.7)
TIMEOUT_NS = 3 * NS_PER_S


class Robot:
    def __init__(self, skid=1.0, *, topic_frame="odom", tf_lead_ns=0, tf_first=False):
        self.listener, self.now_ns = LocalizationListener("map"), 100 * NS_PER_S
        self.filtered = self.wheels = Pose2()
        self.skid, self.localizing, self.receives_tf = skid, True, True
        self._topic_frame, self._tf_lead_ns, self._tf_first = topic_frame, tf_lead_ns, tf_first
        self._footprint = Pose2(0.1, 0, 0)
        self.send("base_footprint", "base_link", self._footprint, static=True)

    def send(self, frame, child, pose, lead_ns=0, static=False):
        edge = Transform.planar(self.now_ns + lead_ns, frame, child, pose, static=static)
        self.listener.on_transform(edge, self.now_ns)

    def drive(self, seconds, velocity=Velocity(0.5, 1.0)):  # noqa: B008
        for _ in range(round(seconds * NS_PER_S / TICK_NS)):
            self.now_ns += TICK_NS
            self.filtered @= velocity.over(0.02)
            self.wheels @= Velocity(velocity[0], self.skid * velocity[1]).over(0.02)
            for step in (self._topic, self._tf)[:: -1 if self._tf_first else 1]:
                step()
        return self

    def _topic(self):
        odometry = Odometry(self.now_ns, self._topic_frame, "base_link", self.wheels, Velocity())
        self.listener.on_odometry(odometry, self.now_ns)

    def _tf(self):
        if self.receives_tf:
            pose = self.filtered @ self._footprint.inverse()
            self.send("odom", "base_footprint", pose, self._tf_lead_ns)
            if self.localizing:
                self.send("map", "odom", MAP_FROM_TF, NS_PER_S)

    def map_from_odom(self):
        return self.listener.fresh(self.now_ns, TIMEOUT_NS)

    def error(self):
        x, y, yaw = (MAP_FROM_TF @ self.filtered).inverse() @ self.map_from_odom() @ self.wheels
        return math.hypot(x, y) + abs(yaw)


@pytest.mark.parametrize(
    "quirk",
    [{}, {"tf_first": True}, {"topic_frame": "wheel_odom"}, {"tf_lead_ns": -3600 * NS_PER_S}],
)
def test_another_slam_places_the_robot_though_the_topic_has_drifted_from_tf(quirk):
    robot = Robot(skid=1.3, **quirk).drive(5)
    assert robot.wheels.distance_m(robot.filtered) > 0.3
    assert robot.error() < 0.03
    assert robot.drive(0.2, Velocity()).error() < 1e-6
    assert robot.listener.frames.problem == "the odom topic disagrees with odom → base_link on tf"


def test_a_node_that_starts_late_gives_no_pose_before_it_has_received_the_ekfs_tf():
    robot = Robot(skid=1.3).drive(5)
    robot.listener, robot.receives_tf = LocalizationListener("map"), False
    robot.send("base_footprint", "base_link", Pose2(0.1, 0, 0), static=True)
    robot.drive(0.5).send("map", "odom", MAP_FROM_TF)
    assert robot.map_from_odom() is None
    robot.receives_tf = True
    assert robot.drive(0.02).error() < 1e-6


def test_the_offset_is_that_of_a_scans_own_time():
    robot = Robot(skid=1.3).drive(5)
    then = robot.now_ns, robot.wheels, robot.filtered
    frames = robot.drive(0.5).listener.frames
    assert frames.tf_from_topic(then[0]) @ then[1] == pytest.approx(then[2], abs=0.015)


@pytest.mark.parametrize("tf_lead_ns", [0, 40 * NS_PER_MS, -40 * NS_PER_MS])
def test_one_driver_that_sends_both_is_left_alone(tf_lead_ns):
    robot = Robot(tf_lead_ns=tf_lead_ns)
    for _ in range(50):
        assert robot.drive(0.1).map_from_odom() == pytest.approx(MAP_FROM_TF, abs=1e-9)
        assert not robot.listener.frames.problem
    assert robot.listener.frames.comparisons > 30


def test_a_localizer_that_stops_or_repeats_itself_goes_stale_and_a_static_one_never():
    robot = Robot().drive(1)
    last = Transform.planar(robot.now_ns + NS_PER_S, "map", "odom", MAP_FROM_TF)
    robot.localizing = False
    assert robot.drive(2.9).map_from_odom()
    robot.listener.on_transform(last, robot.now_ns)
    robot.listener.on_transform(replace(last, translation=(1e19, 0, 0)), robot.now_ns)
    assert robot.drive(0.2).map_from_odom() is None
    robot.send("map", "odom", MAP_FROM_TF, static=True)
    assert robot.drive(10).map_from_odom()


def test_a_base_that_reboots_is_not_placed_until_the_frames_have_settled():
    robot = Robot(skid=1.3).drive(2)
    robot.wheels = Pose2()
    assert robot.drive(0.02).map_from_odom() is None
    assert robot.drive(1.1).error() < 0.03


def test_tf_is_subscribed_only_briefly_until_it_disagrees():
    def fraction_subscribed(seconds, velocity):
        subscribed = 0
        for _ in range(2 * seconds):
            robot.receives_tf = schedule.should_listen(robot.drive(0.5, velocity).now_ns)
            subscribed += robot.receives_tf
        return subscribed / (2 * seconds)

    robot = Robot()
    schedule = TfSchedule(robot.listener.frames, robot.now_ns)
    assert fraction_subscribed(130, Velocity()) < 0.02
    assert fraction_subscribed(100, Velocity(0.5, 0.2)) < 0.15
    robot.skid = 1.3
    fraction_subscribed(13, Velocity(0.5, 0.2))
    assert robot.listener.frames.differ
    assert fraction_subscribed(10, Velocity()) == 1
