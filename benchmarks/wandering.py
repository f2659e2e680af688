"""A simulated robot that wakes up in a map and wanders, with the score of its localisation."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from qualia_core.geometry.grid import FREE, OCCUPIED, Grid
from qualia_core.geometry.pose import Pose2, Velocity, wrap
from qualia_core.sensors.synchronizer import ScanOdomSynchronizer
from qualia_core.settings import Settings
from qualia_sim.people import People
from qualia_sim.raycast import largest_region, random_pose


@dataclass
class Record:
    """One entry a scan: the error in metres, or NaN while the robot said that it was lost."""

    errors_m: list[float] = field(default_factory=list)

    @property
    def found_after(self):
        """How many scans came before the first pose. None if it never came."""
        return next((i for i, error in enumerate(self.errors_m) if not math.isnan(error)), None)

    @property
    def placed_m(self):
        return [error for error in self.errors_m if not math.isnan(error)]

    @property
    def losses(self):
        return int(np.sum(np.diff(np.isnan(self.errors_m).astype(int)) == 1))


class Wanderer:
    """Steers by its scans alone, as a person with a gamepad would."""

    def __init__(self, world, localizer, map_from_plan=None, *, field_deg=360, settings=None):
        self.world, self.localizer = world, localizer
        self.map_from_plan = map_from_plan or Pose2()
        self._half_field = math.radians(field_deg) / 2
        self._synchronizer = ScanOdomSynchronizer(settings or Settings())
        self._synchronizer.add(world.mount)
        self._turn = 0.0

    @property
    def truth(self):
        return self.map_from_plan @ self.world.truth

    def observe(self, velocity):
        self.world.command(velocity)
        while True:
            for reading in self.world.step():
                for observation in self._synchronizer.add(reading):
                    scan = observation.scan
                    in_view = np.abs(wrap(scan.bearings)) <= self._half_field + 1e-6
                    self.scan = replace(scan, ranges=np.where(in_view, scan.ranges, np.nan))
                    return replace(observation, scan=self.scan)

    def go(self, scans, velocity=None, record=None):
        """Wander for some scans, or hold a velocity."""
        record = record or Record()
        for _ in range(scans):
            self.estimate = self.localizer.track(self.observe(velocity or self.roam()))
            error_m = self.estimate.map_from_base.distance_m(self.truth)
            record.errors_m.append(math.nan if self.estimate.lost else error_m)
        return record

    def stand(self, scans):
        return self.go(scans, Velocity())

    def roam(self):
        """Head down the longest clear lane ahead, and turn on the spot at a dead end."""
        headings = np.radians(np.arange(-70, 71, 5))[:, None]
        x, y = self.scan.hits.T
        along = x * np.cos(headings) + y * np.sin(headings)
        in_lane = (along > 0) & (np.abs(y * np.cos(headings) - x * np.sin(headings)) < 0.28)
        lanes_m = np.where(in_lane, along, 6.0).min(axis=1, initial=6.0)
        best = float(headings[np.argmax(lanes_m - np.abs(headings[:, 0])), 0])
        if lanes_m[len(lanes_m) // 2] < (0.9 if self._turn else 0.45):
            self._turn = self._turn or math.copysign(1.0, best)
            return Velocity(0.0, self._turn)
        self._turn = 0.0
        return Velocity(0.5 * math.cos(best) ** 2, 1.5 * best)


def furnished(grid, seed, each_m2=25):
    """A copy with boxes put down at random. Do so to a map and to its plan, and they have moved."""
    random, copy = np.random.default_rng(seed), replace(grid, cells=grid.cells.copy())
    floor = np.argwhere(grid.cells == FREE)
    for row, column in random.choice(floor, int(len(floor) * grid.resolution_m**2 / each_m2)):
        rows, columns = (random.uniform(0.4, 1.0, 2) / grid.resolution_m).astype(int)
        copy.cells[row : row + rows, column : column + columns] = OCCUPIED
    return copy


def carry_off(world, seed):
    """Put the robot down somewhere else, unknown to its wheels."""
    roomy = largest_region(world.walls.wall_distance_m() > 0.35)
    random, was = np.random.default_rng(seed), world.truth
    while world.truth.distance_m(was) < 2 or world.clearance_m(world.truth) < 0.1:
        world.truth = random_pose(world.walls.plan, roomy, random)


class Crowd(People):
    """People who close in on the robot from all sides, and then keep pace with it."""

    def __init__(self, count, nearest_m, seed):
        super().__init__(legs=False)
        self._random = np.random.default_rng(seed)
        self._bearings = np.linspace(0, math.tau, count, endpoint=False)
        self._gaps_m, self._nearest_m = self._random.uniform(2, 3, count), nearest_m

    def walk(self, robot, speed_mps, duration_s):
        self._gaps_m = np.maximum(self._gaps_m - duration_s, self._nearest_m)
        self._bearings += self._random.normal(0, 0.01, len(self._bearings))
        centres = complex(robot.x, robot.y) + self._gaps_m * np.exp(1j * self._bearings)
        return dict(enumerate(centres))


def resampled(plan, cell_m, map_from_plan):
    """A plan as another tool might have mapped it: in its own frame, and in cells of its own."""
    turned = Grid.placed(plan.cells, plan.resolution_m, map_from_plan @ Pose2(*plan.origin))
    shape = np.ceil(np.array(turned.cells.shape) * plan.resolution_m / cell_m).astype(int)
    grid = Grid(np.empty(shape, np.int8), cell_m, turned.origin)
    centres = grid.centres(*np.indices(shape).reshape(2, -1))
    grid.cells[:] = plan.at(map_from_plan.inverse().apply(centres)).reshape(shape)
    return grid
