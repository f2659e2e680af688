import sqlite3
from contextlib import closing
from datetime import datetime, timezone

import pytest

from qualia_agent.river import flapping, store
from qualia_agent.river.observer import FAULT_CODES, GuardOutput
from qualia_braid.events import EvidenceSealed, MissionOpened, Quarantined, Unknown
from qualia_core.state.flags import ArmState, Stop
from qualia_jepa_runtime.registry.registry import Registry
from qualia_ros.health import NodeHealth
from qualia_runners.safety.reasons import GuardReason
from support.river_rig import RiverRig

TIMEOUT = {"outcome": "failed", "reason": "timed out after 6 s", "code": "timeout"}
MOVING, HAZARD = GuardOutput(is_moving=True), GuardOutput("hazard", "hazard")
NO_SCAN = GuardOutput("scan_stale", "the scan is stale")
UP, DOWN = NodeHealth(status="ok"), NodeHealth(status="down", reason="not running")


@pytest.fixture
def rig(run):
    run.folder.mkdir(parents=True, exist_ok=True)
    with closing(RiverRig(run.model_copy(update={"nodes": ("pose", "agent")}))) as rig:
        yield rig


def seal(rig, count=1):
    for _ in range(count):
        rig.report(EvidenceSealed(sha256=f"{rig.journal.sequence:06}cafe".ljust(64, "0")))


def next_run(rig):
    started_ns = rig.run.started_unix_ns + 3600 * 10**9
    rig.restart(rig.run.model_copy(update={"id": "next", "started_unix_ns": started_ns}))


def test_missions_have_titles_and_reasons_and_seals_are_folded(rig):
    seal(rig, 3)
    rig.send("desk", **TIMEOUT)
    seal(rig)
    assert [(row.title, row.detail, row.tone, row.count) for row in rig.rows()[1:]] == [
        ("3 segments of evidence sealed", "", "idle", 3),
        ("Sent: Go to desk", "By the page", "idle", 1),
        ("Failed: Go to desk", "Timed out after 6 s · near desk", "bad", 1),
        ("1 segment of evidence sealed", "", "idle", 1),
    ]
    assert len(rig.rows("sealed")) == 4
    assert [row.detail for row in rig.rows("000001cafe")] == ["000001cafe00"]
    assert rig.rows("cafe") == []
    assert rig.titles(rig.mission.id) == ["Sent: Go to desk", "Failed: Go to desk"]


def test_a_search_reaches_earlier_runs_ignores_case_and_accents_and_is_only_text(rig):
    rig.send("Café Süd", **TIMEOUT)
    next_run(rig)
    rig.send("100% \"'; --", outcome="completed")
    seal(rig, 150)
    for query in ("CAFÉ timed", "sud FAILED", "cafe\u0301  timeout", "mission_closed cafe"):
        assert rig.titles(query) == ["Failed: Go to Café Süd"]
    for query in ("%", "\"';", "100% --"):
        assert len(rig.titles(query)) == 2
    for query in ("c%é", "ca?e", "' OR 1=1 --", "cafe\0completed", " ".join(map(str, range(90)))):
        assert rig.titles(query) == []


@pytest.mark.parametrize("limit", [1, 2, 7])
def test_pages_give_every_row_and_every_seal_once(rig, limit):
    for number in range(6):
        seal(rig, number % 3)
        rig.report(Unknown(event=f"step_{number}"))
    seal(rig, 2)
    pages = [rig.river.page("", limit)]
    while pages[-1].before:
        pages.append(rig.river.page("", limit, pages[-1].before))
    rows = [row for page in pages for row in page.rows]
    assert rows[::-1] == rig.rows()
    assert sum(row.count for row in rows) == 1 + rig.journal.sequence


def test_stops_and_arming_are_kept_once_through_the_agent_s_restart(rig):
    stop = Stop(reason="the wheels slip", stopped_at=datetime.now(timezone.utc))
    rig.observer.on_arming(ArmState(True, None, 0))
    rig.send("desk")
    rig.observer.on_arming(ArmState(True, stop, 1))
    rig.restart()
    for state in (ArmState(True, stop, 2), ArmState(True, None, 2), ArmState(False, None, 3)):
        rig.observer.on_arming(state)
        rig.observer.on_arming(state)
    assert rig.titles() == ["Sent: Go to desk", "Stopped", "Armed", "Disarmed"]
    assert rig.rows("slip")[0].detail == "The wheels slip, during “Go to desk”"
    next_run(rig)
    rig.observer.on_arming(ArmState(True, stop, 0))
    assert rig.titles()[-1] == "Still stopped, from before this run"


def test_hazards_and_faults_count_and_slowing_down_does_not(rig):
    routine = [r.name.lower() for r in GuardReason if r.name.lower() not in FAULT_CODES]
    assert {"obstacle", "slow_zone", "slowed_belief_late", "request_stale"} <= set(routine)
    for code in routine:
        if "hazard" not in code:
            rig.observer.on_guard(GuardOutput(code, is_moving=True))
    for output in (GuardOutput(), NO_SCAN, NO_SCAN):  # parked, with its lidar off
        rig.observer.on_guard(output)
    assert rig.titles() == []
    backing_off = GuardOutput("slowed_hazard", is_moving=True)
    for output in (HAZARD, backing_off, HAZARD, MOVING, NO_SCAN, NO_SCAN, GuardOutput()):
        rig.observer.on_guard(output)
    rig.send("desk")
    for output in (GuardOutput("loop_overrun"), GuardOutput(), NO_SCAN):  # it has not set off yet
        rig.observer.on_guard(output)
    assert len(rig.rows("guard")) == 2
    rig.now_s += 3
    rig.observer.on_guard(NO_SCAN)
    assert [row.subject for row in rig.rows("guard")] == ["hazard", "scan_stale", "scan_stale"]
    assert rig.rows("guard desk")[0].detail == "The scan is stale, during “Go to desk”"


def test_an_hour_of_flapping_is_bounded_hides_nothing_else_and_ends_as_it_is(rig):
    for _ in range(3600):
        rig.observer.on_lost(lost=False)
        rig.observer.on_lost(lost=True)
        rig.observer.on_guard(MOVING)
        rig.observer.on_guard(NO_SCAN)
        rig.observer.tick()
        rig.now_s += 1
    rig.observer.on_guard(HAZARD)
    assert rig.rows()[-1].subject == "hazard"
    rig.now_s += flapping.REFILL_S
    rig.observer.tick()
    poses = [row for row in rig.rows() if row.kind in ("lost", "found")]
    assert poses[0].kind == poses[-1].kind == "lost"
    assert len(poses) <= flapping.BURST + 32
    notes = [row.detail.split(" · ")[-1] for row in poses if "left out" in row.detail]
    assert len(poses) + sum(int(note.split()[0]) for note in notes) == 2 * 3600 - 1


def test_deaths_are_kept_even_between_two_looks_but_not_at_the_start_or_the_end(rig):
    for pose in (DOWN, UP, DOWN, DOWN, *(NodeHealth(status="ok", restarts=n) for n in (1, 1, 2))):
        rig.observer.on_nodes({"pose": pose, "agent": UP})
    assert rig.titles() == ["Node pose died", "Node pose restarted"] * 2
    rig.restart()
    after = {"pose": pose, "agent": NodeHealth(status="ok", restarts=1)}
    far = NodeHealth(status="down", reason="out of reach for 4 s")
    for drive in (UP, far, UP):
        rig.observer.on_nodes(after | {"drive": drive})
    rig.run.announce_end()
    rig.observer.on_nodes({"pose": DOWN})
    next_run(rig)
    assert rig.titles()[4:] == [
        *("Node agent died", "Node agent restarted", "Node drive went down"),
        *("Node drive is back", "The stack shut down"),
    ]
    assert rig.rows()[-1].detail == ""


def test_a_run_that_was_cut_is_said_and_its_mission_ends_in_its_own_time(rig):
    rig.send("desk")
    first = rig.run
    next_run(rig)
    rig.send("door")
    assert "no record of a shutdown" in rig.rows("started")[-1].detail
    [sent, closed] = rig.rows("desk")
    assert (closed.title, closed.run_id) == ("Interrupted: Go to desk", first.id)
    assert closed.stamp_ns == sent.stamp_ns


def test_an_approval_and_a_rollback_say_who_when_from_and_to(rig):
    start_ns = rig.run.started_unix_ns
    with closing(Registry(rig.run.home)) as registry:
        registry.conclude(registry.submit(b"weights"), 0, [], start_ns)
        rig.report(*registry.pointer().report())
        registry.approve(1, "Ada", start_ns + 10**9)
        rig.now_s += 9
        rig.report(*registry.roll_back(1, "false alarms", start_ns + 2 * 10**9, "Bo").report())
    rig.restart()
    assert [(row.title, row.stamp_ns - start_ns) for row in rig.rows()[2:]] == [
        ("Generation 1 approved by Ada", 10**9),
        ("Generation 1 rolled back to 0 by Bo", 2 * 10**9),
    ]


def test_what_the_observer_sees_is_no_event_of_the_braid(rig):
    before = rig.journal.state
    rig.observer.on_lost(lost=True)
    assert rig.titles() == ["Lost"]
    assert (rig.journal.state, rig.journal.since(0, 9)) == (before, [])


def test_a_journal_from_before_river_is_read_in_parts_and_comes_first(rig, monkeypatch):
    monkeypatch.setattr("qualia_agent.river.river.BATCH", 4)
    rig.send("desk", **TIMEOUT)
    seal(rig, 8)
    rig.report(Quarantined(path=f"{rig.run.home.path}/quarantine/a.mcap", reason="torn"))
    rig.close()
    (rig.run.home.path / "river.sqlite").unlink()
    rig._open(rig.run.model_copy(update={"started_unix_ns": rig.run.started_unix_ns + 10**12}))
    assert [rig.river.page().behind for _ in range(3)] == [7, 3, 0]
    assert [row.kind for row in rig.rows()] == [
        *("mission_opened", "mission_closed", "evidence_sealed", "quarantined", "run_started")
    ]
    assert rig.rows("torn")[0].detail == "HOME/quarantine/a.mcap: torn"


def test_it_outlasts_a_journal_that_was_replaced(rig):
    for name in ("a", "b"):
        rig.report(MissionOpened(mission_id=name))
    rig.close()
    rig.run.home.journal.unlink()
    rig._open(rig.run)
    rig.report(MissionOpened(mission_id="c"))
    assert rig.titles() == ["Opened: a", "Opened: b", "Opened: c"]


@pytest.mark.parametrize("body", [b"\xff", b'{"event": "mission_opened"}'])
def test_a_damaged_event_is_reported_as_the_journal_s_corruption(rig, body):
    rig.report(MissionOpened(mission_id="a"))
    with closing(sqlite3.connect(rig.run.home.journal)) as other, other:
        other.execute("UPDATE events SET body = CAST(? AS TEXT)", [body])
    rig.river.catch_up()
    assert rig.river.corruption.path == rig.run.home.journal


def test_nothing_is_lost_while_the_store_cannot_be_written(rig):
    rig.river.catch_up()
    rig.river._store._writer.execute("PRAGMA busy_timeout = 0")
    with closing(sqlite3.connect(rig.run.home.path / "river.sqlite")) as other:
        other.execute("BEGIN IMMEDIATE")
        rig.observer.on_lost(lost=True)
        rig.report(MissionOpened(mission_id="a"))
        assert rig.titles() == []
        assert "cannot write" in rig.river.problem
    assert (rig.titles(), rig.river.problem) == (["Lost", "Opened: a"], "")


def test_the_oldest_rows_go_and_an_approval_among_them_does_not_return(rig, monkeypatch):
    monkeypatch.setattr(store, "MAX_ROWS", 3)
    with closing(Registry(rig.run.home)) as registry:
        registry.conclude(registry.submit(b"weights"), 0, [], 1)
        registry.approve(1, "Ada", rig.run.started_unix_ns)
    for name in "abcd":
        rig.report(MissionOpened(mission_id=name))
    rig.restart()
    assert rig.titles() == ["Opened: b", "Opened: c", "Opened: d"]
