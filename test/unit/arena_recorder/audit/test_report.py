"""What `qualia audit` reports of a recorded failure, also when evidence is missing."""

import json
import os
from contextlib import closing
from dataclasses import replace

import pytest

from qualia_arena_recorder.audit import windows
from qualia_arena_recorder.audit.auditing import audit
from qualia_arena_recorder.audit.subject import subject_named
from qualia_arena_recorder.receipts import receipt_path
from qualia_arena_recorder.segment import messages_in
from qualia_arena_recorder.store import EvidenceStore
from qualia_core.errors import QualiaError
from qualia_core.state.home import Home
from support.audit_reports import cited_hashes, first_cited, qualia, report_of
from support.evidence import S
from support.sealed_runs import (
    as_mirror,
    chatter,
    expire,
    flip_a_bit,
    mission,
    seal,
    segments_of,
)


def test_a_mission_its_run_and_a_mirror_give_one_cause(failure):
    report = report_of(failure.home, failure.id)
    assert (report["outcome"], report["cause"]["stage"]) == ("cause", "base")
    assert abs(report["cause"]["start_ns"] - failure.fault_ns) < 2 * S
    assert report["from_ns"] < report["missions"][0]["submitted_ns"] - 2 * S
    of_run = report_of(failure.home)
    assert (of_run["run_id"], of_run["mission_id"]) == (failure.run.id, None)
    assert [(m["id"], m["cause"]["stage"]) for m in of_run["missions"]] == [(failure.id, "base")]
    as_mirror(failure.home)
    assert report_of(failure.home, failure.id)["cause"] == report["cause"]


def test_each_failure_of_a_run_is_a_finding(failure, tmp_path):
    messages = [m for path in failure.segments for m in messages_in(path)]
    for status, at_s, code in (("queued", 1, ""), ("failed", 2, "goal_off_map")):
        sent = mission("goto-0123456789", status, 0, code=code)
        messages.append(replace(sent, received_ns=messages[0].received_ns + at_s * S))
    with closing(EvidenceStore(home := Home(tmp_path / "twice"))) as store:
        seal(store, "twice", sorted(messages, key=lambda each: each.received_ns), segment_s=60)
    report = report_of(home)
    assert [each["cause"]["stage"] for each in report["missions"]] == ["operator", "base"]
    assert sorted(each["stage"] for each in report["findings"]) == ["base", "operator"]


def test_a_run_that_is_read_in_windows_keeps_its_cause(failure, monkeypatch):
    monkeypatch.setattr(windows, "WINDOW_NS", 3 * S)
    monkeypatch.setattr(windows, "LONGEST_WINDOW_NS", 13 * S)
    report = report_of(failure.home)
    assert report["cause"]["stage"] == "base"
    assert len(report["segments"]) == len(failure.segments)


def test_nothing_wrong_differs_from_no_verdict(recorded, tmp_path):
    """The run as far as the fault, which is cut off."""
    trial, original = recorded
    paths = segments_of(original, trial.stack.run.id)
    calm = [m for path in paths for m in messages_in(path) if m.received_ns < trial.fault_ns]
    done = replace(mission(trial.mission_id, "completed", 0), received_ns=trial.fault_ns)
    with closing(EvidenceStore(home := Home(tmp_path))) as store:
        paths = seal(store, "calm", [*calm, done], segment_s=2)
    report = report_of(home, trial.mission_id)
    assert (report["outcome"], report["cause"], report["summary"]) == (
        *("clean", None, "Nothing went wrong."),
    )
    flip_a_bit(paths[-2])
    for words in ([trial.mission_id], []):
        report = report_of(home, *words, exit_code=1)
        assert (report["outcome"], report["cause"]) == ("incomplete", None)
        assert [gap["name"] for gap in report["unusable"]] == [paths[-2].name]


@pytest.mark.parametrize("has_failed", [False, True])
def test_stopping_the_stack_is_not_the_cause_of_a_run(failure, tmp_path, has_failed):
    messages = [m for path in failure.segments for m in messages_in(path)]
    messages = [m for m in messages if has_failed or m.received_ns < failure.fault_ns - 2 * S]
    name, end_ns = "goto-0123456789" if has_failed else failure.id, messages[-1].received_ns
    for status, code in (("queued", ""), ("interrupted", "run_ended"))[not has_failed :]:
        messages.append(replace(mission(name, status, 0, code=code), received_ns=end_ns))
    with closing(EvidenceStore(home := Home(tmp_path / "stopped"))) as store:
        seal(store, "stopped", messages, segment_s=60)
    assert report_of(home, name)["cause"]["symptom"] == "run_ended"
    report = report_of(home)
    assert report["missions"][-1]["cause"]["stage"] == "operator"
    assert report["outcome"] == ("cause" if has_failed else "clean")
    assert [each["stage"] for each in report["findings"]] == ["base"] * has_failed
    assert not has_failed or report["cause"]["stage"] == "base"


@pytest.mark.parametrize("problem", ["changed", "missing", "expired"])
def test_a_spoiled_segment_is_named_and_no_claim_rests_on_it(failure, problem, tmp_path):
    before = report_of(failure.home, failure.id)
    (saved := tmp_path / "report.json").write_text(json.dumps(before))
    path, sha256 = first_cited(failure, before)
    spoil = {"changed": flip_a_bit, "missing": os.unlink}
    spoil.get(problem, lambda path: expire(failure.home, path))(path)

    after = json.loads(qualia(failure.home, failure.id, "--json").stdout)
    assert [(gap["name"], gap["problem"]) for gap in after["unusable"]] == [(path.name, problem)]
    assert sha256 not in cited_hashes(after)
    assert problem in after["summary"]
    assert not (after["cause"] and after["cause"]["is_sure"])
    assert f"{path.name}: {problem}" in qualia(failure.home, failure.id).stdout
    refusal = qualia(failure.home, "--verify", saved)
    assert refusal.exit_code == 1
    assert f"refused: it cites {path.name}: {problem}" in refusal.stdout


def test_with_no_evidence_there_is_no_verdict(failure, tmp_path):
    for path in failure.segments:
        flip_a_bit(path)
    report = report_of(failure.home, failure.id, "--html", tmp_path / "none.html", exit_code=1)
    assert (report["outcome"], report["cause"], report["story"]) == ("no_evidence", None, [])
    assert len(report["unusable"]) == len(failure.segments)
    assert "No verdict" in (tmp_path / "none.html").read_text()
    as_mirror(failure.home)
    with pytest.raises(QualiaError, match=r"no verdict.*\.mcap: changed"):
        qualia(failure.home, failure.id)
    with pytest.raises(QualiaError, match="no verdict"):
        qualia(Home(tmp_path))


def test_a_mission_whose_end_was_removed_is_not_given_a_clean_bill(failure):
    failure.home.catalog.unlink()
    for path in failure.segments[2:]:
        path.unlink()
        receipt_path(path).unlink()
    report = report_of(failure.home, failure.id, exit_code=1)
    assert (report["outcome"], report["missions"][0]["status"]) == ("incomplete", "unfinished")


def test_a_failure_that_was_removed_whole_is_still_pointed_to(failure):
    failure.home.catalog.unlink()
    for path in failure.segments[1:]:
        path.unlink()
        receipt_path(path).unlink()
    assert f"qualia audit {failure.id}\n" in qualia(failure.home).stderr
    report = report_of(failure.home, failure.id, exit_code=1)
    assert "segments were removed" in report["notes"][0]


def test_after_a_restart_the_default_points_to_the_last_failure(failure):
    with closing(EvidenceStore(failure.home)) as store:
        seal(store, "restarted", chatter(2))
    result = qualia(failure.home)
    assert "Audit of the run restarted" in result.stdout
    assert f"qualia audit {failure.id}\n" in result.stderr


@pytest.mark.parametrize("name", ["nope", "../evidence", "a\0b", "\udcff", "*", "x" * 5000])
def test_a_name_of_nothing_is_refused(failure, name):
    with pytest.raises(QualiaError, match="has no run or mission"):
        qualia(failure.home, name)


def test_a_report_does_not_give_away_the_homes_path(failure):
    subject, note = subject_named(failure.home, failure.id), f"see {failure.home.path}/findings"
    assert audit(failure.home, subject, [note]).report.notes[0] == "see HOME/findings"
