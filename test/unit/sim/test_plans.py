import numpy as np
import pytest
from scipy import ndimage

from qualia_core.geometry.grid import FREE, UNKNOWN, Grid
from qualia_core.geometry.pose import Pose2
from qualia_sim.buildings import generate
from qualia_sim.coverage import VisibleArea, coverage
from qualia_sim.raycast import Walls, largest_region
from support.floor_plans import cells_of, floor, two_rooms


@pytest.mark.parametrize("seed", range(20))
def test_every_room_of_a_generated_building_is_in_reach_and_there_is_a_loop(seed):
    plan = generate(seed)
    free = plan.cells == FREE
    assert 140 < free.sum() * plan.resolution_m**2 < 200
    passable = largest_region(Walls(plan).wall_distance_m() > 0.3)
    assert (ndimage.distance_transform_edt(~passable)[free] * plan.resolution_m < 1).mean() > 0.995
    islands = np.bincount(ndimage.label(~passable)[0].ravel())[2:] * plan.resolution_m**2
    assert islands.max() > 10


def test_a_building_is_fixed_by_its_seed():
    np.testing.assert_array_equal(generate(3).cells, generate(3).cells)
    assert not np.array_equal(generate(3).cells, generate(4).cells)


def test_coverage_is_measured_in_the_frame_of_the_start():
    plan, start = two_rooms(), Pose2(1, 1, np.pi / 2)
    seen = Grid.placed(plan.cells.copy(), 0.05, start.inverse() @ Pose2(*plan.origin))
    assert coverage(plan, start, seen) == 1
    seen.cells[
        seen.centres(*np.indices(seen.cells.shape).reshape(2, -1))[:, 1].reshape(seen.cells.shape)
        < -3.1
    ] = UNKNOWN
    assert coverage(plan, start, seen) == pytest.approx(0.5, abs=0.02)


def test_floor_counts_if_it_can_be_seen_though_not_reached():
    plan, start = floor(6, 2, (4, 0, 4.1, 2)), Pose2(1, 1, 0)
    assert VisibleArea(plan, start).area_m2 == pytest.approx(8)
    plan.cells[cells_of(plan, (4, 0.9, 4.1, 1.1))] = FREE
    assert 10 < VisibleArea(plan, start).area_m2 < 11.8
