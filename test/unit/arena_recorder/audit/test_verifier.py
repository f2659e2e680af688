"""Which reports the verifier accepts, and which it refuses."""

import json
import shutil

import pytest

from qualia_arena_recorder.audit import auditing
from qualia_arena_recorder.audit.auditing import audit
from qualia_arena_recorder.audit.subject import subject_named
from qualia_arena_recorder.audit.verifier import RefusedReportError, verify
from qualia_arena_recorder.mirror.state import MirrorState
from qualia_arena_recorder.receipts import receipt_path
from qualia_core.errors import QualiaError
from qualia_core.state.home import Home
from qualia_core.storage.files import write_model
from support.audit_reports import qualia, report_of
from support.sealed_runs import (
    as_mirror,
    segments_of,
)


def drop_finding(report):
    report["findings"] = []


def drop_finding_and_its_trace(report):
    report["findings"] = report["findings_given"] = []


def move_citation(report):
    report["story"][0]["citations"][0]["offset_in_chunk"] += 1


def blame_another(report):
    report["cause"]["stage"] = "operator"


def acquit(report):
    report |= {"cause": None, "outcome": "clean"}


def reword(report):
    report["summary"] = "Operator: someone stopped it."


def move_the_cause(report):
    report["cause"]["pose"]["x"] += 1


def acquit_its_mission(report):
    report["missions"][0] |= {"cause": None, "went_wrong": False}


def drop_the_story(report):
    report["story"] = []


@pytest.mark.parametrize(
    ("edit", "refusal"),
    [
        (drop_finding, "drops the finding"),
        (drop_finding_and_its_trace, "drops the finding"),
        (move_citation, "does not resolve"),
        (blame_another, "another verdict"),
        (acquit, "another verdict"),
        (reword, "its summary is not"),
        (move_the_cause, "another verdict"),
        (acquit_its_mission, "another verdict on patrol-"),
        (drop_the_story, "another story"),
    ],
)
def test_the_verifier_refuses_an_edited_report(failure, tmp_path, edit, refusal):
    edit(report := report_of(failure.home, failure.id))
    (saved := tmp_path / "report.json").write_text(json.dumps(report))
    result = qualia(failure.home, "--verify", saved)
    assert result.exit_code == 1
    assert refusal in result.stdout


def test_the_verifier_says_when_it_could_not_audit_again(failure, tmp_path):
    report = report_of(failure.home, failure.id) | {"qualia_version": "0.0.1"}
    (saved := tmp_path / "report.json").write_text(json.dumps(report))
    result = qualia(failure.home, "--verify", saved)
    assert "same verdict" not in result.stdout
    assert "not compared with a new audit's: Qualia 0.0.1 made it" in result.stderr


def test_a_mirrors_report_from_the_middle_of_a_mission_verifies_after_its_run(failure, tmp_path):
    shutil.copytree(failure.home.path, (early := Home(tmp_path / "early")).path)
    as_mirror(early)
    for path in segments_of(early, failure.run.id)[-3:]:
        path.unlink()
        receipt_path(path).unlink()
    write_model(early.mirror_state, MirrorState(key="0" * 64))
    report = report_of(early)
    assert report["missions"][0]["status"] == "running"
    (saved := tmp_path / "report.json").write_text(json.dumps(report))
    assert "gives the same verdict" in qualia(failure.home, "--verify", saved).stdout


def test_the_verifier_takes_a_report_as_a_shell_saved_it(failure, tmp_path):
    text, saved = qualia(failure.home, "--json").stdout, tmp_path / "report.json"
    saved.write_text(text.replace("\n", "\r\n"), encoding="utf-16")
    assert qualia(failure.home, "--verify", saved).stdout.startswith("verified")
    for other in ("", "[" * 100_000, "{}"):
        saved.write_text(other)
        with pytest.raises(QualiaError, match="is not a report"):
            qualia(failure.home, "--verify", saved)


def test_a_report_that_the_verifier_refuses_is_not_shown(failure, monkeypatch):
    report = audit(failure.home, subject_named(failure.home, failure.id)).report
    without = report.model_copy(update={"findings": (), "findings_given": ()})
    with pytest.raises(RefusedReportError, match="drops the finding"):
        verify(failure.home, without, report.findings)
    cite = auditing.cite
    monkeypatch.setattr(auditing, "cite", lambda record: cite(record._replace(offset=1)))
    with pytest.raises(RefusedReportError, match="does not resolve"):
        qualia(failure.home, failure.id)
