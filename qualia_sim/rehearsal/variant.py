"""Runs one variant of a scenario, and judges it by the ground truth."""

import math
from collections.abc import Callable
from contextlib import closing
from enum import Enum
from pathlib import Path

import numpy as np
from pydantic import BaseModel, Field

from qualia_core.geometry.pose import NS_PER_S, Pose2
from qualia_core.missions import Ending, name_of
from qualia_core.state.home import Home
from qualia_core.waypoint_results import WaypointResult
from qualia_runners.missions.store import StoredMission
from qualia_runners.navigation.interfaces import Failure
from qualia_sim.planning_delay import DelayedExecutor
from qualia_sim.rehearsal.conditions import Conditions
from qualia_sim.rehearsal.scenario import Scenario
from qualia_sim.rehearsal.site_world import SiteWorld
from qualia_sim.stack import TICK_S, SimulatedStack

LOCALIZING_S = 60.0
MAX_POSE_ERROR_M = 0.5
TRACK_STEP_M = 0.1
SAME_S = 1.0  # a waypoint's failure ends the mission within this
_OF_THE_GOAL = set(map(name_of, (Failure.NO_PATH, Failure.GOAL_IN_OBSTACLE, Failure.GOAL_OFF_MAP)))
"""The robot gives these up from wherever it stands, so its position says nothing."""


class Mishap(Enum):
    """Why a variant is no success, where the mission has no code for it."""

    COLLISION = "the robot drove into something or someone"
    MISLOCALIZED = "the robot was not where it believed itself to be"
    GUARD_STOP = "the guard stopped the robot"
    FLAT_BATTERY = "the battery ran flat"
    PAUSED = "the mission waited for an operator"
    UNFINISHED = "the mission had not ended at the limit"


class Trouble(BaseModel):
    code: str
    reason: str
    x: float
    y: float
    time_s: float


class Variant(BaseModel):
    seed: int
    conditions: Conditions
    succeeded: bool
    time_s: float = Field(description="From submitting the mission until the variant ended.")
    reason: str = Field(description="The mission's own, if it ended.")
    distance_m: float
    contacts: int = Field(description="How often someone walked into the robot.")
    troubles: list[Trouble] = Field(description="Empty for a success.")
    track: list[tuple[float, float]] = Field(default=[], exclude=True)


def run_variant(
    scenario: Scenario, seed: int, folder: Path, on_progress: Callable[[float], None]
) -> Variant:
    """`folder` is an empty one, for its home. `on_progress` takes a share from 0 to 1."""
    conditions = Conditions.draw(seed, scenario.people, scenario.settings)
    settings = conditions.applied_to(scenario.settings)
    heading = np.random.default_rng([seed, 4]).uniform(-math.pi, math.pi)
    start = scenario.place_robot(conditions.start_error, heading)
    stack = SimulatedStack(
        SiteWorld.of(scenario.plan, scenario.site, seed, settings, start),
        settings,
        Home(folder),
        folder / "map.yaml",
        given=(scenario.grid, scenario.site),
        initial_pose=scenario.start.model_copy(update={"yaw": _hinted_yaw(scenario, start)}),
    )
    planning = DelayedExecutor(lambda: stack.world.now_ns, conditions.planning_s)
    stack.runner.planning_thread = planning
    with closing(stack.store), closing(stack.pose_core):
        referee = _Referee(scenario, stack, on_progress)
        referee.run(conditions.idle_s)
    return Variant(
        seed=seed,
        conditions=conditions,
        succeeded=not referee.troubles,
        time_s=referee.time_s,
        reason=referee.reason,
        distance_m=round(stack.world.distance_m, 2),
        contacts=stack.world.contacts,
        troubles=referee.troubles,
        track=[pose[:2] for pose in (*referee.track, stack.world.truth)],
    )


def _hinted_yaw(scenario: Scenario, start: Pose2) -> float:
    """A robot that has driven to a place knows its heading, even if the place has none."""
    return start.yaw if scenario.start.yaw is None else scenario.start.yaw


class _Referee:
    def __init__(
        self, scenario: Scenario, stack: SimulatedStack, on_progress: Callable[[float], None]
    ) -> None:
        self._scenario, self._stack, self._on_progress = scenario, stack, on_progress
        self._world = stack.world
        self._submitted_ns: int | None = None
        self._mission_id, self._awaits_confirmation = "", False
        self.reason = ""
        self.troubles: list[Trouble] = []
        self.track = [stack.world.truth]
        stack.broker.work.on_result = self._on_result

    @property
    def time_s(self) -> float:
        return (self._world.now_ns - (self._submitted_ns or self._world.now_ns)) / NS_PER_S

    def run(self, idle_s: float) -> None:
        stack = self._stack
        self._wait(LOCALIZING_S, until=lambda: stack.poses.pose)
        if not stack.poses.pose:
            self._note(name_of(Ending.NOT_LOCALIZED), "the robot cannot find itself at the start")
            return
        self._wait(idle_s, until=lambda: False)
        self._submitted_ns = self._world.now_ns
        self._mission_id = stack.submit(self._scenario.request.as_stored())
        while not (mishap := self._mishap(mission := stack.queue.find(self._mission_id))):
            if not mission.is_open:
                self._judge(mission)
                return
            self._tick(max(mission.progress, self.time_s / self._scenario.limit_s))
        detail = stack.arming.stop.reason if stack.arming.stop else mission.reason
        has_detail = detail and mishap in (Mishap.GUARD_STOP, Mishap.PAUSED)
        self._note(name_of(mishap), f"{mishap.value}: {detail}" if has_detail else mishap.value)

    def _wait(self, duration_s: float, until: Callable[[], object]) -> None:
        for _ in range(round(duration_s / TICK_S)):
            if until():
                return
            self._tick(0.0)

    def _tick(self, progress: float) -> None:
        self._on_progress(progress)
        self._stack.tick()
        if self._world.truth.distance_m(self.track[-1]) > TRACK_STEP_M:
            self.track.append(self._world.truth)
        if self._awaits_confirmation:
            self._stack.broker.work.confirm()

    def _mishap(self, mission: StoredMission) -> Mishap | None:
        found = {
            Mishap.COLLISION: self._world.collisions,
            Mishap.FLAT_BATTERY: self._world.is_dead,
            Mishap.GUARD_STOP: self._stack.arming.stop,
            Mishap.PAUSED: mission.status == "paused",
            Mishap.UNFINISHED: mission.is_open and self.time_s >= self._scenario.limit_s,
        }
        return next((mishap for mishap, has_happened in found.items() if has_happened), None)

    def _on_result(self, result: WaypointResult) -> None:
        """A patrol that skips a waypoint or fails a task completes, and yet is no success."""
        if result.mission != self._mission_id:  # the broker's own trip home
            return
        self._awaits_confirmation = result.to_confirm is not None
        if result.status == "completed":
            self._check_pose()
        elif result.status in ("skipped", "failed"):
            route, at = self._scenario.request.route, self._world.truth
            goal = route[result.index].resolve(self._scenario.site)
            if goal and result.code in _OF_THE_GOAL:
                at = Pose2(goal.x, goal.y)
            self._note(result.code, result.reason, at)

    def _judge(self, mission: StoredMission) -> None:
        self.reason = mission.reason
        noted = [each.code for each in self.troubles[-1:] if self.time_s - each.time_s < SAME_S]
        if mission.status == "completed":
            self._check_pose()
        elif mission.code not in noted:
            self._note(mission.code, mission.reason)

    def _check_pose(self) -> None:
        pose = self._stack.poses.pose
        if pose and pose.distance_m(self._world.truth) > MAX_POSE_ERROR_M:
            self._note(name_of(Mishap.MISLOCALIZED), Mishap.MISLOCALIZED.value)

    def _note(self, code: str, reason: str, at: Pose2 | None = None) -> None:
        x, y, _ = at or self._world.truth
        trouble = Trouble(
            code=code, reason=reason, x=round(x, 2), y=round(y, 2), time_s=self.time_s
        )
        if trouble not in self.troubles[-1:]:
            self.troubles.append(trouble)
