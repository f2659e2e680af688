"""Localisation in saved maps. Each argument prints one table of docs/results.md.

python -m benchmarks.localisation starts | alike | kidnaps | logs | cost
"""

import argparse
import sys
import time

import numpy as np
from scipy.spatial import KDTree

from benchmarks import DATA
from benchmarks.drives import twin_rooms
from benchmarks.exploration import GENERATED, SMALL_PLANS, WAREHOUSE, heading, row, trial_of
from benchmarks.relations import score_relations
from benchmarks.wandering import Wanderer, carry_off, furnished
from qualia_core.geometry.grid import FREE, Grid
from qualia_core.geometry.pose import NS_PER_S, Pose2, Velocity
from qualia_core.logs import open_log
from qualia_core.sensors.synchronizer import ScanOdomSynchronizer
from qualia_core.settings import Settings
from qualia_core.settings.robot import Disturbances
from qualia_runners.localization.continue_mapping import ContinuedSlam
from qualia_runners.localization.localizer import Localizer, warm_up
from qualia_runners.mapping.occupancy_mapper import OccupancyMapper
from qualia_runners.slam.slam import Slam
from qualia_sim.buildings import generate
from qualia_sim.world import World

SEEDS = range(1000, 1020)
BUSY = Disturbances(people=True, closing_doors=True)
STANDING, SEEKING, FOLLOWED = 20, 300, 50  # scans
WRONG_M = 0.1
LOGS = {"intel": "intel.clf.bz2", "fr079": "fr079.clf.bz2"}


def woken(plan, grid, seed, map_from_plan=None):
    """Every second robot has only the front half of its lidar."""
    world, field_deg = World(plan, seed, BUSY), 180 if seed % 2 else 360
    return Wanderer(world, Localizer(grid), map_from_plan, field_deg=field_deg)


def seek(robot):
    """Stand, wander until found, and wander on for a while."""
    record = robot.stand(STANDING)
    while record.found_after is None and len(record.errors_m) < STANDING + SEEKING:
        robot.go(10, record=record)
    return robot.go(FOLLOWED, record=record) if record.placed_m else record


def report(title, records):
    found = [record.found_after for record in records if record.placed_m]
    errors_m = np.concatenate([record.placed_m for record in records])
    standing = sum(scans < STANDING for scans in found)
    wrong = sum(max(record.placed_m, default=0) > WRONG_M for record in records)
    spread = f"{100 * errors_m.mean():.1f} / {100 * errors_m.max():.1f}" if found else ""
    losses = sum(record.losses for record in records)
    row(title, standing, len(found) - standing, len(records) - len(found), wrong, losses, spread)
    return not wrong


def starts_heading():
    heading(
        "Map", "Found standing", "Found driving", "Not found", "Wrong", "Lost again", "Error, cm"
    )


def explored(name):
    """A plan, the map that an exploration makes of it, and how the two lie."""
    trial = trial_of(name, 1)
    trial.run()
    return trial.world.walls.plan, trial.grid, trial.world.start.inverse()


def starts():
    """From 20 random starts, the robot is within 10 cm or says that it is lost."""
    starts_heading()
    passed = []
    for name in (GENERATED, *SMALL_PLANS[2:]):
        plan, grid, frame = explored(name)
        cases = {
            "the plan": (woken(plan, plan, seed) for seed in SEEDS),
            "explored": (woken(plan, grid, seed, frame) for seed in SEEDS),
            "explored, furniture moved": (
                woken(furnished(plan, seed), furnished(grid, seed + 1), seed, frame)
                for seed in SEEDS
            ),
        }
        passed += [report(f"{name}: {how}", list(map(seek, r))) for how, r in cases.items()]
    return all(passed)


def alike():
    """Where places cannot be told apart, it must not guess."""
    office, rooms = generate(1), twin_rooms(rooms=6, approach_m=4)[0].plan
    turned = Grid(np.hstack((office.cells, office.cells[::-1, ::-1])), 0.05, office.origin)
    cases = {
        "six identical rooms on a ring": (woken(rooms, rooms, seed) for seed in SEEDS),
        "a building and its twin": (woken(turned, turned, seed) for seed in SEEDS),
        "the wrong building": (woken(generate(seed), generate(seed + 50), seed) for seed in SEEDS),
    }
    starts_heading()
    return all([report(name, list(map(seek, robots))) for name, robots in cases.items()])  # noqa: C419


def kidnaps():
    """Searches run in line here, and take no simulated time."""
    heading("Plan", "Said lost within 0.5 s", "Slowest, s", "Found again", "Median, s", "Wrongly")
    wrongly = 0
    for name in (GENERATED, *SMALL_PLANS[2:]):
        plan, noticed, found, wrong = trial_of(name, 1).world.walls.plan, [], [], 0
        for seed in SEEDS:
            robot = woken(plan, plan, seed)
            robot.localizer.set_initial_pose(robot.truth)
            robot.go(20, record=robot.stand(2))
            carry_off(robot.world, seed)
            record = robot.go(1)
            while not record.errors_m[-1] < WRONG_M and len(record.errors_m) < SEEKING:
                robot.go(1, record=record)
            lost = np.isnan(record.errors_m)
            noticed.append(np.argmax([*lost, True]) / 10)
            found += [len(lost) / 10] * (record.errors_m[-1] < WRONG_M)
            wrong += np.any(np.array(record.errors_m)[round(10 * noticed[-1]) :] > WRONG_M)
        prompt = sum(seconds <= 0.5 for seconds in noticed)
        row(name, prompt, max(noticed), len(found), f"{np.median(found):.1f}", wrong)
        wrongly += wrong
    return not wrongly


def mapped(slam, observations):
    for observation in observations:
        slam.track(observation)
    trajectory, mapper = slam.finish(), OccupancyMapper(0.05)
    mapper.apply(slam.whole_graph())
    return mapper.grid(), trajectory


def logs():
    """The first half of a log makes the map, and the second starts lost in it."""
    for name, file in LOGS.items():
        scans = list(
            ScanOdomSynchronizer(Settings()).observe(open_log(DATA / "logs" / file).readings())
        )
        half = len(scans) // 2
        grid, first = mapped(Slam(), scans[:half])
        expected = _carried_into(first, mapped(Slam(), scans)[1])
        mapped_floor = grid.at(np.array(expected)[:, :2]) == FREE
        driven = KDTree([pose[:2] for _, pose in first]).query(np.array(expected)[:, :2])[0] < 1
        estimates = list(map(Localizer(grid).track, scans[half:]))
        placed = np.array([not estimate.lost for estimate in estimates])
        gaps_m = np.array([e.map_from_base for e in estimates])[:, :2] - np.array(expected)[:, :2]
        gaps_cm = np.percentile(100 * np.hypot(*gaps_m[placed].T), [50, 95, 100]).round(1)
        second = [(e.stamp_ns, e.map_from_base) for e in estimates if not e.lost]
        across = _relations_across(name, scans[half].scan.stamp_ns / NS_PER_S)
        print(f"{name}: {len(placed)} scans, the first placed being number {placed.argmax()}")
        for where, there in (("within 1 m of the first path", driven), ("on floor", mapped_floor)):
            print(f"  placed {where}: {placed[there].sum()} of {there.sum()}")
        print(f"  from the SLAM of the whole log (median, 95%, most): {gaps_cm} cm")
        print(f"  relations between the halves: {score_relations(first + second, across)}")
        extended = mapped(ContinuedSlam(grid), scans[half:])[1]
        print(f"  extended, {len(extended)} scans: {score_relations(first + extended, across)}")
    return True


def _carried_into(first, whole):
    """The second half of `whole`, in the frame of `first`, by way of the nearest earlier pose."""
    earlier = np.array([pose[:2] for _, pose in whole[: len(first)]])
    later = [pose for _, pose in whole[len(first) :]]
    nearest = (int(np.hypot(*(earlier - pose[:2]).T).argmin()) for pose in later)
    return [first[k][1] @ whole[k][1].inverse() @ p for k, p in zip(nearest, later, strict=True)]


def _relations_across(name, middle_s):
    rows = np.loadtxt(DATA / "logs" / f"{name}.relations").tolist()
    return [
        (a, b, Pose2(x, y, yaw)) for a, b, x, y, *_, yaw in rows if min(a, b) < middle_s < max(a, b)
    ]


def cost():
    """CPU time, as medians over five starts."""
    heading("Plan", "The first search, ms", "A scan, ms")
    warm_up()
    for name in (GENERATED, SMALL_PLANS[-1], WAREHOUSE):
        plan, times_s = trial_of(name, 1).world.walls.plan, np.zeros((2, 5))
        for seed in range(5):
            robot = Wanderer(World(plan, seed), None)
            scans = [robot.observe(Velocity(0, 0.5)) for _ in range(60)]
            marks = [time.process_time()]
            localizer = Localizer(plan)
            localizer.track(scans[0])
            marks.append(time.process_time())
            localizer.set_initial_pose(robot.world.start)
            for observation in scans[1:]:
                localizer.track(observation)
            times_s[:, seed] = np.diff([*marks, time.process_time()]) / (1, len(scans) - 1)
        row(name, *(f"{ms:.3g}" for ms in 1000 * np.median(times_s, axis=1)))
    return True


if __name__ == "__main__":
    tables = {table.__name__: table for table in (starts, alike, kidnaps, logs, cost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    sys.exit(not tables[parser.parse_args().table]())
