import numpy as np
import pytest

from qualia_braid.belief.arena import Layer, LedgerRow
from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import Pose2, Velocity
from qualia_core.sensors.readings import Odometry
from qualia_core.sensors.scans import Observation, Scan
from qualia_runners.belief.layers import BeliefUpdater

BEARINGS = np.radians(np.arange(-180.0, 180.0))


def in_a_room(tick, true_x, odometry_x):
    """A 6 × 4 m room, seen from its long axis."""
    cos, sin = np.cos(BEARINGS), np.sin(BEARINGS)
    ranges = 1 / np.maximum(cos / (3 * np.sign(cos) - true_x), np.abs(sin) / 2)
    return Observation(Scan(tick * 10**8, (0, 0), BEARINGS, ranges, 3), Pose2(odometry_x))


def written(arena):
    return {layer for layer in Layer if arena.read(layer)}


def test_a_layer_with_no_input_stays_unwritten(arena):
    updater = BeliefUpdater(arena)
    updater.on_scan(in_a_room(0, 0, 0), 1)
    assert written(arena) == {Layer.SCAN, Layer.CLEARANCE}
    assert arena.read(Layer.CLEARANCE).mean == pytest.approx([2])

    updater.on_scan(in_a_room(1, 0.1, 0.1), 2)
    updater.on_odometry(Odometry(0, "odom", "base", Pose2(), Velocity()), 3)
    updater.on_plan(np.array([[0.0, 0], [1, 0], [2, 0]]))
    updater.on_pose(0, Pose2(), 4)
    updater.on_pose(10**8, Pose2(0.12), 5)
    updater.on_map(Grid(np.zeros((10, 20), np.int8), 0.5, (0, 0)), 6)
    assert written(arena) == set(Layer) - {Layer.LATENT}
    assert arena.read(Layer.POSE).residual == pytest.approx([0.02, 0, 0])
    assert arena.read(Layer.COVERAGE).mean == pytest.approx([50])
    assert arena.newest_commit_ns() == 6


def test_a_scan_that_odometry_does_not_explain_raises_free_energy(arena):
    updater = BeliefUpdater(arena)
    for tick in range(60):
        updater.on_scan(in_a_room(tick, tick * 0.02, tick * 0.02), tick)
    calm = arena.read(Layer.SCAN).free_energy
    updater.on_scan(in_a_room(60, 0.5, 1.2), 60)
    assert arena.read(Layer.SCAN).free_energy > calm + 5


def test_motion_is_compared_with_the_last_command(arena):
    arena.append_row(LedgerRow(0, 0, Velocity(0.5, 0)))
    BeliefUpdater(arena).on_odometry(Odometry(0, "odom", "base", Pose2(), Velocity(0.1, 0)), 1)
    assert arena.read(Layer.MOTION).residual == pytest.approx([-0.4, 0])


def test_an_empty_scan_commits_finite_numbers_with_no_precision(arena):
    updater = BeliefUpdater(arena)
    for tick in range(2):
        scan = Scan(tick, (0, 0), BEARINGS, np.full(360, np.nan), 3)
        updater.on_scan(Observation(scan, None), 1)
    belief = arena.read(Layer.SCAN)
    assert np.isfinite([belief.mean, belief.residual]).all()
    assert not belief.precision.any()
