"""The journal, and strands posting to it over a real socket."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import httpx
import msgpack
import pytest
import uvicorn

from qualia_agent import journal as journal_module
from qualia_agent.health import HealthMonitor
from qualia_agent.http.app import create_app
from qualia_agent.http.port import listen
from qualia_agent.http.routes.braid import braid_routes
from qualia_agent.journal import Journal
from qualia_agent.reconciler import MAX_MISMATCHES, Reconciler
from qualia_braid import strand as strand_module
from qualia_braid.belief.arena import BeliefClock
from qualia_braid.events import MissionClosed, MissionOpened, PromotionAccepted, PromotionRolledBack
from qualia_braid.strand import Strand
from qualia_core.errors import CorruptFileError, QualiaError
from qualia_core.state.corruption import list_corrupt_files, move_corrupt_file
from qualia_core.state.home import Home
from qualia_core.storage.files import write_model
from qualia_jepa_runtime.registry.paths import ModelFolder
from qualia_jepa_runtime.registry.records import Pointer
from qualia_ros.health import HealthTracker, NodeHealth
from qualia_runners.missions.queue import Conditions, MissionQueue
from qualia_runners.missions.store import MissionStore
from support.waiting import free_port, until

S = 1_000_000_000


@contextmanager
def serving(journal, port, folder):
    app = create_app(Home(folder), [braid_routes(journal, health_monitor=None)])
    server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
    thread = threading.Thread(target=server.run, args=([listen(port)],))
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


def test_a_restart_replays_the_journal_and_a_new_run_keeps_only_the_generation(tmp_path):
    with closing(Journal(tmp_path / "j", "one")) as journal:
        journal.dispatch(MissionOpened(mission_id="a"), 1)
        state = journal.dispatch(PromotionAccepted(generation=2**64 - 1), 2, "key")
    with closing(Journal(tmp_path / "j", "one")) as journal:
        assert journal.state == state
        assert journal.dispatch(PromotionAccepted(generation=5), 3, "key") == state
    with closing(Journal(tmp_path / "j", "two")) as journal:
        view = journal.state.view()
    assert (view.open_missions, view.generation, view.last_promotion_ns) == (0, 2**64 - 1, 2)


def test_a_long_journal_starts_from_its_snapshot_and_stays_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(journal_module, "SNAPSHOT_EVERY", 8)
    monkeypatch.setattr(journal_module, "MAX_EVENTS", 10)
    with closing(Journal(tmp_path / "j", "one")) as journal:
        journal.dispatch(PromotionAccepted(generation=3), 1)
        for number in range(50):
            state = journal.dispatch(MissionOpened(mission_id=str(number)), 2)
    with (
        closing(Journal(tmp_path / "j", "one")) as journal,
        closing(sqlite3.connect(tmp_path / "j")) as file,
    ):
        assert journal.state == state
        assert file.execute("SELECT count(*) FROM events").fetchone()[0] <= 18
    with closing(Journal(tmp_path / "j", "two")) as journal:
        assert (journal.state.generation, journal.state.open_mission_ids) == (3, set())


def test_large_events_do_not_take_the_journal_past_its_size(tmp_path, monkeypatch):
    monkeypatch.setattr(journal_module, "SNAPSHOT_EVERY", 4)
    monkeypatch.setattr(journal_module, "MAX_BYTES", 500_000)
    with closing(Journal(tmp_path / "j", "one")) as journal:
        for number in range(41):
            journal.dispatch(PromotionRolledBack(generation=number, reason="x" * 60_000), 1)
    assert (tmp_path / "j").stat().st_size < 800_000
    with closing(Journal(tmp_path / "j", "one")) as journal:
        assert (journal.state.generation, journal.sequence) == (40, 41)


def test_many_clients_resending_concurrently_fold_each_event_once(tmp_path):
    port, folded = free_port(), []

    def post(client):
        with httpx.Client(trust_env=False, timeout=60) as http:
            for number in range(client * 5, client * 5 + 10):  # half are the next client's too
                event, key = {"event": f"e{number}"}, {"Idempotency-Key": str(number)}
                http.post(
                    f"http://127.0.0.1:{port}/braid", json=event, headers=key
                ).raise_for_status()

    journal = Journal(tmp_path / "j", "run", folded.append)
    with closing(journal), serving(journal, port, tmp_path), ThreadPoolExecutor(20) as clients:
        list(clients.map(post, range(20)))
    assert sorted(int(event.event[1:]) for event in folded) == list(range(105))


def test_a_braid_that_lost_its_journal_or_its_broker_is_reconciled(run):
    def reconcile(journal):
        reconciler = Reconciler(run, journal)
        with run.register_node("jepa_runtime"):
            for step in reconciler.steps() * (MAX_MISMATCHES + 1):
                step()
        return journal.state

    with closing(MissionStore(run.home.missions, run.id)) as store:
        MissionQueue(store, lambda *_: None, Conditions()).open_frontier(paused=False)
    pointer_file = ModelFolder(run.home).pointer_file
    pointer_file.parent.mkdir()
    write_model(pointer_file, Pointer(generation=4, move="4/1"))
    with closing(Journal(run.home.journal, run.id)) as journal:
        journal.dispatch(MissionOpened(mission_id="someone else's"), 1)
        state = reconcile(journal)
        assert (state.generation, len(state.open_mission_ids)) == (4, 2)

        run.home.missions.write_bytes(b"\xff" * 5000)
        with pytest.raises(CorruptFileError) as corruption:
            MissionStore(run.home.missions, run.id)
        assert "missions.sqlite.damaged-1" in move_corrupt_file(corruption.value)
        MissionStore(run.home.missions, run.id).close()
        pointer_file.unlink()
        state = reconcile(journal)
    assert (state.generation, state.open_mission_ids) == (0, {"someone else's"})
    assert list_corrupt_files(run.home, run.id) == ["missions.sqlite.damaged-1"]


def test_an_outbox_is_bounded_and_a_damaged_entry_blocks_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(strand_module, "MAX_WAITING", 4)
    port, folded = free_port(), []
    strand = Strand(tmp_path / "outbox", f"http://127.0.0.1:{port}")
    for number in range(9):
        strand.report(MissionOpened(mission_id=str(number)))
    until(lambda: "5 were dropped" in strand.problem, "the loss to be shown")
    max((tmp_path / "outbox").iterdir()).write_bytes(b"\0\0")
    with (
        closing(Journal(tmp_path / "j", "run", folded.append)) as journal,
        serving(journal, port, tmp_path),
    ):
        strand.close(timeout_s=60)
    assert [event.mission_id for event in folded] == ["0", "6", "7"]
    assert [path.suffix for path in (tmp_path / "outbox").iterdir()] == [".damaged-1"]


def test_a_newer_journal_is_refused_untouched(tmp_path):
    with closing(sqlite3.connect(tmp_path / "j")) as database:
        database.execute("PRAGMA user_version = 99")
    before = (tmp_path / "j").read_bytes()
    with pytest.raises(QualiaError, match="version 99"):
        Journal(tmp_path / "j", "run")
    assert (tmp_path / "j").read_bytes() == before


def test_events_survive_an_unreachable_agent_and_a_restart_and_arrive_once_in_order(tmp_path):
    port, folded = free_port(), []
    sent = [MissionOpened(mission_id=str(n)) for n in range(12)]
    strand = Strand(tmp_path / "outbox", f"http://127.0.0.1:{port}")
    for event in sent[:-1]:
        strand.report(event, key=event.mission_id)
    assert "unreachable" in until(lambda: strand.problem, "a failed post")
    strand.close(timeout_s=0)

    strand = Strand(tmp_path / "outbox", f"http://127.0.0.1:{port}")
    strand.report(sent[0], key="0")
    strand.report(
        PromotionRolledBack(generation=0, reason="x" * 70_000)
    )  # refused, and must block nothing
    strand.report(sent[-1])
    with (
        closing(Journal(tmp_path / "j", "run", folded.append)) as journal,
        serving(journal, port, tmp_path),
    ):
        strand.close(timeout_s=60)
    assert folded == sent
    assert [path.suffix for path in (tmp_path / "outbox").iterdir()] == [".refused"]


def test_a_strand_retries_while_the_journal_cannot_be_written(tmp_path):
    port = free_port()
    with closing(Journal(tmp_path / "j", "run")) as journal, serving(journal, port, tmp_path):
        journal.dispatch(MissionOpened(mission_id="a"), 1)
        strand = Strand(tmp_path / "outbox", f"http://127.0.0.1:{port}")
        with closing(sqlite3.connect(tmp_path / "j")) as other_writer:
            other_writer.execute("BEGIN IMMEDIATE")
            strand.report(MissionClosed(mission_id="a", outcome="completed"))
            until(lambda: "503" in strand.problem, "a failed dispatch")
            assert httpx.get(f"http://127.0.0.1:{port}/braid").json()["open_missions"] == 1
        strand.close(timeout_s=60)
        assert not journal.state.open_mission_ids


def test_a_newer_outbox_is_refused(tmp_path):
    (tmp_path / "000000000001.msgpack").write_bytes(msgpack.packb({"version": 2}))
    with pytest.raises(QualiaError, match="newer"):
        Strand(tmp_path, f"http://127.0.0.1:{free_port()}")


def test_a_node_with_input_and_no_output_is_stalled_and_one_without_input_is_not():
    health_tracker = HealthTracker(timeout_s=3)
    assert health_tracker.evaluate("", 100 * S).status == "ok"
    for at_s in range(100, 105):
        health_tracker.on_input(at_s * S)
    assert health_tracker.evaluate("holding", 102 * S) == NodeHealth(
        status="degraded", reason="holding"
    )
    assert health_tracker.evaluate("", 104 * S).status == "stalled"
    health_tracker.on_output()
    assert health_tracker.evaluate("", 200 * S).status == "ok"


def test_health_follows_a_node_through_its_life(run, arena):
    monitor = HealthMonitor(run, BeliefClock(arena, 0))

    def pose_at(now_ns):
        return monitor.read(now_ns).nodes["pose"]

    assert pose_at(0).status == "down"
    with run.register_node("pose"):
        assert (pose_at(0).status, pose_at(0).reason) == ("degraded", "starting")
        monitor.on_report("pose", NodeHealth(status="ok", pid=pose_at(0).pid), 0)
        assert [pose_at(S).status, pose_at(5 * S).status] == ["ok", "stalled"]
    assert pose_at(S) == NodeHealth(status="down", reason="not running")
