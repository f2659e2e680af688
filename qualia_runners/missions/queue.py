"""The mission queue. The oldest open mission has the robot; the others wait their turn.

A paused robot moves again only on a resume or a new request. Neither arming nor the
end of a paused mission starts anything.
"""

import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from qualia_braid.events import Event
from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.missions import GOAL_PREFIX, Code, Ended, Ending, MissionProgress, Outcome, name_of
from qualia_core.state.run import EXPLORE_FRONTIER
from qualia_core.state.site import Site
from qualia_runners.missions.behaviors.base import BehaviorRequest
from qualia_runners.missions.behaviors.explore import ExploreRequest
from qualia_runners.missions.behaviors.goto import GotoRequest
from qualia_runners.missions.behaviors.return_home import ReturnHomeRequest
from qualia_runners.missions.store import MissionStore, StoredMission

MAX_OPEN = 100
LOCALIZING_S = 60.0  # how long a mission waits for the robot to be localized
ARMING_S = 60.0  # how long a new request waits for the robot to be armed
HOME_ATTEMPTS, RETRY_S = 3, 5.0  # of the trip home on a low battery
TRIP_HOME = ReturnHomeRequest()
LOW_BATTERY = "the battery is low"
HALTED = "the robot was stopped or disarmed"


@dataclass(frozen=True)
class Conditions:
    armed: bool = True
    """Armed, and not stopped."""
    lost: bool = False
    at_rest: bool = False
    """Odometry has shown the robot at rest since the mission began stopping."""
    relocalizing: bool = False
    """The robot has no pose for the moment, and is not yet counted as lost."""
    last_halt_ns: int = 0
    """Changes at every stop or disarm. 0 if there has been none."""
    steady_ns: int = 0


class MissionQueue:
    """Each change is stored in one transaction and reported after, so a crash loses nothing."""

    def __init__(
        self, store: MissionStore, report: Callable[[Event, str], None], conditions: Conditions
    ) -> None:
        self._store, self._report = store, report
        self.on_change: Callable[[StoredMission], None] = lambda _: None
        self.rule_out: Callable[[BehaviorRequest], Outcome | None] = lambda _: None
        """Why the map makes a request impossible, if it does."""
        self._conditions = conditions
        self._waited_s = 0.0
        self._last_running = ""
        self.missions = store.open_ones()
        self.battery_low = False
        stale = [entry for entry in self.missions if entry.run_id != store.run_id]
        self._commit(
            *(
                _ended(entry, "interrupted", "its run ended first", Ending.RUN_ENDED)
                for entry in stale
            )
        )

    def submit(
        self,
        request: BehaviorRequest,
        site: Site,
        key: str | None = None,
        *,
        interactive: bool = False,
        has_client: bool = False,
        first_leg: int = 0,
    ) -> StoredMission:
        """Queue an operator's mission.

        An `interactive` one comes from a click, on the page or in RViz. A repeat of it adds
        nothing, and as a goto it replaces the one that was clicked before. So does one
        that `has_client`: the goal of a ROS action.
        """
        if key and (first := self._store.with_key(key)):
            return first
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
        active, order = _active(self.missions), request.as_stored()
        is_paused = bool(active) and active[0].status == "paused"
        repeats = [e for e in active if e.order == order and e.status != "paused"]
        if interactive and repeats and not is_paused:
            return repeats[0]

        is_goal = has_client or (interactive and isinstance(request, GotoRequest))
        new = self._entry(request, GOAL_PREFIX if is_goal else request.kind, key=key)
        new = _with(new, is_goal=is_goal, has_client=has_client, leg=first_leg)
        # A client that updates its goal on the way must not bring the robot to rest each time.
        takes_over = has_client and bool(request.route) and len(active) == 1 and not is_paused
        displaced = []
        for entry in active:
            if is_goal and entry.is_goal:
                end = _ended if takes_over else self._stopped
                displaced.append(end(entry, "cancelled", f"replaced by {new.id}", Ending.REPLACED))
            elif is_paused or entry.id == EXPLORE_FRONTIER:
                reason = f"pre-empted by {new.id}"
                displaced.append(self._stopped(entry, "interrupted", reason, Ending.DISPLACED))
        if len(self.missions) - len(displaced) >= MAX_OPEN:
            raise RefusedError(ErrorCode.CONFLICT, f"the queue is full, at {MAX_OPEN} missions")
        if displaced and (failed := self.rule_out(request)):
            self._commit(_ended(new, "failed", failed.reason, failed.code))
        else:
            self._commit(*displaced, new)
        return self._store.find(new.id)

    def open_frontier(self, *, paused: bool) -> None:
        """Open the run's own exploration, once. An earlier request pre-empts it."""
        with suppress(RefusedError):
            self._store.find(EXPLORE_FRONTIER)
            return
        entry = _with(self._entry(ExploreRequest()), id=EXPLORE_FRONTIER)
        if earlier := self._store.recent(1):
            entry = _ended(entry, "interrupted", f"pre-empted by {earlier[0].id}", Ending.DISPLACED)
        elif self.battery_low:
            entry = _ended(entry, "interrupted", LOW_BATTERY, Ending.LOW_BATTERY)
        elif paused or not self._conditions.armed or self._conditions.last_halt_ns:
            entry = _paused(entry, "waiting for the operator")
        self._commit(entry)

    def send_home(self) -> None:
        """Interrupt everything, for a low battery. If the robot is paused, so is the trip."""
        active = _active(self.missions)
        if {entry.kind for entry in active} == {TRIP_HOME.kind}:
            return
        dropped = (
            self._stopped(entry, "interrupted", LOW_BATTERY, Ending.LOW_BATTERY) for entry in active
        )
        self._commit(*dropped, self._trip_home(attempt=1))

    def control(self, mission_id: str, action: str, reason: str = "") -> StoredMission:
        """Show, pause, resume or cancel. Each is idempotent. `take_over` is the guard's pause."""
        entry = self._store.find(mission_id)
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
        entry = next(queued for queued in self.missions if queued.id == mission_id)
        if action == "cancel":
            reason = reason or "cancelled by the operator"
            self._commit(self._stopped(entry, "cancelled", reason, Ending.CANCELLED))
        elif action == "pause":
            paused = _paused(entry, reason or "paused by the operator")
            self._commit(_with(paused, paused_on_request=True))
        elif action == "take_over":
            self._commit(_paused(entry, "an operator took over"))
        elif entry.status == "paused":
            now_ns = self._conditions.steady_ns
            self._commit(_with(entry, status="queued", reason="", ordered_ns=now_ns))
        return self._store.find(mission_id)

    def find(self, mission_id: str) -> StoredMission:
        """An open mission's progress is newer here than in the store."""
        return next((e for e in self.missions if e.id == mission_id), None) or self._store.find(
            mission_id
        )

    def end_goals(self, reason: str, code: Code) -> None:
        """Interrupt the missions for which a ROS action's client waits."""
        for entry in reversed(_active(self.missions)):
            if entry.has_client:
                self._commit(self._stopped(entry, "interrupted", reason, code))

    def ahead_of_goals(self) -> StoredMission | None:
        """The mission behind which a new goal would have to wait."""
        active = _active(self.missions)
        if active and active[0].status == "paused":
            return None
        return next((e for e in active if not e.is_goal and e.id != EXPLORE_FRONTIER), None)

    def on_report(
        self, mission_id: str, report: MissionProgress, missed: dict[int, str] | None = None
    ) -> None:
        """Apply the executor's report. One that is late or repeated changes nothing."""
        if not self.missions or (entry := self.missions[0]).id != mission_id or entry.stopping:
            return
        if report.leg >= entry.leg:
            was_holding = entry.holding and report.leg == entry.leg
            entry = _with(entry, **report.model_dump(exclude={"outcome", "reason", "code"}))
            entry = _with(entry, holding=was_holding or report.holding)
            entry = _with(entry, missed=entry.missed | (missed or {}))
            retries = self._retries(entry) if report.outcome == "failed" else []
            if report.outcome:
                entry = _ended(entry, report.outcome, report.reason, report.code)
            self._commit(entry, *retries)

    @property
    def holding(self) -> StoredMission | None:
        """The mission for which the broker has work to do now."""
        return next((entry for entry in self.missions[:1] if entry.holding), None)

    def release(self, mission_id: str) -> None:
        """The work that a mission holds for is done, and it goes on to its next leg."""
        if (entry := self.holding) and entry.id == mission_id:
            self._commit(_with(entry, holding=False, leg=entry.leg + 1))

    def finish(self, mission_id: str, outcome: Outcome) -> None:
        """The work that a mission holds for ends it."""
        if (entry := self.holding) and entry.id == mission_id:
            retries = self._retries(entry) if outcome.status == "failed" else []
            self._commit(_ended(entry, outcome.status, outcome.reason, outcome.code), *retries)

    def tick(self, elapsed_s: float, conditions: Conditions) -> None:
        """Advance the robot's time, and apply timeouts and the conditions."""
        self._conditions = conditions
        if self.missions:
            self._advance(self.missions[0], elapsed_s)
            self._end_halted_goals()

    def _advance(self, entry: StoredMission, elapsed_s: float) -> None:
        conditions = self._conditions
        is_waiting = entry.status == "queued" and conditions.armed
        self._waited_s = self._waited_s + elapsed_s if is_waiting else 0.0
        is_under_way = entry.status == "running" or (is_waiting and entry.id == self._last_running)
        if entry.ends_as:
            if conditions.at_rest:
                entry = _ended(entry, entry.ends_as, entry.reason, entry.end_code)
            self._commit(entry)
        elif self._is_halted(entry):
            self._commit(entry)  # which pauses it
        elif self._waited_s > LOCALIZING_S and (conditions.lost or conditions.relocalizing):
            self._abort(
                entry, "failed", "the robot cannot find itself in the map", Ending.NOT_LOCALIZED
            )
        elif is_under_way and conditions.lost:
            self._abort(entry, "interrupted", "the robot is lost", Ending.LOST)
        elif entry.status == "running":
            entry = _with(entry, elapsed_s=entry.elapsed_s + elapsed_s)
            if (timeout_s := entry.order.timeout_s) and entry.elapsed_s > timeout_s:
                self._abort(entry, "failed", f"timed out after {timeout_s:g} s", Ending.TIMEOUT)
            else:
                self._commit(entry)
        else:
            self._commit(entry)

    def _end_halted_goals(self) -> None:
        """A client would wait for ever for a resume. Only a pause that was requested may last."""
        active = _active(self.missions)
        is_held = bool(active) and active[0].status == "paused" and not active[0].paused_on_request
        if is_held or not self._conditions.armed:
            self.end_goals(active[0].reason if is_held else HALTED, Ending.HALTED)

    def end_run(self) -> None:
        self._commit(
            *(
                _ended(entry, "interrupted", "the stack was stopped", Ending.RUN_ENDED)
                for entry in self.missions
            )
        )

    def _entry(
        self, request: BehaviorRequest, prefix: str = "", key: str | None = None
    ) -> StoredMission:
        return StoredMission(
            id=f"{prefix or request.kind}-{secrets.token_hex(5)}",
            kind=request.kind,
            title=request.title,
            status="queued",
            order=request.as_stored(),
            run_id=self._store.run_id,
            key=key,
            ordered_ns=self._conditions.steady_ns,
            last_halt_ns=self._conditions.last_halt_ns,
        )

    def _trip_home(self, attempt: int) -> StoredMission:
        trip = _with(self._entry(TRIP_HOME), attempt=attempt)
        is_paused = any(entry.status == "paused" for entry in _active(self.missions)[:1])
        return _paused(trip, LOW_BATTERY) if is_paused or not self._conditions.armed else trip

    def _retries(self, failed: StoredMission) -> list[StoredMission]:
        """The next trip home is queued immediately, so that an operator can see it and stop it."""
        is_last_way_home = failed.kind == TRIP_HOME.kind and len(_active(self.missions)) == 1
        if self.battery_low and is_last_way_home and failed.attempt < HOME_ATTEMPTS:
            return [self._trip_home(failed.attempt + 1)]
        return []

    def _abort(self, entry: StoredMission, status: Ended, reason: str, code: Code) -> None:
        self._commit(self._stopped(entry, status, reason, code), *self._retries(entry))

    def _stopped(
        self, entry: StoredMission, status: Ended, reason: str, code: Code
    ) -> StoredMission:
        """A mission that may have set the robot moving ends only once the robot is at rest."""
        if entry.id != self.missions[0].id or (entry.status == "queued" and not entry.elapsed_s):
            return _ended(entry, status, reason, code)
        return _with(entry, stopping=True, ends_as=status, reason=reason, end_code=name_of(code))

    def _is_halted(self, entry: StoredMission) -> bool:
        """Whether a stop or a disarm has come since it was requested, though it may be over."""
        now = self._conditions
        is_missed = now.last_halt_ns not in (0, entry.last_halt_ns)
        return is_missed or (entry.status == "running" and not now.armed)

    def _paused_if_due(self, first: StoredMission) -> StoredMission:
        """The mission whose turn it is, paused unless the operator has just requested it."""
        now, before = self._conditions, _active(self.missions)
        if first.status == "paused":
            return first
        if self._is_halted(first):
            return _paused(first, HALTED)
        if not now.armed and now.steady_ns - first.ordered_ns > ARMING_S * NS_PER_S:
            return _paused(first, f"the robot was not armed within {ARMING_S:g} s")
        if any(first.id == entry.id for entry in before[1:]) and before[0].status == "paused":
            return _paused(first, f"{before[0].id} ended while it was paused")
        return first

    def _started(self, head: StoredMission) -> StoredMission:
        """Running, or else queued with what it waits for."""
        now = self._conditions
        if not now.armed:
            reason = "waiting for the robot to be armed"
        elif now.lost or now.relocalizing:
            reason = "waiting for the robot to find itself in the map"
        elif (
            head.attempt > 1
            and not head.elapsed_s
            and head.status == "queued"
            and self._waited_s < RETRY_S
        ):
            reason = f"{LOW_BATTERY}: about to make attempt {head.attempt} of {HOME_ATTEMPTS}"
        else:
            return _with(head, status="running", reason="")
        return _with(head, status="queued", reason=reason)

    def _scheduled(self, entries: list[StoredMission]) -> list[StoredMission]:
        """The open missions that are not stopping, each with the status that it should now have."""
        if not (active := _active(entries)):
            return []
        first, *others = active
        due = self._paused_if_due(first)
        is_head = first is next(entry for entry in entries if entry.is_open)
        if is_head and due.status != "paused":
            due = self._started(due)
        behind = f"waiting behind {due.id}, which is paused" if due.status == "paused" else ""
        others = [_with(e, reason=behind) if e.status == "queued" else e for e in others]
        if last_halt_ns := self._conditions.last_halt_ns:
            return [_with(entry, last_halt_ns=last_halt_ns) for entry in (due, *others)]
        return [due, *others]

    def _commit(self, *changed: StoredMission) -> None:
        before = {entry.id: entry for entry in self.missions}
        after = before | {entry.id: entry for entry in changed}
        head = next((entry for entry in after.values() if entry.is_open), None)
        if head and head.id != next(iter(before), None):
            self._waited_s = 0.0
        after |= {entry.id: entry for entry in self._scheduled(list(after.values()))}
        for entry in after.values():
            if entry.holding and (entry.status != "running" or entry.stopping):
                after[entry.id] = _with(entry, holding=False)
        # To limit flash wear, progress is written only about once a second.
        updates = [e for e in after.values() if _essentials(e) != _essentials(before.get(e.id))]
        if updates:
            self._store.write(updates)
        self.missions = [entry for entry in after.values() if entry.is_open]
        for head in self.missions[:1]:
            if head.status != "queued":
                self._last_running = head.id if head.status == "running" else ""
        if updates or not changed:
            self._store.report(self._report)
        for entry in updates:
            self.on_change(entry)


def _active(entries: Iterable[StoredMission]) -> list[StoredMission]:
    return [entry for entry in entries if entry.is_open and not entry.stopping]


def _essentials(entry: StoredMission | None) -> object:
    """The fields whose change is stored immediately."""
    if entry is None:
        return None
    whole_s = int(entry.elapsed_s)
    step = entry.leg, entry.holding
    return entry.status, entry.reason, entry.ends_as, step, entry.last_halt_ns, whole_s


def _with(entry: StoredMission, **changes: object) -> StoredMission:
    return entry.model_copy(update=changes)


def _paused(entry: StoredMission, reason: str) -> StoredMission:
    return _with(entry, status="paused", reason=reason, paused_on_request=False)


def _ended(entry: StoredMission, status: Ended, reason: str, code: Code) -> StoredMission:
    entry = _with(entry, status=status, reason=reason, stopping=False, ends_as=None, end_code="")
    if status == "completed":
        return _with(entry, progress=1.0)
    return _with(entry, code=name_of(code or Ending.UNSPECIFIED))
