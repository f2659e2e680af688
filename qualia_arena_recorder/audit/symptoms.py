"""The hidden states: each is a symptom of one stage, and shows in one signal."""

from dataclasses import dataclass

import numpy as np

from qualia_arena_recorder.audit.claims import Stage
from qualia_core.geometry.pose import Floats

SENSORS, LOCALIZATION, PLANNING, CONTROL, BASE, COMPUTE, OPERATOR, WORLD = Stage
DRIVING = {PLANNING, CONTROL, WORLD, OPERATOR}
LEADS_TO = {
    COMPUTE: set(Stage),
    SENSORS: {SENSORS, BASE, LOCALIZATION, *DRIVING},
    BASE: {BASE, LOCALIZATION, *DRIVING},
    LOCALIZATION: {LOCALIZATION, *DRIVING},
    PLANNING: DRIVING,
    WORLD: {WORLD, CONTROL, OPERATOR},
    CONTROL: {CONTROL, OPERATOR},
    OPERATOR: {OPERATOR},
}
"""The stages whose signals a stage's trouble may disturb."""


@dataclass(frozen=True)
class Symptom:
    name: str
    stage: Stage
    signal: str
    usual: float
    bad: float
    """The signal's value at which a step counts fully against the symptom, and fully for it."""
    needs_s: float
    """About how long it must be that bad, to be believed."""
    sources: tuple[str, ...]
    """The topics that are cited for it."""
    sentence: str
    """It may show the signal's worst `value`, and the `node`."""
    mimics: tuple[str, ...] = ()
    """Symptoms that it brings with it, beyond those of the stages that it leads to."""
    is_harmless: bool = False
    """The robot drives on, so it explains nothing else."""

    @property
    def creeps(self) -> bool:
        """Whether its signal can grow by degrees."""
        return self.signal in ("misfit", "pose_creep", "slip", "stall", "miscount", "beams_lost")

    @property
    def lingers(self) -> bool:
        """Whether it can outlast its signal: a wrong pose shows only near some walls."""
        return self.stage is LOCALIZATION and self.name != "lost"

    def score(self, values: Floats) -> Floats:
        """From -1 at `usual` to 1 at `bad`, and 0 where there is no value."""
        badness: Floats = ((values - self.usual) / (self.bad - self.usual)).clip(0, 1)
        return np.nan_to_num(2 * badness - 1)

    def explains(self, other: "Symptom") -> bool:
        if self.is_harmless:
            return False
        return other.is_harmless or other.name in self.mimics or other.stage in LEADS_TO[self.stage]


_GUARD, _WHEELS = ("drive_status",), ("odom", "pose", "cmd_vel")
_FOLLOWING = ("pose", "plan", "cmd_vel_request")
# fmt: off
SYMPTOMS = (
    Symptom("scan_silent", SENSORS, "scan_silence_s", 0.6, 1.4, 1, ("scan", *_GUARD),
            "The lidar sent no scan for {value:.1f} s", ("explore_silent",)),
    Symptom("odom_silent", SENSORS, "odom_silence_s", 0.6, 1.4, 1, ("odom", *_GUARD),
            "No odometry came for {value:.1f} s", ("explore_silent", "pose_behind")),
    Symptom("scan_late", SENSORS, "scan_late_s", 0.2, 0.5, 1.5, ("scan", *_GUARD),
            "The lidar's scans came up to {value:.1f} s late", ("explore_silent", "pose_behind")),
    Symptom("odom_late", SENSORS, "odom_late_s", 0.2, 0.5, 1.5, ("odom", *_GUARD),
            "Odometry came up to {value:.1f} s late", ("explore_silent", "pose_behind")),
    Symptom("scan_covered", SENSORS, "beams_lost", 0.25, 0.55, 1.5, ("scan", "pose", "map"),
            "The lidar missed up to {value:.0%} of the walls in its range"),
    Symptom("scan_frozen", SENSORS, "scan_repeat", 0, 1, 1, ("scan",),
            "The lidar repeated one scan while the wheels turned", ("explore_silent",)),
    Symptom("scan_speckled", SENSORS, "speckle", 0.1, 0.24, 1, ("scan",),
            "Up to {value:.0%} of the lidar's beams gave false ranges"),
    Symptom("scan_shaking", SENSORS, "shake_rad", 0.03, 0.06, 1.5, ("pose", "odom"),
            "The scans shook from side to side, as from a loose lidar"),
    Symptom("odom_false", SENSORS, "miscount", 0.15, 0.45, 1.5, _WHEELS,
            "Odometry was up to {value:.0%} off what the robot really did"),
    Symptom("odom_jump", SENSORS, "odom_jump_m", 0, 0.1, 1, ("odom", "pose"),
            "Odometry jumped, as when a base restarts"),
    Symptom("distrusted", SENSORS, "distrusted", 0.5, 1.5, 1, _GUARD,
            "The guard could not trust the sensors: {reason}", ("explore_silent",)),

    Symptom("lost", LOCALIZATION, "lost", 0, 1, 0.5, ("lost", "pose"),
            "The robot was lost", ("explore_silent",)),
    Symptom("pose_misfit", LOCALIZATION, "misfit", 0.08, 0.28, 1, ("scan", "pose", "map"),
            "The pose did not fit the map: up to {value:.0%} of the beams went through its walls",
            ("scan_covered", "slip")),
    Symptom("pose_jump", LOCALIZATION, "pose_jump_m", 0.2, 0.5, 1, ("pose", "odom"),
            "The pose jumped, with no such move of the wheels", ("slip",)),
    Symptom("pose_creep", LOCALIZATION, "pose_creep", 0.1, 0.3, 2.5, _WHEELS,
            "The pose moved in a way that the wheels did not"),

    Symptom("no_plan", PLANNING, "no_plan", 0, 1, 1, ("mission", "map", "plan"),
            "The robot had no plan, though the map and the scans show a way"),
    Symptom("plan_through_wall", PLANNING, "through_wall", 0, 1, 1, ("plan", "map"),
            "The plan went through a wall of the map"),
    Symptom("plan_short", PLANNING, "ends_short", 0, 1, 1.25, ("plan", "mission"),
            "The plan ended short of the goal"),
    Symptom("plan_detour", PLANNING, "detour", 0, 1, 1.25, ("plan", "map"),
            "The plan went far round floor that was open"),

    Symptom("no_progress", CONTROL, "free_progress", 0.4, 0.1, 2.5, _FOLLOWING,
            "The robot made little headway along a path that was clear"),
    Symptom("weaving", CONTROL, "weave", 3, 6, 2, ("odom", *_FOLLOWING),
            "The robot swung from side to side along its path"),
    Symptom("circling", CONTROL, "circling_rad", 5.8, 7, 2, ("odom", *_FOLLOWING),
            "The robot went round in a circle, where its path did not"),

    Symptom("stall", BASE, "stall", 0.15, 0.45, 1.25, _WHEELS,
            "The wheels did not follow the commands, by up to {value:.0%}"),
    Symptom("slip", BASE, "slip", 0.15, 0.45, 1.5, _WHEELS,
            "The wheels turned, but the robot did not move with them, by up to {value:.0%}"),
    Symptom("hazard", BASE, "hazard", 0, 1, 0.75, _GUARD,
            "A bumper or a cliff sensor was triggered"),
    Symptom("no_base", BASE, "no_base", 1, 3, 1, _GUARD, "No base listened to the commands"),

    Symptom("node_down", COMPUTE, "node_silence_s", 2, 4, 0.75, (), "The node {node} {fate}"),
    Symptom("pose_behind", COMPUTE, "pose_behind_s", 0.6, 1.6, 1.5, ("pose", "scan"),
            "The poses came up to {value:.1f} s after their scans"),
    Symptom("explore_silent", COMPUTE, "request_silence_s", 2, 5, 2, ("cmd_vel_request", "mission"),
            "The node explore asked for no motion for {value:.0f} s"),
    Symptom("guard_behind", COMPUTE, "overrun", 1, 2.5, 1.5, _GUARD,
            "The guard missed its rate, and halted the robot"),
    Symptom("belief_late", COMPUTE, "belief_late", 2, 5, 2, _GUARD,
            "Belief was late, so the guard slowed the robot"),
    Symptom("node_died", COMPUTE, "bystander_down", 0, 1, 0.75, (),
            "The node {node} {fate}", is_harmless=True),
    Symptom("unrecorded", COMPUTE, "unrecorded", 0, 1, 1, ("odom", "scan", "diagnostics/recorder"),
            "Nothing was recorded: the recorder was down, or the disk was full", is_harmless=True),

    Symptom("stopped", OPERATOR, "stopped", 0, 1, 0.75, ("mission", *_GUARD),
            "The robot was stopped or disarmed"),
    Symptom("taken_over", OPERATOR, "taken_over", 0, 1, 0.75, ("mission", *_GUARD),
            "Someone took over the driving"),
    Symptom("paused", OPERATOR, "paused", 0, 1, 0.75, ("mission",), "Someone paused the mission"),
    Symptom("cancelled", OPERATOR, "cancelled", 0, 1, 0.75, ("mission",),
            "Someone cancelled the mission"),
    Symptom("impossible", OPERATOR, "impossible", 0, 1, 0.75, ("mission", "map"),
            "The map has no way to the goal that was asked for"),

    Symptom("path_blocked", WORLD, "blocked_s", 2, 4, 2, ("scan", "pose", "plan"),
            "Something stood on the path for {value:.0f} s",
            ("plan_short", "plan_detour", "no_plan")),
    Symptom("way_shut", WORLD, "way_shut", 0, 1, 1, ("scan", "pose", "map"),
            "What the lidar saw shut every way to the goal", ("plan_short",)),
)
# fmt: on
