"""What the navigation benchmarks share: the bench, with a referee and a record of the drive."""

import math
import time
from dataclasses import dataclass
from functools import partial

import numpy as np
import shapely

from benchmarks.navigation.referee import Referee
from qualia_braid.fly_prior.prior import DEFAULT_PRIOR
from qualia_core.geometry.grid import FREE, OCCUPIED, Grid
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.missions import MissionRequest
from qualia_sim.bench import Bench
from qualia_sim.world import TICK_NS, World

TICK_S = TICK_NS / NS_PER_S


@dataclass(frozen=True)
class Score:
    name: str
    passed: bool
    touched: bool
    time_s: float
    figure: float
    """The benchmark's own measure, or NaN if the trial has none."""
    note: str

    def __str__(self):
        verdict = "passed" if self.passed else "TOUCHED" if self.touched else "FAILED"
        return f"{self.name:34} {verdict:7} {self.time_s:5.1f} s  {self.note}"


class UncheckedWorld(World):
    """Nothing stops the body, so that every contact is left for the referee to find."""

    def _move(self, pose):
        self.distance_m += self.truth.distance_m(pose)
        self.truth = pose


class NavigationTrial(Bench):
    """Call `run`, or `tick` until `is_over` and then `score`.

    `floor` is a shapely polygon whose edges lie on multiples of `cell_m`, so that the simulator's
    plan is exact. Poses are in its frame, unless they are named for the map.
    """

    def __init__(self, name, settings, seed, floor, cell_m, start, posts=(), post_radius_m=0.0):
        world = UncheckedWorld.from_settings(plan_of(floor, cell_m), seed, settings, start)
        super().__init__(world, settings, DEFAULT_PRIOR.risk())
        for x, y in posts:
            world.scene.add_post(x, y, 2 * post_radius_m)
        walls, robot = floor.envelope.buffer(1, join_style="mitre") - floor, settings.robot
        self.referee = Referee(robot.footprint, robot.radius_m, walls, posts, post_radius_m)
        self.name, self.floor, self.plan_from_map = name, floor, start
        self.track, self.goals, self.steps_ms = [start], [], []
        self.last_plan = np.empty((0, 2))
        self.people, self.pictured_at = [], None
        """For the picture: rows of x, y and radius, and the robot's pose at that moment."""

    @property
    def is_over(self):
        return bool(self.outcome) or self.referee.touched

    @property
    def note(self):
        failed = self.outcome and self.outcome.status == "failed"
        gap = f"least gap {100 * max(self.referee.least_gap_m, 0):.1f} cm"
        return f"{gap}; {self.outcome.reason}" if failed else gap

    def go_to(self, goal, limit_s, *, with_heading=False):
        x, y, yaw = map(float, self.plan_from_map.inverse() @ goal)
        self.start(
            MissionRequest(kind="goto", x=x, y=y, yaw=yaw if with_heading else None), limit_s
        )
        self.goals.append(goal)
        self.executor.step = partial(self._timed, self.executor.step)

    def _timed(self, step, *arguments):
        started_s = time.process_time()
        command = step(*arguments)
        self.steps_ms.append(1000 * (time.process_time() - started_s))
        return command

    def drive(self):
        super().tick()

    def tick(self):
        self.drive()
        self.referee.drive(self.track[-1], self.world.truth)
        self.track.append(self.world.truth)
        if path := self.executor.navigator.path:
            self.last_plan = path.points

    def run(self):
        while not self.is_over:
            self.tick()
        return self.score()

    def score(self):
        raise NotImplementedError


def plan_of(floor, cell_m):
    """The grid in which a cell is free if its centre is on the floor."""
    left, bottom, right, top = floor.bounds
    shape = round((top - bottom) / cell_m) + 2, round((right - left) / cell_m) + 2
    plan = Grid(np.full(shape, OCCUPIED, np.int8), cell_m, (left - cell_m, bottom - cell_m))
    centres = plan.centres(*np.indices(shape).reshape(2, -1))
    plan.cells[shapely.contains_xy(floor, centres).reshape(shape)] = FREE
    return plan


def mean(values):
    """Of those that are not NaN."""
    known = [value for value in values if not math.isnan(value)]
    return sum(known) / len(known) if known else math.nan
