from hypothesis import given
from hypothesis import strategies as st

from qualia_arena_recorder.mirror.ranges import Ranges

numbers = st.sets(st.integers(0, 20))


@given(numbers, numbers)
def test_ranges_behave_as_sets_do(a, b):
    x, y = Ranges.of(a), Ranges.of(b)
    assert (x | y, x & y, x - y) == tuple(map(Ranges.of, (a | b, a & b, a - b)))
    assert {n for n in range(22) if n in x} == a
    assert (x.count, x.last, bool(x)) == (len(a), max(a, default=0), bool(a))
    assert Ranges.model_validate_json(x.model_dump_json()) == x
