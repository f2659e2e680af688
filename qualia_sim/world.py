"""A simulated robot on a floor plan. It yields sensor readings, and keeps the ground truth."""

import math
from typing import TypeVar

import numpy as np

from qualia_core.battery import BatteryReading
from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import NS_PER_MS, NS_PER_S, Pose2, Velocity
from qualia_core.sensors.readings import Odometry, RawScan, Reading, Transform
from qualia_core.settings import Settings
from qualia_core.settings.robot import Disturbances, Robot
from qualia_core.settings.simulation import SimBattery, SimDock, SimLidar
from qualia_sim.battery import TURN_RADIUS_M, SimulatedBattery
from qualia_sim.body import Body
from qualia_sim.contacts import RELEASE_M, PeopleContacts
from qualia_sim.diff_drive import DiffDrive
from qualia_sim.dock import MAX_CONTACT_MPS, SimulatedDock, place_by_a_wall
from qualia_sim.doors import Doors
from qualia_sim.gyro import SimulatedGyro
from qualia_sim.lidar import SimulatedLidar
from qualia_sim.lidar_3d import cloud_of
from qualia_sim.link import MAX_LAG_S, Link
from qualia_sim.obstacle_sensors import equip
from qualia_sim.people import PERSON_RADIUS_M
from qualia_sim.raycast import cast_at_polygons, largest_region, polygon_gaps_to_discs, random_pose
from qualia_sim.recorded_people import RecordedPeople, Tracks
from qualia_sim.scene import SimScene
from qualia_sim.sensor import SimulatedSensor
from qualia_sim.walkers import Walkers

TICK_NS = 50 * NS_PER_MS
CLEARANCE_LIMIT_M = 1.0
CONTACT_STEP_M = 0.01  # no part of the body moves further between two checks for contact
DEFAULTS = Settings()

AnyWorld = TypeVar("AnyWorld", bound="World")


class World:
    """The same plan, seed, settings and commands always give the same readings."""

    def __init__(
        self,
        plan: Grid,
        seed: int,
        disturbances: Disturbances = DEFAULTS.sim,
        *,
        start: Pose2 | None = None,
        robot: Robot = DEFAULTS.robot,
        lidar: SimLidar = DEFAULTS.sim_lidar,
        dock: SimDock = DEFAULTS.sim_dock,
        battery: SimBattery = DEFAULTS.sim_battery,
    ) -> None:
        placing, wheels, noise, walking, doors, outliers, darkness, pins, volts = map(
            np.random.default_rng, np.random.SeedSequence(seed).spawn(9)
        )
        self.scene, self.body = SimScene(plan), Body(robot)
        self.walls = self.scene.walls
        wall_distance_m, reach_m = self.walls.wall_distance_m(), self.body.reach_m
        reachable = largest_region(wall_distance_m > (self.body.half_width_m if start else reach_m))
        open_floor = reachable & (
            wall_distance_m >= min(max(2 * reach_m, 0.4), wall_distance_m[reachable].max())
        )
        self.start = self.truth = start or random_pose(plan, open_floor, placing)
        """Poses are in the plan's frame. Odometry starts at zero."""
        if dock.shape != "none":
            site = self.body, self.walls, open_floor, self.start, placing
            docked = Pose2(*dock.pose) if dock.pose else place_by_a_wall(dock, *site)
            self.scene.dock = SimulatedDock(dock, self.body, docked, pins)
            if dock.start_docked and not start:
                self.start = self.truth = docked
            self.scene.dock.update(self.truth, by_hand=True)
        self.battery = SimulatedBattery(battery, volts) if battery.capacity_wh else None
        self.battery_reading: BatteryReading | None = None
        """What the battery's driver sent in the last tick, if anything."""
        self.now_ns = NS_PER_S  # to ROS, a stamp of zero means "the latest"
        self.distance_m = 0.0
        self._crashes, self._touching = 0, False
        self._people_contacts = PeopleContacts(self.body)
        self.base = DiffDrive(robot, disturbances, wheels)
        self.lidar = SimulatedLidar(lidar, disturbances, noise, outliers)
        self.mount = self.lidar.mount
        self.sensors: list[SimulatedSensor] = []
        """Those beside the main lidar."""
        self.odometry_link, self.scan_link, self.sensor_link = Link(), Link(), Link()
        self.set_lag(disturbances.lag_s, disturbances.lag_growth)
        legs, unyielding = disturbances.people_shape == "legs", disturbances.people_unyielding
        if disturbances.people_tracks:
            tracks = Tracks.load(disturbances.people_tracks)
            self.scene.people = RecordedPeople(tracks, tracks.first_s, legs=legs)
        elif disturbances.people:
            self.scene.people = Walkers(
                self.walls,
                open_floor,
                self.start,
                walking,
                reach_m,
                legs=legs,
                unyielding=unyielding,
            )
        self.doors = Doors(self.walls, doors) if disturbances.closing_doors else None
        self.scene.darken_at_random(disturbances, darkness)

    @classmethod
    def from_settings(
        cls: type[AnyWorld], plan: Grid, seed: int, settings: Settings, start: Pose2 | None = None
    ) -> AnyWorld:
        """The robot that the settings describe."""
        world = cls(
            plan,
            seed,
            settings.sim,
            start=start,
            robot=settings.robot,
            lidar=settings.sim_lidar,
            dock=settings.sim_dock,
            battery=settings.sim_battery,
        )
        twins = settings.ros.extra_scan_topics or ("",) * settings.sim_lidar.rear
        for number, topic in enumerate(twins, start=1):
            turn_deg = 360 * number / (len(twins) + 1)
            world.sensors.append(world.lidar.twin(turn_deg, f"laser_{number + 1}", topic))
        if topic := settings.ros.gyro_topic:
            random = np.random.default_rng([seed, 1])
            world.sensors.append(SimulatedGyro(settings.sim_gyro, topic, random))
        world.sensors += equip(world.scene, settings, seed)
        return world

    @property
    def mounts(self) -> list[Transform]:
        """The static edges of every sensor."""
        return [self.mount, *(edge for sensor in self.sensors for edge in sensor.mounts)]

    @property
    def collisions(self) -> int:
        """How often the robot has driven into something, or someone."""
        return self._crashes + self._people_contacts.driven_into

    @property
    def contacts(self) -> int:
        """How often someone has walked into the robot."""
        return self._people_contacts.walked_into

    @property
    def dock(self) -> SimulatedDock | None:
        return self.scene.dock

    @property
    def has_contact(self) -> bool:
        """Whether the robot is on a dock that gives it current."""
        return bool(self.dock and self.dock.has_contact)

    @property
    def is_dead(self) -> bool:
        """With a flat battery the robot neither moves nor sends readings."""
        return bool(self.battery and self.battery.is_flat)

    def command(self, velocity: Velocity) -> None:
        self.base.command(velocity, self.now_ns)

    def put_on_dock(self) -> None:
        """As a person would. Odometry does not notice."""
        assert self.dock
        self.truth = self.dock.docked
        self.dock.update(self.truth, by_hand=True)

    def set_lag(self, lag_s: float, growth: float = 0, up_to_s: float = MAX_LAG_S) -> None:
        """From now, readings arrive `lag_s` late, and `growth` seconds later each second."""
        for link in (self.odometry_link, self.scan_link, self.sensor_link):
            link.set_lag(self.now_ns, lag_s, growth, up_to_s)

    def step(self) -> list[Reading]:
        """Advance one tick, and return what arrives in it: odometry first, the main lidar last."""
        tick_s, before = TICK_NS / NS_PER_S, self.truth
        if self.is_dead:
            self.base.cut_power()
        self._move(self.truth @ self.base.advance(self.now_ns, tick_s).over(tick_s))
        self.now_ns += TICK_NS
        self._use_power(tick_s)
        if people := self.scene.people:
            people.advance(self.truth, self.base.wheels.linear_mps, tick_s)
            self._people_contacts.update(self.truth, people)
        if self.doors:
            self.doors.advance(self.now_ns, self.truth, self._nearest_body_m)
        odometry = Odometry(
            self.now_ns, "odom", "base_link", self.base.odom_from_base, self.base.wheels
        )
        path = (self.now_ns - TICK_NS, before), (self.now_ns, self.truth)
        sensed = [reading for sensor in self.sensors for reading in sensor.move(self.scene, *path)]
        scans, model = self._scans(before), self.lidar.model
        boxes = self.scene.boxes
        sweeps = (
            [cloud_of(scan, model, boxes, self.truth) for scan in scans] if model.rings else scans
        )
        if self.is_dead:
            return []
        if self.dock and self.dock.model.lidar_off and self.has_contact:
            sweeps = []
        return [
            *self.odometry_link.transmit(self.now_ns, odometry),
            *self.sensor_link.transmit(self.now_ns, *sensed),
            *self.scan_link.transmit(self.now_ns, *sweeps),
        ]

    def clearance_m(self, pose: Pose2) -> float:
        """The gap between the footprint at a pose and the nearest obstacle, up to a limit."""
        gap_m = self._gap_m(pose, CLEARANCE_LIMIT_M)
        if people := self.scene.people:
            return float(self.body.gaps_to_discs_m(pose, people.discs).min(initial=gap_m))
        return gap_m

    def _use_power(self, duration_s: float) -> None:
        if self.dock:
            self.dock.update(self.truth)
        if self.battery:
            linear, angular = self.base.wheels
            speed_mps = abs(linear) + abs(angular) * TURN_RADIUS_M
            self.battery.advance(duration_s, speed_mps, has_contact=self.has_contact)
            self.battery_reading = self.battery.due(self.now_ns)

    def _gap_m(self, pose: Pose2, limit_m: float) -> float:
        gap_m = self.scene.gap_m(self.body, pose, limit_m)
        return min(gap_m, self.dock.gap_m(pose, limit_m)) if self.dock else gap_m

    def _is_docking(self, pose: Pose2) -> bool:
        """Whether only the dock stops a move to this pose, with the robot slow and on its pins."""
        is_slow = abs(self.base.wheels.linear_mps) <= MAX_CONTACT_MPS
        is_seated = self.dock and self.dock.seats(pose)
        return bool(is_slow and is_seated and self.scene.gap_m(self.body, pose, RELEASE_M) > 0)

    def _move(self, pose: Pose2) -> None:
        """A collision stops the body, while the wheels keep turning."""
        gap_m = self._swept_gap_m(pose)
        if gap_m > 0:
            self.distance_m += self.truth.distance_m(pose)
            self.truth = pose
            self._touching &= gap_m < RELEASE_M  # a continuous push is one collision
            return
        turned = self.truth._replace(yaw=pose.yaw)
        if self.body.is_disc or self._swept_gap_m(turned) > 0:
            self.truth = turned
        if not self._is_docking(pose):
            self._crashes += not self._touching
            self._touching = True

    def _swept_gap_m(self, pose: Pose2) -> float:
        """The gap at a pose, or zero if the body touches something on its way there."""
        step = self.truth.inverse() @ pose
        swing_m = 0 if self.body.is_disc else abs(step.yaw) * self.body.reach_m
        travel_m = math.hypot(step.x, step.y) + swing_m
        gap_m = self._gap_m(pose, travel_m + 2 * RELEASE_M)
        if 0 < gap_m < travel_m:
            for fraction in np.arange(CONTACT_STEP_M, travel_m, CONTACT_STEP_M) / travel_m:
                between = self.truth @ Pose2(*(fraction * part for part in step))
                if self._gap_m(between, RELEASE_M) <= 0:
                    return 0.0
        return gap_m

    def _nearest_body_m(self, point: Pose2) -> float:
        people = self.scene.people.centres.values() if self.scene.people else ()
        gaps_m = (abs(person - complex(point.x, point.y)) - PERSON_RADIUS_M for person in people)
        return min((point.distance_m(self.truth) - self.body.reach_m, *gaps_m))

    def _scans(self, before: Pose2) -> list[RawScan]:
        start_ns = self.now_ns - TICK_NS
        return self.lidar.move(self.scene, (start_ns, before), (self.now_ns, self.truth))


def warm_up() -> None:
    """Compile or load the simulator's kernels."""
    world = World(Grid(np.zeros((20, 20), np.int8), 0.1, (0.0, 0.0)), seed=0)
    world.scene.add_post(0.0, 0.0)
    world.step()
    world.step()
    cast_at_polygons([world.body.outline()], 0.0, 0.0, np.zeros(1))
    polygon_gaps_to_discs(world.truth.apply(world.body.outline()), np.empty((0, 3)))
    world.walls.polygon_clearance_m(world.truth.apply(world.body.outline()), RELEASE_M)
