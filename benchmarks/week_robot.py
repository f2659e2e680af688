"""The stack's cores from one boot to the next power cut, wired as the nodes wire them."""

import os

from qualia_core.geometry.pose import NS_PER_S, REST, Pose2
from qualia_core.mapfiles import load_map
from qualia_core.missions import MissionRequest
from qualia_core.sensors.readings import Odometry
from qualia_core.state import given_map
from qualia_core.state.flags import ArmState
from qualia_core.state.run import Run
from qualia_core.state.site import SITE_FILE
from qualia_runners.docking.learning import ScansAtRest, learn_dock
from qualia_runners.localization.active_search import Seeker
from qualia_runners.localization.pose_core import PoseCore
from qualia_runners.missions.broker import Broker
from qualia_runners.missions.monitors import PoseMonitor, RestMonitor
from qualia_runners.missions.runner import MissionRunner
from qualia_runners.missions.site_editor import SiteEditor
from qualia_runners.missions.store import MissionStore
from qualia_runners.missions.tasks.devices import Answer, Moment
from qualia_sim.camera import render
from qualia_sim.closed_loop import ClosedLoop
from qualia_sim.world import TICK_NS

TICK_S = TICK_NS / NS_PER_S


class Devices:
    """The simulator's camera, a service that answers, and a recorder that takes every picture."""

    def __init__(self, world):
        self._world, self.pictures, self.calls = world, set(), 0

    def camera(self, _):
        return self

    call = camera

    def take(self):
        return render(self._world.scene, self._world.truth, self._world.now_ns)

    def send(self):
        self.calls += 1

    def answer(self):
        return Answer(True, "")

    def save(self, picture):
        self.pictures.add(picture.sha256)

    def is_saved(self, picture):
        return picture.sha256 in self.pictures

    def problem(self, *_):
        return ""

    close = check_service = is_matching = problem


class Robot:
    """It sees only readings, and what earlier boots have left in the home."""

    def __init__(self, world, settings, home, map_yaml, devices, initial_pose=None):
        self.world, self.settings, self.errors = world, settings, []
        self.on_end = lambda _: None
        world.base.odom_from_base = Pose2()
        run = Run(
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
        given_map.store(run, load_map(map_yaml))
        self.site = SiteEditor(map_yaml.with_name(SITE_FILE))
        self.loop, self._pose = ClosedLoop(world, settings), PoseCore(run, [*self.docks])
        self.runner = MissionRunner(
            settings, self.errors.append, folder=run.folder / "missions", background=False
        )
        self.runner.on_map(given_map.load(run))
        self._seeker = Seeker(settings)
        self.poses, self._rest = PoseMonitor(on_saved_map=True, is_found=False), RestMonitor()
        self._arming, self.loop.guard.armed = ArmState(False, None, 0), False
        self.store = MissionStore(home.missions, run.id, owner=True)
        self.broker = Broker(
            settings,
            self.store,
            lambda *_: None,
            self.site,
            self.poses,
            self._arming,
            world.now_ns,
            home=home.path,
            folder=run.folder,
            devices=devices,
        )
        self.queue = self.broker.queue
        self.queue.on_change = self._on_mission
        self._on_site()
        self._gathering = None

    @property
    def docks(self):
        return self.site.site.docks.values()

    @property
    def is_parked(self):
        """Whether only the battery and the clock can change anything."""
        is_busy = any(entry.status == "running" for entry in self.queue.missions)
        return bool(self.poses.pose) and self._rest.at_rest and not is_busy

    def submit(self, order):
        return self.broker.submit(MissionRequest(**order)).id

    def add_dock(self, name):
        self._gathering = ScansAtRest()
        while not self._gathering.is_complete:
            self.tick()
        scans, self._gathering = self._gathering.take(), None
        self.site.set_dock(name, learn_dock(scans, self.poses.pose, self.settings))
        self._pose.localizer.set_docks([*self.docks])
        self._on_site()

    def tick(self):
        world = self.world
        for observation in self.loop.tick():
            self._on_scan(observation)
        base = world.base
        self._rest.update(Odometry(0, "", "", base.odom_from_base, base.wheels), world.now_ns)
        self._tick_broker(TICK_S, world.battery_reading)

    def skip(self, duration_s):
        """While it is parked, only the battery and the broker run."""
        self.world.battery.advance(duration_s, 0, has_contact=self.world.has_contact)
        self.poses.expect_poses()
        self._tick_broker(duration_s, self.world.battery.read())

    def cut_power(self):
        """Nothing gets to save its state."""
        self.store.close()
        self.world.base.cut_power()

    def _on_site(self):
        self.loop.guard.on_site(self.site.site)
        self.runner.on_site(self.site.site)

    def _on_mission(self, entry):
        if not entry.is_open:
            self.on_end(entry)
        for each in (entry, *self.queue.missions[:1]):
            self.runner.on_mission(each)
            self._seeker.on_mission(each)
            self.loop.guard.seeking = each.seeking

    def _tick_broker(self, elapsed_s, reading):
        now_ns, at_rest = self.world.now_ns, self._rest.at_rest
        if reading:
            self.runner.battery = reading
            self.broker.charging.on_reading(reading)
        self.broker.tick(elapsed_s, self._arming, now_ns, at_rest=at_rest)
        self.broker.work.tick(Moment(elapsed_s, now_ns, now_ns, self.poses.pose, at_rest))

    def _on_scan(self, observation):
        now_ns, runner = self.world.now_ns, self.runner
        estimate = self._pose.track(observation)
        state = self.loop.on_estimate(observation, estimate)
        self.poses.on_flag(lost=bool(estimate.lost))
        if self._gathering:
            self._gathering.add(observation)
        if not estimate.lost:
            self.poses.on_pose(estimate.map_from_base)
            self._arming, self.loop.guard.armed = ArmState(True, None, 0), True  # `waking.arm`
            runner.on_battery(runner.battery, state.map_from_base)
            self.broker.charging.way_back = runner.way_back
        if estimate.lost or not runner.is_ready:
            if runner.pause():
                self.loop.guard.request(REST, now_ns)
            runner.surroundings.update(state, idle=True)
            may_move = self._arming.armed and estimate.lost
            if seek := self._seeker.step(now_ns, observation, runner.site, may_move=may_move):
                self.loop.guard.request(seek, now_ns)
            return
        self.loop.guard.request(runner.step(now_ns, state), now_ns)
        report = self.broker.work.on_report(runner.started_id, runner.report, now_ns)
        self.queue.on_report(runner.started_id, report)
