"""`qualia audit`, its verifier, its stored verdicts and its routes, on a recorded failure."""

import json
import os
import shutil
import subprocess
import threading
import time
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import httpx
import psutil
import pytest
from typer.testing import CliRunner

from qualia_agent.http.app import create_app
from qualia_agent.http.routes.audit import audit_routes
from qualia_agent.http.server import Server
from qualia_arena_recorder.audit import auditing, windows
from qualia_arena_recorder.audit.auditing import audit
from qualia_arena_recorder.audit.page import as_html
from qualia_arena_recorder.audit.scheduler import WORKER, AuditScheduler
from qualia_arena_recorder.audit.storing import current_report
from qualia_arena_recorder.audit.subject import once_sealed, subject_named
from qualia_arena_recorder.audit.text import as_text
from qualia_arena_recorder.audit.verdicts import Outcome, read_verdicts, verdicts_path
from qualia_arena_recorder.audit.verifier import RefusedReportError, verify
from qualia_arena_recorder.audit.worker import audit_mission
from qualia_arena_recorder.mirror.state import MirrorState
from qualia_arena_recorder.receipts import receipt_path
from qualia_arena_recorder.segment import messages_in
from qualia_arena_recorder.segment_index import Problem
from qualia_arena_recorder.store import EvidenceStore
from qualia_cli.main import app
from qualia_core.errors import QualiaError
from qualia_core.settings import load_settings
from qualia_core.state.home import Home
from qualia_core.storage.files import write_model
from support.browser import PHONE
from support.evidence import S
from support.recorded_run import recorded_run
from support.sealed_runs import (
    as_mirror,
    chatter,
    expire,
    flip_a_bit,
    mission,
    resealed,
    seal,
    segments_of,
)
from support.waiting import free_port, until

HOSTILE = "<img src=x onerror=alert(1)></title></svg>\"'&amp;\x1b[2J\u202e"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """The wheels stall, and the patrol times out. Each segment holds 3 s."""
    folder = tmp_path_factory.mktemp("recorded")
    trial = recorded_run(folder, "stalled", limit_s=12.0)
    return trial, resealed(trial, folder / "short", segment_s=3)


@pytest.fixture
def failure(recorded, tmp_path):
    trial, original = recorded
    home, run_id = Home(shutil.copytree(original.path, tmp_path / "robot")), trial.stack.run.id
    return SimpleNamespace(
        home=home,
        run=trial.stack.run.model_copy(update={"home": home}),
        id=trial.mission_id,
        key=(run_id, trial.mission_id),
        fault_ns=trial.fault_ns,
        segments=segments_of(home, run_id),
    )


def qualia(home, *words):
    words = ["audit", *map(str, words), "--home", str(home.path)]
    return CliRunner().invoke(app, words, catch_exceptions=False)


def report_of(home, *words, exit_code=0):
    result = qualia(home, *words, "--json")
    assert result.exit_code == exit_code, result.output
    return json.loads(result.stdout)


def cited_hashes(value):
    if isinstance(value, list):
        return set().union(*map(cited_hashes, value))
    if not isinstance(value, dict):
        return set()
    return {value["sha256"]} if "offset" in value else cited_hashes([*value.values()])


def first_cited(failure, report):
    sha256 = report["cause"]["citations"][0]["sha256"]
    name = next(each["name"] for each in report["segments"] if each["sha256"] == sha256)
    return failure.segments[0].with_name(name), sha256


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


@pytest.fixture
def hostile(failure):
    """An audit with a hostile name in each text that a user can reach."""
    report, scene = audit(failure.home, subject_named(failure.home, failure.id))

    def named(claims, *fields):
        return tuple(each.model_copy(update=dict.fromkeys(fields, HOSTILE)) for each in claims)

    changes = {
        "mission_id": HOSTILE,
        "summary": HOSTILE,
        "notes": (HOSTILE,),
        "cause": named([report.cause], "text")[0],
        "story": named(report.story, "text"),
        "findings": named(report.findings, "text"),
        "missions": named(report.missions, "id", "title", "reason"),
    }
    return report.model_copy(update=changes), scene


def test_good_missions_do_not_bury_a_failure(failure):
    report, scene = audit(failure.home, subject_named(failure.home, None))
    good = {"status": "completed", "went_wrong": False, "cause": None}
    later = [report.missions[0].model_copy(update=good | {"id": f"good-{n}"}) for n in range(5)]
    report = report.model_copy(update={"missions": (*report.missions, *later)})
    text, html = as_text(report), as_html(report, scene)
    assert [each.id in text for each in report.missions] == [True, False, False, True, True, True]
    assert all("2 earlier missions that did not go wrong" in each for each in (text, html))
    assert all(each.id in html for each in report.missions)


def test_names_stay_text_in_a_terminal(hostile):
    text = as_text(hostile[0])
    assert "\\x1b[2J\\u202e" in text
    assert text.replace("\n", "").isprintable()


@pytest.mark.slow
def test_names_stay_text_in_the_html_report_which_fits_a_phone(hostile, browser, tmp_path):
    (path := tmp_path / "report.html").write_text(as_html(*hostile))
    with browser.new_context(**PHONE, bypass_csp=True) as window:
        page, events = window.new_page(), []
        page.on("dialog", events.append)
        page.on("request", lambda request: events.append(request.url))
        page.goto(path.as_uri())
        assert [each for each in events if not str(each).startswith("data:")] == [path.as_uri()]
        assert page.locator("img, script, [onerror]").count() == 0
        shown = HOSTILE.replace("\x1b", "\\x1b").replace("\u202e", "\\u202e")
        assert page.locator("#verdict h2").inner_text() == shown
        assert shown in page.title()
        assert page.locator("[data-row=base] .first").get_attribute("title") == shown
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        frame, mark = (
            page.locator(f"#map {each}").bounding_box() for each in ("svg", "svg .cause")
        )
        assert 0 < mark["x"] - frame["x"] < frame["width"]
        assert 0 < mark["y"] - frame["y"] < frame["height"]
        assert page.locator("#map image").count() == 1


def test_the_html_is_written_through_a_link(failure, tmp_path):
    (link := tmp_path / "latest.html").symlink_to(target := tmp_path / "report.html")
    qualia(failure.home, "--html", link)
    assert link.is_symlink()
    assert target.read_text().startswith("<!doctype html>")


def test_a_report_does_not_give_away_the_homes_path(failure):
    subject, note = subject_named(failure.home, failure.id), f"see {failure.home.path}/findings"
    assert audit(failure.home, subject, [note]).report.notes[0] == "see HOME/findings"


def test_a_stored_verdict_outlasts_its_evidence_and_says_so(failure):
    audit_mission(failure.home, *failure.key)
    fresh = read_verdicts(failure.home, [failure.key])[failure.key]
    assert (fresh.stage.value, fresh.lapsed) == ("base", None)
    expire(failure.home, *failure.segments)
    assert current_report(failure.home, failure.key) is None
    for _ in range(2):
        verdict = read_verdicts(failure.home, [failure.key])[failure.key]
        assert (verdict.stage, verdict.lapsed) == (fresh.stage, Problem.EXPIRED)
        assert verdict.text.count("has since expired") == 1
        audit_mission(failure.home, *failure.key)
    report = json.loads(current_report(failure.home, failure.key).json)
    assert (report["outcome"], report["cause"]) == ("no_evidence", None)
    assert fresh.text in report["notes"][0]


def test_a_stored_verdict_is_withdrawn_with_a_segment_that_is_removed(failure):
    audit_mission(failure.home, *failure.key)
    first_cited(failure, json.loads(current_report(failure.home, failure.key).json))[0].unlink()
    verdict = read_verdicts(failure.home, [failure.key])[failure.key]
    assert (verdict.outcome, verdict.stage) == (Outcome.INCOMPLETE, None)


def test_a_damaged_store_of_verdicts_is_set_aside(failure):
    verdicts_path(failure.home).write_text("not a database" * 100)
    assert read_verdicts(failure.home, [failure.key]) == {}
    audit_mission(failure.home, *failure.key)
    assert list(read_verdicts(failure.home, [failure.key])) == [failure.key]
    assert (failure.home.path / "audits.sqlite.damaged-1").exists()


def test_an_audit_waits_for_the_end_of_the_mission_to_be_sealed(failure, monkeypatch):
    late = [m for path in failure.segments[2:] for m in messages_in(path)]
    failure.home.catalog.unlink()
    for path in failure.segments[2:]:
        path.unlink()
        receipt_path(path).unlink()
    with closing(EvidenceStore(failure.home)) as store:
        segment = store.begin(failure.run.id)
        for message in late:
            segment.write(message)
        monkeypatch.setattr(time, "sleep", lambda _: store.seal(segment))
        assert once_sealed(failure.home, failure.id, None, 60).span.ended_ns


@pytest.fixture
def http(failure):
    """An agent of a later run, with its scheduler. Its workers keep their priority."""
    settings = load_settings(flags={"agent.port": free_port()})
    run = failure.run.model_copy(update={"id": "later", "settings": settings})
    script = f"import sys, {WORKER[-1]} as w; w._give_way = lambda: 0; w.main(*sys.argv[1:])"
    scheduler = AuditScheduler(run.home, run.id, pytest.fail, 0.0, (WORKER[0], "-c", script))
    done = threading.Event()

    def tick():
        while not done.wait(0.02):
            scheduler.tick(0.0)
        scheduler.close()

    (thread := threading.Thread(target=tick)).start()
    server = Server(create_app(run.home, [audit_routes(run, scheduler)]), run)
    with httpx.Client(base_url=settings.agent.local_address, timeout=60) as client:
        yield client
    done.set()
    thread.join()
    server.stop()
    until(lambda: not server.is_serving, "the server to stop")


def served(http, path):
    def answer():
        return response if (response := http.get(path)).status_code != 503 else None

    return until(answer, "the audit")


@pytest.mark.slow
def test_a_failure_of_the_last_run_is_audited_by_itself_and_again_when_it_is_touched(failure, http):
    until(lambda: read_verdicts(failure.home, [failure.key]), "the verdict")
    assert http.get(f"/missions/{failure.id}/audit").json()["cause"]["stage"] == "base"
    page = http.get(f"/missions/{failure.id}/audit.html", params={"run": failure.run.id})
    assert page.text.startswith("<!doctype html>")
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert http.get("/missions/goto-0123456789/audit").status_code == 404
    assert http.get(page.url, headers={"x-forwarded-for": "elsewhere"}).status_code == 401

    flip_a_bit(failure.segments[0])
    report = served(http, f"/missions/{failure.id}/audit").json()
    assert [gap["name"] for gap in report["unusable"]] == [failure.segments[0].name]
    assert read_verdicts(failure.home, [failure.key])[failure.key].is_partial


def test_the_worker_gives_way_to_every_node_and_ends_with_its_parent(failure):
    (failure.home.evidence / failure.run.id / "open.mcap.partial").touch()
    for path in failure.segments[2:]:  # so that it waits
        path.unlink()
    command = [*WORKER, failure.home.path, *failure.key]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as worker:
        process = psutil.Process(worker.pid)
        until(lambda: process.ionice().ioclass == psutil.IOPRIO_CLASS_IDLE, "its priority")
        assert process.nice() == 19
    assert worker.returncode == 1
    assert not verdicts_path(failure.home).exists()
