"""Waypoint tasks on a real queue and store, with a camera and services that a test controls."""

from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.geometry.pose import NS_PER_S, Pose2
from qualia_core.missions import MissionProgress, MissionRequest
from qualia_core.settings import Settings
from qualia_runners.missions.tasks.devices import Answer, Frame, Moment
from qualia_runners.missions.tasks.work import WaypointWork
from support.queue_rig import ARMED, Rig

EPOCH_NS = 1_800_000_000 * NS_PER_S
TICK_NS = NS_PER_S // 10


def grey_frame(stamp_ns, shade=100):
    return Frame(stamp_ns, "camera", bytes([shade]) * 64, "mono8", 8, 8, 8)


class Devices:
    """`frames(now_ns)` gives the camera's newest frame, and `answers` each service's answer."""

    def __init__(self, frames=grey_frame):
        self.now_ns, self.frames = EPOCH_NS, frames
        self.answers = {"lamp": Answer(True, "lit")}
        self.calls, self.saved, self.in_use = [], {}, []
        self.is_recording, self.matched_ns = True, 0

    def camera(self, topic):
        return _Handle(self, topic)

    def call(self, service):
        return _Handle(self, service)

    def check_service(self, service):
        if service == "arm":
            raise RefusedError(ErrorCode.INVALID, "a task cannot call arm")

    def save(self, picture):
        if self.is_recording:
            self.saved[picture.sha256] = picture

    def is_saved(self, picture):
        return picture.sha256 in self.saved


class _Handle:
    def __init__(self, devices, name):
        self._devices, self._name = devices, name
        devices.in_use.append(name)

    def take(self):
        return self._devices.frames(self._devices.now_ns)

    def problem(self):
        self._devices.check_service(self._name)
        return "" if self._name in self._devices.answers else f"nothing on {self._name}"

    def is_matching(self):
        return self._devices.now_ns < self._devices.matched_ns

    def send(self):
        self._devices.calls.append(self._name)

    def answer(self):
        return self._devices.answers[self._name]

    def close(self):
        self._devices.in_use.remove(self._name)


class TaskRig(Rig):
    def __init__(self, folder):
        self.devices, self.at_rest, self.conditions = Devices(), True, ARMED
        super().__init__(folder)

    def start(self, run_id, conditions=ARMED):
        super().start(run_id, conditions)
        self.work = WaypointWork(self.queue, self.store.results, self.devices, Settings())

    def patrol(self, *tasks, **fields):
        """A patrol that has just arrived at its first waypoint, which has the tasks."""
        waypoints = [{"place": "desk", "tasks": list(tasks)}, "home"]
        self.id = self.submit(MissionRequest(kind="patrol", waypoints=waypoints, **fields))
        self.arrive()

    def arrive(self):
        self.report(leg=self.mission.leg, holding=True)

    def report(self, **fields):
        report = self.work.on_report(self.id, MissionProgress(**fields), self.devices.now_ns)
        self.queue.on_report(self.id, report)

    def run(self, seconds):
        for _ in range(round(seconds * 10)):
            now_ns = self.devices.now_ns = self.devices.now_ns + TICK_NS
            with self.queue.writer.even_on_a_full_disk():
                self.queue.tick(0.1, self.conditions)
            self.work.tick(Moment(0.1, now_ns, now_ns, Pose2(1, 2, 0.5), self.at_rest))

    @property
    def mission(self):
        return self.queue.find(self.id)

    @property
    def results(self):
        return self.store.results.page(self.id, 1000)

    def outcomes(self):
        """The code, or else the status, of each task of the newest result."""
        return [task.code or task.status for task in self.results[-1].tasks]
