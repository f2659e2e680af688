"""The battery policy. With a dock the robot charges and goes on; without one it goes home."""

import math
from pathlib import Path

from qualia_core.battery import BatteryReading
from qualia_core.geometry.pose import Pose2
from qualia_core.missions import Ending
from qualia_core.settings.schema import Battery
from qualia_core.state.site import MapPose, Site
from qualia_core.storage.files import try_set_flag
from qualia_runners.missions.battery import BatteryMonitor, DrainMeter, WayBack
from qualia_runners.missions.queue import MissionQueue
from qualia_runners.missions.scheduling import DOCK, LOW_BATTERY
from qualia_runners.missions.site_editor import ON_DOCK_M
from qualia_runners.missions.store import StoredMission

AT_HOME_M, OFF_DOCK_M = 0.3, 0.6
STEP_M, JUMP_M = 0.2, 2.0  # the distance driven is summed in steps, so that jitter adds nothing
MAX_NEED = 0.6  # of what a charge gives, so that some is always left for work
NO_CONTACT_S, REDOCKINGS = 30.0, 2
PLATEAU_S, RISE, FALL = 1800.0, 0.01, 0.04  # a charger that stops early is waited for this long
FUTILE_CHARGES, PROGRESS = 2, 0.01
RELATIVE_KINDS = ("turn_in_place", "drive_on_heading")  # they mean nothing from another place


class _Stay:
    """One stay on the charger."""

    def __init__(self) -> None:
        self.level_s = self.no_contact_s = 0.0
        """How long the charge has not risen, and how long the battery has denied contact."""
        self._highest = -math.inf

    def update(self, reserve: float | None, contact: bool | None, elapsed_s: float) -> None:
        self.level_s += elapsed_s
        if reserve is not None and reserve > self._highest + RISE:
            self._highest, self.level_s = reserve, 0.0
        is_draining = reserve is not None and reserve < self._highest - FALL
        is_denied = contact is False or (contact is None and is_draining)
        self.no_contact_s = self.no_contact_s + elapsed_s if is_denied else 0.0


class ChargingPolicy:
    """Flags in `folder` keep its state through a restart of the node."""

    def __init__(self, settings: Battery, folder: Path, drain: DrainMeter) -> None:
        self._settings, self._drain = settings, drain
        self._low_flag, self._charge_flag = folder / "battery_low", folder / "must_charge"
        self._monitor = BatteryMonitor(settings, is_low=self._low_flag.exists())
        self.must_charge = self._charge_flag.exists()
        self.way_back: WayBack | None = None
        self.docks: tuple[str, ...] = ()
        """The nearest two."""
        self.contact: bool | None = None
        """Whether the battery is on a charger, if it says."""
        self._has_acted, self._is_full = self._monitor.is_low, False
        self._home: MapPose | None = None
        self._robot: Pose2 | None = None
        self._driven_from: Pose2 | None = None
        self._stay: _Stay | None = None
        self._from_dock_m, self._redockings = math.inf, 0
        self._interrupted: StoredMission | None = None
        self._futile_charges, self._has_charged, self._trip = 0, False, ""
        self.is_silent = False
        """The battery has stopped reporting. With a dock, that counts as low."""

    @property
    def is_low(self) -> bool:
        return self._monitor.is_low or (self.is_silent and bool(self.docks))

    @property
    def is_away(self) -> bool:
        """Whether its pose shows that the robot is on no dock."""
        return self._robot is not None and self._from_dock_m > OFF_DOCK_M

    def on_reading(self, reading: BatteryReading) -> None:
        need = 0.0
        if self.way_back and self.docks and not self._stay:
            need = min(self._drain.need(self.way_back), MAX_NEED * self._span)
        self._monitor.update(reading, need)
        self.contact, self._is_full, self.is_silent = reading.charging, reading.is_full, False

    def on_silence(self) -> None:
        """A driver that measured the charge has stopped."""
        self.contact, self.is_silent = None, self._monitor.reserve is not None

    def update(self, site: Site, robot: Pose2 | None, *, may_dock: bool) -> None:
        """Decide whether missions must wait. Call it before the queue's tick, and `act` after."""
        distances_m = {name: distance_m(dock.pose, robot) for name, dock in site.docks.items()}
        by_path = self.way_back.dock if self.way_back else None
        in_order = sorted(distances_m, key=lambda name: (name != by_path, distances_m[name]))
        had_docks, self.docks = bool(self.docks), tuple(in_order[:2]) if may_dock else ()
        if had_docks and not self.docks:
            self._has_acted = False  # so that it goes home instead
        self._from_dock_m = min(distances_m.values(), default=math.inf)
        self._home, self._robot = site.home, robot
        is_due = self.is_low or (self.must_charge and not self._is_charged)
        self._has_charged |= self.must_charge and not is_due
        self._set_must_charge(bool(self.docks) and is_due)

    def cut_short(self) -> None:
        """An operator wants the robot now. A low battery still goes on charging."""
        self._set_must_charge(self.must_charge and self.is_low)

    def act(self, queue: MissionQueue, elapsed_s: float, *, is_parked: bool) -> None:
        """`is_parked` says that a command has docked the robot, whatever its pose."""
        is_at_dock = is_parked or self._from_dock_m < ON_DOCK_M
        self._measure_drain(queue, None if is_at_dock else self._robot, elapsed_s)
        queue.battery_low = self.is_low and not self.docks
        has_acted = self.is_low
        if self.must_charge:
            queue.interrupt(_cannot_wait, LOW_BATTERY, Ending.LOW_BATTERY)
            has_acted &= self._charge(queue, elapsed_s, is_parked=is_parked)
        elif queue.battery_low and not self._has_acted:
            is_home = distance_m(self._home, self._robot) < AT_HOME_M
            if queue.missions or not (is_home or self.contact):
                queue.send_home()
        if has_acted != self._has_acted:
            self._has_acted = has_acted
            try_set_flag(self._low_flag, raised=has_acted)

    def _set_must_charge(self, must_charge: bool) -> None:
        if must_charge != self.must_charge:
            self.must_charge, self._stay, self._redockings = must_charge, None, 0
            try_set_flag(self._charge_flag, raised=must_charge)

    def _charge(self, queue: MissionQueue, elapsed_s: float, *, is_parked: bool) -> bool:
        """Get the robot to its dock, and keep it there. Returns whether that is in hand."""
        first, trip = next(iter(queue.active), None), self._trip
        if first and first.kind == DOCK:  # an operator's is not tried again if it fails
            self._stay, self._trip = None, first.id
            return first.goes_first or self._has_acted
        has_docked, self._trip = trip and queue.find(trip).status == "completed", ""
        if self._stay and self.is_away and not self.contact:
            self._stay = None
            self.cut_short()
            if first:
                queue.control(first.id, "take_over")
            return False
        if self._stay or has_docked or is_parked or self.contact:  # or it was plugged in by hand
            self._stay = stay = self._stay or _Stay()
            stay.update(self._monitor.reserve, self.contact, elapsed_s)
            is_due = stay.no_contact_s > NO_CONTACT_S and not self._is_charged
            if is_due and self._redockings < REDOCKINGS:
                self._redockings += 1
                queue.send_to_charge()
        elif self._monitor.reserve is None:  # the node has just restarted
            return self._has_acted
        elif (self.is_low and not self._has_acted) or (first and first.status != "paused"):
            self._set_out(queue, first)
        return True

    @property
    def _span(self) -> float:
        """The reserve that a charge gives."""
        settings = self._settings
        return max(settings.resume_charge - (0 if settings.low_voltage else settings.low_charge), 0)

    @property
    def _is_charged(self) -> bool:
        """A charger may stop early, and a battery may then say that it is not charging."""
        monitor, stay = self._monitor, self._stay or _Stay()
        has_stopped = stay.no_contact_s > NO_CONTACT_S and (monitor.reserve or 0) > self._span / 2
        is_enough = (monitor.charge or 0) >= self._settings.resume_charge
        is_over = is_enough or self._is_full or has_stopped or stay.level_s > PLATEAU_S
        return is_over and not self.is_low

    def _set_out(self, queue: MissionQueue, first: StoredMission | None) -> None:
        before, self._interrupted = self._interrupted, first
        is_futile = first and before and first.id == before.id and _is_no_further(first, before)
        self._futile_charges = self._futile_charges + self._has_charged if is_futile else 0
        self._has_charged = False
        queue.send_to_charge()
        if first and self._futile_charges >= FUTILE_CHARGES:
            reason = "it gets no further on a full battery"
            queue.interrupt(lambda entry: entry.id == first.id, reason, Ending.OUT_OF_RANGE)

    def _measure_drain(self, queue: MissionQueue, robot: Pose2 | None, elapsed_s: float) -> None:
        if not (robot and any(entry.is_driving for entry in queue.missions[:1])):
            self._driven_from = None
            self._drain.update(None, 0.0, elapsed_s)
            return
        moved_m = robot.distance_m(self._driven_from) if self._driven_from else math.inf
        if moved_m > STEP_M:
            self._driven_from = robot
        step_m = moved_m if STEP_M < moved_m < JUMP_M else 0.0
        self._drain.update(self._monitor.reserve, step_m, elapsed_s)


def distance_m(place: MapPose | None, robot: Pose2 | None) -> float:
    return place.errors(robot)[0] if place and robot else math.inf


def _cannot_wait(entry: StoredMission) -> bool:
    return entry.kind != DOCK and (entry.has_client or entry.kind in RELATIVE_KINDS)


def _is_no_further(now: StoredMission, before: StoredMission) -> bool:
    """A kind that does not know its progress leaves it at 0."""
    return now.leg == before.leg and 0 < now.progress < before.progress + PROGRESS
