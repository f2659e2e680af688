"""Calls every kernel that a mission can call, since compiling one would freeze control."""

import numpy as np

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN, Grid
from qualia_core.geometry.pose import REST, Pose2
from qualia_core.jit import load_kernels
from qualia_core.missions import MissionRequest
from qualia_core.sensors.scans import Scan
from qualia_core.settings import Settings
from qualia_core.settings.schema import Navigation
from qualia_core.state.site import MapPose
from qualia_runners.coverage.annealing import shortest_order
from qualia_runners.coverage.tool import Tool
from qualia_runners.missions.executor import MissionExecutor
from qualia_runners.navigation.navigator import Navigator
from qualia_runners.navigation.robot_state import MovingObstacle, RobotState
from qualia_runners.tracking import moving_obstacles

PURE_PURSUIT = "qualia_runners.navigation.controllers.pure_pursuit.PurePursuitController"
RISK = BeliefRisk(0.5, 0.5)


def warm_up(settings: Settings) -> None:
    """No user's plug-in is run, but the built-in ones are, since it may be made from them."""
    is_light = settings.navigation.controller == PURE_PURSUIT
    navigation = Navigation(controller=PURE_PURSUIT) if is_light else Navigation()

    def navigate() -> None:
        _explore(Settings(navigation=navigation))
        _set_off(Settings(navigation=navigation, robot=settings.robot))
        _sweep()

    load_kernels(moving_obstacles.warm_up, navigate)


def _explore(settings: Settings) -> None:
    """Select a goal in a room with one side open, and plan a trip too long for one window."""
    cells = np.full((60, 60), FREE, np.int8)
    cells[0], cells[50:] = OCCUPIED, UNKNOWN
    executor = MissionExecutor(settings, RISK, MissionRequest(kind="explore"))
    executor.navigator.planner.on_map(Grid(cells, 0.05, (-1.0, -1.0)))
    executor.step(0, _state())
    executor.navigator.planner.on_map(executor.navigator.grid, grows=True)
    executor.navigator.plan(MapPose(x=30, y=30))


def _set_off(settings: Settings) -> None:
    """Plan for this body, which fills its tables too, and take one step past a person."""
    navigator = Navigator(settings, RISK)
    navigator.planner.on_map(Grid(np.full((120, 120), FREE, np.int8), 0.05, (-3.0, -3.0)))
    navigator.update(0, _state())
    next(navigator.go_to(MapPose(x=0.6, y=0.1)))


def _sweep() -> None:
    """Only the kernels: the rest of `cover` would load SciPy."""
    mask, grid = np.zeros((2, 2), bool), Grid(np.zeros((2, 2), np.int8), 0.05, (0.0, 0.0))
    Tool(0.35, 0.2).erase(mask, grid, mask, np.zeros((2, 2)))
    shortest_order(np.zeros((3, 3)))


def _state() -> RobotState:
    scan = Scan(0, (0.0, 0.0), np.array([3.0, 3.1]), np.full(2, 2.5), 3.0, 0.1, 3.0)
    walker = MovingObstacle(0, np.array([-0.7, 0.7]), np.array([0.0, 1.0]), 0.2)
    return RobotState(Pose2(), Pose2(), REST, scan, moving=(walker,))
