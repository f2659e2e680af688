"""What the runner tells the node, and what the node may change while a mission runs."""

import time

import numpy as np
import pytest

from qualia_core.geometry.pose import Pose2
from qualia_core.missions import Mission, MissionRequest
from qualia_core.settings import Settings
from qualia_runners.missions.runner import MissionRunner
from support.floor_plans import GuardedRobot, cells_of, floor
from support.mission_rig import POLYGON
from support.trips import PURE_PURSUIT


class Rig:
    def __init__(self, plan, start=(1, 2, 0), **settings):
        self.robot = GuardedRobot(plan, start, Settings.model_validate(settings))
        self.runner, self.world = MissionRunner(self.robot.settings, pytest.fail), self.robot.world
        self.runner.on_map(plan)
        self.poses = []

    def order(self, **order):
        order = MissionRequest(**order)
        self.runner.on_mission(Mission(id="m", kind=order.kind, status="running", order=order))

    def configure(self, **sections):
        fields = self.robot.settings.model_dump()
        changed = {name: fields[name] | section for name, section in sections.items()}
        self.runner.configure(Settings.model_validate(fields | changed))

    def go(self, seconds=60):
        """The planning thread finishes its jobs after each step, so that this is repeatable."""
        for _ in range(round(seconds * 10)):
            if self.runner.is_ready:
                self.robot.drive(self.runner.step(self.world.now_ns, self.robot.state))
                self.runner._executor.navigator.planner._run(time.monotonic).result()
                self.poses.append(self.world.truth)
        assert self.world.collisions == 0
        return self.runner.report


@pytest.mark.parametrize("navigation", [{}, {"controller": PURE_PURSUIT}])
def test_limits_and_tolerances_apply_to_the_running_mission(navigation):
    rig = Rig(floor(8, 4), navigation=navigation)
    rig.order(kind="goto", x=6, y=2, yaw=0.8)
    rig.go(2)
    path = rig.runner.path
    for speed_mps in (0.2, 0.45):
        loose = {"yaw_goal_tolerance_rad": 3.2}
        rig.configure(robot={"max_speed_mps": speed_mps}, navigation=loose)
        rig.go(2)
        feedback, trajectory = rig.runner.feedback, rig.runner.trajectory
        assert feedback.speed_mps == pytest.approx(speed_mps, abs=0.03)
        assert feedback.remaining_m == pytest.approx(6 - rig.poses[-1].x, abs=0.15)
        assert trajectory[0] == pytest.approx(rig.poses[-2])
        assert trajectory[10, 0] - trajectory[0, 0] == pytest.approx(speed_mps, abs=0.05)
    assert rig.runner.path is path
    assert rig.go().outcome == "completed"
    assert abs(rig.poses[-1].yaw) < 0.5
    assert rig.runner.trajectory.shape == (0, 3)


@pytest.mark.parametrize("robot", [{}, POLYGON])
def test_a_larger_clearance_gives_more_room_at_once(robot):
    gaps_m = []
    for clearance_m in (0.05, 0.3, 0.8):
        rig = Rig(floor(8, 5, (4, 0, 4.6, 2.2)), (1.5, 1.5, 0), robot=robot)
        rig.order(kind="goto", x=6.8, y=1.5)
        rig.go(1)
        rig.configure(navigation={"clearance_m": clearance_m})
        rig.go(11)
        x, y, _ = np.transpose(rig.poses)
        gaps_m.append(np.interp(4.3, x, y) - 2.4)
    assert gaps_m[0] < gaps_m[1] - 0.05
    assert gaps_m[2] > max(gaps_m[1] + 0.25, 0.55)


def test_clearing_forgets_an_obstacle_that_is_out_of_sight():
    rig = Rig(floor(8, 4), sim_lidar={"view_deg": 200})
    box = cells_of(rig.world.walls.plan, (1.8, 2.6, 2, 2.8))
    rig.world.walls.solid[box] = True
    rig.order(kind="goto", x=7, y=2)
    rig.go(5)
    path = rig.runner.path
    assert len(rig.runner.situation(rig.robot.state).obstacles)
    rig.runner.clear_obstacles()
    rig.go(0.5)
    assert not len(rig.runner.situation(rig.robot.state).obstacles)
    assert rig.runner.path not in (None, path)


def test_an_idle_situation_holds_only_what_the_map_lacks():
    rig = Rig(floor(8, 4), sim={"speckle": 0.02})
    rig.world.walls.solid[cells_of(rig.world.walls.plan, (2, 1.8, 2.4, 2.2))] = True
    rig.robot.drive(rig.robot.velocity)
    rig.runner.surroundings.update(rig.robot.state, idle=True)
    situation = rig.runner.situation(rig.robot.state)
    assert situation.start == Pose2(1, 2)
    assert situation.reverse_cost == 3
    assert len(situation.obstacles) > 10
    assert np.abs(situation.obstacles - (2, 2)).max() < 0.3
    assert rig.runner.feedback == (0, 0, 0, {})


def test_an_error_in_a_controllers_prediction_fails_only_the_mission():
    rig = Rig(floor(8, 4))
    rig.order(kind="goto", x=6, y=2)
    rig.go(1)
    rig.runner._log_error = lambda _: None
    rig.runner._executor.navigator.controller.predicted_poses = lambda _: 1 / 0
    assert not len(rig.runner.trajectory)
    assert rig.runner.report.code == "exception"


def test_a_patrol_reports_what_it_missed():
    rig = Rig(floor(8, 4, (4, 0, 6, 4)))
    rig.order(kind="patrol", waypoints=[[5, 2], [1, 2], [7, 2]], on_blocked="skip")
    assert rig.go().outcome == "completed"
    assert rig.runner.feedback.missed == {0: "goal_in_obstacle", 2: "no_path"}
