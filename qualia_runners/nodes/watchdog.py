"""The `watchdog` node, which the launchers add when `drive` runs without `belief`.

Reads `odom` and `hazard`. Writes zeros on `cmd_vel`, only if `drive` hangs or dies in motion.
"""

import time

from qualia_braid.belief.arena import Arena
from qualia_core.geometry.pose import REST
from qualia_core.sensors.plausibility import PlausibilityFilter
from qualia_core.sensors.readings import Odometry
from qualia_core.state.run import Run
from qualia_core.storage.shared_memory import attach
from qualia_ros.cmd_vel import CmdVelPublisher
from qualia_ros.odometry_subscription import OdometrySubscription
from qualia_ros.stack_node import StackNode
from qualia_runners.nodes.hazard_subscriber import HazardSubscriber
from qualia_runners.safety.watchdog import PERIOD_S, CmdVelWatchdog

PARKED_PERIOD_S = 1 / 6  # so it sees a first command before that can time out


class DriveWatchdog:
    """The watchdog's timers and topics, in any node but `drive`. `belief` has one as well."""

    def __init__(self, node: StackNode, arena: Arena) -> None:
        self._node, self._arena = node, arena
        self._watchdog = CmdVelWatchdog(arena, lambda: node.run.pid_of("drive"))
        self._base: CmdVelPublisher | None = None
        self._cancel_waiting = node.every(0.25, self._wait_for_drive)

    def on_odometry(self, odometry: Odometry) -> None:
        """A `TwistStamped` needs the base's frame and clock."""
        if self._base:
            self._base.on_odometry(odometry)

    def _wait_for_drive(self) -> None:
        """`drive` may join later. A stack without it must not advertise `cmd_vel`."""
        if self._node.run.has("drive"):
            self._cancel_waiting()
            self._base = base = CmdVelPublisher(self._node)
            HazardSubscriber(self._node)  # stores a hazard that comes while `drive` is down
            self._node.every(PERIOD_S, lambda: self._check(base), PARKED_PERIOD_S)

    def _check(self, base: CmdVelPublisher) -> None:
        if self._node.is_dozing and (row := self._arena.newest_row()) and row.velocity != REST:
            self._node.stay_awake()  # `drive` may have died before it could say so
        if self._watchdog.must_stop(time.monotonic_ns(), connected=base.connected):
            base.send(REST)


class WatchdogNode(StackNode):
    def __init__(self, name: str, run: Run) -> None:
        super().__init__(name, run)
        self._watchdog = DriveWatchdog(self, Arena(attach(run.shm_name)))
        self._filter = PlausibilityFilter()
        OdometrySubscription(self, self._on_odometry, depth=5)

    def _on_odometry(self, reading: Odometry) -> None:
        if odometry := self._filter.odometry(reading):
            self._watchdog.on_odometry(odometry)
