"""Dockings from random approaches, in generated buildings, with an error in the robot's pose.

python -m benchmarks.docking [--count N] [--seed N] [--unkind] [--nudged] [--shapes …] [--robots …]

Each trial learns its dock, starts somewhere within 3 m of it, docks, and undocks after a restart.
"""

import argparse
import itertools
import math
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from qualia_core.errors import RefusedError
from qualia_core.geometry.pose import NS_PER_S, Pose2
from qualia_core.missions import name_of
from qualia_core.settings import load_settings
from qualia_sim.buildings import generate
from qualia_sim.docking_rig import DockingRig
from qualia_sim.raycast import random_pose

GOOD_M, GOOD_DEG = 0.02, 3.0
START_M = (0.8, 3.0)
POSE_ERROR = (0.1, 0.1, math.radians(5))
NUDGE = (0.03, 0.05, math.radians(5))
UNKIND = dict.fromkeys(("sim.dead_band", "sim.latency", "sim.skid"), True)
UNKIND |= {"sim.dropouts": 0.1, "sim.speckle": 0.005, "sim_lidar.noise_m": 0.015}


@dataclass(frozen=True)
class Result:
    code: str
    """Empty if it docked, charged, and undocked again."""
    off_m: float = math.inf
    off_deg: float = math.inf
    time_s: float = 0.0
    retried: bool = False
    collisions: int = 0

    @property
    def is_good(self) -> bool:
        return (
            not (self.code or self.collisions) and self.off_m <= GOOD_M and self.off_deg <= GOOD_DEG
        )


def trial(seed: int, robot: str, shape: str, backwards: bool, unkind: bool, nudged: bool) -> Result:
    flags = {
        "sim_dock.shape": shape,
        "sim_dock.backwards": backwards,
        "sim_battery.capacity_wh": 40.0,
    }
    settings = load_settings(flags=flags | (UNKIND if unkind else {}), robot=robot)
    rig, random = DockingRig(generate(seed), seed, settings), np.random.default_rng(seed)
    world, dock = rig.world, rig.dock
    try:
        rig.learn()
    except RefusedError:
        return Result("refused")

    rig.pose_error = Pose2(*(random.uniform(-1, 1, 3) * POSE_ERROR).tolist())
    if nudged:  # out from the wall, along it, and round
        rig.nudge(Pose2(*random.uniform((-1, -1, -1), (-0.5, 1, 1)) * NUDGE))
    floor = world.body.reachable(world.walls, dock.docked)
    while True:
        start = random_pose(world.walls.plan, floor, random)
        is_near = START_M[0] < start.distance_m(dock.docked) < START_M[1]
        if is_near and world.clearance_m(start) > world.body.reach_m:
            break
    rig.carry_to(start)

    started_ns = world.now_ns
    docked = rig.execute("dock")
    assert rig.executor
    error, retried = rig.error, rig.executor.report.leg > 3
    time_s = (world.now_ns - started_ns) / NS_PER_S
    rig.reboot()
    rig.wait(1.0)
    code = name_of(docked.code or rig.execute("undock").code)
    off_m, off_deg = math.hypot(error.x, error.y), abs(math.degrees(error.yaw))
    return Result(code, off_m, off_deg, time_s, retried, world.collisions)


def print_row(name: str, results: list[Result]) -> None:
    off_mm = [1000 * result.off_m for result in results]
    off_deg = [result.off_deg for result in results]
    print(
        f"| {name} | {sum(result.is_good for result in results)} of {len(results)} "
        f"| {np.median(off_mm):.0f}, {max(off_mm):.0f} | {np.median(off_deg):.1f}, "
        f"{max(off_deg):.1f} "
        f"| {np.median([result.time_s for result in results]):.0f} "
        f"| {sum(result.retried for result in results)} "
        f"| {sum(result.collisions for result in results)} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="of the first trial")
    parser.add_argument("--shapes", nargs="+", default=["box", "v", "posts"])
    parser.add_argument("--robots", nargs="+", default=["pinkie", "turtlebot3_burger"])
    parser.add_argument("--unkind", action="store_true", help="a sluggish base and a poor lidar")
    parser.add_argument("--nudged", action="store_true", help="move each dock after learning it")
    arguments = parser.parse_args()

    cases = list(itertools.product((False, True), arguments.shapes, arguments.robots))
    groups: dict[str, list[Result]] = defaultdict(list)
    for seed in range(arguments.seed, arguments.seed + arguments.count):
        backwards, shape, robot = cases[seed % len(cases)]
        result = trial(seed, robot, shape, backwards, arguments.unkind, arguments.nudged)
        groups[f"{robot}, {shape}"].append(result)
        if not result.is_good or result.retried:
            print(f"seed {seed}, {robot}, {shape}{', backwards' * backwards}: {result}", flush=True)

    print("| Robot, dock | Good | mm: median, worst | Degrees | Median s | Retries | Collisions |")
    print("|---|---|---|---|---|---|---|")
    for name, results in sorted(groups.items()):
        print_row(name, results)
    print_row("All", everything := [result for each in groups.values() for result in each])
    if codes := Counter(result.code for result in everything if result.code):
        print("Failures:", dict(codes))


if __name__ == "__main__":
    main()
