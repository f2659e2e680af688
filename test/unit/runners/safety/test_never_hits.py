"""Random robots, lidars, delays and obstacles, with a driver who aims at whatever is there."""

import math

import numpy as np
import pytest

from qualia_core.geometry.pose import Pose2, Velocity
from qualia_core.settings import Settings
from support.floor_plans import GuardedRobot, floor

SIZE_M = 5


def random_settings(random):
    ahead, behind, side = random.uniform((0.05, 0.05, 0.08), (0.4, 0.4, 0.25))
    corners = [ahead, side, -behind, side, -behind, -side, ahead, -side]
    disc = random.random() < 0.4
    sweep, stamp = random.choice(["instant", "forward"]), random.choice(["start", "end"])
    rate_hz = random.choice([5, 7, 10, 20, 40], p=[0.3, 0.2, 0.3, 0.1, 0.1])
    return Settings(
        robot={
            **({"radius_m": side} if disc else {"footprint": corners}),
            "max_speed_mps": random.uniform(0.2, 1.0),
            "max_turn_radps": random.uniform(0.8, 2.0),
            "max_accel_mps2": random.uniform(0.5, 2.0),
            "max_turn_accel_radps2": random.uniform(2, 6),
        },
        lidar={"stamp_offset_s": -1 / rate_hz * (sweep != "instant" and stamp == "end")},
        sim_lidar={
            "range_min_m": random.uniform(0.02, 0.25),
            "range_max_m": random.choice([3.5, 8, 12]),
            "rate_hz": rate_hz,
            "view_deg": random.choice([360, 360, 270]),
            "beams": random.choice([360, 450, 720]),
            "x_m": random.uniform(0, 0.8) * (side if disc else ahead),
            "miss": random.choice(["inf", "nan", "zero", "past_max", "under_max"]),
            "sweep": sweep,
            "stamp": stamp,
        },
        sim={
            "latency": random.random() < 0.5,
            "holds_command": True,
            "dropouts": random.choice([0, 0.05]),
            "speckle": random.choice([0, 0.005]),
            "lag_s": random.choice([0, 0, random.uniform(0, 0.9)]),
        },
    )


def reckless_drive(seed, seconds=25):
    """Every obstacle starts in full view, and stops returning only from nearer than that."""
    random = np.random.default_rng(seed)
    robot = GuardedRobot(floor(SIZE_M, SIZE_M), (2.5, 2.5, 0), random_settings(random), seed)
    world, targets = robot.world, []
    for bearing in np.arange(5) * math.tau / 5 + random.uniform(-0.3, 0.3, 5):
        x, y, _ = world.truth @ Pose2(yaw=bearing) @ Pose2(random.uniform(1.4, 1.9))
        world.scene.add_post(x, y, diameter_m=random.choice([0.025, 0.025, 0.06, 0.3]))
        targets.append((x, y))
        if random.random() < 0.5:
            near_m = random.uniform(0.3, 0.7)
            world.scene.darken((x - 0.2, y - 0.2, x + 0.2, y + 0.2), returns_m=(near_m, math.inf))
    world.scene.darken((SIZE_M - 0.05, -1, 9, 9), returns_m=(random.uniform(0.3, 0.7), math.inf))
    targets.append((SIZE_M, 2.5))

    lag_s = robot.settings.sim.lag_s
    for _ in range(seconds // 5):
        x, y = targets[random.integers(len(targets))]
        world.set_lag(lag_s, random.choice([0, 0, 0.1, 0.5]), lag_s + random.uniform(0.2, 0.8))
        for _ in range(40):
            ahead = world.truth.inverse() @ Pose2(x, y)
            error = math.atan2(ahead.y, ahead.x)
            robot.drive(Velocity(3 * max(math.cos(error), 0) ** 4, 9 * error))
        world.set_lag(lag_s)
        robot.drive(Velocity(random.choice([-1, 0, 1]), random.uniform(-3, 3)), 1)
    return world


# In 211 the base leaves its arc as it brakes. In 216 speckle splits the shadow of a dark leg.
@pytest.mark.parametrize("seed", [*range(20), 211, 216])
@pytest.mark.slow
def test_no_still_obstacle_that_the_lidar_saw_in_time_is_ever_hit(seed):
    world = reckless_drive(seed)
    assert world.collisions == 0
    assert world.distance_m > 0.5
