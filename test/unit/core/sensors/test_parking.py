from dataclasses import replace

import pytest

from qualia_core.geometry.pose import NS_PER_S, Pose2, Velocity
from qualia_core.sensors.parking import ParkingDetector
from qualia_core.sensors.pipeline import SensorPipeline
from qualia_core.sensors.readings import RawScan
from qualia_core.settings import Settings
from qualia_core.settings.robot import Disturbances
from qualia_core.settings.simulation import SimLidar
from qualia_sim.world import World
from support.floor_plans import floor

AFTER_S = 3


class Robot:
    def __init__(self, after_s=AFTER_S, **options):
        self.world = World(floor(8, 5, (5, 3, 6, 4)), 1, start=Pose2(3, 2, 0.3), **options)
        self._pipeline, self._scan = SensorPipeline(Settings()), None
        self._pipeline.add(self.world.mount)
        self._detector = ParkingDetector(after_s, self.world.now_ns)

    def states(self, duration_s, *, busy=False, blind=False, drift_radps=0.0, each=lambda: None):
        """Whether it is parked, at each tick of the guard."""
        world, states = self.world, []
        for _ in range(round(20 * duration_s)):
            each()
            for reading in world.step():
                if not isinstance(reading, RawScan):
                    drift = Pose2(yaw=drift_radps * world.now_ns / NS_PER_S)
                    self._pipeline.add(replace(reading, pose=reading.pose @ drift))
                elif not blind:
                    self._scan = self._pipeline.latest(reading).scan
            pose = self._pipeline.odometry.pose
            states.append(self._detector.update(world.now_ns, pose, self._scan, busy=busy))
        return states

    def parked(self):
        assert self.states(AFTER_S + 0.1)[-1]
        return self


def test_it_parks_only_after_the_whole_time_with_nothing_to_do():
    robot = Robot().parked()
    assert robot.states(0.05, busy=True) == [False]
    assert robot.states(AFTER_S + 1).index(True) == 20 * AFTER_S - 1


def test_zero_means_never():
    assert not any(Robot(after_s=0).states(1))


def test_noise_people_and_a_drifting_heading_leave_it_parked():
    unkind = Disturbances(people=True, speckle=0.02, dropouts=0.2)
    robot = Robot(disturbances=unkind, lidar=SimLidar(noise_m=0.03))
    assert all(robot.states(40, drift_radps=0.005)[20 * AFTER_S :])


def test_it_stays_parked_while_a_dock_turns_the_lidar_off_and_on():
    robot = Robot().parked()
    assert all(robot.states(5, blind=True) + robot.states(1))


@pytest.mark.parametrize("velocity", [Velocity(0.05, 0), Velocity(0, 0.1)])
def test_a_push_wakes_it_even_with_the_lidar_off(velocity):
    robot = Robot().parked()
    assert not robot.states(0.5, blind=True, each=lambda: robot.world.command(velocity))[-1]


@pytest.mark.parametrize("per_s", [Pose2(0.3, 0), Pose2(0, 0.3), Pose2(yaw=0.4)])
@pytest.mark.parametrize("view_deg", [360, 180])
def test_a_carry_wakes_it_though_the_wheels_stand_still(per_s, view_deg):
    def carry():
        robot.world.truth @= Pose2(*(part / 20 for part in per_s))

    robot = Robot(lidar=SimLidar(view_deg=view_deg)).parked()
    assert not robot.states(1, each=carry)[-1]
