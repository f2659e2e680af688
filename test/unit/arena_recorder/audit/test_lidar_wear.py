import numpy as np
import pytest

from qualia_arena_recorder.audit.lidar_wear import LidarWear
from qualia_core.sensors.readings import RawScan


def wear_after(scans, range_max_m=8.0):
    wear = LidarWear()
    raw = (RawScan(0, "", 0, 0, 0, 0.1, range_max_m, np.float32(each)) for each in scans)
    return np.array([wear.add(scan) for scan in raw])


@pytest.mark.parametrize("miss", [np.inf, np.nan, 0, 9, 7.999])
@pytest.mark.parametrize("open_beams", [0, 200])
def test_dropouts_do_not_depend_on_open_space_or_on_how_a_miss_is_written(miss, open_beams):
    scans = np.where(np.random.default_rng(0).random((50, 360)) < 0.05, miss, 2.0)
    scans[:, :open_beams] = miss
    assert wear_after(scans)[:, 0].mean() == pytest.approx(0.05, abs=0.008)


def test_a_smear_is_blind_but_a_passing_doorway_is_not():
    scans = np.full((20, 360), 2.0)
    for number, scan in enumerate(scans):
        scan[100 + 8 * number :][:30] = np.inf
    assert wear_after(scans)[-1, 1] == 0
    scans[:, :9] = scans[:, -9:] = np.inf
    assert wear_after(scans)[-1, 1] == 0.05


def test_a_corridor_longer_than_the_range_tells_nothing():
    ranges = 1 / np.abs(np.sin(np.radians(np.arange(360) + 0.5)))
    assert np.isnan(wear_after([ranges] * 20, range_max_m=3.5)[-1, 1])


def test_the_number_of_beams_may_change():
    scans = [np.r_[np.full(n // 10, np.inf), np.full(n - n // 10, 2.0)] for n in range(450, 462)]
    assert wear_after([[], *scans])[-1, 1] == pytest.approx(0.1, abs=0.005)
