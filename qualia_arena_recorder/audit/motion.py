"""Signals of how the robot moved, by three witnesses: the commands, the wheels and the pose.

Whichever disagrees with the other two is the one at fault.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from qualia_arena_recorder.audit.missions import guard_says
from qualia_arena_recorder.audit.recording import Recording
from qualia_arena_recorder.audit.timeline import STEP_S, Stream, near, per_step, runs_of, windows
from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import Floats, wrap
from qualia_core.settings.robot import Robot
from qualia_runners.safety.reasons import GuardReason

SPAN_S = 0.5  # over which a velocity is measured
RESPONSE_S = 0.75  # a healthy base may be this far behind its commands
MAX_GAP_S = 0.6
TURN_M = 0.25  # what a radian counts as
TURN_TOLERANCE = 0.25  # a skid-steered base always turns less than its wheels say
LEVER_M = 0.12  # a lidar this far from where tf has it swings sideways in a turn
TRACK = 0.8  # the distance between the wheels, as a share of the width
CAUGHT = 0.4  # of the wheels' speed: a body that makes less has met something
MIN_SPEED_MPS, DEAD_BAND_MPS = 0.07, 0.06
MISMATCHES = GuardReason.ODOM_COMMAND_MISMATCH, GuardReason.ODOM_SCAN_MISMATCH
HALTING_STEPS, DISAGREEING, WORSE_FIT = 8, 0.1, 0.08
SAME_CLOCK_S = 1.0
JUMP_M = 0.2  # from one pose to the next, beyond what slip could give
CIRCLE_M = 1.5


class Track:
    """Poses through time."""

    def __init__(self, times_s: Floats, poses: Floats) -> None:
        keep = times_s > np.maximum.accumulate(np.r_[-math.inf, times_s[:-1]])
        self.times_s, self.poses = times_s[keep], poses[keep, :3]
        self.poses[:, 2] = np.unwrap(self.poses[:, 2])

    def at(self, times_s: Floats) -> Floats:
        """(n, 3) poses; NaN in a gap."""
        if len(self.times_s) < 2:
            return np.full((len(times_s), 3), np.nan)
        poses = np.column_stack([np.interp(times_s, self.times_s, part) for part in self.poses.T])
        after = np.searchsorted(self.times_s, times_s).clip(1, len(self.times_s) - 1)
        before_s, after_s = self.times_s[after - 1], self.times_s[after]
        is_outside = (times_s < before_s - 1e-3) | (times_s > after_s + 1e-3)
        is_exact = np.minimum(np.abs(times_s - before_s), np.abs(times_s - after_s)) < 1e-3
        poses[(is_outside | (after_s - before_s > MAX_GAP_S)) & ~is_exact] = np.nan
        return poses

    def velocities(self, times_s: Floats) -> Floats:
        """(n, 3): forwards, leftwards and turning."""
        before, after = self.at(times_s - SPAN_S / 2), self.at(times_s + SPAN_S / 2)
        return between(before, after) / SPAN_S


class Tracks(NamedTuple):
    wheels: Track
    ground: Track
    scans_s: Floats
    """When each scan was taken."""

    @classmethod
    def of(cls, recording: Recording) -> "Tracks":
        odometry, poses, scans = recording.odometry, recording.poses, recording.scans
        wheels = Track(_taken_s(odometry, odometry, odometry, 0), odometry.values)
        scans_s, poses_s = (
            _taken_s(each, odometry, scans, recording.clock_offset_s) for each in (scans, poses)
        )
        scans_s += recording.settings.lidar.stamp_offset_s
        return cls(wheels, Track(poses_s, poses.values), scans_s)


def between(before: Floats, after: Floats) -> Floats:
    """Each motion, seen from its middle heading."""
    change = after - before
    shift = (change[:, 0] + 1j * change[:, 1]) * np.exp(-0.5j * (before[:, 2] + after[:, 2]))
    return np.column_stack((shift.real, shift.imag, change[:, 2]))


def motion_signals(recording: Recording, tracks: Tracks, misfit: Floats) -> dict[str, Floats]:
    count = len(misfit)
    times_s, robot = (np.arange(count) + 0.5) * STEP_S, recording.settings.robot
    wheels, ground = tracks.wheels.velocities(times_s), tracks.ground.velocities(times_s)
    low, high = _command_range(recording.commands, times_s)
    is_commanded = _speed(np.maximum(np.abs(low), np.abs(high))) > DEAD_BAND_MPS
    shifts_m, turns, shakes = _pose_steps(tracks, count)
    is_jump = np.hypot(shifts_m, TURN_M * turns) > np.nan_to_num(_speed(wheels)) * STEP_S + JUMP_M
    is_unconfirmed = near(is_jump | np.isnan(tracks.ground.at(times_s)[:, 0]), STEP_S, STEP_S)
    leaps_m = windows(_leaps_m(tracks.wheels, robot, count) * is_unconfirmed, 5, 0).max(axis=1)
    ground[near(is_jump, SPAN_S, SPAN_S / 2)] = np.nan

    asked_of_wheels = np.where(is_commanded, _error(wheels, wheels.clip(low, high)), np.nan)
    asked_of_ground = np.where(is_commanded, _error(ground, ground.clip(low, high)), np.nan)
    slip = _error(ground, wheels)
    slip[np.maximum(_speed(wheels), _speed(ground)) < MIN_SPEED_MPS] = np.nan
    wheels_obey = np.nan_to_num(asked_of_wheels) <= slip / 2
    ground_obeys = asked_of_ground < asked_of_wheels / 2
    half_track_m = TRACK * Footprint(robot).width_m / 2
    excess = _error(ground, _by_slipping(ground, wheels, half_track_m))
    is_caught = np.abs(ground[:, 0]) < CAUGHT * np.abs(wheels[:, 0])
    excess[is_caught & (np.abs(wheels[:, 0]) > MIN_SPEED_MPS)] = 0  # it pivots and slides
    is_straight = (np.abs(wheels[:, 0]) > 2 * MIN_SPEED_MPS) & (np.abs(wheels[:, 2]) < 0.5)
    # With no command as a third witness, a lidar does not mistake forwards for backwards.
    is_reversed = ~is_commanded & (ground[:, 0] * wheels[:, 0] < -(MIN_SPEED_MPS**2) / 2)
    disagreements = {
        "stall": asked_of_wheels * ~ground_obeys,
        "slip": slip * (wheels_obey & ~is_reversed & (excess < slip / 2)),
        "miscount": np.where(is_reversed, slip, np.minimum(asked_of_wheels, slip) * ground_obeys),
        "pose_creep": np.where(np.isnan(slip), np.nan, excess * (wheels_obey & ~is_reversed)),
    }
    _ask_the_map(disagreements["slip"], disagreements["pose_creep"], misfit)
    for halt in runs_of(guard_says(recording, count, *MISMATCHES)):
        _prolong(disagreements.values(), halt)
    with np.errstate(divide="ignore", invalid="ignore"):
        measures = {
            "speed_mps": wheels[:, 0],
            "turn_radps": wheels[:, 2],
            "wheel_ratio": np.where(is_straight, ground[:, 0] / wheels[:, 0], np.nan),
            "turn_error": np.where(is_straight, (ground - wheels)[:, 2] / wheels[:, 0], np.nan),
            "command_error": asked_of_wheels,
            "weave": _weave(wheels, robot.max_turn_radps),
            "circling_rad": _circling_rad(wheels, robot.max_turn_radps),
            "odom_jump_m": leaps_m,
            "pose_jump_m": windows(shifts_m + turns, 5, 0).max(axis=1) * ~near(leaps_m > 0, 1, 1),
            "shake_rad": shakes,
        }
    return measures | disagreements


def _ask_the_map(slip: Floats, creep: Floats, misfit: Floats) -> None:
    """What looks like slip is a pose that drifts, if the scans fit the map ever worse."""
    for run in runs_of(near(np.fmax(slip, creep) > DISAGREEING, 0, 1)):
        known = misfit[run][~np.isnan(misfit[run])]
        if len(known) > 4 and np.median(known[-4:]) - known[:4].min() > WORSE_FIT:
            creep[run], slip[run] = np.fmax(slip[run], creep[run]), 0


def _prolong(signals: Iterable[Floats], halt: slice) -> None:
    """The guard's halt hides the disagreement for which it halted, so each keeps its last level."""
    for values in signals:
        lead_up = np.nan_to_num(values[max(halt.start - HALTING_STEPS, 0) : halt.start + 1])
        held = slice(halt.start, min(halt.stop, halt.start + HALTING_STEPS))
        values[held] = np.fmax(values[held], np.quantile(lead_up, 0.75))


def _taken_s(stream: Stream, odometry: Stream, like: Stream, ahead_s: float) -> Floats:
    """On the audit's clock. Its stamps are `like` another stream's, and behind odometry's.

    If the two clocks are further apart than they are said to be, it goes by arrivals.
    """
    if not stream:
        return np.empty(0)
    own_s, shared_s = (_offsets_at(each or stream, stream.arrived_s) for each in (like, odometry))
    shared_s += ahead_s
    offsets_s = np.where(np.abs(own_s - shared_s) < SAME_CLOCK_S, shared_s, own_s)
    taken_s: Floats = stream.stamps_s + offsets_s
    return taken_s


def _offsets_at(stream: Stream, times_s: Floats) -> Floats:
    newest = np.searchsorted(stream.arrived_s, times_s, "right") - 1
    return stream.offsets_s().take(newest, mode="clip")


def _command_range(commands: Stream, times_s: Floats) -> tuple[Floats, Floats]:
    """The least and the most that the base may be doing, by the recent commands."""
    count, bounds = len(times_s), []
    for sign in (1, -1):
        least = [per_step(commands.arrived_s, sign * each, count) for each in commands.values.T]
        reach = round((RESPONSE_S + SPAN_S / 2) / STEP_S), 1
        linear, angular = (sign * windows(np.nan_to_num(e), *reach).min(axis=1) for e in least)
        bounds.append(np.column_stack((linear, np.zeros(count), angular)))
    return bounds[0], bounds[1]


def _by_slipping(ground: Floats, wheels: Floats, half_track_m: float) -> Floats:
    """The nearest motion that slip could give: a wheel moves its side no faster than it turns."""
    to_sides = np.array([(1, 1), (0, 0), (-half_track_m, half_track_m)])
    rims = wheels @ to_sides
    sides = (ground @ to_sides).clip(np.minimum(rims, 0), np.maximum(rims, 0))
    nearest: Floats = sides @ np.linalg.pinv(to_sides)
    return nearest


def _speed(velocities: Floats) -> Floats:
    speeds: Floats = np.linalg.norm(velocities * (1, 1, TURN_M), axis=1)
    return speeds


def _error(velocities: Floats, expected: Floats) -> Floats:
    """As a share of the larger of the two speeds."""
    errors = np.abs(velocities - expected)
    errors = (errors - np.abs(expected[:, 2:]) * (0, LEVER_M, TURN_TOLERANCE)).clip(0)
    scales = np.maximum(np.maximum(_speed(velocities), _speed(expected)), 2 * MIN_SPEED_MPS)
    shares: Floats = np.minimum(_speed(errors) / scales, 1)
    return shares


def _weave(wheels: Floats, top_radps: float) -> Floats:
    """How many hard turns, each against the last and soon after it, each step is part of."""
    turns = np.where(np.abs(wheels[:, 2]) > 0.4 * top_radps, np.sign(wheels[:, 2]), 0)
    swings = sorted((*runs_of(turns > 0), *runs_of(turns < 0)), key=lambda run: run.start)
    counts, chain = np.zeros(len(wheels)), list[slice]()
    for swing in swings:
        is_next = chain and turns[swing.start] != turns[chain[-1].start]
        is_soon = chain and (swing.stop - chain[-1].start) * STEP_S <= 3.5
        chain = [*chain[-20:], swing] if is_next and is_soon else [swing]
        counts[chain[0].start : swing.stop] = len(chain)
    return counts


def _circling_rad(wheels: Floats, top_radps: float) -> Floats:
    """How far each turn went, unless the robot got somewhere by it."""
    angles = np.zeros(len(wheels))
    for sign in (1, -1):
        for turn in runs_of(sign * wheels[:, 2] > 0.25 * top_radps):
            headings = np.cumsum(wheels[turn, 2]) * STEP_S
            if abs(wheels[turn, 0] @ np.exp(1j * headings)) * STEP_S < CIRCLE_M:
                angles[turn] = abs(headings[-1])
    return angles


def _leaps_m(wheels: Track, robot: Robot, count: int) -> Floats:
    """What odometry counted beyond twice the speed limits, as when a base reboots."""
    moves, elapsed_s = np.abs(np.diff(wheels.poses, axis=0)), np.diff(wheels.times_s)
    if len(elapsed_s):
        elapsed_s = windows(elapsed_s, 2, 2).max(axis=1)  # real stamps come in bunches
    possible_m = 2 * (robot.max_speed_mps + TURN_M * robot.max_turn_radps) * (elapsed_s + 0.1)
    beyond_m = (_speed(moves) - possible_m).clip(0)
    return np.nan_to_num(-per_step(wheels.times_s[1:], -beyond_m, count))


def _pose_steps(tracks: Tracks, count: int) -> tuple[Floats, Floats, Floats]:
    """From one pose to the next, against the wheels: the shift, the turn, and how that shakes."""
    ground = tracks.ground
    wheels, times_s = tracks.wheels.at(ground.times_s), ground.times_s[1:]
    errors = between(ground.poses[:-1], ground.poses[1:]) - between(wheels[:-1], wheels[1:])
    errors[np.diff(ground.times_s) > MAX_GAP_S] = np.nan
    sizes = np.hypot(errors[:, 0], errors[:, 1]), np.abs(wrap(errors[:, 2]))
    shifts_m, turns = (np.nan_to_num(-per_step(times_s, -each, count)) for each in sizes)
    # A real robot's wheels shake against the pose too, since their stamps jitter.
    shakes = np.minimum(_roughness(errors[:, 2]), _roughness(np.diff(ground.poses[:, 2])))
    return shifts_m, turns, -per_step(times_s, -shakes, count)


def _roughness(turns: Floats) -> Floats:
    """How far, as a rule, each lies from the mean of the two beside it."""
    if not len(turns):
        return turns
    bends = np.abs(windows(turns, 1, 1) @ (-0.5, 1, -0.5))
    typical: Floats = np.median(windows(np.nan_to_num(bends), 6, 6), axis=1)
    return typical
