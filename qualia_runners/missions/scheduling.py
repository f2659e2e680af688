"""The order of the open missions, and the status that each should have under the conditions."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass

from qualia_core.geometry.pose import NS_PER_S, Pose2
from qualia_core.missions import MissionRequest, Source
from qualia_runners.missions.store import StoredMission

DOCK, UNDOCK = "dock", "undock"
ARMING_S = 60.0  # how long a new request waits for the robot to be armed
HOME_ATTEMPTS, RETRY_S = 3, 5.0  # of the trip home on a low battery
DOCK_DELAYS_S = (0.0, RETRY_S, RETRY_S, 30.0, 60.0, 120.0, 240.0, 480.0)  # the last is repeated
LOW_BATTERY = "the battery is low"
HALTED = "the robot was stopped or disarmed"
CHARGING = "waiting for the battery to charge"


@dataclass(frozen=True)
class Conditions:
    armed: bool = True
    """Armed, and not stopped."""
    lost: bool = False
    at_rest: bool = False
    """Odometry has shown the robot at rest since the mission began stopping."""
    relocalizing: bool = False
    """The robot has no pose for the moment, and is not yet counted as lost."""
    may_seek: bool = False
    """It is lost in a saved map that has no keep-out zones, and `pose` is searching."""
    last_halt_ns: int = 0
    """Changes at every stop or disarm. 0 if there has been none."""
    steady_ns: int = 0
    will_arm: bool = False
    """It arms itself once it is localized, and has not yet."""
    must_charge: bool = False
    """From when the robot leaves for its dock until it is charged."""
    docks: tuple[str, ...] = ()
    """The docks that trips to charge try in turn."""
    docks_by_command: bool = False
    is_parked_by_command: bool = False
    """It stands on a dock that only a command can take it off."""
    unix_ns: int = 0
    """For the records only. 0 if the date is not known."""
    pose: Pose2 | None = None

    def waits_for_charge(self, entry: StoredMission) -> bool:
        return self.must_charge and entry.kind != DOCK

    def waits_for_undocking(self, entry: StoredMission) -> bool:
        return self.is_parked_by_command and entry.kind not in (DOCK, UNDOCK)

    def is_commanded(self, entry: StoredMission) -> bool:
        """Whether the base does the rest of this mission by itself, with no need of a pose."""
        is_at_dock = entry.kind == DOCK and (entry.holding or self.is_parked_by_command)
        return self.docks_by_command and (is_at_dock or entry.kind == UNDOCK)

    def has_halted(self, entry: StoredMission) -> bool:
        """Whether a stop or a disarm has come since it was requested, though it may be over."""
        is_missed = self.last_halt_ns not in (0, entry.last_halt_ns)
        return is_missed or (entry.status == "running" and not self.armed)


def queued(
    order: MissionRequest,
    title: str,
    run_id: str,
    now: Conditions,
    prefix: str = "",
    source: Source | None = "robot",
) -> StoredMission:
    """A new mission."""
    return StoredMission(
        id=f"{prefix or order.kind}-{secrets.token_hex(5)}",
        kind=order.kind,
        title=title,
        status="queued",
        order=order,
        run_id=run_id,
        source=source,
        ordered_ns=now.steady_ns,
        last_halt_ns=now.last_halt_ns,
    )


def in_turn(entries: Iterable[StoredMission]) -> list[StoredMission]:
    """The open ones. They are given oldest first."""
    return sorted(
        (e for e in entries if e.is_open), key=lambda e: (not e.stopping, not e.goes_first)
    )


def active(entries: Iterable[StoredMission]) -> list[StoredMission]:
    return [entry for entry in entries if entry.is_open and not entry.stopping]


def scheduled(
    entries: list[StoredMission], before: list[StoredMission], now: Conditions, waited_s: float
) -> list[StoredMission]:
    """The missions that are not stopping. The first has been queued and armed for `waited_s`."""
    if not (waiting := active(entries)):
        return []
    due = _paused_if_due(waiting[0], active(before), now)
    if waiting[0] is entries[0] and due.status != "paused":
        due = _started(due, now, waited_s)
    others = [_behind(due, entry, now) for entry in waiting[1:]]
    # The mission that a trip has interrupted is stopped with it, and needs a resume of its own.
    interrupted = [(i, e) for i, e in enumerate(others) if due.goes_first and not e.goes_first]
    for index, entry in interrupted[:1]:
        if entry.status == "queued" and now.has_halted(entry):
            others[index] = entry.paused(HALTED)
    if now.last_halt_ns:
        return [entry.changed(last_halt_ns=now.last_halt_ns) for entry in (due, *others)]
    return [due, *others]


def _paused_if_due(
    first: StoredMission, before: list[StoredMission], now: Conditions
) -> StoredMission:
    """The mission whose turn it is, paused unless the operator has just requested it."""
    if first.status == "paused":
        return first
    if now.has_halted(first):
        return first.paused(HALTED)
    is_overdue = now.steady_ns - first.ordered_ns > ARMING_S * NS_PER_S
    if is_overdue and not (now.armed or now.will_arm):
        return first.paused(f"the robot was not armed within {ARMING_S:g} s")
    if any(first.id == entry.id for entry in before[1:]) and before[0].status == "paused":
        return first.paused(f"{before[0].label} ended while it was paused")
    return first


def _started(head: StoredMission, now: Conditions, waited_s: float) -> StoredMission:
    """Running, or else queued with what it waits for."""
    is_new = head.status == "queued" and not head.elapsed_s
    if not now.armed:
        reason = "waiting for the robot to be armed"
    elif now.waits_for_charge(head):
        reason = CHARGING
    elif now.waits_for_undocking(head):
        reason = "waiting for the robot to undock"
    elif (now.lost or now.relocalizing) and not now.is_commanded(head):
        reason = "waiting for the robot to find itself in the map"
        return head.changed(status="queued", reason=reason, seeking=now.may_seek)
    elif is_new and waited_s < DOCK_DELAYS_S[min(head.attempt, len(DOCK_DELAYS_S)) - 1]:
        reason = f"{LOW_BATTERY}: about to make attempt {head.attempt}"
    else:
        holding = head.holding or now.is_commanded(head)
        reason = head.reason if holding else ""
        return head.changed(status="running", reason=reason, holding=holding)
    return head.changed(status="queued", reason=reason, seeking=False)


def _behind(first: StoredMission, entry: StoredMission, now: Conditions) -> StoredMission:
    if entry.status == "paused":
        return entry
    if first.status == "paused":
        return entry.changed(
            status="queued", reason=f"waiting behind {first.label}, which is paused"
        )
    return entry.changed(status="queued", reason=CHARGING if now.waits_for_charge(entry) else "")
