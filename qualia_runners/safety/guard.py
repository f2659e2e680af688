"""The guard: every velocity passes through it on the way to the base.

`now_ns` is the caller's steady clock. `ros_ns` is the ROS time at the same moment, for comparison
with the messages' stamps.
"""

import math
from dataclasses import dataclass

import numpy as np

from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import NS_PER_MS, NS_PER_S, REST, Floats, Pose2, Velocity
from qualia_core.sensors.readings import Odometry
from qualia_core.sensors.scans import Observation
from qualia_core.settings import Settings
from qualia_core.state.site import Site
from qualia_runners.docking.lane import DockingVelocity, Lane
from qualia_runners.safety import dock_zone
from qualia_runners.safety.keep_out import KeepOut
from qualia_runners.safety.motion_consistency import OdometryCheck
from qualia_runners.safety.perception import MIN_SPEED_FRACTION, Perception
from qualia_runners.safety.reasons import SLOWED_BY_ZONES, GuardReason
from qualia_runners.safety.slow_zones import SlowZones

NEVER_NS = -(2**62)
TELEOP_TIMEOUT_NS = 300 * NS_PER_MS
TELEOP_PRIORITY_NS = NS_PER_S  # teleoperation has priority for this long after its last motion
HAZARD_HOLD_NS = NS_PER_S  # after it clears
ALARM_TIMEOUT_NS = NS_PER_S
OVERRUN_HALT_NS = NS_PER_S
POSE_TIMEOUT_NS = 2500 * NS_PER_MS  # longer than the belief pace delays a pose by default
MAX_LOST_NS = 5 * NS_PER_S
COASTING_NS = 600 * NS_PER_MS
MIN_ZEROS, MIN_ZEROS_NS = 3, 500 * NS_PER_MS  # sent before publishing stops


@dataclass(frozen=True)
class Decision:
    velocity: Velocity | None
    """None means publish nothing, so that a gamepad or a docking routine can use the base."""
    code: GuardReason | None
    """Why the guard limits the command, if it does."""
    teleop: bool
    detail: str = ""

    @property
    def reason(self) -> str:
        """For people only: code must test `code`."""
        return self.code.value + self.detail if self.code else ""


class Guard:
    def __init__(self, settings: Settings) -> None:
        self._robot = settings.robot
        self._pace_ms = settings.belief.pace_ms
        self.perception = Perception(settings)
        self._odometry_check = OdometryCheck()
        self._armed = False
        self.stopped = False
        self.has_base = True
        self.sensor_fault = ""
        """Why the readings are false, if they are: the guard would be watching the wrong way."""
        self._source_fault = ""
        self.keep_out = KeepOut(Site())
        self._slow_zones = SlowZones(Site(), settings.robot)
        self._footprint = Footprint(settings.robot)
        self._lanes: list[Lane] = []
        self._map_from_odom: Pose2 | None = None
        self._request = self._teleop = self._sent = REST
        self._request_ns = self._teleop_ns = self._operator_ns = self._steered_ns = NEVER_NS
        self._drove_ns = self._overrun_ns = NEVER_NS
        self._matched: tuple[Pose2, Pose2] | None = None  # the last pose: in the map, in odometry
        self._hazard_until_ns: float = NEVER_NS
        self.hazard_heard_ns: int | None = None
        """When `hazard` last said anything. None if it need not."""
        self._blocked: GuardReason | None = None
        self._alarm, self._alarm_ns = "", NEVER_NS
        self.seeking = False
        """Whether the requests are a lost robot's search, which needs no pose."""
        self._lost_since_ns: float = math.inf
        self._pose_stale_ns: float = math.inf
        self._zeros, self._zeros_since_ns = 0, NEVER_NS

    @property
    def armed(self) -> bool:
        """False at first. Arming again also clears an odometry fault, and resets a late stream."""
        return self._armed

    @armed.setter
    def armed(self, armed: bool) -> None:
        if armed and not self._armed:
            self._odometry_check = OdometryCheck()
            for stream in (self.perception.scans, self.perception.odometry):
                if stream.is_late:
                    stream.restart()
        self._armed = armed

    @property
    def fault(self) -> str:
        """Why the stop must be latched, if it must."""
        return fault.value if (fault := self._odometry_check.fault) else ""

    def configure(self, settings: Settings) -> None:
        """Take new speed and acceleration limits. A faster robot brakes down to them."""
        self._robot = settings.robot
        self.perception.configure(settings.robot)

    def on_site(self, site: Site) -> None:
        """Any thread may call it."""
        self.keep_out, self._slow_zones = KeepOut(site), SlowZones(site, self._robot)
        self._lanes = [Lane(dock, self._footprint) for dock in site.docks.values() if dock.shape]

    def request(self, velocity: Velocity, now_ns: int) -> None:
        self._request, self._request_ns = velocity, now_ns

    def teleop(self, velocity: Velocity, now_ns: int) -> None:
        """An idle gamepad's zeros do not take over from the mission."""
        self._teleop, self._teleop_ns = velocity, now_ns
        if velocity != REST:
            self._operator_ns = now_ns

    def hazard(self, active: bool, now_ns: int) -> None:
        """A bumper or a cliff sensor. It holds until it is reported clear."""
        if active and self._sent.linear_mps > 0:  # or an operator's turn would ramp down from it
            self._sent = REST
        self._hazard_until_ns = (
            math.inf if active else min(self._hazard_until_ns, now_ns + HAZARD_HOLD_NS)
        )

    def alarm(self, fault: str, now_ns: int) -> None:
        """An approved world model's alarm. It can only slow the robot, while it repeats."""
        self._alarm, self._alarm_ns = fault, now_ns

    def on_overrun(self, now_ns: int) -> None:
        """The loop missed its rate. Halt for long enough that the queued inputs become stale."""
        self._overrun_ns = now_ns

    def resend_zeros(self) -> None:
        """The base may not have received the zeros so far, so count them again from the start."""
        self._zeros = 0

    def on_scan(self, observation: Observation, now_ns: int, ros_ns: int) -> None:
        self.perception.on_scan(observation, now_ns, ros_ns)

    def on_odometry(self, odometry: Odometry, now_ns: int, ros_ns: int) -> None:
        perception = self.perception
        last, stream = perception.newest, perception.odometry
        elapsed_s, was_fresh = stream.silence_s(now_ns), not stream.is_stale(now_ns)
        if not perception.on_odometry(odometry, now_ns, ros_ns):
            self._matched = self._map_from_odom = None
        # Once the base has coasted to rest, any motion comes from another publisher's commands.
        elif last and was_fresh and now_ns - self._drove_ns <= COASTING_NS:
            sent = perception.commands.command_at(now_ns - round(stream.excess_s * NS_PER_S))
            measured = last.pose.inverse() @ odometry.pose
            self._odometry_check.against_command(sent, elapsed_s, measured, now_ns)

    def expect_pose(self, now_ns: int) -> None:
        """From now, a pose that is not renewed in time counts as lost."""
        self._pose_stale_ns = now_ns + POSE_TIMEOUT_NS

    def on_lost(self, now_ns: int, *, lost: bool) -> None:
        self._lost_since_ns = min(self._lost_since_ns, now_ns) if lost else math.inf

    def on_pose(self, stamp_ns: int, map_from_base: Pose2, now_ns: int, *, lost: bool) -> None:
        """The scan matcher's pose. The guard works without it, but cannot detect wheel slip."""
        self.on_lost(now_ns, lost=lost)
        before, odom_from_base = self._matched, self.perception.odometry_at(stamp_ns)
        self._matched = (map_from_base, odom_from_base) if odom_from_base and not lost else None
        self.expect_pose(now_ns)
        if self._matched:
            self._map_from_odom = map_from_base @ self._matched[1].inverse()
        elif not lost:  # the pose is too old, or on another clock, to place the zones
            self._map_from_odom = None
        if before and self._matched:
            matched, measured = (
                a.inverse() @ b for a, b in zip(before, self._matched, strict=True)
            )
            self._odometry_check.against_scans(matched, measured, now_ns)

    def on_localization(self, map_from_odom: Pose2 | None, renewed_ns: int) -> None:
        """Another SLAM's transform, in place of `on_pose`."""
        self._map_from_odom = map_from_odom
        self.expect_pose(renewed_ns)

    def decide(self, now_ns: int, belief_lag_ms: float, *, steer: bool = True) -> Decision:
        """Without `steer` it only checks the last output again, and so uses no acceleration."""
        # 1. Select the command: teleoperation has priority over the mission.
        command, fresh, teleop = self._select_command(now_ns)
        active = command != REST and fresh

        # 2. Halt for a stop, a hazard, bad sensor data, a keep-out problem or a bad command.
        zone_points, zone_problem = self._zones(now_ns) if active else (np.empty((0, 2)), None)
        velocity, reason = REST, self._halt_reason(now_ns, teleop, zone_problem)
        if not reason and command != REST:
            reason = _rejection(command, fresh)

        if active and not reason:
            # 3. Apply the speed and acceleration limits.
            fraction, reason = self._speed_fraction(now_ns, belief_lag_ms, zone_problem)
            target = self._limited(command, fraction, now_ns) if steer else self._sent
            placed = self._map_from_odom if self._lost_ns(now_ns) < 0 else None
            target, slowed = self._slow_zones.enforce(
                target, placed, self.perception, self._robot, now_ns
            )
            if dock := None if teleop else self._dock_zone(command, placed):
                target = _scaled_to(target, dock_zone.MAX_SPEED_MPS, dock_zone.MAX_TURN_RADPS)

            # 4. Collision check: slow down until the robot can stop short of every obstacle.
            velocity, blocked = self.perception.safe_velocity(target, zone_points, now_ns, dock)
            blocked = blocked or slowed
            self._blocked = blocked if steer else blocked or self._blocked
            reason = self._blocked or reason

        # 5. Record the output, for the next limits and the motion prediction.
        self._sent = velocity
        self.perception.commands.record(velocity, now_ns)
        if steer:
            self._steered_ns = now_ns
        if velocity != REST:
            self._drove_ns = now_ns

        # 6. When idle, send a few zeros and then publish nothing.
        silent = self._silent(now_ns, idle=not (self.stopped or (active and self._armed)))
        return Decision(None if silent else velocity, reason, teleop, self._detail(reason))

    def _select_command(self, now_ns: int) -> tuple[Velocity, bool, bool]:
        """The command, whether it is fresh, and whether it is an operator's."""
        if now_ns - self._operator_ns <= TELEOP_PRIORITY_NS:
            return self._teleop, now_ns - self._teleop_ns <= TELEOP_TIMEOUT_NS, True
        timeout_ns = self.perception.scans.timeout_s * NS_PER_S  # one request for each scan
        return self._request, now_ns - self._request_ns <= timeout_ns, False

    def _detail(self, code: GuardReason | None) -> str:
        if code is GuardReason.SLOWED_MODEL_ALARM:
            return f" {self._alarm}"
        if code is GuardReason.SENSOR_FAULT:
            return f": {self.sensor_fault}"
        if code is GuardReason.SOURCE_FAULT:
            return f": {self._source_fault}"
        return ": stop, then arm again" if code and code is self._odometry_check.fault else ""

    def _halt_reason(
        self, now_ns: int, teleop: bool, zone_problem: GuardReason | None
    ) -> GuardReason | None:
        """Why the robot may not move at all."""
        scans, odometry = self.perception.scans, self.perception.odometry
        scan, mismatch = self.perception.scan, self._odometry_check.pause_reason(now_ns)
        empty = bool(scan and scan.empty)
        backing_off = teleop and self._teleop.linear_mps <= 0
        sources, newest = self.perception.sources, self.perception.newest
        self._source_fault = sources.problem(newest, odometry.timeout_s, now_ns)
        halts = (
            (self.stopped, GuardReason.STOPPED),
            (not self._armed, GuardReason.DISARMED),
            (now_ns < self._hazard_until_ns and not backing_off, GuardReason.HAZARD),
            (now_ns - self._overrun_ns < OVERRUN_HALT_NS, GuardReason.LOOP_OVERRUN),
            (not self.has_base, GuardReason.NO_BASE),
            (self.sensor_fault, GuardReason.SENSOR_FAULT),
            (odometry.is_stale(now_ns), GuardReason.ODOM_STALE),
            (scans.is_stale(now_ns), GuardReason.SCAN_STALE),
            (odometry.is_late, GuardReason.ODOM_LATE),
            (scans.is_late, GuardReason.SCAN_LATE),
            (empty and scan and not np.isinf(scan.ranges).any(), GuardReason.SCAN_INVALID),
            (self._source_fault, GuardReason.SOURCE_FAULT),
        )
        mission_halts = (
            (self._is_hazard_silent(now_ns), GuardReason.HAZARD_SILENT),
            (empty, GuardReason.NO_RETURNS),
            (mismatch, mismatch),
            (zone_problem, zone_problem),
            (self._lost_ns(now_ns) > MAX_LOST_NS and not self.seeking, GuardReason.LOST),
        )
        applying = halts if teleop else halts + mission_halts
        return next((reason for applies, reason in applying if applies), None)

    def _is_hazard_silent(self, now_ns: int) -> bool:
        heard_ns, timeout_ns = self.hazard_heard_ns, self._robot.hazard_timeout_s * NS_PER_S
        return heard_ns is not None and now_ns - heard_ns > timeout_ns

    def _lost_ns(self, now_ns: int) -> float:
        """For how long; negative if the robot is not lost."""
        return now_ns - min(self._lost_since_ns, self._pose_stale_ns)

    def _zones(self, now_ns: int) -> tuple[Floats, GuardReason | None]:
        """The zones' outlines in the base's frame, and why they cannot be enforced, if so."""
        odometry = self.perception.newest
        if not self.keep_out:
            return np.empty((0, 2)), None
        if not (self._map_from_odom and odometry):
            return np.empty((0, 2)), GuardReason.ZONES_UNPLACED
        map_from_base = self._map_from_odom @ odometry.pose
        points, inside = self.keep_out.fence(map_from_base, self.perception.radius_m)
        if self._lost_ns(now_ns) >= 0:
            return points, GuardReason.LOST_AMONG_ZONES
        return points, GuardReason.INSIDE_ZONE if inside else None

    def _dock_zone(
        self, command: Velocity, map_from_odom: Pose2 | None
    ) -> dock_zone.DockZone | None:
        odometry = self.perception.newest
        if not (isinstance(command, DockingVelocity) and map_from_odom and odometry):
            return None
        docked, base = map_from_odom @ command.odom_from_docked, map_from_odom @ odometry.pose
        return dock_zone.DockZone.at(self._lanes, self._footprint, docked, base)

    def _speed_fraction(
        self, now_ns: int, belief_lag_ms: float, zone_problem: GuardReason | None
    ) -> tuple[float, GuardReason | None]:
        """The fraction of the speed limits that may be used, and why it is below 1."""
        if now_ns < self._hazard_until_ns:
            return MIN_SPEED_FRACTION, GuardReason.SLOWED_HAZARD
        if zone_problem:
            return MIN_SPEED_FRACTION, SLOWED_BY_ZONES[zone_problem]
        if self.perception.scan and self.perception.scan.empty:
            return MIN_SPEED_FRACTION, GuardReason.SLOWED_NO_RETURNS
        if self._lost_ns(now_ns) >= 0:
            return MIN_SPEED_FRACTION, GuardReason.SLOWED_LOST
        if now_ns - self._alarm_ns <= ALARM_TIMEOUT_NS:
            return MIN_SPEED_FRACTION, GuardReason.SLOWED_MODEL_ALARM
        if 0 < self._pace_ms < belief_lag_ms:
            fraction = max(self._pace_ms / belief_lag_ms, MIN_SPEED_FRACTION)
            return fraction, GuardReason.SLOWED_BELIEF_LATE
        return 1.0, None

    def _limited(self, command: Velocity, fraction: float, now_ns: int) -> Velocity:
        """Within the speed and acceleration limits. Both parts scale alike, to keep curvature."""
        robot, sent = self._robot, self._sent
        linear, angular = _scaled_to(
            command, fraction * robot.max_speed_mps, fraction * robot.max_turn_radps
        )
        elapsed_s = min(max(now_ns - self._steered_ns, 0) / NS_PER_S, 0.1)
        change = _scaled_to(
            Velocity(linear - sent.linear_mps, angular - sent.angular_radps),
            robot.max_accel_mps2 * elapsed_s,
            robot.max_turn_accel_radps2 * elapsed_s,
        )
        return Velocity(
            sent.linear_mps + change.linear_mps, sent.angular_radps + change.angular_radps
        )

    def _silent(self, now_ns: int, *, idle: bool) -> bool:
        self._zeros = self._zeros + 1 if idle else 0
        if self._zeros == 1:
            self._zeros_since_ns = now_ns
        return self._zeros > MIN_ZEROS and now_ns - self._zeros_since_ns > MIN_ZEROS_NS


def _rejection(command: Velocity, fresh: bool) -> GuardReason | None:
    if not fresh:
        return GuardReason.REQUEST_STALE
    return None if all(map(math.isfinite, command)) else GuardReason.REQUEST_NOT_FINITE


def _scaled_to(velocity: Velocity, linear_limit: float, angular_limit: float) -> Velocity:
    pairs = zip(velocity, (linear_limit, angular_limit), strict=True)
    fraction = min((limit / abs(part) for part, limit in pairs if abs(part) > limit), default=1.0)
    return Velocity(velocity.linear_mps * fraction, velocity.angular_radps * fraction)
