"""The guard against a mission that claims to be docking, whatever it then asks for."""

from dataclasses import replace

import numpy as np
import pytest

from qualia_core.geometry.pose import NS_PER_S, REST, Pose2, Velocity
from qualia_core.sensors.readings import RawScan
from qualia_core.state.site import MapPose, Site
from qualia_runners.docking.lane import DockingVelocity
from qualia_runners.safety.command_mux import CommandMux
from support.docks import add_leg, in_front, learned

CREEP = Velocity(0.06, 0)


def push(rig, velocity=CREEP, *, claims=True, by_hand=False, seconds=5):
    """Returns the gap that is left, and the top speed in the last 10 cm."""
    world, guard, top_mps = rig.world, rig.loop.guard, 0.0
    for _ in range(seconds * 20):
        rig.tick()
        docked = world.base.odom_from_base @ world.truth.between(rig.dock.docked)
        command = DockingVelocity.of(velocity, docked) if claims else velocity
        (guard.teleop if by_hand else guard.request)(command, world.now_ns)
        top_mps = max(top_mps, world.base.wheels.linear_mps * (rig.error.x > -0.1))
    assert world.collisions == 0
    return world.clearance_m(world.truth), top_mps


@pytest.fixture
def rig():
    return in_front(learned("box"), 0.2)


def test_a_docking_command_reaches_the_dock_but_only_slowly(rig):
    gap_m, top_mps = push(rig, Velocity(0.5, 0), seconds=2)
    assert gap_m < 0.02
    assert top_mps <= 0.1 + 1e-9


@pytest.mark.parametrize("how", [{"claims": False}, {"by_hand": True}])
def test_an_ordinary_command_and_an_operators_keep_the_margin(rig, how):
    assert push(rig, **how)[0] > 0.03


def test_the_margin_holds_where_the_site_has_no_dock(rig):
    dock = rig.site.docks["dock"]
    elsewhere = dock.model_copy(update={"pose": MapPose(x=dock.pose.x, y=0.5, yaw=0.0)})
    rig.on_site(Site(docks={"dock": elsewhere}))
    assert push(rig)[0] > 0.03


def test_the_margin_holds_for_a_robot_that_is_off_the_middle(rig):
    assert push(in_front(rig, 0.2, aside_m=0.06))[0] > 0.03


@pytest.mark.parametrize("aside_m", [0.0, 0.1])
def test_an_ankle_against_the_dock_stops_it(rig, aside_m):
    add_leg(rig, -0.03, aside_m, diameter_m=0.06)
    push(rig)
    assert rig.world.body.gaps_to_discs_m(rig.world.truth, np.array(rig.world.scene.posts)) > 0.015


def test_beams_that_read_too_close_to_the_dock_do_not_stop_it(monkeypatch):
    rig = in_front(learned("v", sim_lidar__range_min_m=0.2, sim_lidar__noise_m=0.005), 0.2)
    deliver = rig.loop.deliver

    def as_rep_117(reading):
        if isinstance(reading, RawScan):
            ranges = np.where(np.isinf(reading.ranges), -np.inf, reading.ranges)
            reading = replace(reading, ranges=ranges.astype(np.float32))
        return deliver(reading)

    monkeypatch.setattr(rig.loop, "deliver", as_rep_117)
    assert push(rig, seconds=4)[0] < 0.015


def test_a_docking_goal_counts_only_for_the_requests_that_come_with_it():
    requests = []
    mux = CommandMux(type("Guard", (), {"request": lambda _, v, __: requests.append(v)})())
    mux.on_docking_goal(Pose2(1, 0, 0), 0)
    mux.on_request(CREEP, NS_PER_S // 10)
    mux.on_request(CREEP, NS_PER_S)
    mux.hold.held = True
    mux.on_request(CREEP, 0)
    assert requests == [CREEP, CREEP, REST]
    assert [type(each) for each in requests] == [DockingVelocity, Velocity, Velocity]
