import math
from dataclasses import replace

import numpy as np
import pytest
import shapely
from pydantic import ValidationError

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.grid import FREE, UNKNOWN, Grid
from qualia_core.geometry.pose import NS_PER_S, REST, Pose2
from qualia_core.missions import MissionRequest
from qualia_core.settings import Settings
from qualia_core.state.site import Dock, MapPose, Site
from qualia_runners.coverage import follower, sweeper
from qualia_runners.coverage.record import OUTSIDE, SWEPT, TO_DO
from qualia_runners.missions.executor import MissionExecutor
from qualia_runners.missions.kinds import MissionKinds
from qualia_runners.missions.warm_up import PURE_PURSUIT
from qualia_runners.navigation.interfaces import Failure
from qualia_runners.navigation.robot_state import MovingObstacle, RobotState
from support.floor_plans import floor, two_rooms
from support.mission_rig import POLYGON, MissionRig
from support.planning import zone

LIGHT = {"navigation": {"controller": PURE_PURSUIT}}


class IdealRobot:
    """It moves exactly as it is told, and has no lidar and no guard."""

    def __init__(self, plan, start, site=None, folder=None, robot=None, **order):
        self.plan, self.site, self.folder = plan, site or Site(), folder
        self.order = MissionRequest(kind="cover", **{"width_m": 0.5} | order)
        self.settings = Settings.model_validate(LIGHT | {"robot": robot or {}})
        self.poses, self.velocity, self.moving = [Pose2(*start)], REST, ()
        self.restart()

    def restart(self):
        self.executor = MissionExecutor(self.settings, BeliefRisk(), self.order)
        self.executor.behavior.folder = self.folder
        self.executor.on_site(self.site)
        self.executor.navigator.planner.on_map(self.plan)

    def go(self, seconds=400):
        for _ in range(round(10 * seconds)):
            if self.executor.outcome:
                break
            pose, now_ns = self.poses[-1], len(self.poses) * NS_PER_S // 10
            state = RobotState(pose, pose, self.velocity, moving=self.moving)
            self.velocity = self.executor.step(now_ns, state)
            self.poses.append(pose @ self.velocity.over(0.1))
        return self.executor.report

    def shown_at(self, *points):
        return self.executor.behavior.record.grid().at(np.array(points, float)).tolist()


def track_of(robot):
    return shapely.LineString(np.array(robot.poses)[:, :2]).simplify(0.002)


def share_swept(robot, shape, width_m=0.5):
    return (track_of(robot).buffer(width_m / 2) & shape).area / shape.area


def test_it_keeps_out_of_zones_and_off_docks():
    dock = Dock(pose=MapPose(x=0.3, y=1.5, yaw=math.pi))
    site = Site(zones={"rug": zone(1.8, 1, 2.4, 2)}, docks={"dock": dock})
    robot = IdealRobot(floor(3.6, 3), (1.1, 0.6, 0), site)
    assert robot.go().outcome == "completed"
    kept_off = shapely.box(1.8, 1, 2.4, 2) | shapely.Point(0.3, 1.5).buffer(0.2)
    assert track_of(robot).distance(kept_off) > 0.24
    assert share_swept(robot, shapely.box(0.1, 0.1, 3.5, 2.9) - kept_off.buffer(0.15)) > 0.97
    assert robot.shown_at((2.1, 1.5), (0.3, 1.5), (3, 1.5)) == [OUTSIDE, OUTSIDE, SWEPT]


def test_an_area_in_a_huge_map_is_all_that_it_looks_at_and_drives_to():
    area = [[20, 20], [22, 21], [21.25, 22.5], [19.25, 21.5]]
    robot = IdealRobot(floor(200, 200, cell_m=0.1), (14, 20, 0), area=area)
    report = robot.go()
    assert (report.outcome, report.progress > 0.98) == ("completed", True)
    assert share_swept(robot, shapely.Polygon(area)) > 0.98
    assert track_of(robot).length < 6 + 1.5 * shapely.Polygon(area).area / 0.5
    assert robot.executor.behavior.record.grid().cells.size < 200 * 200


def test_the_part_of_an_area_that_is_walled_off_is_left_out():
    plan = floor(12, 8, (6, 0, 6.1, 8))
    robot = IdealRobot(plan, (5, 4, 0), area=[[4.8, 3.5], [7.5, 3.5], [7.5, 4.5], [4.8, 4.5]])
    assert robot.go().outcome == "completed"
    assert robot.shown_at((5.3, 4), (7, 4)) == [SWEPT, OUTSIDE]


def test_a_new_executor_takes_up_where_the_last_left_off(tmp_path):
    robot = IdealRobot(floor(4, 3), (1, 1, 0), folder=tmp_path / "mission")
    before = robot.go(42).progress
    robot.restart()
    assert 0.2 < before - 0.1 < robot.go(1).progress < before + 0.05
    assert robot.go().progress > 0.97
    assert track_of(robot).length < 1.45 * 12 / 0.5


def test_a_damaged_record_is_reported_and_the_sweep_starts_again(tmp_path):
    robot = IdealRobot(floor(4, 3), (1, 1, 0), folder=tmp_path)
    robot.go(22)
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:100])
    robot.restart()
    assert robot.go(1).progress < 0.05
    assert "from the start again" in robot.executor.behavior.warnings[0]


def test_nothing_is_swept_on_the_way_that_it_was_carried():
    robot = IdealRobot(two_rooms(), (1, 1, 0))
    robot.go(0.3)
    robot.poses.append(Pose2(3, 1))
    robot.executor.resume(len(robot.poses) * NS_PER_S // 10)
    robot.go(0.3)
    assert robot.shown_at((1, 1), (2, 1), (3, 1)) == [SWEPT, TO_DO, SWEPT]


def test_it_sweeps_the_floor_that_a_growing_map_adds():
    plan = floor(4, 2)
    known = replace(plan, cells=plan.cells[:, :45])
    robot = IdealRobot(known, (1, 1, 0))
    robot.executor.navigator.planner.on_map(known, grows=True)
    robot.go(10)
    cells = np.pad(plan.cells, ((20, 0), (31, 0)), constant_values=UNKNOWN)
    robot.executor.navigator.planner.on_map(Grid(cells, 0.05, (-1.65, -1.1)), grows=True)
    assert robot.go().outcome == "completed"
    assert share_swept(robot, shapely.box(0.1, 0.1, 3.9, 1.9)) > 0.97


def test_it_waits_for_someone_who_crosses_its_lane():
    robot = IdealRobot(floor(8, 3), (1, 1.5, 0), area=[[1, 1.3], [7, 1.3], [7, 1.7], [1, 1.7]])
    robot.go(3)
    assert robot.velocity.linear_mps > 0.4
    position = np.array([robot.poses[-1].x + 0.8, 2.8])
    robot.moving = (MovingObstacle(0, position, np.array([0.0, -1.0]), 0.2),)
    robot.go(1)
    assert robot.velocity == REST
    robot.moving = ()
    robot.go(0.8)
    assert robot.velocity == REST  # they may step back
    assert robot.go().progress > 0.98


def test_a_long_robot_keeps_room_to_turn_and_says_what_that_leaves():
    robot = IdealRobot(floor(3, 2.4), (1, 1, 0), robot=POLYGON)
    report = robot.go()
    assert report.outcome == "completed"
    assert "too near obstacles for the robot to turn" in report.reason
    corners = np.vstack(
        [pose.apply(np.reshape(POLYGON["footprint"], (-1, 2))) for pose in robot.poses]
    )
    assert (corners > 0.04).all()
    assert (corners < (2.96, 2.36)).all()


def test_a_room_that_trips_fail_to_reach_does_not_cost_the_rest_of_the_floor():
    walls = [(x, y, x + 0.1, y + 0.9) for x in (2.5, 4.5) for y in (0, 1.5)]
    robot = IdealRobot(floor(7, 2.4, *walls), (3.5, 1.2, 0), robot=POLYGON)
    navigator = robot.executor.navigator
    go_to = navigator.go_to

    def fail_on_the_left(goal, **options):
        return (yield from go_to(goal, **options)) if goal.x > 2.5 else Failure.STUCK

    navigator.go_to = fail_on_the_left
    report = robot.go()
    assert (report.outcome, report.code) == ("failed", "blocked")
    assert robot.shown_at((1, 1.2), (3.5, 1.2), (6, 1.2)) == [TO_DO, SWEPT, SWEPT]


@pytest.mark.slow
def test_it_goes_round_a_box_and_names_the_patch_that_it_left():
    rig = MissionRig(floor(2.8, 2), (0.5, 0.5, 0), {"kind": "cover", "width_m": 0.5}, **LIGHT)
    rig.put((1.2, 0.8, 1.6, 1.2))
    report = rig.go(300)
    assert report.outcome == "completed"
    assert "at (1.4, 1.0)" in report.reason
    free = shapely.box(0.05, 0.05, 2.75, 1.95) - shapely.box(1.15, 0.75, 1.65, 1.25)
    assert share_swept(rig, free) > 0.96


@pytest.mark.slow
@pytest.mark.parametrize("opens", [True, False])
def test_it_goes_back_to_a_room_whose_door_was_shut(opens):
    plan, door = floor(3.1, 1.8, (1.3, 0, 1.4, 0.5), (1.3, 1.3, 1.4, 1.8)), (1.3, 0.5, 1.4, 1.3)
    order = {"kind": "cover", "width_m": 0.8}
    rig = MissionRig(replace(plan, cells=plan.cells.copy()), (0.6, 0.9, 0), order, **LIGHT)
    rig.put(door)
    while not (rig.go(12).outcome or rig.poses[-1] == rig.poses[-100]):  # it has nothing to do
        pass
    rig.put(door, solid=not opens)
    report = rig.go(200)
    if opens:
        assert (report.outcome, report.progress > 0.95) == ("completed", True)
    else:
        assert (report.outcome, report.code) == ("failed", "blocked")
        assert 0.35 < report.progress < 0.55
        assert f"swept {math.floor(1000 * report.progress) / 10:g}%" in report.reason


def test_a_whole_map_past_the_limit_is_refused_before_it_moves():
    robot = IdealRobot(Grid(np.full((600, 600), FREE, np.int8), 0.2, (0.0, 0.0)), (9, 9, 0))
    report = robot.go(0.2)
    assert (report.code, "give an area" in report.reason) == ("too_large", True)


def test_a_robot_with_no_room_to_move_says_so():
    assert IdealRobot(floor(0.45, 0.45), (0.22, 0.22, 0)).go(1).code == "no_path"


@pytest.mark.parametrize(
    "fields",
    [
        {"width_m": 0.05},
        {"width_m": 3},
        {"width_m": "0.3"},
        {"area": [[0, 0], [1, 1], [2, 2]]},
        {"area": [[0, 0], [150, 0], [0, 150]]},
    ],
)
def test_a_bad_request_is_refused(fields):
    with pytest.raises(ValidationError):
        MissionKinds(Settings()).validate(MissionRequest(kind="cover", **fields))


def test_strokes_that_never_sweep_their_cells_do_not_keep_it_going_on_a_growing_map(monkeypatch):
    monkeypatch.setattr(sweeper, "SURVEY_M", 4.0)
    monkeypatch.setattr(follower, "UNSEEN_GAP_M", 0.19)  # as if the walls were nearer than mapped
    robot = IdealRobot(plan := floor(7, 1.3), (1, 0.65, 0))
    robot.executor.navigator.planner.on_map(plan, grows=True)
    assert robot.go(600).outcome


@pytest.mark.parametrize(("side_m", "outcome"), [(0.5, "completed"), (0.06, "failed")])
def test_a_small_area_is_not_blamed_on_the_robots_size(side_m, outcome):
    area = 1.5 + side_m * np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    report = IdealRobot(floor(4, 4), (1, 1, 0), area=area.tolist(), width_m=0.1).go()
    assert (report.outcome, "does not fit" in report.reason) == (outcome, False)
