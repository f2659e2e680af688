import json
import shutil
from datetime import date

import pytest
from typer.testing import CliRunner

from qualia_arena_recorder.audit import finding_log
from qualia_arena_recorder.audit.citations import unresolved
from qualia_arena_recorder.audit.claims import Stage
from qualia_arena_recorder.audit.findings import Kind, State
from qualia_arena_recorder.sealed import RunEvidence
from qualia_cli.main import app
from support.wearing_robot import WearingRobot

DOOR = {"stage": Stage.WORLD, "symptom": "blocked"}


@pytest.fixture
def robot(store):
    return WearingRobot(store.home)


def listed(robot, *flags):
    words = ["finding", "list", *flags, "--home", str(robot.home.path)]
    return CliRunner().invoke(app, words, catch_exceptions=False)


def states(review):
    return [each.state for each in review.findings]


def test_the_same_trouble_is_the_same_finding_in_whatever_order_it_is_audited(robot):
    monday, tuesday = robot.run(15), robot.run(15)
    (late,), (early,) = robot.audit(tuesday, {}).findings, robot.audit(monday, {}).findings
    (again,) = robot.audit(monday, {"at_s": 11}).findings
    assert late.id == early.id == again.id
    assert (late.count, early.count, again.count) == (1, 2, 2)
    assert early.first_seen_ns < late.first_seen_ns < late.last_seen_ns == early.last_seen_ns
    shutil.rmtree(robot.home.path / "findings")
    assert robot.audit(monday, {}).findings[0].id == late.id
    assert robot.audit(monday, {"subject": "scan_rear"}).findings[0].id != late.id


def test_a_cause_is_gone_after_as_much_later_driving_and_can_come_back(robot):
    earlier, failed = robot.run(20), robot.run(15)
    robot.audit(failed, {})
    short, parked = robot.run(8), robot.run({"speed_mps": 0, "duration_s": 15})
    for run_id in (earlier, failed, short, short, parked):
        assert states(robot.audit(run_id)) == [State.OPEN]
    assert states(robot.audit(robot.run(8, days=-400))) == [State.GONE]  # the clock was not set
    assert states(robot.audit(failed, {})) == [State.GONE]
    assert not json.loads(listed(robot, "--json").stdout)
    (back,) = robot.audit(robot.run(15), {}).findings
    assert (back.state, back.count) == (State.OPEN, 2)


def test_a_blocked_way_is_the_same_nearby_and_is_gone_once_the_robot_gets_through(robot):
    ids = [robot.audit(robot.run(15), DOOR | {"x": x}).findings[0].id for x in (7.9, 8.1, 20.0)]
    assert ids[0] == ids[1] != ids[2]
    assert states(robot.audit(robot.run(15))) == [State.OPEN] * 2
    assert states(robot.audit(robot.run(25, map_path="/maps/barn.yaml"))) == [State.OPEN] * 2
    found = {each.id: each.state for each in robot.audit(robot.run(25)).findings}
    assert found == {ids[0]: State.GONE, ids[2]: State.OPEN}


def test_a_deferred_finding_is_open_again_on_its_date(robot):
    name = robot.audit(failed := robot.run(15), {"text": "Late\x1b[2J"}).findings[0].id
    assert f"{name}  open  cause in sensors, seen once" in listed(robot).stdout
    assert "\x1b" not in listed(robot).stdout
    entry = "- {{id: {}, reason: A new cable is on order, revisit: 2999-03-01}}\n".format
    (robot.home.path / "findings/deferred.yaml").write_text(entry(name) + entry("0123456789"))
    assert not listed(robot).stdout
    assert "no known finding: 0123456789" in listed(robot).stderr
    assert "deferred until 2999-03-01: A new cable" in listed(robot, "--all").stdout
    assert states(robot.audit(failed, {}, today=date(2999, 2, 28))) == [State.DEFERRED]
    assert states(robot.audit(failed, {}, today=date(2999, 3, 1))) == [State.OPEN]


def test_a_finding_outlives_its_evidence_but_no_longer_cites_it(robot):
    robot.audit(failed := robot.run(15), {})
    later = robot.run(3)
    assert robot.audit(later).findings[0].citations
    robot.segment(failed).unlink()
    (finding,) = robot.audit(later).findings
    assert (finding.state, finding.citations) == (State.OPEN, ())
    assert finding.uncited == "run-1_0.mcap: missing"


@pytest.mark.parametrize("number", [0, 1, 2])
def test_a_changed_segment_is_a_finding_until_it_is_restored(robot, number):
    damaged, later = robot.run(3, 3, 3), robot.run(3)
    whole = (path := robot.segment(damaged, number)).read_bytes()
    path.write_bytes(whole[::-1])
    robot.audit(damaged)
    (finding,) = robot.audit(damaged).findings
    assert (finding.kind, finding.count, len(finding.citations)) == (Kind.EVIDENCE, 1, 1)
    assert path.name in finding.text
    assert not unresolved(RunEvidence(robot.home, damaged), finding.citations)
    assert states(robot.audit(later)) == [State.OPEN]
    path.write_bytes(whole)
    assert states(robot.audit(later)) == [State.GONE]
    path.write_bytes(b"")
    assert states(robot.audit(damaged)) == [State.OPEN]


def test_expiry_is_no_finding_and_ends_one(robot, store):
    damaged = robot.run(3, 3, 3)
    robot.segment(damaged, 1).unlink()
    store.expire(store.catalog.entries("sequence = 1"))
    assert [each.symptom for each in robot.audit(damaged).findings] == ["missing"]
    store.expire(store.catalog.entries("sequence = 2"))
    assert states(robot.audit(damaged)) == [State.GONE]


def test_the_log_is_bounded_and_still_counts_once(robot, monkeypatch):
    monkeypatch.setattr(finding_log, "MAX_SPANS", 2)
    monkeypatch.setattr(finding_log, "MAX_FINDINGS", 2)
    run_id = robot.run(20)
    counts = [robot.audit(run_id, {"at_s": s}).findings[0].count for s in (1, 6, 11, 16, 1, 6)]
    assert counts == [1, 2, 3, 4, 4, 4]
    for subject in "abc":
        robot.audit(run_id, {"subject": subject, "at_s": 18})
    assert len(json.loads(listed(robot, "--all", "--json").stdout)) == 2
