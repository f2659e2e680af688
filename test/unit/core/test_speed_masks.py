import numpy as np
import pytest
import yaml
from PIL import Image
from scipy import ndimage

from qualia_core.errors import QualiaError
from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN, Grid
from qualia_core.speed_masks import MAX_LEVELS, read_speed_mask

SCALE = {"mode": "scale", "free_thresh": 0.0, "occupied_thresh": 1.0}


def read(folder, greys, base=100, multiplier=-1, top_mps=0.5, floor=None, **fields):
    Image.fromarray(np.asarray(greys, np.uint8)[::-1]).save(folder / "mask.png")
    fields = {"image": "mask.png", "resolution": 0.1, "origin": [0, 0, 0]} | SCALE | fields
    (folder / "mask.yaml").write_text(yaml.safe_dump(fields))
    warnings = []
    levels = read_speed_mask(
        folder / "mask.yaml", base, multiplier, top_mps, warnings.append, lambda: floor
    )
    return levels, " ".join(warnings)


def stripes(*greys):
    """Squares of a metre, side by side along x."""
    return np.kron([greys], np.ones((10, 10)))


def limit_at(levels, x, y=0.5):
    return min((limit_mps for limit_mps, region in levels if region.contains(x, y)), default=None)


@pytest.mark.parametrize(
    ("greys", "options", "limits_mps", "warning"),
    [
        ((255, 205, 102, 0), {}, [None, 0.4, 0.2, None], "100 cells"),
        ((0, 153), {"negate": 1}, [None, 0.2], ""),
        ((230, 153, 13), {"free_thresh": 0.2, "occupied_thresh": 0.6}, [None, 0.25, None], "0 or"),
        ((0, 30, 101), {"mode": "raw", "base": 0, "multiplier": 1}, [None, 0.15, None], ""),
        ((255, 102, 0), {"base": 0.1, "multiplier": 0.01, "top_mps": None}, [None, 0.7, 1.1], ""),
        ((102, 0), {"base": 50, "multiplier": 0.6}, [0.43, None], ""),
        ((255, 128, 0), {"mode": "trinary", "base": 0, "multiplier": 0.4}, [None, None, 0.2], ""),
        ((3, 13), {}, [0.05, 0.05], "raised"),
    ],
)
def test_a_cell_has_the_limit_that_nav2_gives_it(tmp_path, greys, options, limits_mps, warning):
    levels, warnings = read(tmp_path, stripes(*greys), **options)
    assert [limit_at(levels, x + 0.5) for x in range(len(greys))] == limits_mps
    assert warning in warnings if warning else not warnings


def test_a_mask_is_placed_by_its_origin_and_its_yaw(tmp_path):
    levels, _ = read(tmp_path, stripes(255, 102), origin=[10, 20, np.pi / 2])
    assert (limit_at(levels, 9.5, 21.5), limit_at(levels, 9.5, 20.5)) == (0.2, None)


def test_the_unknown_grey_of_a_map_that_was_painted_on_is_no_zone(tmp_path):
    floor = Grid(stripes(UNKNOWN, OCCUPIED, FREE, FREE, UNKNOWN).astype(np.int8), 0.1, (0, 0))
    levels, _ = read(tmp_path, stripes(205, 0, 205, 254, 102), floor=floor)
    assert [limit_at(levels, x + 0.5) for x in range(5)] == [None, None, 0.4, None, 0.2]


def test_anti_aliased_edges_add_no_zones(tmp_path):
    x, y = np.mgrid[:400, :800]
    fine = np.select(
        [np.hypot(x - 200, y - 200) < 150, np.hypot(x - 200, y - 600) < 150], [51, 153], 255
    )
    levels, _ = read(tmp_path, ndimage.uniform_filter(fine, 4)[::4, ::4])
    assert [limit_mps for limit_mps, _ in levels] == [0.1, 0.3]


def test_a_gradient_is_rounded_down_to_a_few_limits(tmp_path):
    greys = np.linspace(30, 250, 100).round()
    levels, warnings = read(tmp_path, np.tile(greys, (10, 1)))
    found = np.array([limit_at(levels, (column + 0.5) / 10) for column in range(100)])
    errors_mps = found - (greys / 255).round(2) / 2
    assert (len(levels), "rounded down" in warnings) == (MAX_LEVELS, True)
    assert -0.1 < errors_mps.min() <= errors_mps.max() < 1e-9


def test_a_mask_that_limits_nothing_or_is_noise_is_refused(tmp_path):
    with pytest.raises(QualiaError, match="needs `mode: scale`"):
        read(tmp_path, stripes(255, 128), mode="trinary")
    with pytest.raises(QualiaError, match="too speckled"):
        read(tmp_path, np.random.default_rng(0).choice([128, 255], (1100, 1100)))
