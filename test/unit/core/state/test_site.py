import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from qualia_core.errors import RefusedError
from qualia_core.geometry.grid import Grid
from qualia_core.geometry.polygons import outline_of
from qualia_core.geometry.pose import Pose2
from qualia_core.state.site import Site
from qualia_runners.missions.site_editor import SiteEditor

SQUARE = '{"polygon": [[9, 1], [11, 1], [11, 3], [9, 3]]}'


@pytest.fixture
def editor(tmp_path):
    return SiteEditor(tmp_path / "site.json")


def test_places_and_zones_move_with_their_keyframes_when_a_loop_closes(editor, tmp_path):
    editor.set_default_home(Pose2())
    editor.follow(np.array([[0, 0, 0], [10, 0, 0.0]]))
    editor.edit("places", "café 2", '{"x": 11, "y": 0, "yaw": 0}')
    editor.edit("zones", "stairs", SQUARE)

    restarted = SiteEditor(tmp_path / "site.json")
    restarted.follow(np.array([[0, 0, 0], [10, 5, math.pi / 2], [11, 0, 0]]))
    site = Site.load(tmp_path / "site.json")
    moved = site.places["café 2"]
    assert (moved.x, moved.y, moved.yaw) == pytest.approx((10, 6, math.pi / 2))
    assert (site.home.x, site.home.y) == (0, 0)
    assert [site.zone_at(10, 2), site.zone_at(8, 5)] == [None, "stairs"]


@pytest.mark.parametrize(
    ("kind", "name", "body", "named"),
    [
        ("places", "a", '{"x": NaN, "y": 0}', "x"),
        ("places", "a", '{"x": 10, "y": 2}', "inside the keep-out zone"),
        ("places", "a", "{}", "does not know where"),
        ("places", "\x1b[2J", '{"x": 0, "y": 0}', "printable"),
        ("places", "nowhere", "", "no place 'nowhere'"),
        ("places", "home", "", "not removed"),
        ("zones", "z", '{"polygon": [[0, 0], [1, 1]]}', "at least 3"),
        ("zones", "z", '{"polygon": [[0, 0], [90000, 0], [0, 1]]}', "over 5,000 m"),
    ],
)
def test_a_bad_edit_is_refused_and_changes_nothing(editor, tmp_path, kind, name, body, named):
    editor.set_default_home(Pose2())
    editor.edit("zones", "stairs", SQUARE)
    before = editor.site
    with pytest.raises(RefusedError, match=named):
        editor.edit(kind, name, body)
    assert Site.load(tmp_path / "site.json") == editor.site == before


@given(st.integers(0, 1000))
def test_a_traced_mask_covers_its_cells_and_little_else(seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(40, 50)), seed % 4)
    marked = noise > 0.5 * noise.std()
    grid = Grid(np.zeros(marked.shape, np.int8), 0.05, (-1.0, 3.0))
    region = outline_of(marked, grid)
    near = np.ones((3, 3), bool)
    mask = region.mask(grid)
    assert mask[ndimage.binary_erosion(marked, near)].all()
    assert ndimage.binary_dilation(mask, near)[marked].all()
    assert not mask[~ndimage.binary_dilation(marked, near)].any()
    for x, y in grid.centres(*np.nonzero(ndimage.binary_erosion(marked, near)))[::20]:
        assert region.contains(x, y)
