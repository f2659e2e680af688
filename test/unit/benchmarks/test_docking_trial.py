import pytest

from benchmarks.docking import trial


@pytest.mark.slow
def test_it_docks_from_behind_a_narrow_door_that_its_heading_error_seems_to_shut():
    assert trial(42, "pinkie", "box", backwards=True, unkind=False, nudged=False).is_good
