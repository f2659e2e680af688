import math
from itertools import pairwise

import numpy as np
import pytest
import shapely

from benchmarks.navigation import crowds, tight, tight_cases
from benchmarks.navigation.barn import barn_score, cylinders
from benchmarks.navigation.referee import Referee, least_distance_m
from benchmarks.navigation.trial import plan_of
from qualia_core.geometry.grid import FREE
from qualia_core.geometry.pose import Pose2, Velocity
from qualia_core.missions import Outcome
from qualia_sim.recorded_people import Tracks
from support.floor_plans import at_rest

BOX = (0.4, 0.3, -0.4, 0.3, -0.4, -0.3, 0.4, -0.3)
FAR = shapely.box(9, 9, 10, 10)


@pytest.mark.parametrize("gap_m", [-0.001, 0.001])
@pytest.mark.parametrize(
    ("corners", "end", "grazed", "outwards"),
    [
        (BOX, (0, 0, math.pi / 2), (0, 0.5), (0, 1)),
        (BOX, (3, 0, 0), (1.3, 0.3), (0, 1)),
        ((), (0, 2, math.pi - 1e-9), (1.2, 1), (1, 0)),
    ],
    ids=["turn", "straight", "arc"],
)
def test_the_referee_finds_a_graze_between_two_clear_poses(corners, end, grazed, outwards, gap_m):
    referee = Referee(corners, 0.2, FAR, [grazed + np.multiply(outwards, 0.01 + gap_m)], 0.01)
    assert min(referee.gap_m((0, 0, 0)), referee.gap_m(end)) > 0.05
    referee.drive((0, 0, 0), end)
    assert referee.touched == (gap_m < 0)


def test_someone_who_passes_within_a_tick_is_measured_at_their_nearest():
    assert least_distance_m(-1 + 0.3j, 1 + 0.3j) == pytest.approx(0.3)
    assert least_distance_m(3 + 4j, 6 + 8j) == least_distance_m(3 + 4j, 3 + 4j) == 5


def test_barn_worlds_decode_and_score_as_their_header_says():
    assert np.allclose(cylinders({"rows": "1 0 20000000"}), [(-4.425, 0.075), (-0.075, 0.375)])
    assert [barn_score(10, time_s) for time_s in (4, 10, 20, 99)] == [0.5, 0.5, 0.25, 0.125]


@pytest.mark.parametrize(
    ("appears_s", "aside_m", "touched"), [(0, 0.37, True), (0, 0.45, False), (3, 0, False)]
)
def test_a_crossing_is_touched_by_anyone_but_a_newcomer(monkeypatch, appears_s, aside_m, touched):
    rows = [(time_s, 1, 7, 7 + aside_m) for time_s in (appears_s, 99)]
    rows += [(0, 2, 2, 2), (99, 2, 14, 12)]
    monkeypatch.setattr(crowds, "tracks_of", lambda _: Tracks(np.array(rows, float)))
    score = crowds.BlindTrial("students03", 0).run()
    assert (score.touched, score.passed) == (touched, not touched)
    assert score.figure == pytest.approx(1, abs=0.03)


def test_every_tight_case_has_a_route_that_a_differential_drive_can_take():
    for number in range(tight.CASES):
        case = tight_cases.case(number)
        footprint = np.reshape(case.settings["robot.footprint"], (-1, 2))
        grown = shapely.Polygon(footprint).buffer(tight_cases.SPARE_M - 0.001, quad_segs=3)
        referee = Referee(grown.exterior.coords, 0, case.floor.envelope.buffer(1) - case.floor)
        for start, end in pairwise(case.route):
            ahead_m, aside_m, turn = start.inverse() @ end
            assert abs(aside_m) + abs(ahead_m * turn) < 1e-9
            referee.drive(start, end)
        assert not referee.touched, case.name
        assert set(case.goals) <= set(case.route)
        cells = plan_of(case.floor, tight_cases.CELL_M).cells
        assert np.sum(cells == FREE) * tight_cases.CELL_M**2 == pytest.approx(case.floor.area)


@pytest.mark.parametrize(
    ("error", "velocity", "passed"),
    [
        (Pose2(0.03, 0.03, 0.08), Velocity(), True),
        (Pose2(0.04, 0.04, 0), Velocity(), False),
        (Pose2(0, 0, -0.09), Velocity(), False),
        (Pose2(), Velocity(0, 0.1), False),
        (Pose2(), Velocity(0.02, 0), False),
    ],
)
def test_a_tight_case_is_passed_only_at_rest_on_the_goal(error, velocity, passed):
    trial = tight.TightTrial(4)
    on_map = trial.plan_from_map.inverse() @ trial.goals[0] @ error

    def arrive():
        trial.world.truth @= velocity.over(0.05)
        trial.state, trial.outcome = at_rest(on_map), Outcome("completed", "")

    trial.drive = arrive
    assert trial.run().passed == passed


def test_a_tight_cases_map_is_turned_and_still_matches_the_truth():
    trial = tight.TightTrial(3)
    for _ in range(4):
        trial.tick()
    assert trial.state.map_from_base.yaw == pytest.approx(trial.case.grid_yaw, abs=0.05)
    walls = trial.plan_from_map.apply(trial.grid.centres(*np.nonzero(trial.grid.cells > 0)))
    assert len(walls) > 30
    assert shapely.distance(trial.floor.boundary, shapely.points(walls)).max() < 0.08
