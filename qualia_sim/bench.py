"""The stack's own cores in a closed loop with the simulator, without ROS and repeatably."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import NS_PER_S, Pose2
from qualia_core.mapfiles import Trajectory, save_map, save_trajectory
from qualia_core.missions import Outcome
from qualia_core.sensors.scans import Observation
from qualia_core.settings import Settings
from qualia_runners.exploration.goal_selector import GoalSelector
from qualia_runners.mapping.occupancy_mapper import OccupancyMapper
from qualia_runners.missions.behaviors.explore import Explore, ExploreRequest
from qualia_runners.missions.executor import MissionExecutor
from qualia_runners.slam.slam import Slam
from qualia_sim.closed_loop import ClosedLoop
from qualia_sim.coverage import VisibleArea
from qualia_sim.world import TICK_NS, World

MAP_PERIOD_NS = NS_PER_S
LIMIT_S, LIMIT_S_PER_M2 = 600, 6


@dataclass(frozen=True)
class Result:
    outcome: str
    reason: str
    coverage: float
    distance_m: float
    time_s: float
    collisions: int
    mean_clearance_m: float
    least_clearance_m: float
    goals_set_aside: int


class Trial:
    """One exploration. The cores see only readings; the truth is used only for scoring."""

    def __init__(
        self,
        world: World,
        settings: Settings,
        risk: BeliefRisk,
        selector: GoalSelector | None = None,
    ) -> None:
        self.world = world
        self.visible_area = VisibleArea(world.walls.plan, world.start, settings)
        self.executor = MissionExecutor(settings, risk, ExploreRequest())
        self._explorer = cast(Explore, self.executor.behavior).explorer
        self._explorer.selector = selector or self._explorer.selector
        self.loop = ClosedLoop(world, settings)
        self.grid: Grid | None = None
        self.truth: Trajectory = []
        self.outcome: Outcome | None = None
        self._slam = Slam()
        self._mapper = OccupancyMapper(settings.map.resolution_m)
        self._start_ns, self._map_ns = world.now_ns, 0
        self._limit_s = LIMIT_S + LIMIT_S_PER_M2 * self.visible_area.area_m2
        self._clearances_m: list[tuple[float, float]] = []  # with the distance driven by then
        self._ticks = [world.truth]
        self._trajectory: Trajectory = []

    @property
    def time_s(self) -> float:
        return (self.world.now_ns - self._start_ns) / NS_PER_S

    def tick(self) -> None:
        observations = self.loop.tick()
        self._ticks.append(self.world.truth)
        self._clearances_m.append((self.world.distance_m, self.world.clearance_m(self.world.truth)))
        for observation in observations:
            self._control(observation)
        if fault := self.loop.guard.fault:
            self.outcome = Outcome("failed", f"the guard stopped the robot: {fault}")
        if not self.outcome and self.time_s > self._limit_s:
            self.outcome = Outcome("failed", f"not finished after {self._limit_s:.0f} s")

    def run(self) -> Result:
        """Run until the mission ends, then do SLAM's final optimization and score the map."""
        while not self.outcome:
            self.tick()
        self._trajectory = self._slam.finish()
        self._draw_map()
        driven_m, clearances_m = np.transpose(self._clearances_m)
        return Result(
            self.outcome.status,
            self.outcome.reason,
            self.visible_area.coverage(self.grid) if self.grid else 0.0,
            self.world.distance_m,
            self.time_s,
            self.world.collisions,
            float(np.average(clearances_m, weights=np.diff(driven_m, prepend=0) + 1e-9)),
            float(clearances_m.min()),
            len(self._explorer.blacklist.failed),
        )

    def save(self, folder: Path) -> None:
        """Write a map folder, and beside it `truth.tum`: the true path, in the plan's frame."""
        if self.grid:
            save_map(folder, self.grid)
        save_trajectory(folder / "trajectory.tum", self._trajectory)
        save_trajectory(folder / "truth.tum", self.truth)

    def _control(self, observation: Observation) -> None:
        now_ns = self.world.now_ns
        estimate = self._slam.track(observation)
        if now_ns - self._map_ns >= MAP_PERIOD_NS and (grid := self._draw_map()):
            self.executor.navigator.planner.on_map(grid)
            self._map_ns = now_ns

        command = self.executor.step(now_ns, self.loop.on_estimate(observation, estimate))
        self.outcome = self.executor.outcome
        self.loop.guard.request(command, now_ns)
        self.truth.append((estimate.stamp_ns, self._truth_at(estimate.stamp_ns)))

    def _truth_at(self, stamp_ns: int) -> Pose2:
        tick, part_ns = divmod(max(stamp_ns - self._start_ns, 0), TICK_NS)
        if not part_ns:
            return self._ticks[tick]
        step = self._ticks[tick].inverse() @ self._ticks[tick + 1]
        return self._ticks[tick] @ Pose2(*(each * part_ns / TICK_NS for each in step))

    def _draw_map(self) -> Grid | None:
        """The map, if SLAM has anything new for it."""
        if not (update := self._slam.take_update()):
            return None
        self._mapper.apply(update)
        self.grid = self._mapper.grid()
        return self.grid
