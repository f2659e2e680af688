import math
import sys

import pytest

from qualia_core.geometry.pose import NS_PER_S, Pose2, Velocity
from qualia_core.sensors.readings import Odometry
from qualia_jepa_runtime.training.scheduler import TrainingScheduler
from support.waiting import until

LATER_NS = 10 * NS_PER_S


@pytest.fixture
def schedule_of():
    made = []

    def make(code):
        said = []
        made.append(
            TrainingScheduler([sys.executable, "-S", "-c", code], 60, said.append, now_ns=0)
        )
        return made[-1], said

    yield make
    for schedule in made:
        schedule.stop()


def at(x):
    return Odometry(0, "odom", "base_link", Pose2(x), Velocity())


def starts(schedule, now_ns=LATER_NS):
    schedule.poll(now_ns)
    return schedule.is_running


def finish(schedule):
    until(lambda: not starts(schedule), "the child to end")


def test_the_chain_waits_for_new_evidence_and_for_rest(schedule_of):
    schedule, _ = schedule_of("")
    assert not starts(schedule)
    schedule.on_odometry(at(0), LATER_NS)
    schedule.on_seal("a")
    assert not starts(schedule)
    assert starts(schedule, 2 * LATER_NS)
    finish(schedule)

    schedule.on_odometry(at(0.001), LATER_NS)
    schedule.on_seal("sealed while parked")
    assert not starts(schedule, 2 * LATER_NS)
    schedule.on_waiting(["an import"])
    schedule.chain_is_busy = True
    assert not starts(schedule, 2 * LATER_NS)
    schedule.chain_is_busy = False
    assert starts(schedule, 2 * LATER_NS)


def test_an_impossible_first_pose_does_not_hide_the_driving_that_follows(schedule_of):
    schedule, _ = schedule_of("")
    schedule.on_odometry(at(math.nan), 0)
    schedule.on_odometry(at(0), 0)
    schedule.on_odometry(at(1), LATER_NS)
    schedule.on_seal("a")
    assert not starts(schedule)


def test_training_gives_way_to_a_mission_and_starts_again_after_it(schedule_of):
    schedule, said = schedule_of("input()")
    schedule.on_seal("a")
    assert starts(schedule)
    schedule.on_mission("patrol", True)
    assert not starts(schedule)
    assert not starts(schedule)
    assert said == ["learning gives way to the mission"]
    schedule.on_mission("patrol", False)
    assert starts(schedule)


def test_a_failure_is_retried_once(schedule_of):
    schedule, said = schedule_of("raise SystemExit(3)")
    schedule.on_waiting(["an import"])
    for _ in range(2):
        assert starts(schedule)
        finish(schedule)
        schedule.on_waiting(["an import"])
    assert not starts(schedule)
    assert [line.split("; ")[1] for line in said] == ["trying again", "waiting for more"]


def test_a_child_is_killed_at_its_deadline(schedule_of):
    schedule, said = schedule_of("input()")
    schedule.on_seal("a")
    assert starts(schedule)
    assert not starts(schedule, LATER_NS + 61 * NS_PER_S)
    assert "deadline" in said[0]
