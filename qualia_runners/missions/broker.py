"""The `mission_broker` node without ROS: the queue, under the pose, the battery and the dock."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from qualia_braid.events import Event
from qualia_core.missions import MissionRequest, Source
from qualia_core.settings import Settings
from qualia_core.state.flags import ArmState
from qualia_runners.missions.battery import DrainMeter
from qualia_runners.missions.behaviors.base import BehaviorRequest
from qualia_runners.missions.charging import OFF_DOCK_M, ChargingPolicy, distance_m
from qualia_runners.missions.handover import Handover
from qualia_runners.missions.kinds import MissionKinds
from qualia_runners.missions.monitors import PoseMonitor
from qualia_runners.missions.own_trips import TRIP_HOME
from qualia_runners.missions.queue import MissionQueue
from qualia_runners.missions.scheduling import DOCK, UNDOCK, Conditions
from qualia_runners.missions.site_editor import SiteEditor
from qualia_runners.missions.store import MissionStore, StoredMission
from qualia_runners.missions.tasks.devices import Devices
from qualia_runners.missions.tasks.work import WaypointWork


class Broker:
    """What must outlast a reboot is kept in `home`, and the rest in the run's `folder`."""

    def __init__(
        self,
        settings: Settings,
        store: MissionStore,
        report: Callable[[Event, str], None],
        site: SiteEditor,
        poses: PoseMonitor,
        arming: ArmState,
        steady_ns: int,
        *,
        home: Path,
        folder: Path,
        devices: Devices,
    ) -> None:
        self._settings, self._site, self._poses = settings, site, poses
        self.kinds = MissionKinds(settings)
        self.charging = ChargingPolicy(settings.battery, folder, DrainMeter(home / "drain.json"))
        self.handover = Handover(settings.docking, home / "docked")
        self.conditions = self._conditions(0.0, arming, steady_ns, 0, at_rest=False)
        self.queue = MissionQueue(store, report, self.conditions)
        self.queue.site = lambda: site.site
        self.work = WaypointWork(self.queue, store.results, devices, settings)
        """Tick it after `tick`, and pass each report through it."""

    def submit(
        self,
        order: MissionRequest,
        key: str | None = None,
        *,
        interactive: bool = False,
        source: Source | None = None,
    ) -> StoredMission:
        request = self.kinds.validate(order)
        self.work.check(request)
        if request.kind == TRIP_HOME.kind and (dock := self._dock_at_home()):
            fields = {"kind": DOCK, "dock": dock, "timeout_s": request.timeout_s}
            request = self.kinds.validate(MissionRequest.model_validate(fields))
        entry = self.queue.submit(
            request, self._site.site, key, interactive=interactive, source=source
        )
        return self._taking_off_charge(entry) if interactive or entry.kind == UNDOCK else entry

    def submit_goal(self, request: BehaviorRequest, key: str, first_leg: int) -> StoredMission:
        """That of a ROS action."""
        site = self._site.site
        entry = self.queue.submit(
            request, site, key, has_client=True, first_leg=first_leg, source="nav2"
        )
        return self._taking_off_charge(entry)

    def control(self, mission_id: str, action: str, reason: str = "") -> StoredMission:
        """Resuming a mission that waits on the dock ends the charge early."""
        first = next(iter(self.queue.active), None)
        if action == "resume" and first and first.id == mission_id and self._is_charging_for(first):
            self._cut_charge_short()
        return self.queue.control(mission_id, action, reason)

    def tick(
        self, elapsed_s: float, arming: ArmState, steady_ns: int, *, at_rest: bool, unix_ns: int = 0
    ) -> None:
        """`unix_ns` dates the changes up to the next tick."""
        queue, charging, handover = self.queue, self.charging, self.handover
        if not any(entry.is_driving for entry in queue.missions[:1]):
            handover.follow(elapsed_s, contact=charging.contact, is_away=charging.is_away)
        self.conditions = now = self._conditions(
            elapsed_s, arming, steady_ns, unix_ns, at_rest=at_rest
        )
        with queue.writer.even_on_a_full_disk():
            queue.tick(elapsed_s, now)
            # A trip that began before the robot has armed itself would be paused for good.
            if not (now.will_arm or self.work.is_calling):
                charging.act(queue, elapsed_s, is_parked=now.is_parked_by_command)
            handover.act(queue, now, elapsed_s, contact=charging.contact)

    def _dock_at_home(self) -> str | None:
        """A map often begins on the dock, where no ordinary goal can take the robot."""
        site = self._site.site
        docks = site.docks.items() if site.home and self.kinds.can_dock else ()
        return next((n for n, d in docks if distance_m(site.home, d.base_pose) < OFF_DOCK_M), None)

    def _taking_off_charge(self, entry: StoredMission) -> StoredMission:
        """For someone who waits for the robot, if it has nothing else to do."""
        if self._is_charging_for(entry) and [each.id for each in self.queue.active] == [entry.id]:
            self._cut_charge_short()
        return self.queue.find(entry.id)

    def _is_charging_for(self, entry: StoredMission) -> bool:
        now = self.conditions
        return entry.status == "queued" and now.armed and now.waits_for_charge(entry)

    def _cut_charge_short(self) -> None:
        self.charging.cut_short()
        self.conditions = replace(self.conditions, must_charge=self.charging.must_charge)
        self.queue.tick(0, self.conditions)

    def _conditions(
        self, elapsed_s: float, arming: ArmState, steady_ns: int, unix_ns: int, *, at_rest: bool
    ) -> Conditions:
        poses, charging = self._poses, self.charging
        lost = poses.is_lost_after(elapsed_s)
        self._site.robot = poses.pose
        charging.update(self._site.site, poses.pose, may_dock=self.kinds.can_dock)
        by_command = bool(self._settings.docking.dock_command) and self.kinds.can_dock
        is_untouched = not (arming.armed or arming.stop or arming.last_halt_ns)
        return Conditions(
            will_arm=self._settings.waking.arm and poses.on_saved_map and is_untouched,
            armed=arming.may_move,
            lost=lost,
            at_rest=at_rest,
            relocalizing=poses.is_relocalizing,
            may_seek=poses.is_searching and not self._site.site.zones,
            last_halt_ns=arming.last_halt_ns,
            steady_ns=steady_ns,
            must_charge=charging.must_charge,
            docks=charging.docks,
            docks_by_command=by_command,
            is_parked_by_command=by_command and self.handover.is_parked,
            unix_ns=unix_ns,
            pose=poses.pose,
        )
