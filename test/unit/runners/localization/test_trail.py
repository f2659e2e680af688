"""The trail that `pose` publishes is the path that was driven."""

from contextlib import closing

import numpy as np
import pytest
from scipy.spatial import KDTree

from qualia_core.geometry.grid import FREE, OCCUPIED, Grid
from qualia_core.state import given_map
from qualia_core.state.site import MapPose
from qualia_runners.localization.pose_core import PoseCore
from qualia_runners.localization.trail import trail_through
from support.slam_drives import FLOORS, FURNITURE, laps


def hall_map():
    x, y = np.meshgrid(np.arange(-1, 17, 0.05) + 0.025, np.arange(-1, 9, 0.05) + 0.025)

    def inside(boxes):
        return np.any([(a < x) & (x < c) & (b < y) & (y < d) for a, b, c, d in boxes], axis=0)

    cells = np.where(inside(FLOORS) & ~inside(FURNITURE), FREE, OCCUPIED)
    return Grid(cells.astype(np.int8), 0.05, (-1.0, -1.0))


def length_m(points):
    return np.nansum(np.hypot(*np.diff(points, axis=0).T))


@pytest.mark.parametrize("mode", ["mapping", "saved map", "extending"])
def test_it_has_every_lap_even_where_no_keyframe_is_added_and_outlasts_a_restart(run, mode):
    drive = laps(2)
    start, truth = drive.truth[0], drive.truth
    if mode == "mapping":
        truth = [start.inverse() @ pose for pose in truth]
    else:
        saved = {"map_path": run.folder / "hall.yaml", "extend": mode == "extending"}
        run = run.model_copy(update=saved | {"initial_pose": MapPose(**start._asdict())})
        given_map.store(run, hall_map())
    with closing(PoseCore(run)) as core:
        for observation in drive.observations:
            core.track(observation)
        trail = core.take_trail()
        assert core.take_trail() is None

    driven = np.array([pose[:2] for pose in truth])
    assert np.isfinite(trail).all()
    assert length_m(trail) == pytest.approx(length_m(driven), rel=0.05)
    assert KDTree(driven).query(trail)[0].max() < 0.15
    with closing(PoseCore(run)) as restarted:
        assert np.allclose(restarted.take_trail()[: len(trail) - 1], trail[:-1])


def test_no_line_joins_where_the_robot_was_lost_or_was_carried():
    def along(y):
        return np.column_stack((np.linspace(0, 3, 151), np.full(151, y)))

    lost = np.full((2, 2), np.nan)
    trail = trail_through(np.vstack((lost, along(0), lost, along(0.5)[::-1], along(4), lost)))
    assert np.isnan(trail[:, 0]).sum() == 2
    assert length_m(trail) == pytest.approx(9)
    assert len(trail) < 70
    assert trail_through(lost).shape == trail_through(lost[:0]).shape == (0, 2)
