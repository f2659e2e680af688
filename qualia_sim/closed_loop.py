"""A simulated robot behind the real guard, wired as the live nodes wire it but without ROS."""

import math
from dataclasses import replace

from qualia_core.geometry.pose import NS_PER_S
from qualia_core.sensors.pipeline import SensorPipeline
from qualia_core.sensors.readings import Odometry, RawCloud, RawRange, RawScan, Reading, Transform
from qualia_core.sensors.scans import Observation
from qualia_core.settings import Settings
from qualia_runners.calibration.calibrator import Calibrator
from qualia_runners.navigation.remembered_obstacles import RememberedObstacles
from qualia_runners.navigation.robot_state import RobotState
from qualia_runners.obstacles.mapper import ObstacleMapper
from qualia_runners.safety.drive_loop import DriveLoop
from qualia_runners.safety.guard import Decision
from qualia_runners.slam.slam import Estimate
from qualia_runners.tracking.moving_obstacles import MovingObstacleTracker
from qualia_sim.world import World


class ClosedLoop:
    def __init__(self, world: World, settings: Settings) -> None:
        self._world, self._settings = world, settings
        self._calibrator = Calibrator(settings.lidar, may_delay=False)
        self._pipeline = SensorPipeline(settings, on_sweep=self._calibrator.add)
        self._tracker = MovingObstacleTracker()
        self._drive = DriveLoop(settings, self.send)
        self.guard = self._drive.guard
        self.guard.armed = True
        self.obstacles = ObstacleMapper(settings) if settings.obstacles.topics else None
        self._remembered = RememberedObstacles(settings.obstacles)
        for mount in world.mounts:
            self.deliver(mount)

    @property
    def decision(self) -> Decision:
        return self._drive.decision

    @property
    def odometry(self) -> Odometry | None:
        return self._pipeline.odometry

    def tick(self) -> list[Observation]:
        """The guard decides, and one tick passes. Returns the new scans."""
        world, observations = self._world, []
        self.step_drive()
        for reading in world.step():
            observations += self.deliver(reading)
        if self.obstacles and not world.now_ns % NS_PER_S:
            self.obstacles.pipeline.apply(self._calibrator.calibration)
            if (everything := self.obstacles.remembered()) is not None:
                self._remembered.everything = everything
        return observations

    def step_drive(self) -> None:
        self._drive.pipeline.apply(self._calibrator.calibration)
        self._drive.tick(self._world.now_ns)

    def send(self, decision: Decision) -> None:
        """`drive` publishes it on `cmd_vel`."""
        if decision.velocity is not None:
            self._world.command(decision.velocity)

    def deliver(self, reading: Reading) -> list[Observation]:
        """To each core whose node would subscribe to it."""
        now_ns = self._world.now_ns
        self._drive.on_reading(reading, now_ns, now_ns)
        if self.obstacles:
            self._deliver_to_obstacles(self.obstacles, reading, now_ns)
        return self._pipeline.add(reading)

    def on_estimate(self, observation: Observation, estimate: Estimate) -> RobotState:
        self.on_pose(estimate)
        return self.state_at(observation, estimate)

    def on_pose(self, estimate: Estimate) -> None:
        self.guard.on_pose(
            estimate.stamp_ns, estimate.map_from_base, self._world.now_ns, lost=estimate.lost
        )

    def state_at(self, observation: Observation, estimate: Estimate) -> RobotState:
        """What `explore` makes of a scan."""
        odometry = self.odometry
        assert odometry
        sigma_m = math.sqrt(estimate.covariance[0, 0] + estimate.covariance[1, 1])
        self._tracker.update(observation)
        map_from_odom = estimate.map_from_odom
        moving = self._tracker.obstacles(map_from_odom)
        state = RobotState.at_newest_odometry(observation, odometry, map_from_odom, sigma_m, moving)
        if not self.obstacles:
            return state
        self.obstacles.on_localization(map_from_odom)
        return replace(state, remembered=self._remembered.points(map_from_odom))

    def _deliver_to_obstacles(self, mapper: ObstacleMapper, reading: Reading, now_ns: int) -> None:
        mapper.on_reading(reading, now_ns, now_ns)
        if isinstance(reading, Transform):
            mapper.on_transform(reading, now_ns)
        elif isinstance(reading, Odometry):
            self._remembered.on_odometry(reading)
        elif isinstance(reading, RawCloud | RawScan | RawRange):
            topic = reading.topic or self._settings.ros.scan_topic
            if topic in self._settings.obstacles.topics:
                mapper.on_source(topic, reading, now_ns, now_ns)
        if report := mapper.step(now_ns):
            self._remembered.report = report
            self._drive.on_obstacles(report, now_ns)
