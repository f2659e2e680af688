"""What the robot was asked to do at each step, and how each leg of a mission ended."""

import math
from dataclasses import dataclass

import numpy as np

from qualia_arena_recorder.audit.messages import MissionState
from qualia_arena_recorder.audit.recording import Recording
from qualia_arena_recorder.audit.timeline import Mask, steps
from qualia_arena_recorder.sealed import Record
from qualia_core.missions import Ending, name_of
from qualia_core.state.site import MapPose, Site
from qualia_runners.safety.reasons import GuardReason

DOCKING_KINDS = ("dock", "undock")
SHUTDOWN_S = 3.0  # the nodes leave this long before the broker says so


@dataclass
class Leg:
    """A mission's drive to one waypoint, or all of a mission that has none."""

    mission: MissionState
    start_s: float
    goal: MapPose | None
    end_s: float = math.inf
    ending: MissionState | None = None
    """The state that ended it, which for a skipped waypoint is still open."""
    record: Record | None = None

    @property
    def steps(self) -> slice:
        return steps(self.start_s, self.end_s)

    @property
    def has_vias(self) -> bool:
        """One plan runs through all of its mission's waypoints."""
        return self.mission.kind == "goto_through"

    @property
    def has_failed(self) -> bool:
        """Its goal was given up, as against reached, or no longer wanted."""
        if not (ending := self.ending):
            return False
        return ending.status == "failed" or ending.skipped > self.mission.skipped


class Orders:
    """Each mask is by step."""

    def __init__(self, recording: Recording, count: int) -> None:
        self.legs: list[Leg] = []
        self.is_running, self.is_driving = np.zeros(count, bool), np.zeros(count, bool)
        self.is_docking, self.is_ending = np.zeros(count, bool), np.zeros(count, bool)
        """Whether the stack is shutting down."""
        history, open_legs = recording.missions, dict[str, Leg]()
        states: dict[str, MissionState] = {}
        for (span, state), at_s, record in zip(
            history.spans(), history.times_s, history.records, strict=True
        ):
            leg = open_legs.get(state.id)
            if leg and (state.leg != leg.mission.leg or not state.is_open):
                leg.end_s, leg.ending, leg.record = at_s, state, record
                del open_legs[state.id]
            is_refused = state.status == "failed" and not leg  # before it ever ran
            if state.id not in open_legs and (state.status == "running" or is_refused):
                site = recording.sites.at(at_s) or Site()
                goal = state.waypoint.resolve(site) if state.waypoint else None
                self.legs.append(leg := Leg(state, at_s, goal))
                if is_refused:
                    leg.end_s, leg.ending, leg.record = at_s, state, record
                else:
                    open_legs[state.id] = leg
            states = {
                key: each for key, each in (states | {state.id: state}).items() if each.is_open
            }
            running = [each for each in states.values() if each.status == "running"]
            self.is_running[span] = bool(running)
            self.is_driving[span] = any(each.is_driving for each in running)
            self.is_docking[span] = any(each.kind in DOCKING_KINDS for each in running)
            if state.code == name_of(Ending.RUN_ENDED) and leg:
                self.is_ending[steps(at_s - SHUTDOWN_S, math.inf)] = True
        if (leaving := guard_says(recording, count, GuardReason.SHUTTING_DOWN))[-1]:
            self.is_ending |= leaving


def guard_says(recording: Recording, count: int, *reasons: GuardReason) -> Mask:
    says = np.zeros(count, bool)
    for span, state in recording.guard.spans():
        if state.code in reasons:
            says[span] = True
    return says
