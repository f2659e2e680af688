"""The slow zones' limit on a mission. It brakes earlier than the guard, which then need not."""

import math

from qualia_core.geometry.pose import Pose2, Velocity
from qualia_core.settings.robot import Robot
from qualia_core.state.site import Site
from qualia_runners.safety.slow_zones import SlowZones

REACTION_S = 0.8  # beyond `robot.latency_s`: the guard's own, and a slow lidar's period


class SpeedLimit:
    def __init__(self, robot: Robot) -> None:
        self.mps = math.inf
        self._robot, self._site = robot, Site()
        self._zones = SlowZones(self._site, robot)

    def update(self, site: Site, pose: Pose2, robot: Robot) -> None:
        if site is not self._site:
            self._zones = SlowZones(site, robot)
        self._robot, self._site = robot, site
        self.mps = self._zones.limit_mps(pose, robot, robot.latency_s + REACTION_S)

    def limited(self, command: Velocity) -> Velocity:
        return self._zones.limited(command, self.mps, self._robot) if self._zones else command
