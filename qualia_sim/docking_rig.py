"""Docking on the cores: a known map, a pose with a chosen error, and the real guard."""

import numpy as np

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.grid import OCCUPIED, Grid
from qualia_core.geometry.pose import NS_PER_S, REST, Pose2, Velocity, wrap
from qualia_core.missions import MissionProgress, MissionRequest, Outcome
from qualia_core.sensors.scans import Observation
from qualia_core.settings import Settings
from qualia_core.state.site import Dock, Site
from qualia_runners.docking.learning import ScansAtRest, learn_dock
from qualia_runners.missions.executor import MissionExecutor
from qualia_runners.navigation.surroundings import Surroundings
from qualia_runners.slam.slam import Estimate
from qualia_sim.closed_loop import ClosedLoop
from qualia_sim.world import TICK_NS, World


class DockingRig:
    """The robot starts on the dock that the settings describe. The map's frame is the plan's."""

    def __init__(self, plan: Grid, seed: int, settings: Settings) -> None:
        self.world, self.settings = World.from_settings(plan, seed, settings), settings
        assert self.world.dock
        self.dock, self.site = self.world.dock, Site()
        self.pose_error = Pose2()
        """The pose in the map is off by this much, everywhere."""
        self.executor: MissionExecutor | None = None
        self.command = REST
        self._map = Grid(plan.cells.copy(), plan.resolution_m, plan.origin)
        for corners in self.dock.outlines:
            edges = np.linspace(corners, np.roll(corners, 1, 0), 50).reshape(-1, 2)
            self._map.cells[self._map.index(edges)] = OCCUPIED
        self._gathered: ScansAtRest | None = None
        self.reboot()

    def reboot(self) -> None:
        """The guard and the navigator forget all that they have seen."""
        self.loop, self.executor = ClosedLoop(self.world, self.settings), None
        self._surroundings = Surroundings(self.settings)
        self.on_site(self.site)

    def on_site(self, site: Site) -> None:
        self.site = site
        self.loop.guard.on_site(site)
        if self.executor:
            self.executor.on_site(site)

    def learn(self, name: str = "dock", backwards: bool | None = None) -> Dock:
        self._gathered = gathered = ScansAtRest()
        while not gathered.is_complete:
            self.tick()
        self._gathered = None
        dock = learn_dock(gathered.take(), self._map_from_base, self.settings, backwards)
        self.on_site(self.site.model_copy(update={"docks": self.site.docks | {name: dock}}))
        return dock

    def nudge(self, by: Pose2) -> None:
        """Move the dock, in its own frame. The map and the site keep it where it was."""
        face = self.dock.pose
        self.dock.docked = face @ by @ face.between(self.dock.docked)

    def carry_to(self, pose: Pose2) -> None:
        self.world.truth = pose
        self.reboot()
        self.wait(1.0)

    def start(self, kind: str, last: MissionProgress | None = None, **fields: object) -> None:
        order = MissionRequest.model_validate({"kind": kind} | fields)
        self.executor = MissionExecutor(
            self.settings, BeliefRisk(), order, last, surroundings=self._surroundings
        )
        self.executor.on_site(self.site)
        self.executor.navigator.planner.on_map(self._map)

    def finish(self, limit_s: float = 240) -> Outcome:
        assert self.executor
        deadline_ns = self.world.now_ns + limit_s * NS_PER_S
        while not self.executor.outcome and self.world.now_ns < deadline_ns:
            self.tick()
        return self.executor.outcome or Outcome("failed", "it did not finish", "timeout")

    def execute(self, kind: str, **fields: object) -> Outcome:
        self.start(kind, None, **fields)
        return self.finish()

    def wait(self, duration_s: float) -> None:
        for _ in range(round(duration_s * NS_PER_S / TICK_NS)):
            self.tick()

    def tick(self) -> None:
        for observation in self.loop.tick():
            if self._gathered:
                self._gathered.add(observation)
            self.command = self._control(observation)
            self.loop.guard.request(self.command, self.world.now_ns)

    @property
    def error(self) -> Pose2:
        """The robot's true pose, seen from its docked one."""
        return self.dock.docked.between(self.world.truth)

    @property
    def _map_from_base(self) -> Pose2:
        x, y, yaw = map(sum, zip(self.world.truth, self.pose_error, strict=True))
        return Pose2(x, y, wrap(yaw))

    def _control(self, observation: Observation) -> Velocity:
        world, executor = self.world, self.executor
        map_from_odom = self._map_from_base @ world.base.odom_from_base.inverse()
        pose = map_from_odom @ (observation.odom_from_base or world.base.odom_from_base)
        estimate = Estimate(observation.scan.stamp_ns, pose, map_from_odom, np.eye(3) * 1e-4, False)
        state = self.loop.on_estimate(observation, estimate)
        if not executor or executor.outcome:
            self._surroundings.update(state, idle=True)
            return REST
        executor.behavior.charging = world.battery.read().charging if world.battery else None
        return executor.step(world.now_ns, state)
