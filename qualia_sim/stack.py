"""The stack's cores on a saved map, from a boot to a power cut, wired as the nodes wire them."""

import os
from collections.abc import Callable
from datetime import datetime, timezone
from functools import partial
from pathlib import Path

from qualia_braid.fly_prior.file import choose_prior
from qualia_core.battery import BatteryReading
from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import NS_PER_S, REST, Pose2, Velocity
from qualia_core.mapfiles import load_map
from qualia_core.missions import MissionRequest, Outcome
from qualia_core.sensors.readings import Odometry
from qualia_core.sensors.scans import Observation
from qualia_core.settings import Settings
from qualia_core.state import given_map
from qualia_core.state.flags import ArmState, Stop
from qualia_core.state.home import Home
from qualia_core.state.run import Run
from qualia_core.state.site import MapPose, Site
from qualia_core.state.site_edits import site_of, write_through
from qualia_core.storage.files import write_model
from qualia_runners.docking.learning import ScansAtRest, learn_dock
from qualia_runners.localization.active_search import Seeker
from qualia_runners.localization.pose_core import PoseCore
from qualia_runners.missions.behaviors.base import BehaviorRequest
from qualia_runners.missions.broker import Broker
from qualia_runners.missions.monitors import PoseMonitor, RestMonitor
from qualia_runners.missions.reachability import rule_out
from qualia_runners.missions.runner import MissionRunner
from qualia_runners.missions.site_editor import SiteEditor
from qualia_runners.missions.store import MissionStore, StoredMission
from qualia_runners.missions.tasks.devices import Devices, Moment
from qualia_runners.navigation.robot_state import RobotState
from qualia_runners.slam.slam import Estimate
from qualia_sim.closed_loop import ClosedLoop
from qualia_sim.devices import SimulatedDevices
from qualia_sim.world import TICK_NS, World

TICK_S = TICK_NS / NS_PER_S


class SimulatedStack:
    """The cores see only readings, and what earlier boots have left in the home.

    It arms itself once it is localized, as with `waking.arm`. Each node's step is a method, and
    `loop` has those of `drive` and the simulator, so that a subclass can record or hold up one.
    """

    loop_type = ClosedLoop

    def __init__(
        self,
        world: World,
        settings: Settings,
        home: Home,
        map_yaml: Path,
        *,
        devices: Devices | None = None,
        initial_pose: MapPose | None = None,
        given: tuple[Grid, Site] | None = None,
    ) -> None:
        """`given` is the map and its site, if they are not to be read from `map_yaml`."""
        self.world, self.settings = world, settings
        self.warnings: list[str] = []
        self.on_end: Callable[[StoredMission], None] = lambda _: None
        world.base.odom_from_base = Pose2()
        self.run = run = _new_run(settings, home, map_yaml, initial_pose)
        _give_map(run, *(given or (load_map(map_yaml), site_of(home, map_yaml))))
        self.grid = given_map.load(run)
        self.site = SiteEditor(run.site_path, partial(write_through, run))

        self.loop = self.loop_type(world, settings)
        self.arming, self.loop.guard.armed = ArmState(False, None, 0), False
        self.pose_core = PoseCore(run, list(self.site.site.docks.values()))

        self.runner = MissionRunner(
            settings, self.warnings.append, folder=run.folder / "missions", background=False
        )
        self.runner.on_map(self.grid)
        if prior := choose_prior(settings.fly):
            self.runner.risk = prior.risk(settings.fly.coupling_scale)
        self._seeker = Seeker(settings)

        self.poses, self._rest = PoseMonitor(on_saved_map=True, is_found=False), RestMonitor()
        self.store = MissionStore(home.missions, run.id, owner=True)
        self.broker = Broker(
            settings,
            self.store,
            lambda *_: None,
            self.site,
            self.poses,
            self.arming,
            world.now_ns,
            home=home.path,
            folder=run.folder,
            devices=devices or SimulatedDevices(world),
        )
        self.queue = self.broker.queue
        self.queue.on_change, self.queue.rule_out = self.on_mission, self._rule_out
        self._gathering: ScansAtRest | None = None
        self._on_site()

    @property
    def is_parked(self) -> bool:
        """Whether only the battery and the clock can change anything."""
        is_busy = any(entry.status == "running" for entry in self.queue.missions)
        return bool(self.poses.pose) and self._rest.at_rest and not is_busy

    def submit(self, order: MissionRequest) -> str:
        """Returns the mission's id, which `queue.find` takes."""
        return self.broker.submit(order).id

    def add_dock(self, name: str) -> None:
        """As `qualia dock add` does. The robot must be localized, and at rest on the dock."""
        self._gathering = ScansAtRest()
        while not self._gathering.is_complete:
            self.tick()
        scans, self._gathering = self._gathering.take(), None
        assert self.poses.pose
        self.site.set_dock(name, learn_dock(scans, self.poses.pose, self.settings))
        self._on_site()

    def tick(self) -> None:
        for observation in self.loop.tick():
            self.on_scan(observation)
        if self.loop.guard.fault and self.arming.armed:
            self.stop(self.loop.guard.fault)
        base = self.world.base
        self._rest.update(Odometry(0, "", "", base.odom_from_base, base.wheels), self.world.now_ns)
        self.step_broker(TICK_S, self.world.battery_reading)

    def skip(self, duration_s: float) -> None:
        """While it is parked, only the battery and the broker need to run."""
        if battery := self.world.battery:
            battery.advance(duration_s, 0, has_contact=self.world.has_contact)
        self.poses.expect_poses()
        self.step_broker(duration_s, battery.read() if battery else None)

    def stop(self, reason: str) -> None:
        """Latch the stop, which pauses the mission. Nothing arms the robot again."""
        stop = Stop(reason=reason, stopped_at=datetime.now(timezone.utc))
        self.arming = ArmState(False, stop, self.world.now_ns)
        self.loop.guard.stopped, self.loop.guard.armed = True, False

    def cut_power(self) -> None:
        """Nothing gets to save its state."""
        self.store.close()
        self.world.base.cut_power()

    def on_scan(self, observation: Observation) -> None:
        if self._gathering:
            self._gathering.add(observation)
        estimate = self.step_pose(observation)
        self.on_pose(estimate)
        self.step_explore(observation, estimate)

    def step_pose(self, observation: Observation) -> Estimate:
        odometry = self.loop.odometry
        return self.pose_core.track(observation, odometry.pose if odometry else None)

    def on_pose(self, estimate: Estimate) -> None:
        """`pose` publishes it, and `drive` and the broker take it."""
        self.loop.on_pose(estimate)
        self.poses.on_flag(lost=bool(estimate.lost))
        if not estimate.lost:
            self.poses.on_pose(estimate.map_from_base)
            self.site.set_default_home(estimate.map_from_base)
            if not (self.arming.armed or self.arming.last_halt_ns):
                self.arming, self.loop.guard.armed = ArmState(True, None, 0), True

    def step_explore(self, observation: Observation, estimate: Estimate) -> None:
        runner, state = self.runner, self.loop.state_at(observation, estimate)
        if runner.site is not self.site.site:
            self._on_site()
        if not estimate.lost:
            runner.on_battery(runner.battery, state.map_from_base)
            self.broker.charging.way_back = runner.way_back
        if runner.is_ready and self.arming.may_move and not estimate.lost:
            self.request(runner.step(self.world.now_ns, state))
            self.report_progress()
        else:
            self._stand_by(observation, state, is_lost=bool(estimate.lost))

    def request(self, velocity: Velocity) -> None:
        """`explore` publishes it on `cmd_vel_request`."""
        self.loop.guard.request(velocity, self.world.now_ns)

    def report_progress(self) -> None:
        """`explore` publishes it on `mission_report`."""
        mission_id, report = self.runner.started_id, self.runner.report
        report = self.broker.work.on_report(mission_id, report, self.world.now_ns)
        self.queue.on_report(mission_id, report)

    def step_broker(self, elapsed_s: float, battery: BatteryReading | None) -> None:
        now_ns, at_rest = self.world.now_ns, self._rest.at_rest
        if battery:
            self.runner.battery = battery
            self.broker.charging.on_reading(battery)
        self.broker.tick(elapsed_s, self.arming, now_ns, at_rest=at_rest)
        self.broker.work.tick(Moment(elapsed_s, now_ns, now_ns, self.poses.pose, at_rest))

    def on_mission(self, entry: StoredMission) -> None:
        """The broker publishes a change, and then the mission that has the robot."""
        if not entry.is_open:
            self.on_end(entry)
        for each in (entry, *self.queue.missions[:1]):
            self.runner.on_mission(each)
            self._seeker.on_mission(each)
            self.loop.guard.seeking = each.seeking

    def _stand_by(self, observation: Observation, state: RobotState, *, is_lost: bool) -> None:
        if self.runner.pause():
            self.request(REST)
        self.runner.surroundings.update(state, idle=True)
        now_ns, may_move = self.world.now_ns, self.arming.may_move and is_lost
        if seek := self._seeker.step(now_ns, observation, self.runner.site, may_move=may_move):
            self.request(seek)

    def _on_site(self) -> None:
        site = self.site.site
        self.loop.guard.on_site(site)
        self.runner.on_site(site)
        if localizer := self.pose_core.localizer:
            localizer.set_docks(list(site.docks.values()))

    def _rule_out(self, request: BehaviorRequest) -> Outcome | None:
        site, footprint = self.site, Footprint(self.settings.robot)
        return rule_out(request, self.grid, site.site, site.robot, footprint, map_grows=False)


def _new_run(settings: Settings, home: Home, map_yaml: Path, initial_pose: MapPose | None) -> Run:
    return Run(
        id=Run.new_id(),
        home=home,
        settings=settings,
        nodes=(),
        source="sim",
        source_path=None,
        map_path=map_yaml,
        initial_pose=initial_pose,
        has_odometry=True,
        speed=1,
        seed=0,
        shm_name="",
        launcher_pid=os.getpid(),
    )


def _give_map(run: Run, grid: Grid, site: Site) -> None:
    """As the launcher does: the run gets its own copy of each."""
    given_map.store(run, grid)
    run.map_folder.mkdir(parents=True, exist_ok=True)
    write_model(run.site_path, site, durable=False)
