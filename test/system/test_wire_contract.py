"""The braid's wire format, against a live agent."""

import sqlite3
import time
from contextlib import closing

import pytest

from support.scenarios import MISSION


def post(stack, event, key="", **fields):
    headers = {"Idempotency-Key": key} if key else {}
    return stack.http.post("/braid", json={"event": event, **fields}, headers=headers)


@pytest.mark.stack(only="agent")
@pytest.mark.usefixtures("all_nodes_ok")
class TestWireContract:
    @pytest.fixture(scope="class")
    @classmethod
    def promoted(cls, stack):
        return post(stack, "promotion_accepted", key="once", generation=7).json()

    @pytest.fixture(scope="class")
    @classmethod
    def view(cls, stack, promoted):
        """The braid after a promotion and a rollback, with one mission open."""
        post(stack, "mission_opened", mission_id="left open")
        return post(stack, "promotion_rolled_back", generation=6, reason="drift").json()

    def test_a_new_braid_is_empty(self, stack):
        assert stack.get("/braid") == {
            "schema_version": "qualia.braid-state.v1",
            "generation": 0,
            "session_id": stack.run.id,
            "open_missions": 0,
            "last_promotion_ns": 0,
            "last_quarantine_ns": None,
        }

    def test_open_missions_are_counted_down_to_zero(self, stack):
        answers = [post(stack, "mission_opened", mission_id=name, extra=1) for name in "ab"]
        answers += [post(stack, "mission_closed", mission_id=n, outcome="completed") for n in "abc"]
        assert [answer.json()["open_missions"] for answer in answers] == [1, 2, 1, 0, 0]

    def test_a_promotion_is_stamped_with_the_wall_clock(self, stack):
        before_ns = time.time_ns()
        promoted = post(stack, "promotion_accepted", generation=5).json()
        assert before_ns <= promoted["last_promotion_ns"] <= time.time_ns()

    def test_a_rollback_keeps_the_time_of_the_promotion(self, promoted, view):
        assert view == promoted | {"generation": 6, "open_missions": 1}

    def test_a_repeated_idempotency_key_changes_nothing(self, stack, view):
        assert post(stack, "promotion_accepted", key="once", generation=7).json() == view

    def test_sealed_evidence_changes_nothing(self, stack, view):
        assert post(stack, "evidence_sealed", sha256="00").json() == view

    def test_an_unknown_event_changes_nothing(self, stack, view):
        assert post(stack, "from_the_future").json() == view

    def test_a_quarantine_cannot_be_posted(self, stack):
        partial = stack.home.path / "precious.partial"
        partial.touch()
        refused = post(stack, "quarantined", path=str(partial), reason="because")
        assert (refused.status_code, "quarantined" in refused.json()["error"]) == (400, True)
        assert partial.exists()

    def test_a_bad_body_is_refused(self, stack):
        assert post(stack, "promotion_accepted", generation=-1).status_code == 400
        assert stack.http.post("/braid", content=b"\xff{").status_code == 400
        assert post(stack, "mission_opened", mission_id="x" * 70_000).status_code == 413

    def test_a_command_needs_a_token(self, stack):
        assert stack.http.post(f"{MISSION}/resume").status_code == 401

    def test_an_event_that_cannot_be_stored_is_not_applied(self, stack, view):
        with closing(sqlite3.connect(stack.home.journal)) as other_writer:
            other_writer.execute("BEGIN IMMEDIATE")
            failed = post(stack, "promotion_accepted", generation=9)
        assert (failed.status_code, "journal" in failed.json()["error"]) == (503, True)
        assert stack.get("/braid") == view

    def test_the_braid_survives_a_restart_of_the_agent(self, stack, view):
        stack.kill("agent")
        assert stack.get("/braid") == view

    def test_the_stack_shuts_down_cleanly(self, stack):
        stack.shut_down()
