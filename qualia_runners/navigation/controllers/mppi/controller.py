"""Model predictive path integral control, with path followers among its samples.

Plain MPPI (Williams et al., 2017) samples only round its last solution, so it seldom finds a
precise manoeuvre, or the other side of a person. As in Biased-MPPI (Trevisan and Alonso-Mora,
2024), simple controllers propose sequences too.
"""

import math
from collections.abc import Callable

import numpy as np

from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import Floats, Velocity, wrap
from qualia_core.settings import Settings
from qualia_core.settings.robot import Robot
from qualia_runners.navigation.controllers.mppi import critics
from qualia_runners.navigation.controllers.mppi.clearance import RANGE_M, ClearanceField, Outline
from qualia_runners.navigation.controllers.mppi.lethal_cells import LethalCells
from qualia_runners.navigation.controllers.mppi.people import (
    Body,
    Forecasts,
    bounding_box,
    without_people,
)
from qualia_runners.navigation.controllers.mppi.proposals import (
    FOLLOWERS,
    Limits,
    Noise,
    follow,
    make_feasible,
    manoeuvres,
)
from qualia_runners.navigation.controllers.mppi.reference import (
    MIN_GAP_M,
    reference_for,
    speed_at_gap,
)
from qualia_runners.navigation.interfaces import Controller, ControlRequest
from qualia_runners.navigation.motion_model import (
    HISTORY_STEPS,
    LINEAR,
    STEP_S,
    YAW,
    KinematicModel,
    MotionModel,
)
from qualia_runners.navigation.path import FORWARD, Path
from qualia_runners.navigation.tolerances import SLOWEST

STEPS, STEPS_ALONE = 36, 30
SCORED = np.array([*range(8), *range(9, STEPS, 2)])  # every step at first, and then every other
GUARDED = np.array([1, 4, 7, 9, 11])  # of those, where the guard's own check is foreseen
SAMPLES = 48  # in each round
SIGMAS = 0.5, 0.35, 0.2  # in the three rounds, as fractions of the speed limits
DETOURS, RIVALS = 80, 4  # among people
ELITE = 8  # the temperature gives the sample of this rank a weight of 1/e
ALONE, AMONG_PEOPLE = (1.4, 5.0, 0.35, 1.5), (1.03, 0.3, 0.25, 10.0)  # see `Weights`
MAX_RANGE_M = 4.0
MAP_SLACK_M = 0.04  # a map is coarser than the scan, and the pose in it has an error
TURN_BRAKING_RAD = 0.5  # it turns no faster than it can stop in this, or it would overshoot
PAUSE_S = 0.6


class MppiController(Controller):
    avoids_obstacles = follows_reverse = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.model: MotionModel = KinematicModel(settings.robot)
        self._outline, self._noise = Outline(Footprint(settings.robot)), Noise(STEPS)
        self._take_limits(settings.robot)
        self._solution, self._sent = np.zeros((STEPS, 2)), np.zeros((HISTORY_STEPS, 2))
        self._command = Velocity()
        self._solved_s = self._asked_s = -math.inf
        self._cruising_on: Path | None = None

    def on_settings(self, settings: Settings) -> None:
        super().on_settings(settings)
        if isinstance(self.model, KinematicModel):
            self.model.configure(settings.robot)
        self._take_limits(settings.robot)
        self._cruising_on = None

    def predicted_poses(self, request: ControlRequest) -> Floats:
        commands = self._solution[None, :STEPS_ALONE].copy()
        states = self.model.rollout(request.velocity, self._sent, commands)[0]
        points, yaws = request.pose.apply(states[:, :2]), wrap(request.pose.yaw + states[:, YAW])
        return np.vstack((request.pose, np.column_stack((points, yaws))))

    def _take_limits(self, robot: Robot) -> None:
        footprint = Footprint(robot)
        self._body = Body(bounding_box(footprint), robot.max_accel_mps2)
        self._range_m = min(robot.max_speed_mps * STEPS * STEP_S, MAX_RANGE_M)
        self._lethal = LethalCells(self._range_m + footprint.reach_m + RANGE_M)
        stoppable_radps = math.sqrt(2 * robot.max_turn_accel_radps2 * TURN_BRAKING_RAD)
        self._speeds = np.array([robot.max_speed_mps, min(robot.max_turn_radps, stoppable_radps)])
        self._accelerations = np.array([robot.max_accel_mps2, robot.max_turn_accel_radps2])
        self._spins = manoeuvres(STEPS, (0,)) * self._speeds
        self._dodges = manoeuvres(STEPS, (0, 1, 0.5, -1)) * self._speeds

    def compute_velocity(self, request: ControlRequest) -> Velocity:
        # 1. Move the last solution on, and improve it. In the open, every other step is enough.
        elapsed_s = request.time_s - self._solved_s
        period_s, self._asked_s = request.time_s - self._asked_s, request.time_s
        if elapsed_s < STEP_S - min(period_s / 2, STEP_S / 4):  # a lidar faster than is useful
            return self._command
        limits = self._advance(request, elapsed_s)
        cruising_on, self._cruising_on = self._cruising_on, None
        is_clear = request.clear_m == math.inf and not request.moving
        if not (cruising_on is request.path and is_clear and elapsed_s < 1.5 * STEP_S):
            self._solve(request, limits)

        # 2. Take its first command.
        self._command = _past_dead_band(Velocity(*self._solution[0].tolist()), limits)
        return self._command

    def _solve(self, request: ControlRequest, limits: Limits) -> None:
        # 1. Gather what this step is judged against.
        robot, last = self.settings.robot, self._sent[-1]
        seen = request.pose.inverse().apply(without_people(request.obstacles, request.moving))
        field = self._field(seen, request)
        forwards = request.path.directions[request.index] == FORWARD
        top_mps = limits.forward_mps if forwards else limits.reverse_mps
        people = Forecasts(request.moving, request.pose, (SCORED + 1) * STEP_S, robot.max_speed_mps)
        scored = SCORED if people else SCORED[SCORED < STEPS_ALONE]
        times_s = (scored + 1) * STEP_S
        length_m = robot.max_speed_mps * times_s[-1] + 1
        reference = reference_for(request, field, robot, top_mps, length_m)
        # As the guard does, let a robot that is already too near make any move that is no nearer.
        min_gap_m = min(MIN_GAP_M, float(field.gaps_m(np.zeros((1, 3)))[0]) - 1e-3)
        caution = 1 + request.belief_risk.uncertainty_weight
        weights = critics.Weights(*(AMONG_PEOPLE if people else ALONE), caution)
        goal = request.pose.inverse().apply(request.path.points[-1])
        ahead = reference.poses[:, :2]
        among_people = people.critic(seen, ahead, goal, self._body, caution) if people else None

        def costs_of(commands: Floats) -> Floats:
            make_feasible(commands, last, limits)
            states = np.take(self.model.rollout(request.velocity, self._sent, commands), scored, 1)
            gaps_m = field.gaps_m(states)
            allowed_mps = speed_at_gap(gaps_m, robot, request)
            costs = critics.path_costs(
                states, times_s, gaps_m, allowed_mps, reference, weights, min_gap_m
            )
            stops = critics.stopping_poses(states, *self._accelerations)
            stopping_gaps_m = field.gaps_m(np.take(stops, GUARDED, 1))
            costs += critics.vetoes(stopping_gaps_m, states[:, GUARDED, LINEAR], min_gap_m, weights)
            if among_people:
                costs += among_people(states, stops)
            return costs + critics.roughness(commands, last, self._accelerations * STEP_S)

        # 2. Optimize, starting from the last solution and from the followers.
        start = np.array([*request.velocity.over(robot.latency_s), *last])
        followers = np.vstack((FOLLOWERS, self._noise.detours(DETOURS))) if people else FOLLOWERS
        seeds = follow(followers, reference, start, limits, STEPS)
        seeds = np.concatenate((seeds, self._dodges if people else self._spins))
        self._solution = self._optimize(costs_of, seeds, RIVALS if people else 0)
        is_open = (reference.comfort_m[reference.along_m < robot.max_speed_mps] >= RANGE_M).all()
        self._cruising_on = request.path if is_open else None

    def _optimize(self, costs_of: Callable[[Floats], Floats], seeds: Floats, rivals: int) -> Floats:
        def around(commands: Floats, count: int, sigma: float) -> Floats:
            noisy = self._noise.around(commands, count, sigma * self._speeds)
            return np.concatenate((commands[None], noisy))

        # 1. Sample widely, to choose a way.
        samples = np.concatenate((around(self._solution, SAMPLES, SIGMAS[0]), seeds))

        # 2. A rough sample may be dear on a way that is cheap, so give a few of them a chance.
        if rivals:
            best = samples[costs_of(samples).argsort()[:rivals]]
            samples = np.concatenate([around(each, SAMPLES // rivals, SIGMAS[1]) for each in best])

        # 3. Sample round the best, and take the exponentially weighted mean.
        samples = around(samples[costs_of(samples).argmin()], SAMPLES, SIGMAS[2])
        costs = costs_of(samples)
        costs -= costs.min()
        weights = np.exp(-costs / (np.partition(costs, ELITE)[ELITE] + 1e-9))
        mean = np.einsum("k,ktc->tc", weights / weights.sum(), samples)

        # 4. The mean of ways on both sides of an obstacle runs into it, so check it.
        finalists = np.stack((mean, samples[0]))
        solution: Floats = finalists[costs_of(finalists).argmin()]
        return solution

    def _advance(self, request: ControlRequest, elapsed_s: float) -> Limits:
        robot, steps = self.settings.robot, 1
        if elapsed_s > PAUSE_S:  # something else has been driving
            self._solution[:] = self._sent[:] = request.velocity
        else:
            steps = max(round(elapsed_s / STEP_S), 1)
            self._solution = self._solution[np.minimum(np.arange(STEPS) + steps, STEPS - 1)]
            self._sent = np.vstack((self._sent[steps:], [self._command] * steps))
        # The guard may have reduced those commands. The measured velocity shows by how much.
        spread = self._accelerations * (robot.latency_s + (steps + 1) * STEP_S)
        self._sent = self._sent.clip(request.velocity - spread, request.velocity + spread)
        self._solved_s = request.time_s
        top_mps = min(robot.max_speed_mps, request.max_speed_mps)
        return Limits(
            *(top_mps, min(request.max_reverse_mps, top_mps)),
            *(float(self._speeds[1]), robot.max_accel_mps2, robot.max_turn_accel_radps2),
            steps,
        )

    def _field(self, seen: Floats, request: ControlRequest) -> ClearanceField:
        """What the lidar sees, and what only the costmap has: zones, layers and hidden walls."""
        mapped = request.pose.inverse().apply(self._lethal.near(request.costmap, request.pose))
        slack_m = np.repeat([0, MAP_SLACK_M], [len(seen), len(mapped)])
        points = np.column_stack((np.vstack((seen, mapped)), slack_m))
        return ClearanceField(self._outline, points, self._range_m)


def _past_dead_band(command: Velocity, limits: Limits) -> Velocity:
    """A command too small to move some bases is scaled up on the same arc, or else dropped."""
    linear, angular = command
    size = max(
        abs(linear) / min(SLOWEST.linear_mps, limits.forward_mps),
        abs(angular) / min(SLOWEST.angular_radps, limits.turn_radps),
    )
    if size < 0.3:
        return Velocity()
    return Velocity(linear / min(size, 1), angular / min(size, 1))
