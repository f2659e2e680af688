"""A simulated robot behind the real guard, wired as the live nodes wire it but without ROS."""

from dataclasses import dataclass, replace

from qualia_core.geometry.pose import Pose2, Velocity
from qualia_core.sensors.scans import Observation, Scan
from qualia_core.sensors.synchronizer import ScanOdomSynchronizer
from qualia_core.settings import Settings
from qualia_runners.safety.drive_loop import DriveLoop
from qualia_runners.safety.guard import Decision
from qualia_runners.slam.slam import Estimate
from qualia_sim.world import World


@dataclass(frozen=True)
class RobotState:
    """A mission's input: a scan and its pose, extrapolated to the newest odometry."""

    map_from_base: Pose2
    velocity: Velocity
    scan: Scan


class ClosedLoop:
    def __init__(self, world: World, settings: Settings) -> None:
        self._world = world
        self._synchronizer = ScanOdomSynchronizer(settings)
        self._drive = DriveLoop(settings, self._send)
        self.guard = self._drive.guard
        self.guard.armed = True
        self._synchronizer.add(world.mount)
        self._drive.on_reading(world.mount, world.now_ns, world.now_ns)

    @property
    def decision(self) -> Decision:
        return self._drive.decision

    def tick(self) -> list[Observation]:
        """The guard decides, and one tick passes. Returns the new scans."""
        world, observations = self._world, []
        self._drive.tick(world.now_ns)
        for reading in world.step():
            self._drive.on_reading(reading, world.now_ns, world.now_ns)
            observations += self._synchronizer.add(reading)
        return observations

    def on_estimate(self, observation: Observation, estimate: Estimate) -> RobotState:
        odometry, scan = self._synchronizer.odometry, observation.scan
        assert odometry
        assert observation.odom_from_base
        self.guard.on_pose(
            estimate.stamp_ns, estimate.map_from_base, self._world.now_ns, lost=estimate.lost
        )
        since_scan = observation.odom_from_base.inverse() @ odometry.pose
        x, y, yaw = since_scan.inverse() @ Pose2(*scan.origin)
        scan = replace(scan, origin=(x, y), bearings=scan.bearings + yaw)
        return RobotState(estimate.map_from_base @ since_scan, odometry.velocity, scan)

    def _send(self, decision: Decision) -> None:
        if decision.velocity is not None:
            self._world.command(decision.velocity)
