"""One mission on a perfect map, with the simulator's own odometry, behind the real guard."""

from dataclasses import replace

import numpy as np

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.pose import REST
from qualia_core.missions import MissionRequest
from qualia_core.settings import Settings
from qualia_core.state.site import Site
from qualia_runners.missions.executor import MissionExecutor
from support.floor_plans import GuardedRobot, cells_of

POLYGON = {"footprint": [0.3, 0.18, -0.3, 0.18, -0.3, -0.18, 0.3, -0.18]}


class MissionRig:
    def __init__(self, plan, start, order, zones=None, slow_zones=None, **settings):
        self.robot = GuardedRobot(plan, start, Settings.model_validate(settings))
        self.world, self._plan = self.robot.world, plan
        self._site = Site(zones=zones or {}, slow_zones=slow_zones or {})
        self.robot.guard.on_site(self._site)
        self.poses, self.odometry, self.speeds = [], [], []
        self.start(order)

    @property
    def state(self):
        return replace(self.robot.state, odom_from_base=self.robot.guard.perception.newest.pose)

    @property
    def time_s(self):
        return len(self.poses) / 10

    def start(self, order, last=None, surroundings=None):
        order = MissionRequest(**order) if isinstance(order, dict) else order.as_stored()
        self.executor = MissionExecutor(
            self.robot.settings, BeliefRisk(), order, last, surroundings=surroundings
        )
        self.executor.on_site(self._site)
        self.executor.navigator.planner.on_map(self._plan)

    def put(self, box, solid=True):
        """Something that the map lacks."""
        self.world.walls.solid[cells_of(self.world.walls.plan, box)] = solid

    def go(self, seconds=90):
        for _ in range(round(seconds * 10)):
            if not self.executor.outcome:
                self._drive(self.executor.step(self.world.now_ns, self.state))
        assert self.world.collisions == 0
        assert not self.robot.guard.fault
        return self.executor.report

    def pause(self, seconds=2):
        for _ in range(round(seconds * 10)):
            self._drive(REST)
        self.executor.resume(self.world.now_ns)

    def nearest_m(self, points):
        """How near the robot has come to each point."""
        offsets = np.array(points, float)[:, None, :2] - np.array(self.poses)[:, :2]
        return np.linalg.norm(offsets, axis=2).min(axis=1)

    def _drive(self, command):
        self.robot.drive(command)
        self.poses.append(self.world.truth)
        self.odometry.append(self.world.base.odom_from_base)
        self.speeds.append(self.world.base.wheels)
