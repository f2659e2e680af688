import math

import pytest

from qualia_core.geometry.pose import Pose2, Velocity
from qualia_core.settings import Settings
from qualia_sim.buildings import generate
from qualia_sim.world import World
from support.floor_plans import floor


def world_with(dock=None, battery=None, plan=None, seed=0, **settings):
    sections = {"sim_dock": {"shape": "v"} | (dock or {})}
    sections["sim_battery"] = {"capacity_wh": 1.0} | (battery or {})
    settings = Settings.model_validate(sections | settings)
    return World.from_settings(plan or floor(4, 4), seed, settings)


def drive(world, speed_mps, seconds):
    readings = []
    for _ in range(round(seconds * 20)):
        world.command(Velocity(speed_mps, 0))
        readings += world.step()
    return readings


@pytest.mark.parametrize("shape", ["box", "v", "posts", "cradle", "flat"])
@pytest.mark.parametrize("backwards", [False, True])
def test_the_robot_starts_on_a_dock_by_a_wall_and_charges(shape, backwards):
    world = world_with({"shape": shape, "backwards": backwards}, {"start_charge": 0.5})
    assert 0 < world.clearance_m(world.truth) < 0.01
    drive(world, 0, 5)
    assert world.battery.charge > 0.51
    assert world.battery.read().charging
    drive(world, 0.1 if backwards else -0.1, 2)
    assert world.battery.read().charging is False
    assert world.collisions == 0


@pytest.mark.parametrize("seed", range(3))
def test_a_building_has_a_place_for_a_dock(seed):
    world = world_with(plan=generate(seed), seed=seed)
    assert world.has_contact
    assert world.clearance_m(world.truth @ Pose2(-0.7)) > 0.25


@pytest.mark.parametrize(
    ("offset", "speed_mps", "docks"),
    [
        (Pose2(-0.1, 0.01, 0.02), 0.06, True),
        (Pose2(-0.1, 0.05), 0.06, False),
        (Pose2(-0.1, -0.05, 0.2), 0.06, False),
        (Pose2(-0.3), 0.3, False),
    ],
)
def test_only_a_slow_straight_arrival_is_no_collision(offset, speed_mps, docks):
    world = world_with()
    world.truth @= offset
    drive(world, speed_mps, 3)
    assert world.collisions == (not docks)
    assert world.has_contact == (docks or speed_mps > 0.1)


def test_failed_contacts_stay_dead_until_the_next_arrival():
    world, contacts = world_with({"contact_failures": 0.5}), []
    for _ in range(8):
        world.truth = world.dock.docked @ Pose2(-0.05)
        drive(world, 0.06, 1)
        contacts.append(world.has_contact)
        drive(world, 0, 0.5)
        assert world.has_contact == contacts[-1]
    assert set(contacts) == {False, True}


def test_driving_drains_more_and_a_flat_robot_is_dead():
    parked, driven = (world_with({"shape": "none"}, plan=floor(20, 20)) for _ in range(2))
    drive(parked, 0, 4)
    drive(driven, 0.3, 4)
    assert driven.battery.charge < parked.battery.charge - 0.005 < 0.89
    driven.battery.charge = 0.001
    drive(driven, 0.3, 1)
    stood = driven.truth
    assert drive(driven, 0.3, 1) == []
    assert (driven.truth, driven.battery_reading) == (stood, None)


def test_a_driver_may_report_little():
    quirks = {"percentage": "zero", "reports_status": False, "reports_current": False}
    world = world_with({"lidar_off": True}, quirks)
    assert all(not hasattr(reading, "ranges") for reading in drive(world, 0, 3))
    reading = world.battery.read()
    assert (reading.percentage, reading.charging) == (0, None)
    assert math.isnan(reading.current_a)
