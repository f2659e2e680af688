import numpy as np
import pytest
import shapely

from qualia_core.geometry.grid import OCCUPIED
from qualia_runners.coverage.feet import pedestals
from qualia_runners.missions.warm_up import PURE_PURSUIT
from support.floor_plans import floor
from support.mission_rig import MissionRig


def post(x, y):
    return x, y, x + 0.05, y + 0.05


def pedestals_among(*places):
    plan = floor(8, 8, *(post(*each) for each in places))
    return pedestals(plan.cells == OCCUPIED, plan)


@pytest.mark.slow
@pytest.mark.parametrize("is_mapped", [True, False])
def test_a_sweep_keeps_off_a_foot_that_the_lidar_cannot_see(is_mapped):
    column, order = post(1.3, 1.15), {"kind": "cover", "width_m": 0.5}
    plan = floor(2.6, 2.4, *[column] * is_mapped)
    rig = MissionRig(plan, (0.4, 0.4, 0), order, navigation={"controller": PURE_PURSUIT})
    rig.put(column)
    report = rig.go(300)
    track, foot = shapely.LineString(np.array(rig.poses)[:, :2]), shapely.Point(1.325, 1.175)
    assert track.distance(foot) > 0.4 + rig.robot.settings.robot.radius_m
    rest = shapely.box(0.05, 0.05, 2.55, 2.35) - foot.buffer(0.5)
    assert (track.buffer(0.25) & rest).area > 0.95 * rest.area
    assert ("thin posts" if is_mapped else "at (1.") in report.reason


@pytest.mark.parametrize(
    "legs",
    [
        [(2, 2), (2.8, 2), (2, 3.6), (2.8, 3.6)],
        [(3, 2), (3.8, 2.6), (2.6, 4.2), (1.8, 3.6)],
        [(x, y) for x in (2, 3.1) for y in (1, 3.7, 6.4)],
    ],
    ids=["table", "turned table", "rack"],
)
def test_the_legs_of_one_frame_have_no_feet(legs):
    assert pedestals_among(*legs, (6, 6)) == pytest.approx(np.array([[6.025, 6.025]]))


@pytest.mark.parametrize(
    "columns",
    [
        [(x, y) for x in (2, 4) for y in (2, 4)],
        [(2, 2), (3, 2), (4, 2), (5, 2)],
        [(2, 2), (3.1, 2.1), (1.9, 4.3), (3.3, 4.1)],
    ],
    ids=["café tables", "a row of stools", "chairs at facing desks"],
)
def test_columns_that_only_stand_near_each_other_have(columns):
    assert len(pedestals_among(*columns)) == len(columns)
