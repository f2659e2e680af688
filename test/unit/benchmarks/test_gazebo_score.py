"""The Gazebo benchmark's scoring can fail a run. None of this needs Gazebo."""

import json
import math

import numpy as np
import pytest

from benchmarks.gazebo.barn import judge
from benchmarks.gazebo.jobs import (
    LAPS,
    PLACES,
    ZONE,
    arrival,
    require_sound_driving,
    visits_m,
    zone_gap_m,
)
from benchmarks.gazebo.session import JobError
from benchmarks.gazebo.track import Track, gap_m
from qualia_core.geometry.pose import Pose2

ORIGIN = Pose2(1.0, 2.0, math.pi / 2)


def path_through(points):
    return np.linspace(points[:-1], points[1:], 500, axis=1).reshape(-1, 2)


def track_of(folder, *changes):
    """A robot that stands 1 m ahead of the map's origin, and knows it."""
    tick = {"pose": [1, 3, 0], "touched": [], "estimate": [0, 1, 0], "lost": False}
    lines = [json.dumps(tick | {"stamp_ns": n} | change) for n, change in enumerate(changes)]
    (folder / "truth.jsonl").write_text("\n".join([*lines, '{"half written']))
    track = Track(folder / "truth.jsonl")
    track.refresh()
    return track


def test_a_gap_is_from_the_turned_body():
    behind = np.array([[0.0, -0.2]])
    assert gap_m([(0, 0, math.pi / 2)], behind) == pytest.approx(0.098)
    assert gap_m([(0, 0, -math.pi / 2)], behind) == pytest.approx(0.162)


def test_each_straight_leg_of_the_patrol_crosses_the_zone():
    places = np.array([*PLACES.values()])
    for leg in zip(places, np.roll(places, 1, axis=0), strict=True):
        assert zone_gap_m(np.pad(path_through(np.array(leg)), ((0, 0), (0, 1)))) == 0
    assert zone_gap_m([(*ZONE[0] - (0.2, 0), 0)]) == pytest.approx(0.162, abs=0.001)


def test_visits_count_only_in_order():
    round_trips = np.array([*PLACES.values()] * LAPS)
    assert visits_m(path_through(round_trips)) == pytest.approx([0] * len(round_trips))
    assert len(visits_m(path_through(round_trips[::-1]))) < len(round_trips)
    assert len(visits_m(path_through(round_trips + 0.3))) < len(round_trips)


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ({"touched": ["turtlebot3_burger::wheel", "turtlebot3_house::wall"]}, "touched"),
        ({"lost": True}, "lost"),
        ({"estimate": [0, 1, 0.4]}, "pose"),
    ],
)
def test_one_bad_tick_fails_a_completed_mission(tmp_path, fault, complaint):
    record = {"status": "completed"}
    require_sound_driving(record, track_of(tmp_path, {"lost": True}, {}, {}), ORIGIN)
    with pytest.raises(JobError, match=complaint):
        require_sound_driving(record, track_of(tmp_path, {}, fault, {}), ORIGIN)


@pytest.mark.parametrize(
    ("yaws", "passes", "said"),
    [((0, 0), True, "at rest"), ((-0.01, 0), False, "STILL MOVING"), ((0.3, 0.3), False, "17.2°")],
)
def test_a_goto_is_judged_at_the_moment_that_it_was_declared_done(tmp_path, yaws, passes, said):
    ticks = [{"stamp_ns": n * 50_000_000, "pose": [1, 3, yaw]} for n, yaw in enumerate(yaws)]
    track = track_of(tmp_path, *ticks, {"completed": "mine"}, {}, {})
    assert track.at_completion("another") is None
    line, passed = arrival((1, 3, 0), *track.at_completion("mine"))
    assert (passed, said in line) == (passes, True)


def test_a_barn_run_is_timed_from_its_first_move_and_fails_on_a_contact_or_the_clock():
    rules = {"start": [0, 0, 0], "goal": [0, 4], "goal_tolerance_m": 1, "limit_s": 100}
    ticks = [
        {"stamp_ns": second * 10**9, "pose": [0, y, 0], "touched": []}
        for second, y in enumerate([0, 0.05, 0.5, 2, 3.1, 4])
    ]
    assert judge(ticks, rules) == (2, set())
    assert judge(ticks[:4], rules) == judge(ticks, rules | {"limit_s": 1}) == (None, set())
    ticks[3]["touched"] = ["jackal::chassis::body", "barn::all::cylinder_7"]
    assert judge(ticks, rules) == (None, {"all::cylinder_7"})
