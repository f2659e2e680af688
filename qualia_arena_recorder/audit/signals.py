"""Turns a stretch of evidence into signals: one number for each name and step."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from qualia_arena_recorder.audit import interventions, plans, timing
from qualia_arena_recorder.audit.citations import cite
from qualia_arena_recorder.audit.claims import Citation
from qualia_arena_recorder.audit.following import Following
from qualia_arena_recorder.audit.interventions import HALTS
from qualia_arena_recorder.audit.missions import Orders, guard_says
from qualia_arena_recorder.audit.motion import Tracks, motion_signals
from qualia_arena_recorder.audit.recording import Recording
from qualia_arena_recorder.audit.sight import Sight
from qualia_arena_recorder.audit.timeline import (
    BREAK_S,
    EVENT_S,
    STEP_S,
    Mask,
    near,
    per_step,
    runs_of,
    steps,
)
from qualia_arena_recorder.segment_index import Gap, Problem
from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import Floats, wrap
from qualia_core.missions import Ending, name_of
from qualia_ros import topics
from qualia_runners.safety.reasons import GuardReason

BEFORE_ORDER_S, STARTING_S = 5.0, 4.0
SOURCES = {
    topics.SCAN.name: ("scan", "beams", "speckle"),
    topics.ODOM.name: (
        "odom",
        "speed",
        "turn_radps",
        "command",
        "stall",
        "miscount",
        "weave",
        "circling",
    ),
}
"""What `Signals.cite` cites, by how a signal's name begins. For the rest it is the pose."""


class SignalReader:
    TOPICS = Recording().topics

    def __init__(self) -> None:
        self._recording = Recording()
        self.add = self._recording.add

    def add_gap(self, gap: Gap) -> None:
        """Nothing is inferred from the silence, unless the recorder was not recording."""
        if gap.problem is Problem.UNRECORDED:
            self._recording.clock.interrupt(is_explained=False)
        else:
            self._recording.interrupt()

    def finish(self) -> "Signals":
        return Signals(self._recording)


class Signals:
    """A value is NaN where the evidence does not tell."""

    def __init__(self, recording: Recording) -> None:
        self.recording, self.settings, self.run = recording, recording.settings, recording.run
        clock = recording.clock
        recorded = len(clock.times_ns)
        clock.pad(EVENT_S)
        self.times_ns, count = np.array(clock.times_ns), len(clock.times_ns)
        self.orders, tracks = Orders(recording, count), Tracks.of(recording)
        self.is_known = (np.arange(count) < recorded) & ~self.orders.is_ending
        """Not in a break of the evidence, nor in the stack's shutdown."""
        for start_s, _ in clock.breaks:
            self.is_known[steps(start_s, start_s + BREAK_S + STEP_S)] = False
        self.poses = tracks.ground.at((np.arange(count) + 0.5) * STEP_S)
        self.poses[:, 2] = wrap(self.poses[:, 2])
        self.troubles = list(timing.node_troubles(recording, self.orders, self.is_known))

        sight = Sight(recording, tracks, count)
        following = Following(recording, self.orders, sight, self.poses)
        self.blockers, self.has_plan = following.blockers, following.has_plan
        self.values = sight.signals()
        self.values |= motion_signals(recording, tracks, self.values["misfit"])
        self.values |= self._sensors() | self._localization() | self._guard()
        self.values |= self._driving(following)
        self.values |= self._compute()
        for values in self.values.values():
            values[~self.is_known] = np.nan
        self.values |= self._breaks()
        self._events = plans.Plans(recording, self.orders, sight, following, self.poses).events
        self._events += interventions.interventions(recording, count)
        self.values |= self.events_of("")

    def events_of(self, mission_id: str) -> dict[str, Floats]:
        """The signals that belong to one mission or, with no id, to any."""
        names = *plans.SIGNALS, *interventions.SIGNALS
        values = {name: np.zeros(len(self.times_ns)) for name in names}
        for event in self._events:
            if mission_id in ("", event.mission_id):
                values[event.signal][event.span] = 1
        return values

    @cached_property
    def map(self) -> Grid | None:
        maps = self.recording.maps.values
        return maps[-1].grid() if maps else None

    def cite(self, name: str, step: int) -> Citation:
        """The message from which a signal's value came."""
        topic = next((t for t, stems in SOURCES.items() if name.startswith(stems)), "pose")
        return next(self.citations((topic, *SOURCES), step))

    def citations(self, sources: tuple[str, ...], step: int) -> Iterator[Citation]:
        """For each topic or node that has any: its newest message by that step, or its first."""
        for source in sources:
            if (history := self.recording.history_of(source)).records:
                yield cite(history.records[max(history.index_at((step + 1) * STEP_S), 0)])

    def _says(self, *reasons: GuardReason) -> Mask:
        return guard_says(self.recording, len(self.times_ns), *reasons)

    @cached_property
    def _needs_sensors(self) -> Mask:
        """On a dock, some robots switch theirs off."""
        orders, is_moving = self.orders, np.abs(self.values["speed_mps"]) > 0.02
        return near(orders.is_wanted, BEFORE_ORDER_S, 0) & ~orders.is_docking | is_moving

    def _sensors(self) -> dict[str, Floats]:
        recording, count, values = self.recording, len(self.times_ns), {}
        for name, stream, stale, late in (
            ("scan", recording.scans, GuardReason.SCAN_STALE, GuardReason.SCAN_LATE),
            ("odom", recording.odometry, GuardReason.ODOM_STALE, GuardReason.ODOM_LATE),
        ):
            silent_s = timing.silence_s(stream, count, self.is_known)
            is_stale, delay_s = self._says(stale), timing.excess_s(stream, count)
            for run in runs_of(is_stale & np.isnan(silent_s)):  # none has come yet
                if self.orders.is_wanted[run].sum() * STEP_S > STARTING_S:
                    silent_s[run] = (run.stop - run.start) * STEP_S
            late_s = timing.confirmed(delay_s, self._says(late) | (is_stale & (delay_s > 0.4)))
            for signal, value in (f"{name}_silence_s", silent_s), (f"{name}_late_s", late_s):
                values[signal] = np.where(self._needs_sensors, value, np.nan)
            values[f"{name}_delay_s"] = delay_s
        for column, name in enumerate(("scan_dropouts", "scan_blind")):
            wear = recording.wear
            values[name] = per_step(wear.arrived_s, wear.values[:, column], count)
        return values

    def _localization(self) -> dict[str, Floats]:
        """The search at a run's start is no fault, unless a mission fails for it."""
        recording, count = self.recording, len(self.times_ns)
        lost, poses = np.zeros(count), recording.poses
        for span, is_lost in recording.lost.spans():
            lost[span] = is_lost
        codes = {state.code for state in recording.missions.values}
        if name_of(Ending.NOT_LOCALIZED) not in codes:
            lost[steps(0, poses.arrived_s[0] if poses else np.inf)] = np.nan
        sigma_m = per_step(poses.arrived_s, np.sqrt(poses.values[:, 3]), count)
        values = {"lost": lost, "pose_sigma_m": sigma_m}
        if not recording.has_fixed_map:  # there, it is a loop that closes
            values["pose_jump_m"] = np.full(count, np.nan)
        return values

    def _guard(self) -> dict[str, Floats]:
        reasons = GuardReason
        distrust = reasons.SENSOR_FAULT, reasons.SOURCE_FAULT, reasons.SCAN_INVALID
        says = {
            "distrusted": self._says(*distrust, reasons.HAZARD_SILENT) & self._needs_sensors,
            "hazard": near(self._says(reasons.HAZARD), 0, 1) & self.orders.is_running,
            "no_base": self._says(reasons.NO_BASE) & self.orders.is_running,
            "overrun": self._says(reasons.LOOP_OVERRUN) & self.orders.is_running,
            "belief_late": self._says(reasons.SLOWED_BELIEF_LATE),
        }
        if "belief" not in self.run.get("nodes", ()):  # then it always is
            says["belief_late"][:] = False
        return {name: _lengths_s(mask) for name, mask in says.items()}

    def _driving(self, following: Following) -> dict[str, Floats]:
        """The controller is judged only where the guard and the world left it free."""
        is_limited = self._says(*GuardReason)
        is_free = following.has_room & ~is_limited & np.isnan(following.blockers)
        for step in np.flatnonzero(is_free & (following.progress < 0.5)):
            site = self.recording.sites.at(step * STEP_S)
            zones = site.slow_zones.values() if site else ()
            is_free[step] = not any(zone.region.contains(*self.poses[step, :2]) for zone in zones)
        circling = np.where(following.is_travelling, self.values["circling_rad"], np.nan)
        for turn in runs_of(circling > 0):  # it may have begun as a turn towards the path
            circling[turn][: np.argmax(following.progress[turn] < 0.5)] = 0
        return {
            "progress": following.progress,
            "free_progress": np.where(is_free, following.progress, np.nan),
            "weave": np.where(near(following.has_room, 1, 1), self.values["weave"], np.nan),
            "circling_rad": circling,
            "blocked_s": following.blocked_s(),
        }

    def _compute(self) -> dict[str, Floats]:
        count, values = len(self.times_ns), self.values
        down, aside = np.zeros(count), np.zeros(count)
        for node, start_s, end_s, silent_s, has_died in self.troubles:
            signal = down if node in timing.DRIVING_NODES else aside
            if has_died or signal is down:
                span = steps(start_s, end_s)
                signal[span] = np.maximum(signal[span], 10 if has_died else silent_s)
        behind_s = timing.pose_delays_s(self.recording, count)
        worst_s = behind_s.copy()
        for run in runs_of(near(behind_s > 2 * timing.MIN_DELAY_S, 0, STEP_S)):
            worst_s[run] = np.nanmax(behind_s[run])
        has_input = ~np.isnan(self.poses[:, 0]) & ~(values["scan_delay_s"] > 0.4)
        is_expected = self.orders.is_driving & has_input & ~self._says(*HALTS)
        return {
            "node_silence_s": down,
            "bystander_down": aside,
            "pose_behind_s": np.where(self.orders.is_running, worst_s, np.nan),
            "request_silence_s": timing.request_silence_s(self.recording, is_expected),
        }

    def _breaks(self) -> dict[str, Floats]:
        unrecorded = np.zeros(len(self.times_ns))
        for start_s, is_explained in self.recording.clock.breaks:
            unrecorded[steps(start_s, start_s + BREAK_S)] = not is_explained
        return {"unrecorded": unrecorded * ~self.orders.is_ending}


def _lengths_s(mask: Mask) -> Floats:
    lengths_s = np.zeros(len(mask))
    for run in runs_of(mask):
        lengths_s[run] = (run.stop - run.start) * STEP_S
    return lengths_s
