"""The last half metre: finding the dock, creeping onto it, and leaving it."""

import math
from typing import TYPE_CHECKING

from qualia_core.geometry.pose import REST, Pose2, Velocity, wrap
from qualia_runners.docking.failures import DockFailure
from qualia_runners.docking.lane import DockingVelocity, Lane
from qualia_runners.docking.steering import Steering
from qualia_runners.docking.tracker import DockTracker, Window
from qualia_runners.navigation.arrival import settle
from qualia_runners.navigation.interfaces import Moves
from qualia_runners.navigation.tolerances import SLOWEST
from qualia_runners.safety.dock_zone import MAX_SPEED_MPS

if TYPE_CHECKING:
    from qualia_runners.navigation.navigator import Navigator

NEAR, WIDE = Window(0.3, math.radians(15)), Window(0.46, math.radians(25))
SEARCH_EVERY_S, MEASURING_S, UNSEEN_S = 0.5, 0.8, 1.0
BLOCKED_S, PROGRESS_M, PROGRESS_RAD = 20.0, 0.02, 0.1
SLOW_FROM_M = 0.25
LOOKAHEAD_M, LAST_LOOKAHEAD_M, MAX_HEADING = 0.13, 0.3, 0.6
TURN_FROM_RAD, TURN_UNTIL_RAD = 0.35, 0.08
GATE_M, GATE_ASIDE_M, GATE_RAD = 0.08, 0.022, math.radians(6)
MAX_PUSH_M = 0.02  # by odometry, since the wheels slip once the robot is against the dock
SHORT_M = 0.008
DOCKED_M, DOCKED_RAD = 0.025, math.radians(4)
LEAVE_M = 0.3


class Manoeuvre:
    """It starts from the robot's pose in the map, and from then on uses only the scan."""

    def __init__(self, navigator: "Navigator", lane: Lane) -> None:
        self._navigator, self._lane = navigator, lane
        guess = lane.robot(lane.dock.base_pose, navigator.pose)
        self._tracker = DockTracker(lane, guess, navigator.odom_from_base)
        self._steering = Steering(navigator)
        self._is_found, self._seen_s = False, -math.inf

    @property
    def robot(self) -> Pose2:
        """In the lane."""
        return self._tracker.robot

    @property
    def is_docked(self) -> bool:
        return self._is_found and self.robot.is_near(Pose2(), DOCKED_M, DOCKED_RAD)

    def find(self, window: Window, patience_s: float) -> Moves[bool]:
        """At rest. Someone may be standing in front of the dock, so it looks again for a while."""
        navigator = self._navigator
        deadline_s, self._is_found = navigator.now_s + patience_s, False
        while not (navigator.scan and self._tracker.search(navigator.scan, window)):
            if navigator.now_s >= deadline_s:
                return False
            yield from self.wait(SEARCH_EVERY_S)
        self._is_found, self._seen_s = True, navigator.now_s
        yield from self.wait(MEASURING_S)
        return True

    def wait(self, duration_s: float) -> Moves[None]:
        until_s = self._navigator.now_s + duration_s
        while self._navigator.now_s < until_s:
            yield from self._step(REST)

    def enter(self, depth_m: float = 0.0) -> Moves[DockFailure | None]:
        """Creep to the docked pose, or a little past it, and come to rest."""
        for _ in range(2):
            failure = yield from self._creep(depth_m)
            for command in settle(self._navigator):
                yield from self._step(command)
            if failure or self.robot.x > depth_m - SHORT_M:
                break
        return failure

    def leave(self) -> Moves[DockFailure | None]:
        """Straight out. Where the lidar cannot see, only as far as it needs to turn."""
        navigator, lane = self._navigator, self._lane
        watch = _Progress(navigator)
        while self.robot.x > -max(LEAVE_M, lane.clear_m):
            is_blind = lane.sign > 0 and not navigator.surroundings.max_reverse_mps
            if self.robot.x <= -lane.clear_m and (is_blind or watch.stalled_s() > UNSEEN_S):
                break
            if watch.stalled_s() > BLOCKED_S:
                return DockFailure.DOCK_BLOCKED
            speed = SLOWEST.linear_mps if is_blind else MAX_SPEED_MPS
            yield from self._step(self._along(-speed, 0.0))
        for command in settle(navigator):
            yield from self._step(command)
        return None

    def _creep(self, depth_m: float) -> Moves[DockFailure | None]:
        navigator, lane = self._navigator, self._lane
        watch, period_s = _Progress(navigator), 0.0
        push_from, push_m = None, 0.0  # the last centimetres, by odometry
        is_turning = False
        while True:
            # 1. Stop where the commands so far will end on the dock.
            linear, angular = navigator.velocity
            ahead_s = navigator.settings.robot.latency_s
            x, y, yaw = self.robot @ Velocity(lane.sign * linear, angular).over(ahead_s)
            if (left_m := depth_m - x) < SLOWEST.linear_mps * period_s / 2:
                return None
            if left_m < GATE_M / 2:
                if not push_from:
                    push_from, push_m = navigator.odom_from_base, depth_m - self.robot.x
                if push_from.distance_m(navigator.odom_from_base) > push_m + MAX_PUSH_M:
                    return None

            # 2. Never touch it askew, or unseen.
            contacts_aside_m = self.robot.y + lane.nose_m * math.sin(self.robot.yaw)
            is_lined_up = abs(contacts_aside_m) < GATE_ASIDE_M and abs(self.robot.yaw) < GATE_RAD
            if left_m < GATE_M and not is_lined_up:
                return DockFailure.MISALIGNED
            if watch.stalled_s() > BLOCKED_S:
                return DockFailure.DOCK_BLOCKED
            if navigator.now_s - self._seen_s > UNSEEN_S:
                if not (yield from self.find(NEAR, BLOCKED_S - watch.stalled_s())):
                    return DockFailure.DOCK_NOT_FOUND
                continue

            # 3. Steer for a point ahead on the lane's middle.
            lookahead_m = LOOKAHEAD_M if left_m > GATE_M else LAST_LOOKAHEAD_M
            error = wrap(min(max(-math.atan2(y, lookahead_m), -MAX_HEADING), MAX_HEADING) - yaw)
            is_turning = abs(error) > (TURN_UNTIL_RAD if is_turning else TURN_FROM_RAD)
            if is_turning and left_m > lane.clear_m:
                rate = max(abs(error), SLOWEST.angular_radps)
                command = Velocity(0.0, math.copysign(rate, error))
            else:
                is_slow = left_m < SLOW_FROM_M or abs(y) > GATE_ASIDE_M
                speed = SLOWEST.linear_mps if is_slow else MAX_SPEED_MPS
                command = self._along(speed, self._steering.rate(error))
            before_s = navigator.now_s
            yield from self._step(command)
            period_s = navigator.now_s - before_s

    def _along(self, speed_mps: float, rate: float) -> Velocity:
        """A positive speed leads onto the dock."""
        limit_mps = self._navigator.settings.navigation.max_reverse_mps
        return Velocity(max(self._lane.sign * speed_mps, -limit_mps), rate)

    def _step(self, command: Velocity) -> Moves[None]:
        navigator, tracker = self._navigator, self._tracker
        yield DockingVelocity.of(command, tracker.odom_from_docked)
        tracker.predict(navigator.odom_from_base)
        if self._is_found and navigator.scan and tracker.update(navigator.scan):
            self._seen_s = navigator.now_s


class _Progress:
    """By odometry. Slipping wheels are left to the guard, which latches a fault."""

    def __init__(self, navigator: "Navigator") -> None:
        self._navigator = navigator
        self._pose, self._moved_s = navigator.odom_from_base, navigator.now_s

    def stalled_s(self) -> float:
        navigator = self._navigator
        if not self._pose.is_near(navigator.odom_from_base, PROGRESS_M, PROGRESS_RAD):
            self._pose, self._moved_s = navigator.odom_from_base, navigator.now_s
        return navigator.now_s - self._moved_s
