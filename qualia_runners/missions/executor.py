"""Runs one mission: its behavior, on a navigator of its own, one velocity for each scan."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.pose import NS_PER_S, REST, Velocity
from qualia_core.missions import MissionProgress, MissionRequest, Outcome, name_of
from qualia_core.settings import Settings
from qualia_core.state.site import Site
from qualia_runners.docking.lane import DockingVelocity
from qualia_runners.docking.undocking import undock
from qualia_runners.missions.behaviors.patrol import Patrol
from qualia_runners.missions.kinds import MissionKinds
from qualia_runners.missions.reachability import AREA_OFF_MAP, has_free_cells
from qualia_runners.missions.waypoint_follower import WaypointFollower
from qualia_runners.navigation.interfaces import Moves
from qualia_runners.navigation.navigator import Navigator
from qualia_runners.navigation.robot_state import RobotState
from qualia_runners.navigation.surroundings import Surroundings
from qualia_runners.navigation.window import Box

MAX_STEP_NS = NS_PER_S // 2  # the mission's clock advances by at most this in one step


class Feedback(NamedTuple):
    remaining_m: float
    """To the mission's last goal; 0 if that is unknown."""
    speed_mps: float
    """As odometry measures it, in either direction."""
    recoveries: int
    missed: dict[int, str]
    """The failure's code for each of a patrol's waypoints that was not reached, by its index."""


class MissionExecutor:
    """`resume_from` is the mission's last report. The robot stays at rest until there is a map."""

    def __init__(
        self,
        settings: Settings,
        risk: BeliefRisk,
        order: MissionRequest,
        resume_from: MissionProgress | None = None,
        *,
        surroundings: Surroundings | None = None,
        background: bool = False,
    ) -> None:
        kinds, last = MissionKinds(settings), resume_from or MissionProgress()
        request = kinds.validate(order)
        self.navigator = Navigator(settings, risk, surroundings, background=background)
        self.navigator.planner.area = request.region
        self.behavior = behavior = kinds.behaviors[request.kind](request, self.navigator)
        behavior.progress, behavior.leg, behavior.skipped = last.progress, last.leg, last.skipped
        self.outcome: Outcome | None = None
        self.stored_leg = last.leg
        """The broker has the results of the legs before this one."""
        self._moves = self._run()
        self._clock_ns = self._last_ns = 0

    @property
    def report(self) -> MissionProgress:
        behavior, outcome = self.behavior, self.outcome
        follower = behavior if isinstance(behavior, WaypointFollower) else None
        return MissionProgress(
            progress=min(max(behavior.progress, 0), 1),
            leg=behavior.leg,
            skipped=behavior.skipped,
            holding=behavior.is_holding,
            visits=follower.visits_from(self.stored_leg) if follower else [],
            outcome=outcome.status if outcome else "",
            reason=outcome.reason if outcome else "",
            code=name_of(outcome.code) if outcome else "",
        )

    @property
    def feedback(self) -> Feedback:
        behavior, navigator = self.behavior, self.navigator
        left_m = behavior.distance_left_m()
        return Feedback(
            float(left_m) if math.isfinite(left_m) else 0.0,
            abs(float(navigator.velocity.linear_mps)),
            navigator.recoveries,
            dict(behavior.missed) if isinstance(behavior, Patrol) else {},
        )

    def on_site(self, site: Site) -> None:
        if self.navigator.planner.on_site(site):
            self._replan()

    def resume(self, now_ns: int) -> None:
        """Continue after a pause, in which the robot may have been driven anywhere."""
        self._last_ns = now_ns
        self._replan()

    def continue_from(self, leg: int) -> None:
        """The broker has finished the legs before this one."""
        if leg > self.behavior.leg:
            self.behavior.leg = leg
            self._replan()

    def step(self, now_ns: int, state: RobotState) -> Velocity:
        """Call once for each scan."""
        self._clock_ns += min(max(now_ns - self._last_ns, 0), MAX_STEP_NS)
        self._last_ns = now_ns
        self.navigator.update(self._clock_ns, state)
        self.behavior.on_pose(state.sigma_m)
        if self.navigator.planner.map_count and not self.outcome:
            try:
                command = next(self._moves)
                if not (isinstance(command, Velocity) and math.isfinite(sum(command))):
                    raise TypeError(f"expected a finite Velocity, not {command!r}")
                slowed = self.navigator.speed_limit.limited(command)
                if isinstance(command, DockingVelocity):
                    return DockingVelocity.of(slowed, command.odom_from_docked)
                return slowed
            except StopIteration as end:
                self.outcome = end.value
        return REST

    def _replan(self) -> None:
        self.navigator.set_path(None)
        self.behavior.is_holding = False
        self._moves = self._run()

    def _run(self) -> Moves[Outcome]:
        planner = self.navigator.planner
        if (area := planner.area) and not has_free_cells(
            area, planner.grid_in(Box.around(area.bounds))
        ):
            return AREA_OFF_MAP
        if self.behavior.undocks_first:
            undocked = yield from undock(self.navigator)
            if undocked and undocked.status == "failed":
                return undocked
        moves = self.behavior.run()  # a `run` with no yield returns its outcome directly
        outcome = (yield from moves) if isinstance(moves, Iterator) else moves
        if not isinstance(outcome, Outcome):
            raise TypeError(f"{type(self.behavior).__name__}.run must return an Outcome")
        return outcome
