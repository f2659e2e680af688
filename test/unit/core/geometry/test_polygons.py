import numpy as np

from qualia_core.geometry.grid import Grid
from qualia_core.geometry.polygons import Region, outline_of

SQUARE = np.array([[0.0, 0], [4, 0], [4, 4], [0, 4]])
GRID = Grid(np.zeros((40, 40), np.int8), 0.1, (0.0, 0.0))


def test_holes_and_crossing_rings_follow_the_even_odd_rule():
    bow_tie, with_hole = Region([SQUARE[[0, 2, 1, 3]]]), Region([SQUARE, SQUARE / 2 + 1])
    points = np.array([[0.55, 2.05], [2.05, 1.55], [3.55, 2.05]])
    for region in (bow_tie, with_hole):
        assert [region.contains(x, y) for x, y in points] == [True, False, True]
        assert region.mask(GRID)[GRID.index(points)].tolist() == [True, False, True]


def test_every_side_of_the_outline_is_inside():
    assert all(Region([SQUARE]).contains(x, y) for x, y in [(0, 2), (4, 2), (2, 0), (2, 4)])


def test_a_region_beside_the_grid_marks_nothing():
    assert not any(Region([SQUARE + shift]).mask(GRID).any() for shift in (-9, 9))


def test_a_single_cell_is_traced_as_a_square():
    marked = np.zeros((40, 40), bool)
    marked[39, 0] = True
    [ring] = outline_of(marked, GRID).rings
    assert sorted(ring.round(3).tolist()) == [[0, 3.9], [0, 4], [0.1, 3.9], [0.1, 4]]
