"""Settings that change while the stack runs."""

import math
from functools import reduce

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qualia_core.errors import RefusedError
from qualia_core.settings import Settings
from qualia_core.settings.live import LIVE, SettingChanges, value_of, with_values


def test_every_setting_has_a_description():
    fields = [
        f
        for section in Settings.model_fields.values()
        for f in section.annotation.model_fields.items()
    ]
    assert [name for name, field in fields if not field.description] == []


@pytest.mark.parametrize("key", LIVE)
def test_a_live_setting_changes_alone(key):
    changed = with_values(Settings(), {key: 0.6})
    assert value_of(changed, key) == 0.6
    assert (
        with_values(changed, {key: value_of(Settings(), key)}).model_dump()
        == Settings().model_dump()
    )


@pytest.mark.parametrize(
    ("key", "value"),
    [("robot.radius_m", 0.3), *(("robot.max_speed_mps", v) for v in (0, 4, math.nan, "1", True))],
)
def test_a_bad_change_is_refused_by_name(key, value):
    with pytest.raises(RefusedError, match=key):
        with_values(Settings(), {key: value})


def test_a_later_change_wins_whichever_node_made_it():
    first = SettingChanges().changed({LIVE[0]: 0.4}, "explore")
    second = first.changed({LIVE[0]: 0.2}, "drive")
    assert first.merged(second).values == second.merged(first).values == {LIVE[0]: 0.2}


@given(
    st.data(),
    st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from(LIVE[:2]), st.floats(0.1, 1))),
)
def test_nodes_that_were_cut_off_agree_in_any_order(data, changes):
    nodes = dict.fromkeys("abc", SettingChanges())
    for node, key, value in changes:
        nodes[node] = nodes[node].changed({key: value}, node)
    shuffled = data.draw(st.permutations(list(nodes.values())))
    assert reduce(SettingChanges.merged, shuffled) == reduce(SettingChanges.merged, nodes.values())
