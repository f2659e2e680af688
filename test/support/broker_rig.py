"""The broker's core, with a robot that is wherever a test says."""

from math import nan

from qualia_core.battery import BatteryReading
from qualia_core.geometry.pose import NS_PER_S, Pose2
from qualia_core.missions import MissionProgress, MissionRequest
from qualia_core.settings import Settings
from qualia_core.state.flags import ArmState
from qualia_core.state.site import Dock, MapPose
from qualia_runners.missions.broker import Broker
from qualia_runners.missions.monitors import PoseMonitor
from qualia_runners.missions.site_editor import SiteEditor
from qualia_runners.missions.store import MissionStore
from support.task_rig import Devices

DOCKED, AWAY = Pose2(10), Pose2(3)
EPOCH_NS = 1_800_000_000 * NS_PER_S  # 2027-01-15T08:00:00Z
PATROL = {"kind": "patrol", "waypoints": [[1, 1], [2, 2]], "laps": 9}


class BrokerRig:
    def __init__(self, folder, docks=None, **sections):
        self._folder, self._settings = folder, Settings(**sections)
        self.site = SiteEditor(folder / "site.json")
        self.site.set_default_home(Pose2())
        for name, pose in ({"hall": DOCKED} if docks is None else docks).items():
            self.site.set_dock(name, Dock(pose=MapPose(**pose._asdict())))
        self.store = MissionStore(folder / "missions.sqlite", "run")
        self.pose, self.charge, self.contact = AWAY, 0.8, False
        self.arming, self.now_ns = ArmState(True, None, 0), 0
        self.restart()
        self.run(3)

    def restart(self):
        self.poses = PoseMonitor(on_saved_map=True, is_found=True)
        self.broker = Broker(
            self._settings,
            self.store,
            lambda *_: None,
            self.site,
            self.poses,
            self.arming,
            self.now_ns,
            home=self._folder,
            folder=self._folder,
            devices=Devices(),
        )
        self.queue = self.broker.queue

    def run(self, seconds=4, step_s=1.0, **changes):
        """Returns the kind and the status of each open mission, in turn."""
        vars(self).update(changes)
        status = {True: 1, False: 2, None: 0}[self.contact]
        for _ in range(round(seconds / step_s)):
            self.now_ns += round(step_s * NS_PER_S)
            if self.pose:
                self.poses.on_pose(self.pose)
            self.broker.charging.on_reading(BatteryReading(self.charge, nan, nan, status))
            self.broker.tick(
                step_s, self.arming, self.now_ns, at_rest=True, unix_ns=EPOCH_NS + self.now_ns
            )
        return [f"{entry.kind} {entry.status}" for entry in self.queue.missions]

    def submit(self, order=PATROL, **how):
        return self.broker.submit(MissionRequest(**order), **how).id

    def report(self, **fields):
        self.queue.on_report(self.queue.missions[0].id, MissionProgress(**fields))

    def halt(self):
        """A stop, and an arming after it."""
        self.arming = ArmState(True, None, self.now_ns)

    def arrive(self):
        self.report(outcome="completed")
        return self.run(pose=DOCKED, contact=True)

    def close(self):
        self.broker.handover.interrupt()
        self.store.close()
