"""Waking in a saved map: how often the robot is right, how often wrong, and how soon.

python -m benchmarks.waking [--starts N] [CASE ...]

Each start is a power cut: odometry begins again at zero, and only the stored last pose remains.
Searches run in line, and take no simulated time.
"""

import argparse
import math
import sys
import tempfile
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks import DATA
from benchmarks.drives import twin_rooms
from benchmarks.exploration import heading, row
from benchmarks.wandering import Wanderer, carry_off, furnished
from qualia_core.errors import RefusedError
from qualia_core.geometry.grid import OCCUPIED
from qualia_core.geometry.pose import NS_PER_S, REST, Pose2
from qualia_core.mapfiles import load_map
from qualia_core.settings import load_settings
from qualia_runners.docking.learning import learn_dock
from qualia_runners.localization.active_search import SEEKING_S, ActiveSearch
from qualia_runners.localization.last_pose import LastPoseStore
from qualia_runners.localization.localizer import NO_GUESSES, Localizer
from qualia_runners.localization.waking import Guesses
from qualia_sim.buildings import generate
from qualia_sim.closed_loop import ClosedLoop
from qualia_sim.world import World

PLANS = ("generated", "aws_small_house", "nav2_depot", "mrpb_office02")
ROBOTS = {"12 m": "pinkie", "3.5 m": "turtlebot3_waffle"}
SHAPES = ("box", "v", "posts", "cradle")
STANDING_S, WRONG_M, WRONG_RAD = 3.0, 0.15, 0.1
ROOM_PITCH_M = 4.0


@dataclass(frozen=True)
class Result:
    found_s: float | None
    is_wrong: bool = False
    collisions: int = 0


@cache
def plan_of(name):
    if name == "twins":
        return twin_rooms(rooms=6, approach_m=4)[0].plan
    return (
        generate(1) if name == PLANS[0] else load_map(next((DATA / "maps" / name).glob("*.yaml")))
    )


@cache
def settings_of(robot, *, people=True, **dock):
    return load_settings(
        None, {"sim.people": people} | {f"sim_dock.{k}": v for k, v in dock.items()}, robot
    )


def last_pose_after(world, grid, scans, *, stops, settings=None):
    """What a localized robot has stored when it loses power, after wandering for a while."""
    robot = Wanderer(world, Localizer(grid, world.truth), settings=settings)
    with tempfile.TemporaryDirectory() as folder:
        store = LastPoseStore(Path(folder, "last.json"), grid)
        for number in range(1 + scans + 45 * stops):
            observation = robot.observe(robot.roam() if 0 < number <= scans else REST)
            store.update(observation, robot.localizer.track(observation))
        return store.load()


def dock_of(world, settings):
    """As `qualia dock add` learns it."""
    robot = Wanderer(world, None, settings=settings)
    return learn_dock([robot.observe(REST).scan for _ in range(20)], world.truth, settings)


def woken(world, settings, grid, guesses=NO_GUESSES, *, seeks=False):
    """The robot stands, or searches behind the real guard, until it has a pose."""
    loop, search = ClosedLoop(world, settings), ActiveSearch(settings)
    localizer, started_ns = Localizer(grid, guesses=guesses), world.now_ns
    loop.guard.seeking = True
    loop.guard.on_lost(world.now_ns, lost=True)
    while (time_s := (world.now_ns - started_ns) / NS_PER_S) < (SEEKING_S if seeks else STANDING_S):
        for observation in loop.tick():
            if not (estimate := localizer.track(observation)).lost:
                is_right = estimate.map_from_base.is_near(world.truth, WRONG_M, WRONG_RAD)
                return Result(time_s, not is_right, world.collisions)
            if seeks:
                velocity = search.step(world.now_ns, observation, charging=world.has_contact)
                loop.guard.request(velocity, world.now_ns)
    return Result(None, collisions=world.collisions)


def rebooted(name, robot, seed, *, stops=True, carries=False, guesses=True, seeks=False):
    """The furniture has moved since the map was made, and more has come while the robot was off."""
    settings, plan = settings_of(robot), furnished(plan_of(name), seed)
    grid, world = furnished(plan_of(name), seed + 1), World.from_settings(plan, seed, settings)
    last = last_pose_after(world, grid, 20 + seed % 50, stops=stops, settings=settings)
    if carries:
        carry_off(world, seed)
    for overnight in (furnished(plan, seed + 2, each_m2=100), plan):
        morning = World.from_settings(overnight, seed + 1, settings, world.truth)
        if morning.clearance_m(world.truth) > 0:
            break
    return woken(morning, settings, grid, Guesses(last=last if guesses else None), seeks=seeks)


def docked(name, robot, seed, *, guesses=True, seeks=False):
    """Someone has put it on a dock that is not in the map, up to 2 cm and 3° out."""
    options = {"shape": SHAPES[seed % 4], "backwards": seed % 8 > 3}
    settings, plan = settings_of(robot, people=False, **options), furnished(plan_of(name), seed)
    world = World.from_settings(plan, seed, settings)
    try:
        dock = dock_of(world, settings)
    except RefusedError:  # this lidar cannot see that dock
        return None
    settings = settings_of(robot, pose=tuple(world.truth), **options)
    random = np.random.default_rng(seed)
    while True:
        start = world.truth @ Pose2(*random.uniform(-1, 1, 3) * (0.02, 0.02, 0.05))
        if world.clearance_m(start) > 0.002:
            break
    morning = World.from_settings(plan, seed + 1, settings, start)
    grid = furnished(plan_of(name), seed + 1)
    return woken(morning, settings, grid, Guesses(docks=[dock] * guesses), seeks=seeks)


def in_a_twin_room(robot, seed, *, exactly=False, seeks=False):
    """It is carried to the next of six identical rooms, and put down on much the same spot.

    If `exactly` on it, then that room has one more cabinet.
    """
    settings, plan, random = settings_of(robot), plan_of("twins"), np.random.default_rng(seed)
    stood = Pose2(8 + random.uniform(-0.5, 0.8), random.uniform(2, 3), random.uniform(-3, 3))
    start = Pose2(ROOM_PITCH_M) @ stood
    if exactly:
        plan = replace(plan, cells=plan.cells.copy())
        (bottom, top), (left, right) = plan.index(np.array([[13.8, 1.2], [14.6, 1.7]]))
        plan.cells[bottom:top, left:right] = OCCUPIED
    else:
        aside = random.uniform(0.1, 0.3) * np.exp(1j * random.uniform(0, math.tau))
        start @= Pose2(aside.real, aside.imag, random.normal(0, 0.1))
    last = last_pose_after(
        World.from_settings(plan, seed, settings, stood), plan, 0, stops=True, settings=settings
    )
    morning = World.from_settings(plan, seed + 1, settings, start)
    return woken(morning, settings, plan, Guesses(last=last), seeks=seeks)


def _in_plans(trial, **options):
    return lambda robot, seed: trial(PLANS[seed // 8 % len(PLANS)], robot, seed, **options)


CASES = {
    "none": ("No guess", _in_plans(rebooted, guesses=False)),
    "last": ("Where it last stood", _in_plans(rebooted)),
    "driving": ("The power failed as it drove", _in_plans(rebooted, stops=False)),
    "dock": ("Put on its dock", _in_plans(docked)),
    "carried": ("Carried away", _in_plans(rebooted, carries=True)),
    "twin": ("Carried to an identical room", in_a_twin_room),
    "alike": (
        "To the very spot in a room with one more cabinet",
        lambda robot, seed: in_a_twin_room(robot, seed, exactly=True),
    ),
    "seek": ("Carried away, and seeking", _in_plans(rebooted, carries=True, seeks=True)),
    "seek-dock": ("Seeking from an unknown dock", _in_plans(docked, guesses=False, seeks=True)),
    "seek-twin": (
        "Seeking from an identical room",
        lambda robot, seed: in_a_twin_room(robot, seed, seeks=True),
    ),
}


def main(cases, starts):
    heading("Start", "Lidar", "Right", "Wrong", "Still lost", "Median / slowest, s", "Collisions")
    failures = 0
    for title, trial in map(CASES.get, cases):
        for lidar, robot in ROBOTS.items():
            results = list(
                filter(None, (trial(robot, seed) for seed in range(4000, 4000 + starts)))
            )
            times_s = [r.found_s for r in results if r.found_s is not None and not r.is_wrong]
            wrong, hits = sum(r.is_wrong for r in results), sum(r.collisions for r in results)
            spread = f"{np.median(times_s):.1f} / {max(times_s):.1f}" if times_s else ""
            row(
                title, lidar, len(times_s), wrong, len(results) - len(times_s) - wrong, spread, hits
            )
            failures += wrong + hits
    return not failures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--starts", type=int, default=32)
    given = parser.parse_args()
    sys.exit(not main(given.cases or CASES, given.starts))
