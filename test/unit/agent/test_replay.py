"""A past mission's replay and MCAP: from real sealed evidence, through a real agent."""

import io
import json
import math
import os
import shutil
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from rosbags.rosbag2 import Reader
from scipy import ndimage

from benchmarks.audit import trial
from qualia_agent.http.app import create_app
from qualia_agent.http.routes.replay import MAX_DOWNLOADS, replay_routes
from qualia_agent.http.server import Server
from qualia_agent.replay import reader
from qualia_agent.replay.answers import Answers
from qualia_agent.replay.protocol import Head, Question
from qualia_agent.scene import grid_of
from qualia_agent.schemas import GridView
from qualia_arena_recorder.mission_spans import find_mission
from qualia_arena_recorder.store import EvidenceStore
from qualia_core.geometry.grid import OCCUPIED
from qualia_core.geometry.pose import NS_PER_MS
from qualia_core.rfc3339 import rfc3339
from qualia_core.settings import load_settings
from qualia_core.state.home import Home
from qualia_runners.missions.store import MissionStore
from support.recorded_run import recorded_run
from support.waiting import free_port, until


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A patrol whose lidar falls silent, in segments of 3 s."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(trial.PLUG_INS, "evidence.segment_s", 3)
        return recorded_run(tmp_path_factory.mktemp("replay"), "lidar_silent", limit_s=14)


class Past:
    """A copy of the recorded home, which a test may damage, and the reader without a process."""

    def __init__(self, recorded, folder):
        self.home = Home(shutil.copytree(recorded.home.path, folder / "home"))
        self.run, self.fault_ms = recorded.stack.run, recorded.fault_ns // NS_PER_MS
        with closing(MissionStore(self.home.missions, self.run.id)) as store:
            self.mission = store.find(recorded.mission_id)
        with closing(EvidenceStore(self.home)) as store:
            ended_ns = find_mission(self.home, self.mission.id).ended_ns
            self.entries = store.catalog.entries("start_ns < ?", ended_ns)

    def ask(self, kind, **fields):
        question = Question(kind=kind, mission=self.mission, **fields).model_dump_json()
        Answers(self.home).serve([question.encode()], output := io.BytesIO())
        head, _, body = output.getvalue().partition(b"\n")
        return Head.model_validate_json(head), body

    def view(self, kind, **fields):
        head, body = self.ask(kind, **fields)
        assert not head.error
        return json.loads(body)

    def whole(self, kind):
        extent = self.view("extent")
        return self.view(kind, from_ms=extent["from_ms"], to_ms=extent["to_ms"])

    def expire(self, entries):
        with closing(EvidenceStore(self.home)) as store:
            store.expire(entries)


@pytest.fixture
def past(recorded, tmp_path):
    return Past(recorded, tmp_path)


@pytest.fixture
def agent(past):
    """Of a later run."""
    settings = load_settings(flags={"agent.port": free_port()})
    run = past.run.model_copy(update={"id": "later", "home": past.home, "settings": settings})
    server = Server(create_app(run.home, [replay_routes(run)]), run)
    route = f"{settings.agent.local_address}/missions/{past.mission.id}"
    with httpx.Client(base_url=route, trust_env=False, timeout=120) as http:
        yield http
    server.stop()
    until(lambda: not server.is_serving, "the server to stop")


def opened(data):
    mcap = make_reader(io.BytesIO(data), validate_crcs=True, decoder_factories=[DecoderFactory()])
    about = next(mcap.iter_metadata()).metadata
    return SimpleNamespace(mcap=mcap, about=about, gaps=json.loads(about["gaps"]))


def times_of(file, topic):
    return [message.log_time for _, _, message in file.mcap.iter_messages([topic])]


def readers_of(home):
    found = subprocess.run(
        ["ps", "-ww", "-o", "args=", "--ppid", str(os.getpid())], capture_output=True
    )
    return found.stdout.count(f"qualia_agent.replay {home.path}".encode())


def test_other_readers_open_the_file_of_an_earlier_runs_mission(past, agent, tmp_path):
    answer = agent.get("/evidence")
    assert answer.headers["content-disposition"].endswith(f'"{past.mission.id}.mcap"')
    file = opened(answer.content)
    assert (file.about["partial"], file.gaps) == ("false", [])
    hashes = json.loads(file.about["segments"])
    assert [hashes[e.path.name] for e in past.entries] == [e.seal.sha256 for e in past.entries]
    statuses = [each.decoded_message.status for each in file.mcap.iter_decoded_messages("/mission")]
    assert (statuses[-1], "running" in statuses) == ("failed", True)
    for latched in ("/map", "/tf_static", "/run_info"):
        assert times_of(file, latched)[0] <= times_of(file, "/scan")[0]
    info = next(file.mcap.iter_decoded_messages("/run_info")).decoded_message.data
    assert str(past.run.home.path) not in info
    (path := tmp_path / "mission.mcap").write_bytes(answer.content)
    with Reader(path) as bag:
        assert sum(1 for _ in bag.messages()) == file.mcap.get_summary().statistics.message_count

    for _ in range(MAX_DOWNLOADS + 1):  # a client that leaves frees its place
        until(lambda: not readers_of(past.home), "the reader to end")
        with agent.stream("GET", "/evidence") as left:
            assert left.status_code == 200


def test_the_reader_process_serves_windows_and_ends_when_idle(past, agent, monkeypatch):
    monkeypatch.setattr(reader, "IDLE_S", 1.0)
    for route, status in (
        ("/replay?run=other", 404),
        ("/replay/window?from_ms=0&to_ms=31000", 422),
        ("/replay/outline?from_ms=2&to_ms=1", 422),
        ("/replay/map?at_ms=-1", 422),
    ):
        assert agent.get(route).status_code == status
    assert agent.get("/replay", headers={"Origin": "http://other.test"}).status_code == 401
    assert not readers_of(past.home)

    extent = agent.get("/replay").json()
    window = agent.get("/replay/window", params={k: extent[k] for k in ("from_ms", "to_ms")})
    assert window.json()["scan"]
    assert agent.get("/replay/map?at_ms=5").json()["error"].endswith("no map at that time")
    until(lambda: not readers_of(past.home), "the reader to end")


def test_the_scan_lies_on_the_recorded_walls_and_stops_when_the_lidar_did(past):
    window = past.whole("window")
    at_ms, revision = window["map"][0]
    view = GridView(**past.view("map", to_ms=at_ms))
    grid = grid_of(view)
    wall_m = ndimage.distance_transform_edt(grid.cells != OCCUPIED) * grid.resolution_m
    assert view.revision == revision
    for _, hits in window["scan"]:
        assert np.median(wall_m[grid.index(np.array(hits))]) < 0.1
    times_ms = np.array([at_ms for at_ms, _ in window["scan"]])
    assert abs(times_ms[np.diff(times_ms).argmax()] - past.fault_ms) < 400
    assert len(window["scan"]) > 20
    assert any(len(plan) > 1 for _, plan in window["plan"])
    assert window["mission"][-1][1]["status"] == "failed"
    for stream in ("requested", "guard", "measured"):
        assert max(command["linear_mps"] for _, command in window[stream]) > 0.1
    assert any("stale" in problems.get("drive", "") for _, problems in window["problems"])


def test_a_window_stands_alone(past):
    whole, from_ms = past.whole("window"), past.fault_ms - 500
    part = past.view("window", from_ms=from_ms, to_ms=from_ms + 300)
    for stream in ("map", "site", "pose", "scan", "plan", "guard", "mission"):
        assert part[stream][0][0] <= from_ms
        assert all(from_ms < at_ms <= from_ms + 300 for at_ms, _ in part[stream][1:])
    assert part["plan"][0][1] == [plan for at_ms, plan in whole["plan"] if at_ms <= from_ms][-1]


def test_the_outline_has_the_trail_and_the_guards_reasons(past):
    outline = past.whole("outline")
    points = [(pose["x"], pose["y"]) for _, pose in outline["trail"]]
    assert 0.15 <= max(map(math.dist, points, points[1:])) < 0.5
    stale = next(span for span in outline["guard"] if span["code"] == "scan_stale")
    assert 0 < stale["from_ms"] - past.fault_ms < 1500
    assert stale["reason"] == "the scan is stale"


def change(past, entry):
    data = bytearray(entry.path.read_bytes())
    data[len(data) // 2] ^= 1
    entry.path.write_bytes(data)


DAMAGE = {
    "changed": change,
    "missing": lambda _, entry: entry.path.unlink(),
    "expired": lambda past, entry: past.expire([entry]),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_bad_segment_is_named_and_nothing_of_it_is_given(past, kind):
    entry = past.entries[2]
    DAMAGE[kind](past, entry)
    from_ns, to_ns = entry.seal.start_ns, entry.seal.end_ns

    head, body = past.ask("file")
    assert (head.code.name, body) == ("CONFLICT", b"")
    assert f"{entry.path.name}: {kind}" in head.error
    head, body = past.ask("file", partial=True)
    file = opened(body)
    assert (head.is_partial, [gap["kind"] for gap in file.gaps]) == (True, [kind])
    odometry = times_of(file, "/odom")
    assert odometry[0] < from_ns < to_ns < odometry[-1]
    assert not [at_ns for at_ns in odometry if from_ns < at_ns < to_ns]

    window = past.whole("window")
    assert [gap["kind"] for gap in window["gaps"] + past.whole("outline")["gaps"]] == [kind] * 2
    assert not [ms for ms, _ in window["guard"] if from_ns < ms * NS_PER_MS < to_ns - NS_PER_MS]


def test_a_mission_whose_beginning_has_expired_keeps_its_end(past):
    past.expire(past.entries[:3])
    extent = past.view("extent")
    assert [gap["kind"] for gap in extent["gaps"]] == ["expired"]
    assert 10_000 < extent["to_ms"] - extent["from_ms"] < 30_000
    assert past.whole("window")["mission"][-1][1]["status"] == "failed"


def test_the_time_before_a_mission_may_be_gone(past):
    past.expire(past.entries[:1])
    assert past.view("extent")["gaps"] == []
    assert not past.ask("file")[0].error


def test_an_end_that_is_not_sealed_yet_is_a_gap(past):
    created_ns = past.run.started_unix_ns + 4 * 10**9
    times = {"created_at": created_ns, "ended_at": created_ns + past.mission.elapsed_s * 1e9}
    past.mission = past.mission.changed(**{k: rfc3339(int(v)) for k, v in times.items()})
    last = past.entries[-1].path
    for path in sorted(last.parent.glob("*_*")):
        if int(path.name.split(".")[0].rpartition("_")[2]) >= len(past.entries) - 1:
            path.rename(f"{path}.partial") if path == last else path.unlink()
    past.home.catalog.unlink()
    assert [gap["kind"] for gap in past.view("extent", wait_s=0.1)["gaps"]] == ["unsealed"]
    assert f"{last.name}: not sealed yet" in past.ask("file")[0].error


def test_with_no_evidence_left_the_answer_says_why(past):
    for entry in past.entries:
        change(past, entry)
    with closing(EvidenceStore(past.home)) as store:
        later = store.catalog.entries()[len(past.entries) :]
    past.expire(later)
    head, _ = past.ask("extent")
    assert (head.code.name, f"{past.entries[0].path.name}: changed" in head.error) == (
        "CONFLICT",
        True,
    )
    past.expire(past.entries)
    head, _ = past.ask("file", partial=True)
    assert (head.code.name, "expired" in head.error) == ("NOT_FOUND", True)


def test_the_agent_itself_imports_nothing_that_reads_evidence():
    code = "import sys, qualia_agent.http.routes.replay; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not modules & {"numba", "scipy", "shapely", "mcap_ros2", "qualia_agent.replay.window"}
