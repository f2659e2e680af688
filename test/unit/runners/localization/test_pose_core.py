"""What `pose` keeps on disk: across runs, and while the robot stands for a long time."""

import math
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.waking import plan_of
from benchmarks.wandering import Wanderer
from qualia_core.geometry.pose import NS_PER_S, Pose2, Velocity
from qualia_core.mapfiles import load_map
from qualia_core.state import given_map
from qualia_core.state.run import Run
from qualia_core.state.saved_maps import SavedMaps
from qualia_core.state.site import MapPose
from qualia_runners.localization import last_pose, pose_log
from qualia_runners.localization.map_saver import keep_snapshot
from qualia_runners.localization.pose_core import PoseCore
from qualia_runners.localization.pose_log import PoseLog
from qualia_runners.localization.waking import Source
from qualia_runners.slam import backend
from qualia_runners.slam.slam import Estimate, Slam
from qualia_sim.world import World
from support.floor_plans import floor

TWINS, START = plan_of("twins"), Pose2(8.3, 2.6, 0.7)
ROOM = floor(6, 4, (2, 0, 3, 1))


def next_run(run, map_path, grid, **changes):
    run = run.model_copy(update={"id": Run.new_id(), "map_path": map_path} | changes)
    given_map.store(run, grid)
    return run


def stored(run):
    files = (path for path in run.home.path.rglob("*") if path.is_file())
    return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in files}


def test_a_power_cut_keeps_the_pose_for_that_map_alone(run, tmp_path):
    first = next_run(run, tmp_path / "a.yaml", TWINS, initial_pose=MapPose(x=8, y=2.5, yaw=0.5))
    robot = Wanderer(World(TWINS, 0, start=START), PoseCore(first))
    assert robot.go(20, Velocity(0.3, 0)).placed_m
    robot.stand(20)

    def woken(name, **changes):
        core = PoseCore(next_run(run, tmp_path / name, TWINS, **changes))
        return Wanderer(World(TWINS, 1, start=robot.truth), core).stand(2).placed_m

    assert not woken("b.yaml")
    assert not woken("a.yaml", source="player")
    assert max(woken("a.yaml")) < 0.03


def test_a_restarted_pose_does_not_take_the_initial_pose_again(run, tmp_path):
    run = next_run(run, tmp_path / "a.yaml", TWINS, initial_pose=MapPose(x=8, y=2.5, yaw=0.5))
    robot = Wanderer(World(TWINS, 0, start=START), PoseCore(run))
    assert robot.stand(2).placed_m
    PoseLog(run.folder).append(replace(robot.estimate, lost=True))
    assert not Wanderer(World(TWINS, 0, start=Pose2(4.2) @ START), PoseCore(run)).stand(2).placed_m


def test_a_new_map_wakes_where_the_run_that_saved_it_stopped(run):
    robot = Wanderer(World(ROOM, 0, start=Pose2(1, 2, 0)), core := PoseCore(run))
    robot.go(30, Velocity(0.5, 0))
    keep_snapshot(run, "room", force=False)
    robot.go(30, Velocity(0.4, 0.2))
    core.close()
    path = SavedMaps(run.home).find("room")
    core = PoseCore(next_run(run, path, load_map(path)))
    later = Wanderer(World(ROOM, 1, start=robot.truth), core, Pose2(-1, -2))
    assert max(later.stand(2).placed_m) < 0.04
    assert core.localizer.source is Source.LAST_POSE


@pytest.mark.parametrize("mode", ["mapping", "localizing", "extending"])
def test_a_parked_robot_writes_nothing_and_still_notices_a_push(run, tmp_path, mode):
    start, frame = Pose2(1, 2, 0), Pose2(-1, -2) if mode == "mapping" else Pose2()
    if mode != "mapping":
        run = next_run(run, tmp_path / "a.yaml", ROOM, extend=mode == "extending")
    with closing(PoseCore(run)) as core:
        robot = Wanderer(World(ROOM, 0, start=start), core, frame)
        robot.stand(90)
        before = stored(run)
        robot.stand(100)
        assert stored(run) == before
        for _ in range(20):  # the wheels do not turn
            robot.world.truth @= Pose2(0, 0.01)
            robot.stand(1)
        assert robot.stand(30).errors_m[-1] < 0.03
        assert stored(run) != before
        assert core.finish()[-1][1].distance_m(robot.truth) < 0.04


def test_a_scene_that_keeps_changing_adds_only_so_many_keyframes_in_one_spot(monkeypatch):
    monkeypatch.setattr(backend, "MAX_PARKED_KEYFRAMES", 4)
    plans, counts = (ROOM, floor(6, 4, (2, 0, 3, 1), (2, 3, 2.6, 3.6))), []
    scenes = [Wanderer(World(plan, 0, start=Pose2(1, 2)), None) for plan in plans]
    observations, slam = [scene.observe(Velocity()) for scene in scenes], Slam(parks=True)
    for number in range(900):
        seen = observations[number // 90 % 2]
        slam.track(replace(seen, scan=replace(seen.scan, stamp_ns=number * NS_PER_S // 10)))
        counts.append(len(slam._backend.graph))
    assert counts[-1] == counts[80] + 4
    assert len(slam.finish()) < 200


def estimate_at(second, x, odometry_x=0.0):
    return Estimate(second * NS_PER_S, Pose2(x), Pose2(x - odometry_x), np.eye(3), lost=False)


def test_a_full_pose_log_keeps_its_newest_poses_and_a_sample_of_the_whole_run(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(pose_log, "MAX_RECORDS", 200)
    log = PoseLog(tmp_path)
    for second in range(3000):
        log.append(estimate_at(second, second / 10))
    seconds = [stamp_ns // NS_PER_S for stamp_ns, _ in log.trajectory()]
    assert (tmp_path / "breadcrumbs.bin").stat().st_size <= 200 * pose_log.RECORD.itemsize
    assert seconds[0] == 0
    assert seconds[-100:] == list(range(2900, 3000))
    assert max(np.diff(seconds)) < 3000 / 15


def test_an_old_log_past_the_limit_opens_and_is_left_as_it_is(tmp_path, monkeypatch):
    monkeypatch.setattr(pose_log, "MAX_RECORDS", 200)
    whole = PoseLog(tmp_path, every_scan=True)
    for second in range(1000):
        whole.append(estimate_at(second, 1.0))
    assert 100 < len(PoseLog(tmp_path).trajectory()) <= 200
    assert len(whole.trajectory()) == 1000


def test_odometry_that_restarts_under_a_parked_robot_is_logged(tmp_path):
    log = PoseLog(tmp_path)
    log.append(estimate_at(0, 5.0, odometry_x=3.0))
    log.append(estimate_at(1, 5.0, odometry_x=0.0))
    assert math.isclose(log.map_from_odom().x, 5.0)


def test_only_so_many_maps_keep_a_pose(run, tmp_path):
    (folder := run.home.path / "last_poses").mkdir()
    for name in [*(f"{n}.json" for n in range(last_pose.MAX_MAPS + 5)), ".0.json.7.tmp"]:
        (folder / name).touch()
    PoseCore(next_run(run, tmp_path / "a.yaml", ROOM))
    assert {path.suffix for path in folder.iterdir()} == {".json"}
    assert len(list(folder.iterdir())) <= last_pose.MAX_MAPS
