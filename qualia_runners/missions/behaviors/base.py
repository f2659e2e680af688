"""What every kind of mission has in common: a navigator, a clock, and one velocity a step.

A mission is a generator that yields those velocities, so it reads from top to bottom.
"""

from abc import ABC, abstractmethod
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Literal

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import NS_PER_S, Floats, Pose2, Velocity
from qualia_core.sensors.scans import Scan
from qualia_core.settings import Settings
from qualia_runners.exploration.blacklist import FailedGoal, GoalBlacklist
from qualia_runners.navigation.navigator import REST, Moves, Navigator, Result
from qualia_runners.navigation.worker import Worker

MAX_STEP_NS = NS_PER_S // 2  # the mission's clock stands still through a longer gap


@dataclass(frozen=True)
class Outcome:
    status: Literal["completed", "failed"]
    reason: str


@dataclass(frozen=True, eq=False)
class Step:
    velocity: Velocity
    path: Floats | None
    """The same object until it changes."""
    outcome: Outcome | None
    set_aside: tuple[FailedGoal, ...]
    """Every failed goal so far, oldest first."""


class Behavior(ABC):
    """With `background`, plans are made on a worker thread while the robot drives on."""

    def __init__(self, settings: Settings, risk: BeliefRisk, *, background: bool = False) -> None:
        self.risk = risk
        self._worker = Worker(background=background)
        self._navigator = Navigator(settings.robot, risk, self._worker)
        self._logbook = GoalBlacklist()
        self._mission = self._moves()
        self._outcome: Outcome | None = None
        self._clock_ns = self._last_ns = 0
        self._scan: Scan | None = None
        self._maps = 0

    @abstractmethod
    def _moves(self) -> Moves[Outcome]:
        """The mission, from wherever it has got to."""

    def on_map(self, grid: Grid, walls: Grid | None = None) -> None:
        """If zones have been drawn into `grid`, `walls` is the map without them."""
        self._navigator.grid, self._navigator.walls = grid, walls
        self._maps += 1

    def alarm(self) -> None:
        self._navigator.alarm()

    def replan(self) -> None:
        """Drop the path and think afresh."""
        self._navigator.take(None)
        self._mission = self._moves()

    def resume(self, now_ns: int) -> None:
        """Carry on after a pause, in which the robot may have been driven anywhere."""
        self._last_ns = now_ns
        self.replan()

    def step(
        self,
        now_ns: int,
        map_from_base: Pose2,
        velocity: Velocity,
        scan: Scan | None,
        pose_sigma_m: float = 0.0,
    ) -> Step:
        """Call once a scan. `velocity` is what odometry measures."""
        self._clock_ns += min(max(now_ns - self._last_ns, 0), MAX_STEP_NS)
        self._last_ns, self._scan = now_ns, scan
        self._navigator.risk = self.risk
        self._navigator.observe(self._clock_ns, map_from_base, velocity, scan)
        self._logbook.pass_by(map_from_base, pose_sigma_m)
        request = REST
        if self._maps and not self._outcome:
            try:
                request = next(self._mission)
            except StopIteration as end:
                self._outcome = end.value
        return Step(request, self._navigator.path, self._outcome, self._logbook.set_aside)


def awaited(future: Future[Result]) -> Moves[Result]:
    while not future.done():
        yield REST
    return future.result()
