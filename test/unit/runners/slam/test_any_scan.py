import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from qualia_core.geometry.pose import Pose2
from qualia_core.sensors.scans import Observation, Scan
from qualia_runners.mapping.occupancy_mapper import OccupancyMapper
from qualia_runners.slam.slam import Slam

RANGES = st.sampled_from([math.nan, math.inf, 1e-9, 39.999, 1e30]) | st.floats(0.01, 45)
ODOMETRY = st.none() | st.builds(Pose2, st.floats(-20, 20), st.floats(-20, 20), st.floats(-7, 7))


@st.composite
def observations(draw):
    """Runs of equal ranges, which make arcs that can be matched."""
    runs = draw(st.lists(st.tuples(RANGES, st.integers(1, 60)), max_size=8))
    ranges = np.array([value for value, beams in runs for _ in range(beams)], float)
    first, field = draw(st.floats(-7, 7)), draw(st.floats(1e-6, 6.4))
    origin = draw(st.tuples(st.floats(-1, 1), st.floats(-1, 1)))
    bearings = first + np.linspace(0, field, len(ranges))
    scan = Scan(0, origin, bearings, ranges, draw(st.sampled_from([0.0, 3.0, 30.0])))
    return [Observation(scan, draw(ODOMETRY))] * draw(st.integers(1, 7))


@settings(max_examples=20)
@given(st.lists(observations(), max_size=8))
def test_random_input_gets_a_finite_pose_for_every_scan_and_a_map(runs):
    slam, mapper = Slam(), OccupancyMapper(0.1)
    for observation in (observation for run in runs for observation in run):
        estimate = slam.track(observation)
        assert np.isfinite([*estimate.map_from_base, *estimate.map_from_odom]).all()
        assert np.linalg.eigvalsh(estimate.covariance)[0] > 0
        if update := slam.take_update():
            assert mapper.apply(update)
            mapper.grid()
    poses = [pose for _, pose in slam.finish()]
    assert len(poses) == sum(map(len, runs))
    assert np.isfinite(poses).all()
