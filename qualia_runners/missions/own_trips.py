"""The missions that the broker adds by itself: home, to the dock and off it, and their retries."""

from dataclasses import dataclass

from qualia_core.missions import Ending, MissionRequest
from qualia_runners.missions.behaviors.return_home import ReturnHomeRequest
from qualia_runners.missions.scheduling import (
    DOCK,
    DOCK_DELAYS_S,
    HOME_ATTEMPTS,
    LOW_BATTERY,
    UNDOCK,
    Conditions,
    queued,
)
from qualia_runners.missions.store import StoredMission

TRIP_HOME = ReturnHomeRequest()


@dataclass(frozen=True)
class OwnTrips:
    """A trip moves the robot only if the mission whose turn it is would, or if there is none."""

    run_id: str
    active: list[StoredMission]
    now: Conditions

    def home(self, attempt: int = 1) -> StoredMission:
        trip = queued(TRIP_HOME.as_stored(), TRIP_HOME.title, self.run_id, self.now)
        trip = trip.changed(attempt=attempt)
        is_paused = any(entry.status == "paused" for entry in self.active[:1])
        return trip.paused(LOW_BATTERY) if is_paused or not self.now.armed else trip

    def to_charge(self, attempt: int = 1) -> StoredMission:
        docks = self.now.docks
        which = {"dock": docks[(attempt - 1) % len(docks)]} if docks else {}
        order = MissionRequest.model_validate({"kind": DOCK} | which)
        return self._going_first(order, "Go and charge").changed(attempt=attempt)

    def undocking(self) -> StoredMission:
        return self._going_first(MissionRequest(kind=UNDOCK), "Undock")

    def after_failure(self, failed: StoredMission, *, battery_low: bool) -> list[StoredMission]:
        """The next attempt is queued immediately, so that an operator can see it and stop it."""
        if failed.goes_first:
            if not (failed.kind == DOCK and self.now.must_charge):
                return self.stranded_by(failed)
            stranded = self.stranded_by(failed) if failed.attempt >= len(DOCK_DELAYS_S) else []
            return [*stranded, self.to_charge(failed.attempt + 1)]
        is_last_way_home = failed.kind == TRIP_HOME.kind and len(self.active) == 1
        if battery_low and is_last_way_home and failed.attempt < HOME_ATTEMPTS:
            return [self.home(failed.attempt + 1)]
        return []

    def stranded_by(self, last: StoredMission) -> list[StoredMission]:
        """The missions that cannot go on, now that the trip which they waited for is given up."""
        others = [entry for entry in self.active if entry.id != last.id]
        if not last.goes_first or any(entry.goes_first for entry in others):
            return []
        if last.kind == UNDOCK:
            why, code = "the robot did not undock", Ending.NOT_UNDOCKED
        else:
            why, code = f"{LOW_BATTERY}, and the robot did not dock", Ending.LOW_BATTERY
        return [entry.ended("interrupted", why, code) for entry in others]

    def _going_first(self, order: MissionRequest, title: str) -> StoredMission:
        entry = queued(order, title, self.run_id, self.now).changed(goes_first=True)
        if not (first := next(iter(self.active), None)):
            return entry if self.now.armed else entry.paused(LOW_BATTERY)
        entry = entry.changed(ordered_ns=first.ordered_ns)
        return entry.paused(LOW_BATTERY) if first.status == "paused" else entry
