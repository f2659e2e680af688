from unittest.mock import Mock, call

import pytest

from qualia_arena_recorder.policy import INCIDENT_CODES, RecordingPolicy, is_own_logger
from qualia_arena_recorder.retention import Incident
from qualia_runners.safety.reasons import GuardReason


@pytest.fixture
def recorder():
    return Mock()


@pytest.fixture
def policy(recorder):
    return RecordingPolicy(recorder, recorder.record_map)


def test_a_stop_or_a_hazard_is_pinned_once_when_it_begins(policy, recorder):
    for now_ns, code in enumerate(["", "stopped", "stopped", "hazard", "obstacle", "hazard"]):
        policy.on_drive_status(code, now_ns)
    incidents = [Incident(1, "stopped"), Incident(3, "hazard"), Incident(5, "hazard")]
    assert recorder.mock_calls == [call.pin(incident) for incident in incidents]
    assert set(INCIDENT_CODES) <= {reason.name.lower() for reason in GuardReason}


def test_a_mission_that_ends_seals_the_newest_map_and_pins_only_a_failure(policy, recorder):
    for cdr in (b"first", b"skipped", b"newest"):
        policy.on_map(cdr)
    for status in ("queued", "running", "paused", "failed", "succeeded"):
        policy.before_mission(status)
        policy.on_mission("patrol", status, 7)
    assert recorder.mock_calls == [
        call.record_map(b"first"),
        call.record_map(b"newest"),
        call.pin(Incident(7, "patrol failed")),
        call.rotate(),
        call.rotate(),
    ]


def test_only_another_namespaces_log_lines_are_left_out():
    loggers = ["a.b.drive", "a.bc.drive", "rviz"]
    assert [is_own_logger(logger, "/a/b") for logger in loggers] == [True, False, True]
    assert all(is_own_logger(logger, "/") for logger in loggers)
