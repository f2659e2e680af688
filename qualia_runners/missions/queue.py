"""The mission queue. The oldest open mission has the robot, unless it must charge first.

A paused robot moves again only on a resume or a new request. Neither arming nor the
end of a paused mission starts anything.
"""

from collections.abc import Callable
from contextlib import suppress

from qualia_braid.events import Event
from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.missions import (
    GOAL_PREFIX,
    Code,
    Ended,
    Ending,
    MissionProgress,
    Outcome,
    Source,
    name_of,
)
from qualia_core.state.run import EXPLORE_FRONTIER
from qualia_core.state.site import Site
from qualia_runners.localization.active_search import SEEKING_S
from qualia_runners.missions.behaviors.base import BehaviorRequest
from qualia_runners.missions.behaviors.explore import ExploreRequest
from qualia_runners.missions.behaviors.goto import GotoRequest
from qualia_runners.missions.behaviors.return_home import ReturnHomeRequest
from qualia_runners.missions.own_trips import TRIP_HOME, OwnTrips
from qualia_runners.missions.scheduling import (
    DOCK,
    HALTED,
    LOW_BATTERY,
    Conditions,
    active,
    in_turn,
    queued,
    scheduled,
)
from qualia_runners.missions.stamps import abandoned, stamped
from qualia_runners.missions.store import MissionStore, StoredMission
from qualia_runners.missions.writer import MissionWriter

MAX_OPEN = 100
LOCALIZING_S = 60.0  # how long a mission waits for the robot to be localized
HOLDING_WRITE_S = 20.0  # how often the time is stored at a waypoint, where it may wait for a day


class MissionQueue:
    """Each change is stored in one transaction and reported after, so a crash loses nothing."""

    def __init__(
        self, store: MissionStore, report: Callable[[Event, str], None], conditions: Conditions
    ) -> None:
        self._store, self.writer = store, MissionWriter(store, report)
        self.on_change: Callable[[StoredMission], None] = lambda _: None
        self.rule_out: Callable[[BehaviorRequest], Outcome | None] = lambda _: None
        """Why the map makes a request impossible, if it does."""
        self.site: Callable[[], Site] = Site
        """Its places say where a mission ended."""
        self._conditions = conditions
        self._waited_s = 0.0
        self._last_running = ""
        self.missions = in_turn(store.open_ones())
        self.battery_low = False
        """Set it for a robot with no dock, which then accepts only the trip home."""
        self._commit(*abandoned(self.missions, store.run_id))

    @property
    def active(self) -> list[StoredMission]:
        """The open missions that are not stopping, in turn."""
        return active(self.missions)

    def submit(
        self,
        request: BehaviorRequest,
        site: Site,
        key: str | None = None,
        *,
        interactive: bool = False,
        has_client: bool = False,
        first_leg: int = 0,
        source: Source | None = None,
    ) -> StoredMission:
        """Queue an operator's mission.

        An `interactive` one comes from a click, on the page or in RViz. A repeat of it adds
        nothing, and as a goto it replaces the one that was clicked before. So does one
        that `has_client`: the goal of a ROS action.
        """
        if key and (first := self._store.with_key(key)):
            return first
        request.check_against(site)
        for waypoint in request.route:
            if (pose := waypoint.resolve(site)) is None:
                known = ", ".join(site.places) or "none"
                raise RefusedError(
                    ErrorCode.INVALID, f"there is no place {waypoint.place!r}; known: {known}"
                )
            if zone := site.zone_at(pose.x, pose.y):
                raise RefusedError(
                    ErrorCode.INVALID, f"{waypoint} is inside the keep-out zone {zone!r}"
                )
        if self.battery_low and not isinstance(request, ReturnHomeRequest):
            raise RefusedError(
                ErrorCode.CONFLICT, "the battery is low: only return_home is accepted"
            )
        waiting, order = self.active, request.as_stored()
        is_paused = bool(waiting) and waiting[0].status == "paused"
        repeats = [e for e in waiting if e.order == order and e.status != "paused"]
        if interactive and repeats and not is_paused:
            return repeats[0]

        is_goal = has_client or (interactive and isinstance(request, GotoRequest))
        new = self._entry(request, source, GOAL_PREFIX if is_goal else request.kind)
        new = new.changed(key=key, is_goal=is_goal, has_client=has_client, leg=first_leg)
        new = new.changed(goes_first=self._conditions.must_charge and request.kind == DOCK)
        # A client that updates its goal on the way must not bring the robot to rest each time.
        takes_over = has_client and bool(request.route) and len(waiting) == 1 and not is_paused
        displaced = []
        for entry in waiting:
            if is_goal and entry.is_goal:
                end = StoredMission.ended if takes_over else self._stopped
                displaced.append(
                    end(entry, "cancelled", f"replaced by {new.label}", Ending.REPLACED)
                )
            elif is_paused or entry.id == EXPLORE_FRONTIER:
                reason = f"pre-empted by {new.label}"
                displaced.append(self._stopped(entry, "interrupted", reason, Ending.DISPLACED))
        if len(self.missions) - len(displaced) >= MAX_OPEN:
            raise RefusedError(ErrorCode.CONFLICT, f"the queue is full, at {MAX_OPEN} missions")
        if displaced and (failed := self.rule_out(request)):
            self._commit(new.ended("failed", failed.reason, failed.code))
        else:
            self._commit(*displaced, new)
        return self._store.find(new.id)

    def open_frontier(self, *, paused: bool) -> None:
        """Open the run's own exploration, once. An earlier request pre-empts it."""
        with suppress(RefusedError):
            self._store.find(EXPLORE_FRONTIER)
            return
        entry = self._entry(ExploreRequest(), "robot").changed(id=EXPLORE_FRONTIER)
        if earlier := self._store.recent(1):
            entry = entry.ended(
                "interrupted", f"pre-empted by {earlier[0].label}", Ending.DISPLACED
            )
        elif self.battery_low:
            entry = entry.ended("interrupted", LOW_BATTERY, Ending.LOW_BATTERY)
        elif paused or not self._conditions.armed or self._conditions.last_halt_ns:
            entry = entry.paused("waiting for the operator")
        self._commit(entry)

    def send_home(self) -> None:
        """Interrupt everything, for a low battery. If the robot is paused, so is the trip."""
        waiting = self.active
        if {entry.kind for entry in waiting} == {TRIP_HOME.kind}:
            return
        dropped = (
            self._stopped(entry, "interrupted", LOW_BATTERY, Ending.LOW_BATTERY)
            for entry in waiting
        )
        self._commit(*dropped, self._trips.home())

    def send_to_charge(self) -> None:
        """Put a trip to the dock first. If the robot is paused, so is the trip."""
        self._commit(self._trips.to_charge())

    def undock_first(self) -> None:
        self._commit(self._trips.undocking())

    def interrupt(self, which: Callable[[StoredMission], bool], reason: str, code: Code) -> None:
        for entry in filter(which, reversed(self.active)):
            self._commit(self._stopped(entry, "interrupted", reason, code))

    def control(self, mission_id: str, action: str, reason: str = "") -> StoredMission:
        """Show, pause, resume or cancel. Each is idempotent. `take_over` is the guard's pause."""
        entry = self.writer.find(mission_id)
        if action not in ("show", "pause", "resume", "cancel", "take_over"):
            raise RefusedError(
                ErrorCode.INVALID, f"{action!r} is not show, pause, resume or cancel"
            )
        if action == "show" or (
            action == "cancel" and "cancelled" in (entry.status, entry.ends_as)
        ):
            return entry
        if not entry.is_open or entry.stopping:
            raise RefusedError(ErrorCode.CONFLICT, f"{entry.id} is {entry.ends_as or entry.status}")
        entry = self.find(mission_id)
        if action == "cancel":
            reason = reason or "cancelled by the operator"
            cancelled = self._stopped(entry, "cancelled", reason, Ending.CANCELLED)
            self._commit(cancelled, *self._trips.stranded_by(entry))
        elif action == "pause":
            paused = entry.paused(reason or "paused by the operator")
            self._commit(paused.changed(paused_on_request=True))
        elif action == "take_over":
            self._commit(entry.paused("an operator took over"))
        elif entry.status == "paused":
            # A mission cannot go on without the trip that it waits for.
            trips = [
                e for e in self.active if e.goes_first and e.status == "paused" and e is not entry
            ]
            again = {"status": "queued", "reason": "", "ordered_ns": self._conditions.steady_ns}
            self._commit(*(each.changed(**again) for each in (*trips, entry)))
        return self._store.find(mission_id)

    def find(self, mission_id: str) -> StoredMission:
        """An open mission's progress is newer here than in the store."""
        entry = next((e for e in self.missions if e.id == mission_id), None)
        return entry or self.writer.find(mission_id)

    def end_goals(self, reason: str, code: Code) -> None:
        """Interrupt the missions for which a ROS action's client waits."""
        self.interrupt(lambda entry: entry.has_client, reason, code)

    def ahead_of_goals(self) -> StoredMission | None:
        """The mission behind which a new goal would have to wait."""
        waiting = self.active
        if waiting and waiting[0].status == "paused":
            return None
        return next((e for e in waiting if not e.is_goal and e.id != EXPLORE_FRONTIER), None)

    def on_report(
        self, mission_id: str, report: MissionProgress, missed: dict[int, str] | None = None
    ) -> None:
        """Apply the executor's report. One that is late or repeated changes nothing."""
        if not self.missions or (entry := self.missions[0]).id != mission_id or entry.stopping:
            return
        if report.leg >= entry.leg:
            was_holding = entry.holding and report.leg == entry.leg
            fields = report.model_dump(exclude={"outcome", "reason", "code", "visits"})
            entry = entry.changed(**fields)
            entry = entry.changed(holding=was_holding or report.holding)
            entry = entry.changed(missed=entry.missed | (missed or {}))
            retries = self._retries(entry) if report.outcome == "failed" else []
            if report.outcome:
                entry = entry.ended(report.outcome, report.reason, report.code)
            with self.writer.even_on_a_full_disk():
                self._commit(entry, *retries)

    @property
    def holding(self) -> StoredMission | None:
        """The mission for which the broker has work to do now."""
        return next((entry for entry in self.missions[:1] if entry.holding), None)

    def describe(self, mission_id: str, reason: str) -> None:
        """Say what a holding mission is doing."""
        if (entry := self.holding) and entry.id == mission_id:
            self._commit(entry.changed(reason=reason))

    def release(self, mission_id: str) -> None:
        """The work that a mission holds for is done, and it goes on to its next leg."""
        if (entry := self.holding) and entry.id == mission_id:
            self._commit(entry.changed(holding=False, leg=entry.leg + 1))

    def finish(self, mission_id: str, outcome: Outcome) -> None:
        """The work that a mission holds for ends it."""
        if (entry := self.holding) and entry.id == mission_id:
            retries = self._retries(entry) if outcome.status == "failed" else []
            self._commit(entry.ended(outcome.status, outcome.reason, outcome.code), *retries)

    def tick(self, elapsed_s: float, conditions: Conditions) -> None:
        """Advance the robot's time, and apply timeouts and the conditions."""
        self._conditions = conditions
        if self.missions:
            self._advance(self.missions[0], elapsed_s)
            self._end_halted_goals()

    def _advance(self, entry: StoredMission, elapsed_s: float) -> None:
        conditions = self._conditions
        is_parked = conditions.waits_for_charge(entry) or conditions.waits_for_undocking(entry)
        is_waiting = entry.status == "queued" and conditions.armed and not is_parked
        needs_pose = not (is_parked or conditions.is_commanded(entry))
        if is_parked:
            self._last_running = ""
        self._waited_s = self._waited_s + elapsed_s if is_waiting else 0.0
        is_under_way = entry.status == "running" or (is_waiting and entry.id == self._last_running)
        is_unplaced = conditions.lost or conditions.relocalizing
        patience_s = SEEKING_S if entry.seeking else LOCALIZING_S
        if entry.ends_as:
            if conditions.at_rest:
                entry = entry.ended(entry.ends_as, entry.reason, entry.end_code)
            self._commit(entry)
        elif conditions.has_halted(entry):
            self._commit(entry)  # which pauses it
        elif needs_pose and self._waited_s > patience_s and is_unplaced:
            self._abort(
                entry, "failed", "the robot cannot find itself in the map", Ending.NOT_LOCALIZED
            )
        elif needs_pose and is_under_way and conditions.lost:
            self._abort(entry, "interrupted", "the robot is lost", Ending.LOST)
        elif entry.status == "running":
            entry = entry.changed(elapsed_s=entry.elapsed_s + elapsed_s)
            if (timeout_s := entry.order.timeout_s) and entry.elapsed_s > timeout_s:
                self._abort(entry, "failed", f"timed out after {timeout_s:g} s", Ending.TIMEOUT)
            else:
                self._commit(entry)
        else:
            self._commit(entry)

    def _end_halted_goals(self) -> None:
        """A client would wait for ever for a resume. Only a pause that was requested may last."""
        waiting = self.active
        is_held = (
            bool(waiting) and waiting[0].status == "paused" and not waiting[0].paused_on_request
        )
        if is_held or not self._conditions.armed:
            self.end_goals(waiting[0].reason if is_held else HALTED, Ending.HALTED)

    def end_run(self) -> None:
        self._commit(
            *(
                entry.ended("interrupted", "the stack was stopped", Ending.RUN_ENDED)
                for entry in self.missions
            )
        )

    @property
    def _trips(self) -> OwnTrips:
        return OwnTrips(self._store.run_id, self.active, self._conditions)

    def _entry(
        self, request: BehaviorRequest, source: Source | None, prefix: str = ""
    ) -> StoredMission:
        order = request.as_stored()
        return queued(order, request.title, self._store.run_id, self._conditions, prefix, source)

    def _retries(self, failed: StoredMission) -> list[StoredMission]:
        return self._trips.after_failure(failed, battery_low=self.battery_low)

    def _abort(self, entry: StoredMission, status: Ended, reason: str, code: Code) -> None:
        self._commit(self._stopped(entry, status, reason, code), *self._retries(entry))

    def _stopped(
        self, entry: StoredMission, status: Ended, reason: str, code: Code
    ) -> StoredMission:
        """A mission that may have set the robot moving ends only once the robot is at rest."""
        if entry.id != self.missions[0].id or (entry.status == "queued" and not entry.elapsed_s):
            return entry.ended(status, reason, code)
        return entry.changed(stopping=True, ends_as=status, reason=reason, end_code=name_of(code))

    def _commit(self, *changed: StoredMission) -> None:
        before = {entry.id: entry for entry in self.missions}
        after = before | {entry.id: entry for entry in changed}
        turns = in_turn(after.values())
        if turns and turns[0].id != next(iter(before), None):
            self._waited_s = 0.0
        after |= {
            e.id: e for e in scheduled(turns, self.missions, self._conditions, self._waited_s)
        }
        for entry in after.values():
            if entry.holding and (entry.status != "running" or entry.stopping):
                after[entry.id] = entry.changed(holding=False)
            is_next = entry.is_open and entry.id == turns[0].id and not entry.stopping
            if entry.seeking and not (is_next and entry.status == "queued"):
                after[entry.id] = after[entry.id].changed(seeking=False)
        # To limit flash wear, progress is written only about once a second.
        updates = [e for e in after.values() if _essentials(e) != _essentials(before.get(e.id))]
        if updates:
            now, site = self._conditions, self.site()
            updates = [
                stamped(e, now, site, is_new=e.id not in before)
                if e.run_id == self._store.run_id
                else e
                for e in updates
            ]
            after |= {entry.id: entry for entry in updates}
            self.writer.write(updates)
        self.missions = [after[entry.id] for entry in turns]
        for head in self.missions[:1]:
            if head.status != "queued":
                self._last_running = head.id if head.status == "running" else ""
        if updates or not changed:
            self.writer.report()
        for entry in updates:
            self.on_change(entry)


def _essentials(entry: StoredMission | None) -> object:
    """The fields whose change is stored immediately."""
    if entry is None:
        return None
    period = int(entry.elapsed_s / (HOLDING_WRITE_S if entry.holding else 1))
    step = entry.leg, entry.holding, entry.seeking
    return entry.status, entry.reason, entry.ends_as, step, entry.last_halt_ns, period
