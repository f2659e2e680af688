"""`dock`: drive to a staging pose in front of a dock, and from there onto it."""

import math
from enum import IntEnum
from typing import TYPE_CHECKING, Literal

import numpy as np

from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.geometry.grid import FREE
from qualia_core.geometry.pose import Floats
from qualia_core.missions import Outcome, Waypoint
from qualia_core.state.site import MapPose, Name, Site
from qualia_runners.docking.failures import DockFailure
from qualia_runners.docking.lane import RUN_UPS_M, Lane
from qualia_runners.docking.undocking import dock_at, undock
from qualia_runners.missions.behaviors.base import BehaviorRequest
from qualia_runners.missions.waypoint_follower import WaypointFollower
from qualia_runners.navigation.interfaces import Failure, Moves
from qualia_runners.navigation.path import no_points

if TYPE_CHECKING:
    from qualia_runners.docking.manoeuvre import Manoeuvre

MIN_RUN_UP_M, STAGING_MARGIN_M = 0.2, 0.12
STAGED_M, STAGED_RAD = 0.25, 0.4
FINDING_S, CHARGING_S = 10.0, 15.0
PUSH_M = 0.012
NO_DOCKS = "the map has no dock: put the robot on one, and run `qualia dock add NAME`"


class Stage(IntEnum):
    """`leg` counts these, over both attempts. So a restart does not bring a third."""

    STAGING = 0
    FINDING = 1
    CREEPING = 2
    AWAITING_CHARGE = 3


class DockRequest(BehaviorRequest):
    kind: Literal["dock"] = "dock"
    dock: Name | None = None
    """None takes the nearest by path."""

    @property
    def title(self) -> str:
        return f"Dock at {self.dock}" if self.dock else "Dock"

    def check_against(self, site: Site) -> None:
        if not site.docks:
            raise RefusedError(ErrorCode.INVALID, NO_DOCKS)
        if self.dock and self.dock not in site.docks:
            known = ", ".join(site.docks)
            raise RefusedError(ErrorCode.INVALID, f"there is no dock {self.dock!r}; known: {known}")


class GoToDock(WaypointFollower[DockRequest]):
    request_model, undocks_first = DockRequest, False
    _name = ""

    def run(self) -> Moves[Outcome]:
        navigator, by_command = self.navigator, self.navigator.settings.docking.dock_command
        at = dock_at(navigator.site, navigator.pose, navigator.footprint)
        if self._name not in navigator.site.docks:
            self._name = self.request.dock or at or (yield from self._nearest())
        if not (lane := self._lane()):
            return self._failed(DockFailure.NO_DOCK)
        has_command_run = by_command and self.leg  # the broker ends a hold with the next leg
        if (at == self._name and self.charging) or has_command_run:
            return self._docked()
        if not (by_command or len(lane.shape)):
            return self._failed(DockFailure.NO_SHAPE)
        if not (by_command or navigator.settings.navigation.max_reverse_mps):
            return self._failed(DockFailure.CANNOT_REVERSE)
        if at == self._name and not by_command and (yield from self._is_on(lane)):
            return self._docked()

        for attempt in range(min(self.leg // len(Stage), 1), len(RUN_UPS_M)):
            outcome = yield from self._attempt(attempt)
            if outcome.code in (None, DockFailure.NO_DOCK, DockFailure.STAGING_FAILED):
                break
        return outcome

    def _attempt(self, attempt: int) -> Moves[Outcome]:
        """The second starts from further back, searches more widely, and goes in deeper."""
        from qualia_runners.docking.manoeuvre import NEAR, WIDE, Manoeuvre  # it loads scipy

        # 1. Drive to the staging pose, from this dock or another if need be.
        navigator = self.navigator
        self._reach(attempt, Stage.STAGING)
        if (left := (yield from undock(navigator))) and left.code:
            return left
        if failed := (yield from self._stage(attempt)):
            return failed
        if navigator.settings.docking.dock_command:
            yield from self.hold()  # which never returns
        if not (lane := self._lane()):
            return self._failed(DockFailure.NO_DOCK)

        # 2. Find the dock, and creep onto it.
        self._reach(attempt, Stage.FINDING)
        manoeuvre = Manoeuvre(navigator, lane)
        if not (yield from manoeuvre.find(WIDE if attempt else NEAR, FINDING_S)):
            return self._failed(DockFailure.DOCK_NOT_FOUND)
        self._reach(attempt, Stage.CREEPING)
        failure = yield from manoeuvre.enter(PUSH_M * bool(attempt and self.charging is False))

        # 3. Confirm it: by the charger if the battery tells, and otherwise by the pose.
        if failure and not self.charging:
            return self._failed(failure)
        self._reach(attempt, Stage.AWAITING_CHARGE)
        if (yield from self._confirm(manoeuvre)):
            return self._docked()
        return self._failed(
            DockFailure.NOT_CHARGING if manoeuvre.is_docked else DockFailure.MISALIGNED
        )

    def _stage(self, attempt: int) -> Moves[Outcome | None]:
        if not (lane := self._lane()):
            return self._failed(DockFailure.NO_DOCK)
        navigator, obstacles, tried = self.navigator, no_points(), None
        for _ in range(2):  # the second time, short of whatever the map lacks
            if (pose := self._staging_pose(lane, RUN_UPS_M[attempt], obstacles)) == tried:
                break
            waypoint, tried = Waypoint(x=pose.x, y=pose.y, yaw=pose.yaw), pose
            failure = yield from self.visit(waypoint, legs=self.leg + 2)  # as half of what is left
            off_m, off_rad = pose.errors(navigator.pose)
            if not failure or (off_m <= STAGED_M and off_rad <= STAGED_RAD):
                return None
            obstacles, why = navigator.obstacles.occupied(), failure.value
        return self._failed(DockFailure.STAGING_FAILED, f" (its staging pose: {why})")

    def _is_on(self, lane: Lane) -> Moves[bool]:
        from qualia_runners.docking.manoeuvre import NEAR, Manoeuvre

        manoeuvre = Manoeuvre(self.navigator, lane)
        yield from manoeuvre.find(NEAR, patience_s=1.0)
        return manoeuvre.is_docked and (yield from self._confirm(manoeuvre))

    def _confirm(self, manoeuvre: "Manoeuvre") -> Moves[bool]:
        deadline_s = self.navigator.now_s + CHARGING_S
        while self.charging is False and self.navigator.now_s < deadline_s:
            yield from manoeuvre.wait(0.1)
        return manoeuvre.is_docked if self.charging is None else self.charging

    def _nearest(self) -> Moves[str]:
        """By path. If none has one, then by distance, so that the failure names a dock."""
        navigator, docks = self.navigator, self.navigator.site.docks
        names = sorted(docks, key=lambda name: docks[name].base_pose.distance_m(navigator.pose))
        best, best_m = next(iter(names), ""), math.inf
        for name in names if len(names) > 1 else ():
            goal = self._staging_pose(
                Lane(docks[name], navigator.footprint), RUN_UPS_M[0], no_points()
            )
            if goal.errors(navigator.pose)[0] < best_m:
                plan = yield from navigator.wait_for(navigator.plan(goal, ignore_dynamic=True))
                if not isinstance(plan, Failure) and plan.path.length_m < best_m:
                    best, best_m = name, plan.path.length_m
        return best

    def _staging_pose(self, lane: Lane, run_up_m: float, obstacles: Floats) -> MapPose:
        """As far back as the map and the obstacles leave room to turn."""
        navigator = self.navigator
        radius_m = navigator.footprint.reach_m + STAGING_MARGIN_M
        disc = np.outer(np.linspace(0, radius_m, 8), np.exp(1j * np.linspace(0, math.tau, 48)))
        around = np.column_stack((disc.real.ravel(), disc.imag.ravel()))
        pose = lane.staging_pose(MIN_RUN_UP_M)
        for distance_m in np.arange(run_up_m, MIN_RUN_UP_M, -0.05).tolist():
            further = lane.staging_pose(distance_m)
            is_free = (navigator.planner.map.at(further.apply(around)) == FREE).all()
            is_free &= (np.hypot(*(obstacles - further[:2]).T) > radius_m).all()
            if is_free and not navigator.site.zone_at(further.x, further.y):
                pose = further
                break
        return MapPose(**pose._asdict())

    def _lane(self) -> Lane | None:
        dock = self.navigator.site.docks.get(self._name)
        return Lane(dock, self.navigator.footprint) if dock else None

    def _reach(self, attempt: int, stage: Stage) -> None:
        self.leg = max(self.leg, attempt * len(Stage) + stage)
        self.progress = max(self.progress, (stage + 2) / (len(Stage) + 2) if stage else 0)

    def _docked(self) -> Outcome:
        self.progress = 1.0
        return Outcome("completed", f"docked at {self._name}" + ", charging" * bool(self.charging))

    def _failed(self, failure: DockFailure, detail: str = "") -> Outcome:
        if not self._name:
            return Outcome("failed", NO_DOCKS, failure)
        return Outcome("failed", f"cannot dock at {self._name}: {failure.value}{detail}", failure)
