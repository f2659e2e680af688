"""Random `goto` missions on a saved map, among people and keep-out zones.

    python -m benchmarks.missions [MAP.yaml] [--seed N] [--missions N]

The robot first explores the plan. It is then put down elsewhere, must find itself in the map that
it made, and is sent from goal to goal. Goals, zones and errors are all in the true plan.
"""

import argparse
import math
from pathlib import Path

import numpy as np
from scipy import ndimage

from qualia_braid.fly_prior.prior import DEFAULT_PRIOR
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.mapfiles import load_map
from qualia_core.missions import MissionRequest
from qualia_core.settings import Settings
from qualia_core.settings.robot import Disturbances
from qualia_core.state.site import MapPose, Site, Zone
from qualia_runners.localization.localizer import Localizer
from qualia_runners.missions.executor import MissionExecutor
from qualia_runners.safety.keep_out import KeepOut
from qualia_sim.bench import Trial
from qualia_sim.buildings import generate
from qualia_sim.closed_loop import ClosedLoop
from qualia_sim.raycast import largest_region, random_pose
from qualia_sim.world import World

SETTINGS, RISK = Settings(), DEFAULT_PRIOR.risk()
ZONES, ZONE_M = 3, 1.0
ROOM_M = 0.33  # a goal counts as reachable if the way to it keeps this far from walls and zones
WITHIN_M = 0.15
LIMIT_S = 600


class Robot:
    """The localizer, the executor and the guard in a closed loop."""

    def __init__(self, world, grid, site):
        self.world, self._grid, self._site = world, grid, site
        self._localizer, self._loop = Localizer(grid), ClosedLoop(world, SETTINGS)
        self._loop.guard.keep_out = KeepOut(site)
        self.path = []
        self.found = False

    def execute(self, order):
        """Returns the outcome and its reason, once the robot has come to rest."""
        executor = MissionExecutor(SETTINGS, RISK, order)
        executor.on_site(self._site)
        executor.navigator.planner.on_map(self._grid)
        deadline_ns = self.world.now_ns + LIMIT_S * NS_PER_S
        while not executor.report.outcome:
            was_found = self.found
            self._tick(executor)
            if was_found and not self.found:
                return "interrupted", "the robot is lost"
            if self.world.now_ns > deadline_ns:
                return "failed", "timed out"
        for _ in range(20):
            self._tick(executor)
        return executor.report.outcome, executor.report.reason

    def _tick(self, executor):
        world, loop = self.world, self._loop
        for observation in loop.tick():
            estimate = self._localizer.track(observation)
            now, self.found = loop.on_estimate(observation, estimate), not estimate.lost
            if self.found:
                command = executor.step(world.now_ns, now)
                loop.guard.request(command, world.now_ns)
        self.path.append(world.truth[:2])


def site_of(squares):
    zones = [Zone(rings=[[MapPose(x=x, y=y) for x, y in square.tolist()]]) for square in squares]
    return Site(zones={str(number): zone for number, zone in enumerate(zones)})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plan", nargs="?", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--missions", type=int, default=50)
    given = parser.parse_args()
    plan = load_map(given.plan) if given.plan else generate(given.seed)
    random = np.random.default_rng(given.seed)

    first_day = Trial(World(plan, given.seed), SETTINGS, RISK)
    first_day.run()
    map_from_plan, wall_distance_m = (
        first_day.world.start.inverse(),
        first_day.world.walls.wall_distance_m(),
    )

    corners = ZONE_M / 2 * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    open_floor = largest_region(wall_distance_m > ROOM_M) & (wall_distance_m > ZONE_M)
    squares = [random_pose(plan, open_floor, random).apply(corners) for _ in range(ZONES)]
    zoned = np.any([zone.region.mask(plan) for zone in site_of(squares).zones.values()], axis=0)
    to_zone_m = ndimage.distance_transform_edt(~zoned) * plan.resolution_m
    reachable = largest_region(np.minimum(wall_distance_m, to_zone_m) > ROOM_M)

    start = random_pose(plan, reachable, random)
    world = World(plan, given.seed + 1, Disturbances(people=True), start=start)
    robot = Robot(world, first_day.grid, site_of(map(map_from_plan.apply, squares)))
    errors_m = []
    for number in range(given.missions):
        goal = random_pose(plan, reachable, random)
        x, y, _ = map_from_plan @ goal
        outcome, reason = robot.execute(MissionRequest(kind="goto", x=float(x), y=float(y)))
        error_m = world.truth.distance_m(goal)
        errors_m.append(error_m if outcome == "completed" else math.inf)
        if errors_m[-1] > WITHIN_M:
            print(f"mission {number}: {outcome}, {error_m:.2f} m from its goal: {reason}")

    rim = np.vstack([zone.region.rim for zone in site_of(squares).zones.values()])
    nearest_m = (
        min(np.hypot(*(rim - point).T).min() for point in robot.path) - SETTINGS.robot.radius_m
    )
    print("| Within 15 cm | Median error | Collisions | Least gap to a zone | Driven |")
    print(
        f"| {np.sum(np.array(errors_m) <= WITHIN_M)} of {len(errors_m)} "
        f"| {100 * np.median(errors_m):.0f} cm | {world.collisions} | {100 * nearest_m:.0f} cm "
        f"| {world.distance_m:.0f} m |"
    )


if __name__ == "__main__":
    main()
