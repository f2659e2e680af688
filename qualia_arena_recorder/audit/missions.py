"""What the robot was asked to do at each step, and how each leg of a mission ended."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qualia_arena_recorder.audit.messages import MissionState
from qualia_arena_recorder.audit.recording import Recording
from qualia_arena_recorder.audit.timeline import STEP_S, Mask, steps
from qualia_arena_recorder.sealed import Record
from qualia_core.geometry.pose import Pose2
from qualia_core.missions import Ending, name_of
from qualia_core.state.site import MapPose, Site
from qualia_runners.safety.reasons import GuardReason

DOCKING_KINDS = ("dock", "undock")
ON_DOCK_M, STAGING_M, AT_DOCK_M, UNDOCKING_S = 0.3, 0.6, 1.5, 30.0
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


class Event(NamedTuple):
    """Trouble that belongs to one mission. Its signal is 1 in the span."""

    signal: str
    mission_id: str
    span: slice


class Orders:
    """Each mask is by step."""

    def __init__(self, recording: Recording, count: int) -> None:
        self.legs = _legs(recording)
        self.is_running, self.is_driving = np.zeros(count, bool), np.zeros(count, bool)
        self.is_wanted = np.zeros(count, bool)
        """A mission runs, or waits only for the robot to be ready."""
        self.is_ending = np.zeros(count, bool)
        """The stack is shutting down."""
        history, states = recording.missions, dict[str, MissionState]()
        for (span, state), at_s in zip(history.spans(), history.times_s, strict=True):
            was_open, states[state.id] = state.id in states, state
            states = {key: each for key, each in states.items() if each.is_open}
            statuses = {each.status for each in states.values()}
            self.is_running[span] = "running" in statuses
            self.is_wanted[span] = "running" in statuses or statuses == {"queued"}
            self.is_driving[span] = any(each.is_driving for each in states.values())
            if state.code == name_of(Ending.RUN_ENDED) and was_open:
                self.is_ending[steps(at_s - SHUTDOWN_S, math.inf)] = True
        if (leaving := guard_says(recording, count, GuardReason.SHUTTING_DOWN))[-1]:
            self.is_ending |= leaving
        self.is_docking = self._at_a_dock(recording, count)
        """It enters or leaves a dock, with no plan, and perhaps with its lidar off."""

    def _at_a_dock(self, recording: Recording, count: int) -> Mask:
        """Any mission that begins on a dock first undocks, until it has a plan."""
        is_docking, poses, plans = np.zeros(count, bool), recording.poses, recording.plans
        for leg in self.legs:
            site, span = recording.sites.at(leg.start_s) or Site(), np.arange(count)[leg.steps]
            if not (site.docks and poses):
                is_docking[span] |= leg.mission.kind in DOCKING_KINDS
                continue
            at = poses.values.take(poses.arrived_s.searchsorted(span * STEP_S) - 1, 0, mode="clip")
            docks = np.array([dock.base_pose[:2] for dock in site.docks.values()])
            away_m = np.linalg.norm(at[:, None, :2] - docks, axis=2).min(axis=1)
            if leg.mission.kind in DOCKING_KINDS:
                is_docking[span] |= away_m < AT_DOCK_M
            elif len(span) and away_m[0] < ON_DOCK_M:
                later = range(plans.index_at(leg.start_s) + 1, len(plans.values))
                planned_s = next(
                    (plans.times_s[i] for i in later if len(plans.values[i])), math.inf
                )
                is_docking[span] |= span * STEP_S < min(planned_s, leg.start_s + UNDOCKING_S)
        return is_docking


def _legs(recording: Recording) -> list[Leg]:
    legs, open_legs, history = list[Leg](), dict[str, Leg](), recording.missions
    for at_s, state, record in zip(history.times_s, history.values, history.records, strict=True):
        leg = open_legs.get(state.id)
        if leg and (state.leg != leg.mission.leg or not state.is_open):
            leg.end_s, leg.ending, leg.record = at_s, state, record
            del open_legs[state.id]
        goal = state.goal(recording.sites.at(at_s) or Site())
        if state.status == "failed" and not leg:  # before it ever ran
            legs.append(Leg(state, at_s, goal, at_s, state, record))
        elif state.status == "running" and state.id not in open_legs:
            legs.append(open_legs.setdefault(state.id, Leg(state, at_s, goal)))
    for leg in legs:
        if leg.mission.kind == "dock":
            leg.goal = _staging_pose(recording, leg)
    return legs


def _staging_pose(recording: Recording, leg: Leg) -> MapPose | None:
    """Where its first plan ends or, with none, in front of the only dock."""
    plans, site = recording.plans, recording.sites.at(leg.start_s) or Site()
    own = plans.values[plans.index_at(leg.start_s) + 1 : plans.index_at(leg.end_s) + 1]
    ends = [each[-1, :2] for each in own if len(each)]
    if len(docks := list(site.docks.values())) == 1:
        ends.append(np.array(docks[0].base_pose @ Pose2(STAGING_M * (2 * docks[0].backwards - 1))))
    return MapPose(x=ends[0][0], y=ends[0][1]) if ends else None


def guard_says(recording: Recording, count: int, *reasons: GuardReason) -> Mask:
    says = np.zeros(count, bool)
    for span, state in recording.guard.spans():
        if state.code in reasons:
            says[span] = True
    return says
