"""Small floor plans as occupancy grids, and a simulated robot that drives through the guard."""

import numpy as np

from qualia_core.geometry.grid import FREE, OCCUPIED, Grid
from qualia_core.geometry.pose import Pose2, Velocity
from qualia_core.settings import Settings
from qualia_core.settings.robot import Disturbances
from qualia_runners.navigation.robot_state import RobotState
from qualia_runners.safety.drive_loop import DriveLoop
from qualia_sim.world import World


def floor(width_m, height_m, *boxes, cell_m=0.05):
    """A walled room from (0, 0), holding solid boxes: (left, bottom, right, top)."""
    cells = np.full((round(height_m / cell_m), round(width_m / cell_m)), FREE, np.int8)
    grid = Grid(np.pad(cells, 2, constant_values=OCCUPIED), cell_m, (-2 * cell_m, -2 * cell_m))
    for box in boxes:
        grid.cells[cells_of(grid, box)] = OCCUPIED
    return grid


def moved(plan, shift):
    return Grid(plan.cells, plan.resolution_m, (plan.origin[0] + shift.x, plan.origin[1] + shift.y))


def cells_of(grid, box):
    rows, columns = grid.index(np.reshape(box, (2, 2)) + grid.resolution_m / 2 - 1e-6)
    return slice(*rows), slice(*columns)


def two_rooms(door_m=0.7, cell_m=0.05):
    """8 × 4 m, with a wall at x = 4 whose door begins at y = 2.5."""
    return floor(8, 4, (4, 0, 4.2, 2.5), (4, 2.5 + door_m, 4.2, 4), cell_m=cell_m)


def at_rest(pose, scan=None):
    return RobotState(pose, pose, Velocity(), scan)


class GuardedRobot:
    """The simulator and the guard in a closed loop, without ROS. The guard gets the true pose."""

    def __init__(self, plan, start, settings=None, seed=0, **disturbances):
        self.settings = settings or Settings()
        if disturbances:
            self.settings = self.settings.model_copy(update={"sim": Disturbances(**disturbances)})
        self.world = World.from_settings(plan, seed, self.settings, start and Pose2(*start))
        self._truths = {}
        self.restart()
        self.velocity, self.scan = Velocity(), None
        self.localised, self.lost, self.pose_error = True, False, Pose2()
        self.clock_error_ns = 0  # of our ROS time, against the robot's
        self.filter = lambda reading: reading
        while not self.scan:
            self.drive(Velocity())

    @property
    def state(self):
        """With perfect odometry, and localization that is off by `pose_error`."""
        truth = self.world.truth
        return RobotState(truth @ self.pose_error, truth, self.velocity, self.scan)

    def restart(self):
        self.loop = DriveLoop(self.settings, self._on_decision)
        self.loop.on_reading(self.world.mount, 0, 0)
        self.guard = self.loop.guard
        self.guard.armed = True

    def drive(self, request, seconds=0.1, *, by_hand=False):
        """Repeat a velocity request for `seconds`, and return the last decision."""
        world, guard = self.world, self.guard
        for _ in range(round(seconds * 20)):
            (guard.teleop if by_hand else guard.request)(request, world.now_ns)
            self.loop.tick(world.now_ns)
            for reading in filter(None, map(self.filter, world.step())):
                self.loop.on_reading(reading, world.now_ns, world.now_ns + self.clock_error_ns)
            self._truths[world.now_ns] = world.truth
            if odometry := guard.perception.newest:
                self.velocity, self.scan = odometry.velocity, guard.perception.scan
                if self.localised:
                    guard.on_pose(
                        odometry.stamp_ns, self._truth_at(odometry), world.now_ns, lost=self.lost
                    )
        return self.decision

    def _truth_at(self, odometry):
        return self._truths.get(odometry.stamp_ns, self.world.truth)

    def _on_decision(self, decision):
        self.decision = decision
        if decision.velocity is not None:
            self.world.command(decision.velocity)
