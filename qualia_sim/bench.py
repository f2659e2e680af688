"""The stack's own cores in a closed loop with the simulator, without ROS and repeatably."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import NS_PER_S, REST, Pose2
from qualia_core.mapfiles import Trajectory, save_map, save_trajectory
from qualia_core.missions import MissionRequest, Outcome
from qualia_core.sensors.scans import Observation
from qualia_core.settings import Settings
from qualia_runners.exploration.goal_selector import GoalSelector
from qualia_runners.mapping.occupancy_mapper import OccupancyMapper
from qualia_runners.missions.behaviors.explore import Explore, ExploreRequest
from qualia_runners.missions.executor import MissionExecutor
from qualia_runners.navigation.robot_state import RobotState
from qualia_runners.navigation.surroundings import Surroundings
from qualia_runners.slam.slam import Slam
from qualia_sim.closed_loop import ClosedLoop
from qualia_sim.coverage import VisibleArea
from qualia_sim.world import TICK_NS, World

MAP_PERIOD_NS = NS_PER_S
LIMIT_S, LIMIT_S_PER_M2 = 600, 6


class Bench:
    """Runs missions, one after another. The cores see only readings, never the ground truth.

    The map's frame is the robot's pose at the start.
    """

    executor: MissionExecutor
    """That of the last mission started."""

    def __init__(self, world: World, settings: Settings, risk: BeliefRisk) -> None:
        self.world, self.settings, self._risk = world, settings, risk
        self.loop, self.slam = ClosedLoop(world, settings), Slam()
        self.grid: Grid | None = None
        self.state: RobotState | None = None
        self.command = REST
        """What the mission last asked of the guard."""
        self.outcome: Outcome | None = None
        self._surroundings = Surroundings(settings)
        self._mapper = OccupancyMapper(settings.map.resolution_m)
        self._start_ns, self._map_ns = world.now_ns, 0
        self._ordered_s = self._limit_s = 0.0

    @property
    def time_s(self) -> float:
        return (self.world.now_ns - self._start_ns) / NS_PER_S

    def start(self, order: MissionRequest, limit_s: float = LIMIT_S) -> None:
        """Replace the mission. Call `tick` until there is an `outcome`."""
        self.executor = MissionExecutor(
            self.settings, self._risk, order, surroundings=self._surroundings
        )
        if self.grid:
            self.executor.navigator.planner.on_map(self.grid, grows=True)
        self.outcome, self._ordered_s, self._limit_s = None, self.time_s, limit_s

    def execute(self, order: MissionRequest, limit_s: float = LIMIT_S) -> Outcome:
        self.start(order, limit_s)
        while not self.outcome:
            self.tick()
        return self.outcome

    def tick(self) -> None:
        for observation in self.loop.tick():
            self._control(observation)
        if fault := self.loop.guard.fault:
            self.outcome = Outcome("failed", f"the guard stopped the robot: {fault}")
        if not self.outcome and self.time_s - self._ordered_s > self._limit_s:
            self.outcome = Outcome("failed", f"not finished after {self._limit_s:.0f} s")

    def _control(self, observation: Observation) -> None:
        now_ns = self.world.now_ns
        estimate = self.slam.track(observation)
        if now_ns - self._map_ns >= MAP_PERIOD_NS and (grid := self._draw_map()):
            self.executor.navigator.planner.on_map(grid, grows=True)
            self._map_ns = now_ns

        self.state = self.loop.on_estimate(observation, estimate)
        if self.outcome:
            self._surroundings.update(self.state, idle=True)
        self.command = REST if self.outcome else self.executor.step(now_ns, self.state)
        self.outcome = self.outcome or self.executor.outcome
        self.loop.guard.request(self.command, now_ns)

    def _draw_map(self) -> Grid | None:
        """The map, if SLAM has anything new for it."""
        if not (update := self.slam.take_update()):
            return None
        self._mapper.apply(update)
        self.grid = self._mapper.grid()
        return self.grid


@dataclass(frozen=True)
class Result:
    outcome: str
    reason: str
    coverage: float
    distance_m: float
    time_s: float
    collisions: int
    contacts: int
    mean_clearance_m: float
    least_clearance_m: float
    goals_set_aside: int


class Trial(Bench):
    """One exploration, scored against the ground truth."""

    def __init__(
        self,
        world: World,
        settings: Settings,
        risk: BeliefRisk,
        selector: GoalSelector | None = None,
    ) -> None:
        super().__init__(world, settings, risk)
        self.visible_area = VisibleArea(world.walls.plan, world.start, settings)
        self.start(ExploreRequest(), LIMIT_S + LIMIT_S_PER_M2 * self.visible_area.area_m2)
        self._explorer = cast(Explore, self.executor.behavior).explorer
        self._explorer.selector = selector or self._explorer.selector
        self._clearances_m: list[tuple[float, float]] = []  # with the distance driven by then
        self._ticks = [world.truth]
        self._stamps_ns: list[int] = []
        self._trajectory: Trajectory = []

    @property
    def truth(self) -> Trajectory:
        """The true pose at each scan, in the plan's frame."""
        return [(stamp_ns, self._truth_at(stamp_ns)) for stamp_ns in self._stamps_ns]

    def tick(self) -> None:
        super().tick()
        self._ticks.append(self.world.truth)
        self._clearances_m.append((self.world.distance_m, self.world.clearance_m(self.world.truth)))

    def run(self) -> Result:
        """Run until the mission ends, then do SLAM's final optimization and score the map."""
        while not self.outcome:
            self.tick()
        self._trajectory = self.slam.finish()
        self._draw_map()
        driven_m, clearances_m = np.transpose(self._clearances_m)
        return Result(
            self.outcome.status,
            self.outcome.reason,
            self.visible_area.coverage(self.grid) if self.grid else 0.0,
            self.world.distance_m,
            self.time_s,
            self.world.collisions,
            self.world.contacts,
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
        super()._control(observation)
        self._stamps_ns.append(observation.scan.stamp_ns)

    def _truth_at(self, stamp_ns: int) -> Pose2:
        tick, part_ns = divmod(max(stamp_ns - self._start_ns, 0), TICK_NS)
        if not part_ns:
            return self._ticks[tick]
        step = self._ticks[tick].inverse() @ self._ticks[tick + 1]
        return self._ticks[tick] @ Pose2(*(each * part_ns / TICK_NS for each in step))
