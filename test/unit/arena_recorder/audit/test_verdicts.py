"""The verdicts that are stored after a failure, and served by the agent."""

import json
import subprocess
import threading
import time
from contextlib import closing

import httpx
import psutil
import pytest

from qualia_agent.http.app import create_app
from qualia_agent.http.routes.audit import audit_routes
from qualia_agent.http.server import Server
from qualia_arena_recorder.audit.scheduler import WORKER, AuditScheduler
from qualia_arena_recorder.audit.storing import current_report
from qualia_arena_recorder.audit.subject import once_sealed
from qualia_arena_recorder.audit.verdicts import Outcome, read_verdicts, verdicts_path
from qualia_arena_recorder.audit.worker import audit_mission
from qualia_arena_recorder.receipts import receipt_path
from qualia_arena_recorder.segment import messages_in
from qualia_arena_recorder.segment_index import Problem
from qualia_arena_recorder.store import EvidenceStore
from qualia_core.settings import load_settings
from support.audit_reports import first_cited
from support.sealed_runs import (
    expire,
    flip_a_bit,
)
from support.waiting import free_port, until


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
