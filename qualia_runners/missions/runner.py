"""Follows the broker's queue, and keeps an executor for the mission that is running."""

import gc
import pathlib
import shutil
import traceback
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.battery import BatteryReading
from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import REST, Floats, Pose2, Velocity
from qualia_core.missions import Ending, Mission, MissionProgress, name_of
from qualia_core.settings import Settings
from qualia_core.state.site import Site
from qualia_runners.missions.battery import WayBack
from qualia_runners.missions.behaviors.cover import Cover
from qualia_runners.missions.executor import Feedback, MissionExecutor
from qualia_runners.missions.way_back import WayBackEstimator
from qualia_runners.navigation.navigator import idle_situation
from qualia_runners.navigation.path import Path
from qualia_runners.navigation.planner_server import Situation
from qualia_runners.navigation.robot_state import RobotState
from qualia_runners.navigation.routing.chunks import ChunkCache
from qualia_runners.navigation.surroundings import Surroundings

if TYPE_CHECKING:
    from qualia_runners.coverage.record import SweepRecord

Log = Callable[[str], None]


class MissionRunner:
    """Each open mission may keep files in a folder of its own, within `folder`."""

    def __init__(
        self,
        settings: Settings,
        warn: Log,
        log_error: Log | None = None,
        *,
        folder: pathlib.Path | None = None,
        background: bool = True,
    ) -> None:
        self._folder, self._background = folder, background
        self.planning_thread: Executor | None = None
        """If set, missions plan on it. The simulator's takes simulated time."""
        self.battery: BatteryReading | None = None
        self.way_back: WayBack | None = None
        self._way_back = WayBackEstimator(background=background)
        self.mission: Mission | None = None
        """The mission that is running, if any."""
        self.started_id, self.report = "", MissionProgress()
        """The open mission that was last started, and how far it has got."""
        self.grid: Grid | None = None
        self.site, self.risk = Site(), BeliefRisk()
        self.surroundings = Surroundings(settings)
        """Between steps, update it as idle."""
        self._settings, self._warn = settings, warn
        self._log_error = log_error or warn
        self._executor: MissionExecutor | None = None
        self._chunks, self._command = ChunkCache(), REST
        self._is_driving = self._map_grows = False

    @property
    def is_ready(self) -> bool:
        """Whether there is an unfinished mission to step, and a map."""
        if not (self.mission and self.grid):
            return False
        return self.mission.id != self.started_id or not self.report.outcome

    @property
    def path(self) -> Path | None:
        return self._executor.navigator.path if self._executor else None

    @property
    def swept(self) -> "SweepRecord | None":
        behavior = self._executor and self._executor.behavior
        return behavior.record if isinstance(behavior, Cover) else None

    @property
    def feedback(self) -> Feedback:
        """Of the mission that was last started, while that is open."""
        try:
            if self._executor:
                feedback = self._executor.feedback
                return feedback if self._is_driving else feedback._replace(speed_mps=0.0)
        except Exception as error:
            self._fail(error)
        return Feedback(0.0, 0.0, 0, {})

    @property
    def trajectory(self) -> Floats:
        """The (n, 3) poses in the map that the controller predicts now; none while idle."""
        try:
            if executor := self._driving_executor:
                return np.reshape(executor.navigator.trajectory(self._command), (-1, 3))
        except Exception as error:
            self._fail(error)
        return np.empty((0, 3))

    def situation(self, state: RobotState) -> Situation:
        """What a plan from here would take account of."""
        if executor := self._driving_executor:
            return replace(executor.navigator.situation(), start=state.map_from_base)
        return idle_situation(self._settings, self.risk, self.surroundings, state, self.grid)

    def configure(self, settings: Settings) -> None:
        """New limits, tolerances and clearance. The mission takes them at its next step."""
        self._settings = settings
        self.surroundings.configure(settings)

    def clear_obstacles(self) -> None:
        """Forget tracked obstacles and refused passages, and replan."""
        if self._executor:
            self._executor.navigator.clear_obstacles()

    def on_site(self, site: Site) -> None:
        self.site = site

    def on_mission(self, mission: Mission) -> bool:
        """Returns whether the mission that was started here has just ended."""
        if mission.is_driving:
            self.mission = mission
        elif self.mission and mission.id == self.mission.id:
            self.mission = None
        if mission.id == self.started_id and mission.status != "running":
            self.report = self.report.model_copy(update={"holding": False})  # it may be moved
        if self._folder and not mission.is_open:
            shutil.rmtree(self._folder / mission.id, ignore_errors=True)
        if has_ended := mission.id == self.started_id and not mission.is_open:
            self.started_id = ""
            self._drop_executor()
        return has_ended

    def on_map(self, grid: Grid, *, grows: bool = False) -> None:
        self.grid, self._map_grows = grid, grows
        if self._executor:
            self._executor.navigator.planner.on_map(grid, grows=grows)

    def on_alarm(self, fault: str) -> None:
        if self._executor and self._is_driving and fault != "kidnapped":  # that is for `pose`
            self._executor.navigator.on_alarm()

    def on_battery(self, reading: BatteryReading | None, pose: Pose2) -> None:
        """Call it regularly, with or without a mission."""
        self.battery = reading
        if reading and self.grid:
            self.way_back = self._way_back.update(pose, self.grid, self.site, self._settings)

    def pause(self) -> bool:
        """Returns whether the robot was being driven. The next step replans."""
        was_driving, self._is_driving = self._is_driving, False
        return was_driving

    def step(self, now_ns: int, state: RobotState) -> Velocity:
        """Call only if `is_ready`. An error in a plug-in fails the mission, and not the node."""
        try:
            executor = self._current_executor()
            if not self._is_driving:
                self._is_driving = True
                executor.resume(now_ns)
            executor.navigator.risk = self.risk
            executor.behavior.charging = self.battery.charging if self.battery else None
            command = executor.step(now_ns, state)
            report = executor.report  # the broker would ignore one with a lower leg than the last
            self.report = report.model_copy(update={"leg": max(report.leg, self.report.leg)})
            while executor.behavior.warnings:
                self._warn(executor.behavior.warnings.pop(0))
        except Exception as error:
            self._fail(error)
            command = REST
        self._command = command
        return command

    @property
    def _driving_executor(self) -> MissionExecutor | None:
        return self._executor if self._is_driving and not self.report.outcome else None

    def _fail(self, error: Exception) -> None:
        """A plug-in has raised it. A mission that has ended keeps its outcome."""
        if not self.report.outcome:
            for line in traceback.format_exc().splitlines():
                self._log_error(line)
            reason = f"{type(error).__name__}: {error}"
            ending = {"outcome": "failed", "reason": reason, "code": name_of(Ending.EXCEPTION)}
            self.report = self.report.model_copy(update=ending)

    def _drop_executor(self) -> None:
        """An unfinished mission's generators are in a cycle with it, and would keep its map."""
        if self._executor:
            self._executor = None
            gc.collect()

    def _current_executor(self) -> MissionExecutor:
        mission = self.mission
        assert mission
        assert self.grid
        if not self._executor or self.started_id != mission.id:
            self.started_id = mission.id
            self._drop_executor()
            self.report = MissionProgress(
                progress=mission.progress, leg=mission.leg, skipped=mission.skipped
            )
            self._executor = MissionExecutor(
                self._settings,
                self.risk,
                mission.order,
                self.report,
                surroundings=self.surroundings,
                background=self._background,
            )
            self._executor.behavior.folder = self._folder and self._folder / mission.id
            self._executor.navigator.planner.router.chunks = self._chunks
            if self.planning_thread:
                self._executor.navigator.planner.thread = self.planning_thread
            self._executor.on_site(self.site)
            self._executor.navigator.planner.on_map(self.grid, grows=self._map_grows)
        self._executor.stored_leg = mission.leg
        if mission.leg > self.report.leg:
            self._executor.continue_from(mission.leg)
        if self._executor.navigator.site is not self.site:
            self._executor.on_site(self.site)
        if self._executor.navigator.settings is not self._settings:
            self._executor.navigator.configure(self._settings)
        return self._executor
