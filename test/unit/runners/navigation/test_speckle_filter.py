import numpy as np
import pytest

from qualia_core.geometry.pose import Pose2
from qualia_core.sensors.scans import Scan
from qualia_runners.navigation.speckle_filter import SpeckleFilter
from qualia_sim.raycast import Walls
from support.floor_plans import floor


def scan_of(ranges):
    return Scan(0, (0.0, 0.0), np.linspace(-np.pi, np.pi, len(ranges), endpoint=False), ranges, 3.0)


def seen_from(plan, x, y, beams):
    return Walls(plan).cast(x, y, scan_of(np.empty(beams)).bearings + 1e-3, 12)


def test_one_beams_hit_is_speckle_until_it_comes_again():
    speckle, bare, post = SpeckleFilter(), np.full(360, 3.2), np.full(360, 3.2)
    post[180] = 1.5
    ahead = [speckle.clean(scan_of(each), Pose2()).ranges[180] for each in (post, bare, post)]
    assert ahead == pytest.approx([np.nan, 3.2, 1.5], nan_ok=True)


def test_a_wall_seen_at_a_slant_counts_at_once():
    ranges = seen_from(floor(6, 4), 1, 0.3, 360)
    assert not np.isnan(SpeckleFilter().clean(scan_of(ranges), Pose2()).ranges[ranges < 2]).any()


@pytest.mark.parametrize("beams", [360, 1440])
def test_much_speckle_seldom_passes_and_a_thin_leg_always_does(beams):
    random, speckle = np.random.default_rng(0), SpeckleFilter()
    truth = seen_from(floor(6, 4, (4, 2, 4.02, 2.02), cell_m=0.02), 3, 2, beams)
    legs, others = [], []
    for _ in range(100):
        false = (random.random(beams) < 0.03) & (truth > 1.1)
        ranges = truth * np.where(false, random.uniform(0.1, 1, beams), 1)
        kept = speckle.clean(scan_of(ranges), Pose2()).ranges
        legs.append((kept[truth < 1.1] < 1.1).any())
        others.append((kept[false] < 1).any())
    assert all(legs[2:])
    assert np.mean(others) < 0.1
