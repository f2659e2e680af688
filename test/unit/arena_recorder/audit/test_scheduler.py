"""When the automatic audit runs, with a worker that only notes its start and waits to be let go."""

import os
from contextlib import closing

import pytest

from qualia_arena_recorder.audit import scheduler as module
from qualia_arena_recorder.audit import verdicts
from qualia_arena_recorder.audit.scheduler import AuditScheduler
from qualia_arena_recorder.audit.verdicts import (
    Outcome,
    StoredReport,
    StoredVerdict,
    Verdict,
    VerdictStore,
    read_verdicts,
    went_wrong,
)
from qualia_braid.events import EvidenceSealed, MissionClosed
from qualia_core.missions import MissionRequest
from qualia_runners.missions.store import MissionStore, StoredMission
from support.waiting import until

WORKER = """
echo "$3" > "$1/started.new"; mv "$1/started.new" "$1/started"
until [ -s "$1/status" ]; do sleep 0.002; done
read -r status < "$1/status"; rm "$1/status" "$1/started"; exit "$status"
"""
CLEAN = Verdict(outcome=Outcome.CLEAN, text="")


class Rig:
    def __init__(self, home):
        self.home, self.now_s, self.warnings = home, 0.0, []
        self.scheduler = AuditScheduler(
            home, "run", self.warnings.append, 0.0, ("sh", "-c", WORKER, "worker")
        )

    def end(self, mission_id, status="failed", run_id="run", **fields):
        order = MissionRequest(kind="goto")
        mission = StoredMission(
            id=mission_id, kind="goto", status=status, order=order, run_id=run_id, **fields
        )
        with closing(MissionStore(self.home.missions, run_id)) as store:
            store.write([mission])
        self.scheduler.on_event(MissionClosed(mission_id=mission_id, outcome=status))

    def started(self):
        """The mission whose worker runs after a tick, if one does."""
        self.scheduler.tick(self.now_s)
        if not self.scheduler.running:
            return None
        until((self.home.path / "started").exists, "the worker")
        return (self.home.path / "started").read_text().strip()

    def finish(self, status=0, awaited=()):
        key, worker = self.scheduler.running, self.scheduler._worker
        if key[1] and not status:
            with closing(VerdictStore(self.home)) as store:
                stored = StoredVerdict(verdict=CLEAN, awaited=awaited)
                store.write(key, stored, StoredReport(b"", b""))
        (self.home.path / "status").write_text(f"{status}\n")
        worker.wait()

    def all_due(self):
        audited = []
        while (mission_id := self.started()) is not None:
            audited.append(mission_id)
            self.finish()
        return audited


@pytest.fixture
def rig(store):
    yield (rig := Rig(store.home))
    rig.scheduler.close()


def test_the_exploration_that_a_goto_displaces_did_not_go_wrong():
    assert not went_wrong("interrupted", "displaced", skipped=0)
    assert went_wrong("interrupted", "low_battery", skipped=0)


def test_each_mission_that_went_wrong_is_audited_once_newest_first(rig):
    rig.end("before-the-power-cut", "interrupted", "earlier")
    rig.end("fine", "completed")
    rig.end("skipped", "completed", skipped=1)
    rig.end("called-off", "cancelled", code="cancelled")
    rig.end("flat", "cancelled", code="low_battery")
    rig.end("failed")
    rig.end("open", "running", skipped=1)
    assert rig.all_due() == ["failed", "flat", "skipped", "before-the-power-cut"]
    assert Rig(rig.home).all_due() == []


def test_a_flood_is_audited_one_at_a_time_and_at_a_bounded_rate(rig):
    for number in range(40):
        rig.end(f"m{number}")
    assert rig.started() == "m39"
    rig.end("newer")
    assert rig.started() == "m39"
    assert len(rig.all_due()) == module.BURST
    for _ in range(2):
        rig.now_s += module.REFILL_S
        assert len(rig.all_due()) == 1
    asked = [rig.scheduler.request(("run", f"m{n}")) for n in (0, 0, *range(1, 9))]
    assert asked == [True] * 9 + [False]
    assert rig.all_due() == [f"m{number}" for number in range(8)]


def test_an_audit_that_fails_or_hangs_is_tried_again_later_but_not_for_ever(rig):
    rig.end("poison", run_id="earlier")
    for _ in range(module.MAX_TRIES - 1):
        assert rig.started() == "poison"
        rig.finish(status=1)
        assert rig.started() is None
        rig.now_s += module.RETRY_S
    assert rig.started() == "poison"
    for _ in range(2):
        rig.now_s += module.DEADLINE_S + 1
        assert rig.started() is None
    assert [warning.split()[4] for warning in rig.warnings] == ["failed", "failed", "ran"]


def test_a_mission_is_audited_again_once_its_last_segment_is_sealed(rig):
    rig.end("failed")
    rig.started()
    rig.finish(awaited=("run_3.mcap",))
    assert rig.started() is None
    (rig.home.evidence / "run").mkdir()
    (rig.home.evidence / "run/run_3.mcap").touch()
    rig.scheduler.on_event(EvidenceSealed(sha256="0" * 64))
    assert rig.all_due() == ["failed"]


def test_good_driving_is_reviewed_once_an_hour_and_a_parked_robot_never(rig):
    rig.end("first", "completed")
    assert rig.all_due() == []
    rig.now_s = module.FIRST_REVIEW_S
    assert rig.all_due() == [""]
    rig.end("second", "completed")
    assert rig.all_due() == []
    rig.now_s += module.REVIEW_PERIOD_S
    assert rig.all_due() == [""]
    rig.home.missions.write_text("if this were read, it would raise" * 100)
    rig.now_s += 100 * module.REVIEW_PERIOD_S
    assert rig.all_due() == []


def test_the_store_drops_its_oldest_reports_and_then_its_oldest_verdicts(store, monkeypatch):
    monkeypatch.setattr(verdicts, "VERDICTS_KEPT", 6)
    monkeypatch.setattr(verdicts, "REPORT_BYTES", 3500)
    keys = [("run", f"m{number}") for number in range(10)]
    with closing(VerdictStore(store.home)) as stored:
        for key in (*keys, keys[-1]):
            stored.write(key, StoredVerdict(verdict=CLEAN), StoredReport(os.urandom(1000), b""))
        assert [key for key in keys if stored.report(key)] == keys[-3:]
    assert list(read_verdicts(store.home, keys)) == keys[-6:]
