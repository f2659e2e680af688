"""Everything in a home from an earlier release still opens. README.md says how it was made."""

import hashlib
import json
import subprocess
import tarfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from qualia_agent.http.tls import certificate_of
from qualia_agent.journal import Journal
from qualia_arena_recorder.segment import messages_in
from qualia_cli.main import app
from qualia_core.mapfiles import load_map, load_trajectory
from qualia_core.state import flags
from qualia_core.state.home import SCOPES, Home
from qualia_core.state.run import Run
from qualia_core.state.saved_maps import SavedMaps, site_beside
from qualia_core.state.site import Site
from qualia_jepa_runtime.model.fault_detector import BINS, Steps, score
from qualia_jepa_runtime.registry.paths import ModelFolder
from qualia_runners.localization.map_saver import snapshot_of
from qualia_runners.missions.store import MissionStore
from qualia_runners.slam.slam import Slam
from support.live_stack import LiveStack
from support.scenarios import journal_of
from support.waiting import until

ARCHIVE = Path(__file__).with_name("home-04af086.tar.xz")
WAS = json.loads(Path(__file__).with_name("home-04af086.json").read_text("utf-8"))
EXPLORED, EXTENDED, KILLED = WAS["runs"]


@pytest.fixture
def home(tmp_path):
    subprocess.run(["tar", "-xf", ARCHIVE, "-C", tmp_path], check=True)
    return Home(tmp_path / "home")


@pytest.fixture
def qualia(home):
    def invoke(*words):
        words = *map(str, words), "--home", str(home.path)
        done = CliRunner().invoke(app, words, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.output

    return invoke


def stored(name):
    with tarfile.open(ARCHIVE) as archive:
        return archive.extractfile(f"home/{name}").read()


def only(now, was):
    """What is left of today's JSON without the fields that it has gained."""
    if isinstance(was, dict) and isinstance(now, dict):
        return {key: only(now[key], value) for key, value in was.items() if key in now}
    if isinstance(was, list) and isinstance(now, list) and len(now) == len(was):
        return list(map(only, now, was))
    return now


def assert_holds(now, was):
    assert only(now, was) == was


def run_in(home, run_id):
    return Run.load(home.run_folder(run_id)).model_copy(update={"home": home})


@pytest.mark.parametrize("run_id", WAS["runs"])
def test_a_run_keeps_its_settings_missions_map_and_site(home, run_id):
    run, was = run_in(home, run_id), WAS["runs"][run_id]
    assert_holds(
        run.settings.model_dump(mode="json"),
        json.loads(stored(f"runs/{run_id}/run.json"))["settings"],
    )
    with closing(MissionStore(home.missions, run_id, owner=True)) as book:
        assert_holds([entry.model_dump(mode="json") for entry in book.recent(99)], was["missions"])
    if "keyframes" in was:
        with closing(Slam(run.graph_path)) as slam:
            assert slam.whole_graph().poses == pytest.approx(np.array(was["keyframes"]), abs=1e-4)
    site = json.loads(stored(f"maps/{run_id}/site.json"))
    assert_holds(
        Site.load(run.site_path).model_dump(mode="json"), site | {"version": Site().version}
    )
    snapshot = snapshot_of(run)
    assert len(snapshot.trajectory) == was["scans"]
    assert snapshot.site.zones.keys() == {"stairs", "two rugs"}
    drawn = load_map(run.map_folder)
    known = np.nonzero(drawn.cells >= 0)
    assert np.mean(snapshot.grid.at(drawn.centres(*known)) == drawn.cells[known]) > 0.97


def test_the_journal_folds_to_the_same_braid_and_remembers_its_keys(home):
    with closing(Journal(home.journal, KILLED)) as journal:
        assert journal.state.view().model_dump() == WAS["braid"]
        assert Counter(each.event["event"] for each in journal.since(0, 999)) == WAS["events"]
        assert journal.has("errand/0/opened")


def test_the_saved_map_has_its_cells_places_and_zones(home, qualia):
    path = SavedMaps(home).find("office")
    grid = load_map(path)
    assert {
        "shape": list(grid.cells.shape),
        "origin": list(grid.origin),
        "resolution_m": grid.resolution_m,
        "sha256": hashlib.sha256(grid.cells.tobytes()).hexdigest(),
    } == WAS["map"]
    site = json.loads(stored("saved_maps/office/site.json"))
    assert_holds(site_beside(path).model_dump(mode="json"), site | {"version": Site().version})
    assert len(load_trajectory(path.with_name("trajectory.tum"))) == WAS["runs"][EXPLORED]["scans"]
    assert all(name in qualia("map", "show", "office") for name in ("café door", "two rugs"))
    assert KILLED in qualia("map", "save", "latest")
    assert SavedMaps(home).names() == ["latest", "office"]


def test_the_evidence_verifies_maps_and_is_recovered(home, qualia, tmp_path):
    assert_holds(json.loads(qualia("evidence", "list", "--json")), WAS["segments"])
    assert "10 segments are as they were sealed, and 5 have expired" in qualia("evidence", "verify")
    assert f"salvaged {WAS['unsealed_messages']} messages" in qualia("evidence", "recover")
    assert "11 segments" in qualia("evidence", "verify")
    for segment in json.loads(qualia("evidence", "list", "--json")):
        if not segment["expired"]:
            count = sum(count for _, count in segment["counts"])
            assert len(list(messages_in(Path(segment["path"])))) == count
    mapped = CliRunner().invoke(
        app, ["slam", str(home.evidence / EXPLORED), "--out", str(tmp_path / "map")]
    )
    assert mapped.exit_code == 0, mapped.output
    assert len(load_trajectory(tmp_path / "map/trajectory.tum")) > 100


def test_the_model_is_served_approved_and_answers_as_it_did(home, qualia):
    overview = json.loads(qualia("model", "list", "--json"))
    assert overview["generation"] == 1
    assert_holds(overview["generations"], WAS["generations"])
    assert "pass  AUROC, slipping" in qualia("model", "show", "1")
    folder = ModelFolder(home)
    network = folder.candidate(folder.pointer().candidate).network()
    room = (np.sin(np.linspace(0, 4 * np.pi, BINS))[None] + 0.5).astype(np.float32)
    scores = score(network, Steps(room, np.array([[0.1, 0, 0.1]], np.float32), room))
    assert scores.surprise[0] == pytest.approx(WAS["surprise"], rel=1e-3)


def test_the_switches_and_secrets_are_kept(home):
    run = run_in(home, KILLED)
    assert flags.stop_of(home)
    assert not flags.ArmSwitch(run).read().armed
    assert flags.coupling_scale(run) == json.loads(stored("dial.json"))["scale"] != 1
    assert run_in(home, EXPLORED).outcome().succeeded
    assert certificate_of(home, run.settings.agent).fingerprint == WAS["certificate_sha256"]
    for scope in SCOPES:
        assert home.token(scope) == stored(f"tokens/{scope}").decode().strip()


def test_a_stack_starts_there_stopped_and_works_in_the_saved_map(home, tmp_path, ros):
    options = {"sim": True, "plan": home.run_folder(KILLED) / "truth", "map": "office"}
    settings = {"learning": {"automatic": False}, "fly": {"adapt": True}}
    with LiveStack(tmp_path, ros, options | {"seed": 1, "speed": 3}, settings) as stack:
        stack.up().said("ROS domain")
        stack.until_ok(*set(stack.run.nodes) - {"drive"})
        stack.said("serving generation 1")
        assert stack.get("/pulse")["drive"]["stopped"]
        assert stack.get("/dial")["scale"] == json.loads(stored("dial.json"))["scale"]
        assert stack.get("/missions") == []
        assert stack.get("/site")["zones"].keys() == {"stairs", "two rugs"}
        left_open = WAS["runs"][KILLED]["missions"][-1]["id"]
        assert stack.get(f"/missions/{left_open}")["status"] == "interrupted"
        headers = {
            "Authorization": f"Bearer {home.token('admin')}",
            "Idempotency-Key": "to the desk",
        }
        repeat = stack.http.post(
            "/missions", json={"kind": "goto", "place": "desk"}, headers=headers
        )
        assert repeat.json()["id"] == WAS["runs"][EXPLORED]["missions"][1]["id"]

        stack.command("arm")
        assert "arrived at desk" in stack.command("mission", "goto", "desk", "--wait")
        until(
            lambda: {"event": "evidence_sealed", "sha256": "ab" * 32} in journal_of(stack),
            "the outbox",
        )
        assert stack.interrupt() == 0
        stack.assert_left_nothing()
        assert "5 have expired" in stack.command("evidence", "verify")
    assert not list(home.path.rglob("*.damaged-*"))
