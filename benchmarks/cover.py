"""A `cover` mission on a floor plan, scored on the simulator's true path.

    python -m benchmarks.cover [PLAN ...] [--width M] [--robot NAME] [--people] [--pictures FOLDER]

The plan is the saved map. The localizer, the mission and the guard run in a closed loop, from a
hint of the start. With `--mapping` there is no map, and SLAM makes one as the robot sweeps.

The reachable floor is what the tool can touch from any position that the robot can get to while it
keeps the guard's 4 cm from every wall. It is found from the plan alone, on a 1 cm grid. The table
also scores against the floor that a robot could reach if it scraped the walls.
"""

import argparse
import math
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage
from scipy.spatial import KDTree

from benchmarks import DATA
from qualia_braid.fly_prior.prior import DEFAULT_PRIOR
from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.grid import FREE, Grid
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.mapfiles import load_map
from qualia_core.missions import MissionRequest
from qualia_core.settings import load_settings
from qualia_core.settings.robot import Disturbances
from qualia_runners.localization.localizer import Localizer
from qualia_runners.missions.executor import MissionExecutor
from qualia_runners.safety.collision_checker import MARGIN_M
from qualia_sim.bench import Bench
from qualia_sim.closed_loop import ClosedLoop
from qualia_sim.world import World

PLANS = "aws_small_house", "nav2_depot", "mrpb_office02"
FINE_M = 0.01
LIMIT_S_PER_M = 10  # of area ÷ width


class TrueFloor:
    """A polygon is taken to fit wherever a disc of its width does, which overstates its floor."""

    def __init__(self, plan, start, footprint, width_m):
        split = round(plan.resolution_m / FINE_M)
        rows, columns = ndimage.find_objects((plan.cells == FREE).astype(int))[0]
        corner = np.array([columns.start, rows.start]) * plan.resolution_m + plan.origin
        cells = plan.cells[rows, columns].repeat(split, 0).repeat(split, 1)
        cell_m = plan.resolution_m / split
        self.grid = Grid(np.pad(cells, 1, constant_values=-1), cell_m, tuple(corner - cell_m))
        self._free, self._radius_m = self.grid.cells == FREE, width_m / 2
        gaps_m = self._distances_m(~self._free) - cell_m / 2 - footprint.width_m / 2
        self.reachable, self.scraping = (
            self._touched(gaps_m >= margin_m, start) for margin_m in (MARGIN_M, 0)
        )
        self.area_m2 = self.reachable.sum() * cell_m**2

    def swept(self, path):
        """The cells within the tool's radius of a path whose points are at most 1 cm apart."""
        swept, tree = np.zeros_like(self._free), KDTree(path)
        for row, cells in enumerate(self.scraping):
            columns = np.flatnonzero(cells)
            centres = self.grid.centres(np.full(len(columns), row), columns)
            swept[row, columns] = tree.query(centres, 1, 0, 2, self._radius_m)[0] < math.inf
        return swept

    def _distances_m(self, mask):
        return ndimage.distance_transform_edt(~mask).astype(np.float32) * self.grid.resolution_m

    def _touched(self, fits, start):
        """The share of each cell. Cells are squares: an origin may be anywhere in one that fits."""
        parts, _ = ndimage.label(fits)
        origins = parts == parts[self.grid.index(np.array([start[:2]]))][0]
        within = (self._radius_m - self._distances_m(origins)) / self.grid.resolution_m + 1
        return self._free * within.clip(0, 1)


class OnSavedMap:
    """As `Bench`, with the plan for its map."""

    def __init__(self, world, settings, risk):
        self.world, self._settings, self._risk = world, settings, risk
        self.loop = ClosedLoop(world, settings)
        self._localizer = Localizer(world.walls.plan, world.start)
        self.outcome = None

    def start(self, order, limit_s):
        self.executor = MissionExecutor(self._settings, self._risk, order)
        self.executor.navigator.planner.on_map(self.world.walls.plan)

    def tick(self):
        for observation in self.loop.tick():
            estimate = self._localizer.track(observation)
            state, now_ns = self.loop.on_estimate(observation, estimate), self.world.now_ns
            if not estimate.lost:
                self.loop.guard.request(self.executor.step(now_ns, state), now_ns)
        self.outcome = self.executor.outcome


def sweep(plan, settings, width_m, seed, *, mapping=False):
    """Returns the bench, the true floor and the true path."""
    world = World.from_settings(plan, seed, settings)
    floor = TrueFloor(plan, world.start, Footprint(settings.robot), width_m)
    bench = (Bench if mapping else OnSavedMap)(world, settings, DEFAULT_PRIOR.risk())
    limit_s, path = LIMIT_S_PER_M * floor.area_m2 / width_m + 600, [world.truth[:2]]
    bench.start(MissionRequest(kind="cover", width_m=width_m), limit_s)
    while not (bench.outcome or bench.loop.guard.fault) and world.now_ns < limit_s * NS_PER_S:
        bench.tick()
        path.append(world.truth[:2])
    return bench, floor, dense(np.array(path))


def dense(path):
    along_m = np.append(0, np.hypot(*np.diff(path, axis=0).T).cumsum())
    even_m = np.arange(0, along_m[-1] + FINE_M, FINE_M)
    return np.column_stack([np.interp(even_m, along_m, axis) for axis in path.T])


def picture(floor, swept, path):
    """Swept floor is pale, and reachable floor that was missed is red."""
    pixels = np.where(floor.grid.cells[..., None] == FREE, 255, 90).repeat(3, 2).astype(np.uint8)
    pixels[floor.reachable > 0.6], pixels[swept] = (230, 30, 30), (215, 235, 220)
    image, (rows, columns) = Image.fromarray(pixels), floor.grid.index(path)
    ImageDraw.Draw(image).line(np.c_[columns, rows].ravel().tolist(), (30, 80, 160), 3)
    return image.transpose(Image.Transpose.FLIP_TOP_BOTTOM).reduce(1 + image.width // 2000)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plans", nargs="*", default=PLANS, help="a map's YAML, or a public plan")
    parser.add_argument("--width", type=float, default=0.35)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--robot")
    parser.add_argument("--people", action="store_true")
    parser.add_argument("--mapping", action="store_true")
    parser.add_argument("--pictures", type=Path)
    given = parser.parse_args()
    people = {"sim": Disturbances(people=given.people)}
    settings = load_settings(robot=given.robot).model_copy(update=people)
    print("| Plan | Floor | Swept | Scraping | Driven ÷ (area ÷ width) | Time | Collisions | CPU |")
    for name in given.plans:
        file = Path(name) if name.endswith(".yaml") else next((DATA / "maps" / name).glob("*.yaml"))
        started_s = time.process_time()
        bench, floor, path = sweep(
            load_map(file), settings, given.width, given.seed, mapping=given.mapping
        )
        cpu_s, world, swept = time.process_time() - started_s, bench.world, floor.swept(path)
        print(
            f"| {name} | {floor.area_m2:.0f} m² | {np.average(swept, weights=floor.reachable):.1%} "
            f"| {np.average(swept, weights=floor.scraping):.1%} "
            f"| {world.distance_m * given.width / floor.area_m2:.3f} "
            f"| {world.now_ns / NS_PER_S / 60:.0f} min | {world.collisions} | {cpu_s:.0f} s |"
        )
        print(bench.outcome or bench.loop.guard.fault or "not finished", flush=True)
        if given.pictures:
            given.pictures.mkdir(parents=True, exist_ok=True)
            picture(floor, swept, path).save(given.pictures / f"{Path(name).stem}.png")


if __name__ == "__main__":
    main()
