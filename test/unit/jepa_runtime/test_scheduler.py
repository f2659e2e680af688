import math
import sys
from contextlib import closing

import pytest

from qualia_core.geometry.pose import NS_PER_S, Pose2, Velocity
from qualia_core.sensors.readings import Odometry
from qualia_core.state.home import Home
from qualia_jepa_runtime.registry.registry import Registry
from qualia_jepa_runtime.training import scheduler as scheduler_module
from qualia_jepa_runtime.training.scheduler import (
    NO_TORCH,
    TORCH_PENDING,
    TORCH_REQUEST,
    TrainingScheduler,
)
from support.waiting import until

LATER_NS = 10 * NS_PER_S


@pytest.fixture
def scheduler_of():
    made = []

    def make(code):
        logged = []
        made.append(
            TrainingScheduler([sys.executable, "-S", "-c", code], 60, logged.append, now_ns=0)
        )
        return made[-1], logged

    yield make
    for scheduler in made:
        scheduler.stop()


def at(x):
    return Odometry(0, "odom", "base_link", Pose2(x), Velocity())


def starts(scheduler, now_ns=LATER_NS):
    scheduler.poll(now_ns)
    return scheduler.is_running


def finish(scheduler):
    until(lambda: not starts(scheduler), "the worker to end")


def test_the_pipeline_waits_for_new_evidence_and_for_rest(scheduler_of):
    scheduler, _ = scheduler_of("")
    assert not starts(scheduler)
    scheduler.on_odometry(at(0), LATER_NS)
    scheduler.on_seal("a")
    assert not starts(scheduler)
    assert starts(scheduler, 2 * LATER_NS)
    finish(scheduler)

    scheduler.on_odometry(at(0.001), LATER_NS)
    scheduler.on_seal("sealed while parked")
    assert not starts(scheduler, 2 * LATER_NS)
    scheduler.on_waiting(["an import"])
    scheduler.pipeline_is_busy = True
    assert not starts(scheduler, 2 * LATER_NS)
    scheduler.pipeline_is_busy = False
    assert starts(scheduler, 2 * LATER_NS)


def test_an_impossible_first_pose_does_not_hide_the_driving_that_follows(scheduler_of):
    scheduler, _ = scheduler_of("")
    scheduler.on_odometry(at(math.nan), 0)
    scheduler.on_odometry(at(0), 0)
    scheduler.on_odometry(at(1), LATER_NS)
    scheduler.on_seal("a")
    assert not starts(scheduler)


def test_training_stops_for_a_mission_and_starts_again_after_it(scheduler_of):
    scheduler, logged = scheduler_of("input()")
    scheduler.on_seal("a")
    assert starts(scheduler)
    scheduler.on_mission("patrol", True)
    assert not starts(scheduler)
    assert not starts(scheduler)
    assert logged == ["training stopped for a mission"]
    scheduler.on_mission("patrol", False)
    assert starts(scheduler)


def test_a_mission_needs_odometry_only_until_each_segment_is_known_to_hold_driving(scheduler_of):
    scheduler, _ = scheduler_of("")
    scheduler.on_mission("patrol", True)
    scheduler.on_seal("a")
    assert scheduler.needs_odometry
    scheduler.on_odometry(at(1), 0)
    assert not scheduler.needs_odometry
    assert not starts(scheduler)

    scheduler.on_mission("patrol", False)
    assert scheduler.needs_odometry
    assert not starts(scheduler), "the robot has not been seen at rest yet"
    assert starts(scheduler, 2 * LATER_NS)


def test_a_failure_is_retried_once(scheduler_of):
    scheduler, logged = scheduler_of("raise SystemExit(3)")
    scheduler.on_waiting(["an import"])
    for _ in range(2):
        assert starts(scheduler)
        finish(scheduler)
        scheduler.on_waiting(["an import"])
    assert not starts(scheduler)
    assert [line.split("; ")[1] for line in logged] == ["retrying", "not retrying"]


def test_a_worker_is_killed_at_its_deadline(scheduler_of):
    scheduler, logged = scheduler_of("input()")
    scheduler.on_seal("a")
    assert starts(scheduler)
    assert not starts(scheduler, LATER_NS + 61 * NS_PER_S)
    assert "deadline" in logged[0]


@pytest.mark.parametrize("succeeds", [True, False])
def test_torch_is_requested_once_the_robot_moves_and_its_arrival_is_noticed(
    scheduler_of, monkeypatch, tmp_path, succeeds
):
    (request := tmp_path / "request").touch()
    monkeypatch.setenv(TORCH_REQUEST, str(request))
    monkeypatch.setattr(scheduler_module, "can_train", lambda: False)
    scheduler, logged = scheduler_of("")
    scheduler.on_mission("explore", True)
    scheduler.on_odometry(at(0), 0)
    scheduler.on_odometry(at(0.001), 0)
    assert scheduler.needs_odometry
    assert (scheduler.check_torch(), request.stat().st_size) == (False, 0)
    scheduler.on_odometry(at(1), 0)
    assert request.stat().st_size
    with closing(Registry(Home(tmp_path))) as registry:
        assert logged == [registry.overview().last_word] == [TORCH_PENDING]

    monkeypatch.setattr(scheduler_module, "can_train", lambda: succeeds)
    request.unlink()
    scheduler.on_odometry(at(2), 0)
    assert scheduler.check_torch() == scheduler.check_torch() == succeeds
    assert (len(logged), logged[1] == NO_TORCH, request.exists()) == (2, not succeeds, False)


def test_torch_from_another_install_is_not_reported_as_pending(monkeypatch, tmp_path):
    (request := tmp_path / "request").touch()
    monkeypatch.setenv(TORCH_REQUEST, str(request))
    monkeypatch.setattr(scheduler_module, "can_train", lambda: True)
    assert not scheduler_module.is_torch_pending()
    with closing(Registry(Home(tmp_path))) as registry:
        registry.folder.last_word_file.write_text("training a model")
        with registry.pipeline_lock():
            assert registry.overview().last_word == "training a model"
        assert registry.overview().last_word == "training was interrupted"


def test_a_request_stands_until_the_last_attempt_fails_and_ends_with_its_run(run):
    command = [sys.executable, "-S", "-c", "raise SystemExit(3)"]
    with closing(Registry(run.home)) as registry:
        scheduler = TrainingScheduler(command, 60, print, 0, registry.note_cut_short)
        run.improve_request.write_text("now")
        assert not registry.overview().requested
        with run.home.locked(run.id):
            scheduler.on_request("now")
            for stands in (True, False):
                assert starts(scheduler)
                finish(scheduler)
                overview = registry.overview()
                assert overview.requested == stands
                assert overview.last_word == "training failed with status 3"
