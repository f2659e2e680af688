import json
from functools import reduce

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qualia_braid.events import (
    EvidenceSealed,
    MalformedEventError,
    MissionClosed,
    MissionOpened,
    PromotionAccepted,
    PromotionRolledBack,
    Quarantined,
    Unknown,
    parse_event,
)
from qualia_braid.fold import BraidState, observe

START = BraidState("run")
ids = st.sampled_from("abcd")
generations = st.integers(0, 2**64 - 1)
events = st.one_of(
    st.builds(MissionOpened, mission_id=ids),
    st.builds(MissionClosed, mission_id=ids),
    st.builds(EvidenceSealed),
    st.builds(PromotionAccepted, generation=generations),
    st.builds(PromotionRolledBack, generation=generations),
    st.builds(Quarantined),
    st.builds(Unknown, event=st.just("from_the_future")),
)
histories = st.lists(st.tuples(events, st.integers(1, 2**62)), max_size=30)


def fold(history):
    return reduce(lambda state, step: observe(state, *step), history, START)


def test_open_missions_count_ids_not_events():
    state, counts = START, []
    for event in (
        MissionOpened(mission_id="a"),
        MissionOpened(mission_id="b"),
        *(MissionClosed(mission_id=name, outcome="completed") for name in ("a", "b", "unseen")),
    ):
        state = observe(state, event, 1)
        counts.append(state.view().open_missions)
    assert counts == [1, 2, 1, 0, 0]


@given(histories)
def test_each_field_is_set_by_the_last_event_that_may_set_it(history):
    def last(*kinds):
        return next((step for step in reversed(history) if isinstance(step[0], kinds)), None)

    state = fold(history)
    promoted, quarantined = last(PromotionAccepted), last(Quarantined)
    served = last(PromotionAccepted, PromotionRolledBack)
    assert state.generation == (served[0].generation if served else 0)
    assert state.last_promotion_ns == (promoted[1] if promoted else 0)
    assert state.last_quarantine_ns == (quarantined[1] if quarantined else None)
    last_event = {e.mission_id: e for e, _ in history if hasattr(e, "mission_id")}
    assert state.open_mission_ids == {i for i, e in last_event.items() if type(e) is MissionOpened}
    assert state.session_id == "run"


@given(histories, events)
def test_observing_is_pure_and_a_repeat_changes_nothing(history, event):
    before = fold(history)
    after = observe(before, event, 7)
    assert before == fold(history)
    assert observe(after, event, 7) == after


@given(events)
def test_an_event_survives_the_wire_with_extra_fields(event):
    assert parse_event(json.dumps(event.model_dump() | {"extra": [1]})) == event


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("", "JSON"),
        ("[]", "object"),
        ("{}", "event"),
        ('{"event": 3}', "event"),
        ('{"event": "mission_opened"}', "mission_id"),
        ('{"event": "mission_opened", "mission_id": "\\ud800"}', "JSON"),
        ('{"event": "mission_closed", "mission_id": "a"}', "outcome"),
        *(
            (f'{{"event": "promotion_accepted", "generation": {value}}}', "generation")
            for value in (-1, 2**64, 1.5, "true", '"1"', "null")
        ),
    ],
)
def test_a_malformed_event_is_refused_by_name(text, named):
    with pytest.raises(MalformedEventError, match=named):
        parse_event(text)
