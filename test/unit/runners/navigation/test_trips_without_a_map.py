import pytest

from qualia_core.missions import MissionRequest
from qualia_runners.navigation.interfaces import Failure
from support.floor_plans import floor
from support.trips import bench_in

pytestmark = pytest.mark.slow


def test_it_turns_back_from_a_dead_end_as_soon_as_the_map_shows_it():
    sides = (2, 1.3, 7, 1.5), (2, 2.5, 7, 2.7)
    plan = floor(9, 4, *sides, (6.8, 1.3, 7, 2.7))
    bench, furthest_m = bench_in(plan, (1, 2, 0), sim_lidar={"range_max_m": 4.0}), 0.0
    bench.start(MissionRequest(kind="goto", x=7, y=0), 80)
    while not bench.outcome:
        bench.tick()
        x, y, _ = bench.world.truth
        furthest_m = max(furthest_m, x * (1.5 < y < 2.5 and x < 7))
    assert (bench.outcome.status, bench.world.collisions) == ("completed", 0)
    assert 2 < furthest_m < 4.5


def test_it_fails_once_the_map_shows_that_no_way_exists():
    bench = bench_in(floor(4, 3, (2, 0, 2.2, 2)), (1, 1, 0))
    outcome = bench.execute(MissionRequest(kind="goto", x=6, y=0), 60)
    assert outcome.code is Failure.NO_PATH
    assert bench.world.distance_m < 6


def test_it_gives_up_when_the_search_limit_is_spent():
    bench = bench_in(floor(30, 2), (1, 1, 0), navigation={"search_limit_m": 2})
    outcome = bench.execute(MissionRequest(kind="goto", x=25, y=0), 60)
    assert outcome.code is Failure.SEARCH_LIMIT
    assert 1.9 < bench.world.distance_m < 2.3
