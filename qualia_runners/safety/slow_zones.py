"""Slow zones: the speed from which a robot can still brake to each zone's limit before it enters.

The limit depends on the distance to a zone, and not on the heading, which may change at any time.
"""

import math

import numpy as np

from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import Floats, Pose2, Velocity
from qualia_core.settings.robot import Robot
from qualia_core.state.site import Site
from qualia_runners.safety.motion_prediction import MAX_COMMAND_DELAY_S
from qualia_runners.safety.perception import MIN_SPEED_FRACTION, TICK_S, Perception
from qualia_runners.safety.reasons import GuardReason

MARGIN_M = 0.05  # for the pose's error
LAG_S = 0.15  # a base eases into a lower speed
REFRESH_M = 0.5  # of travel, before the near edges are looked up again
ROUNDING = 1e-6


class SlowZones:
    """Only the edges that are level with the robot are looked at for each decision."""

    def __init__(self, site: Site, robot: Robot) -> None:
        self._footprint = Footprint(robot)
        zones = list(site.slow_zones.values())
        self._limits_mps = np.array([zone.max_speed_mps for zone in zones])
        edges = [np.hstack(zone.region.edges) for zone in zones]
        self._edges = np.vstack([np.empty((0, 4)), *edges])
        self._zone_of_edge = np.repeat(np.arange(len(zones)), [len(each) for each in edges])
        self._level_y, self._covered_m = 0.0, -math.inf
        self._level, self._zone_of_level = self._edges[:0], self._zone_of_edge[:0]

    def __bool__(self) -> bool:
        return bool(len(self._limits_mps))

    def limit_mps(self, pose: Pose2 | None, robot: Robot, reaction_s: float) -> float:
        """+inf away from every zone. A robot with no pose may be in any, so it gets the lowest."""
        if not (self and pose):
            return float(self._limits_mps.min(initial=math.inf))
        accel, top_mps = robot.max_accel_mps2, robot.max_speed_mps
        size_m = self._footprint.reach_m + MARGIN_M
        range_m = size_m + top_mps * reaction_s + top_mps**2 / (2 * accel)
        gaps_m = (self._distances_m(pose.x, pose.y, range_m) - size_m).clip(min=0)
        # Solves gap = v × reaction + (v² - limit²) ÷ (2 × acceleration) for v.
        lead_mps = accel * reaction_s
        speeds_mps = np.sqrt(lead_mps**2 + self._limits_mps**2 + 2 * accel * gaps_m) - lead_mps
        return float(np.maximum(speeds_mps, self._limits_mps).min())

    def limited(self, velocity: Velocity, limit_mps: float, robot: Robot) -> Velocity:
        """On the same arc. A polygon turns slower too, since its corners swing round."""
        linear, angular = velocity
        if abs(linear) > limit_mps + ROUNDING:  # exactly the limit, which may be the dead band's
            velocity = Velocity(math.copysign(limit_mps, linear), angular * limit_mps / abs(linear))
        if not self._footprint.is_disc and limit_mps < robot.max_speed_mps:
            least_radps = MIN_SPEED_FRACTION * robot.max_turn_radps  # as turns' timeouts assume
            turn_radps = max(limit_mps / self._footprint.reach_m, least_radps)
            if abs(velocity.angular_radps) > turn_radps + ROUNDING:
                velocity = velocity.scaled(turn_radps / abs(velocity.angular_radps))
        return velocity

    def enforce(
        self,
        velocity: Velocity,
        map_from_odom: Pose2 | None,
        perception: Perception,
        robot: Robot,
        now_ns: int,
    ) -> tuple[Velocity, GuardReason | None]:
        """The guard's check. `map_from_odom` is None if the robot is lost, or has no pose."""
        if not self:
            return velocity, None
        odometry, stream = perception.newest, perception.odometry
        pose = map_from_odom @ odometry.pose if map_from_odom and odometry else None
        age_s = stream.delay_s + stream.silence_s(now_ns)
        limit_mps = self.limit_mps(pose, robot, age_s + TICK_S + MAX_COMMAND_DELAY_S + LAG_S)
        if (slower := self.limited(velocity, limit_mps, robot)) is velocity:
            return velocity, None
        return slower, GuardReason.SLOW_ZONE if pose else GuardReason.SLOW_ZONES_UNPLACED

    def _distances_m(self, x: float, y: float, range_m: float) -> Floats:
        """To each zone: 0 from inside, and perhaps +inf from beyond the range."""
        if abs(y - self._level_y) + range_m > self._covered_m:
            self._level_y, self._covered_m = y, range_m + REFRESH_M
            ys = self._edges[:, 1::2] - y
            is_level = (ys.min(axis=1) < self._covered_m) & (ys.max(axis=1) > -self._covered_m)
            self._level, self._zone_of_level = self._edges[is_level], self._zone_of_edge[is_level]
        ax, ay, bx, by = (self._level - (x, y, x, y)).T
        ex, ey = bx - ax, by - ay
        along = (-(ax * ex + ay * ey) / (ex * ex + ey * ey + 1e-12)).clip(0, 1)
        distances_m = np.full(len(self._limits_mps), math.inf)
        np.minimum.at(distances_m, self._zone_of_level, np.hypot(ax + along * ex, ay + along * ey))
        # A ray along +x leaves a zone that it starts in: it crosses an odd number of its edges.
        crosses = ((ay > 0) != (by > 0)) & ((ax * ey > ay * ex) == (ey > 0))
        counts = np.bincount(self._zone_of_level[crosses], minlength=len(distances_m))
        distances_m[counts % 2 == 1] = 0
        return distances_m
