import numpy as np
import pytest

from qualia_braid.belief.arena import Belief, BeliefClock, Layer
from qualia_braid.belief.pace import PaceGate

MS = 1_000_000


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def gate(arena, warnings):
    return PaceGate("pose", BeliefClock(arena, started_ns=0), 200, warnings.append)


def commit(arena, at_ms):
    arena.commit(Layer.SCAN, Belief(at_ms * MS, *np.zeros((4, 1)), 0))


def test_a_result_passes_once_while_belief_is_fresh(arena, gate):
    commit(arena, 1000)
    gate.offer("a")
    assert gate.release(1199 * MS) == "a"
    assert gate.release(1199 * MS) is None
    assert not gate.problem


def test_a_tick_300_ms_old_under_a_pace_of_200_is_released_at_1600(arena, gate, warnings):
    commit(arena, 1000)
    gate.offer("a")
    assert [gate.release((1000 + lag) * MS) for lag in (300, 1599)] == [None, None]
    assert "holding" in gate.problem
    assert gate.release(2600 * MS) == "a"
    assert warnings == ["belief pace: stale, publishing pose at 1600 ms"]


def test_a_commit_releases_the_newest_held_result(arena, gate, warnings):
    for result in "abc":
        gate.offer(result)
        assert gate.release(500 * MS) is None
    commit(arena, 600)
    assert gate.release(601 * MS) == "c"
    assert not warnings


def test_with_no_commit_lag_runs_from_the_start_and_warnings_are_throttled(gate, warnings):
    for at_ms in range(1600, 8000, 100):
        gate.offer(at_ms)
        assert gate.release(at_ms * MS) == at_ms
    assert [line.split()[-2] for line in warnings] == ["1600", "6600"]


def test_a_pace_of_zero_turns_the_gate_off(arena, warnings):
    gate = PaceGate("map", BeliefClock(arena, started_ns=0), 0, warnings.append)
    gate.offer("a")
    assert gate.release(99_000 * MS) == "a"
    assert not warnings


def test_fresh_belief_clears_the_problem_though_nothing_more_is_offered(arena, gate, warnings):
    gate.offer("a parked robot's only map")
    assert gate.release(2000 * MS)
    assert (gate.release(9000 * MS), "stale" in gate.problem) == (None, True)
    commit(arena, 9000)
    assert (gate.release(9001 * MS), gate.problem, len(warnings)) == (None, "", 1)
