"""The `dock` and `undock` missions, behind the real guard."""

import math

import pytest

from qualia_core.errors import RefusedError
from qualia_core.geometry.pose import Pose2
from qualia_core.state.site import MapPose, Site
from qualia_runners.docking.failures import DockFailure
from qualia_runners.missions.behaviors.dock import DockRequest
from support.docks import add_leg, in_front, learned


def assert_docked(rig, outcome):
    assert outcome.status == "completed", outcome
    assert rig.error.is_near(Pose2(), 0.02, math.radians(3))
    assert (rig.world.has_contact, rig.world.collisions) == (True, 0)


def until(rig, condition):
    for _ in range(2000):
        if condition():
            return
        rig.tick()
    raise AssertionError(rig.executor.outcome)


def test_it_docks_with_a_wrong_pose_on_a_dock_that_was_nudged():
    rig = learned("box", sim__latency=True, sim__dead_band=True)
    rig.pose_error = Pose2(0.05, -0.08, 0.07)
    rig.nudge(Pose2(-0.03, -0.04, 0.08))
    assert_docked(rig, in_front(rig).execute("dock"))
    assert rig.executor.report.leg == 3


def test_it_docks_backwards_with_no_battery_state_and_a_lidar_that_loses_sight_of_the_middle():
    rig = in_front(learned("v", "turtlebot3_burger", backwards=True, battery=False))
    assert_docked(rig, rig.execute("dock"))
    driven_m = rig.world.distance_m
    assert_docked(rig, rig.execute("dock"))
    assert rig.world.distance_m == driven_m


def test_with_no_current_it_tries_once_more_and_then_fails_on_the_dock():
    rig = in_front(learned(sim_dock__contact_failures=1.0))
    assert rig.execute("dock").code is DockFailure.NOT_CHARGING
    assert (rig.executor.report.leg, rig.world.collisions) == (7, 0)
    assert rig.dock.seats(rig.world.truth)


def test_it_does_not_take_the_wall_for_a_dock_that_has_been_taken_away():
    rig = in_front(learned("box"))
    rig.world.scene.dock = None
    assert rig.execute("dock").code is DockFailure.DOCK_NOT_FOUND
    assert rig.error.x < -0.4


def test_it_waits_for_a_foot_between_it_and_the_dock():
    rig = in_front(learned())
    rig.start("dock")
    until(rig, lambda: rig.error.x > -0.3)
    add_leg(rig, -0.04, 0.0, diameter_m=0.07)
    rig.wait(8)
    assert rig.world.clearance_m(rig.world.truth) > 0.02
    assert not rig.executor.outcome
    rig.world.scene.posts.clear()
    assert_docked(rig, rig.finish())


def test_after_a_restart_half_way_in_another_mission_backs_out_first():
    rig = in_front(learned("cradle"))
    rig.start("dock")
    until(rig, lambda: rig.error.x > -0.04)
    rig.reboot()
    rig.wait(1)
    assert rig.execute("turn_in_place", angle_rad=1.0).status == "completed"
    assert (rig.error.x < -0.25, rig.world.collisions) == (True, 0)


def test_a_reset_of_odometry_does_not_change_how_far_it_backs_out():
    rig = learned()
    rig.start("undock")
    until(rig, lambda: rig.error.x < -0.05)
    rig.world.base.odom_from_base = Pose2(3.0, 0.0, 0.0)
    assert rig.finish(limit_s=20).status == "completed"
    assert -0.4 < rig.error.x < -0.25


def test_a_robot_that_is_blind_behind_backs_off_only_until_it_can_turn():
    rig = learned(sim__blind_rear=True)
    assert rig.execute("undock").reason == "left the dock dock"
    assert -0.13 < rig.error.x < -0.07
    assert rig.execute("undock").reason == "not on a dock"
    assert rig.execute("goto", x=2.0, y=1.5).status == "completed"
    assert rig.world.collisions == 0


def test_a_mission_fails_on_the_dock_if_the_way_out_stays_blocked():
    rig = learned()
    add_leg(rig, -0.52, 0.0)
    assert rig.execute("goto", x=1.0, y=1.0).code is DockFailure.DOCK_BLOCKED
    assert rig.world.collisions == 0


def test_a_robot_that_may_not_reverse_neither_enters_nor_leaves():
    rig = learned()
    navigation = rig.settings.navigation.model_copy(update={"max_reverse_mps": 0.0})
    rig.settings = rig.settings.model_copy(update={"navigation": navigation})
    assert rig.execute("goto", x=1.0, y=1.0).code is DockFailure.CANNOT_REVERSE
    assert in_front(rig).execute("dock").code is DockFailure.CANNOT_REVERSE
    assert rig.world.distance_m == 0


def test_the_nearest_dock_is_one_with_a_path_and_a_command_takes_over_in_front_of_it():
    rig = learned(docking__dock_command="true", docking__undock_command="true")
    outside = rig.site.docks["dock"].model_copy(update={"pose": MapPose(x=2.0, y=-0.4, yaw=1.57)})
    rig.on_site(Site(docks=rig.site.docks | {"next door": outside}))
    rig.carry_to(Pose2(2.0, 0.5, 1.57))
    rig.start("dock")
    until(rig, lambda: rig.executor.report.holding)
    assert rig.error.is_near(Pose2(-0.58), 0.06, 0.1)


def test_an_unknown_dock_is_refused():
    with pytest.raises(RefusedError, match="qualia dock add"):
        DockRequest().check_against(Site())
    with pytest.raises(RefusedError, match="known: dock"):
        DockRequest(dock="hall").check_against(learned().site)


@pytest.mark.slow
def test_it_stages_short_of_something_that_stays_on_its_staging_pose():
    rig = learned("box", "jackal")
    rig.carry_to(Pose2(2.0, 0.6, 1.57))
    add_leg(rig, -1.17, 0, 0.3)
    assert_docked(rig, rig.execute("dock"))


def test_a_robot_that_is_blind_behind_leaves_its_dock_with_a_pose_that_is_well_off():
    rig = learned("box", "jackal")
    rig.pose_error = Pose2(0, 0.24)
    assert rig.execute("undock").reason == "left the dock dock"
    assert rig.world.collisions == 0


def test_a_dock_is_refused_where_a_robot_that_is_blind_behind_could_not_turn():
    with pytest.raises(RefusedError, match=r"move the dock 1\d cm further"):
        learned("box", "jackal", y_m=0.32)
    rig = learned("box", "jackal", y_m=0.45)
    assert rig.execute("goto", x=1.5, y=1.5).status == "completed"
