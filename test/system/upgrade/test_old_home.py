"""Everything in a home from an earlier release still opens. README.md describes how it was made."""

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
from qualia_core.state import dial, flags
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


def unpack(folder):
    subprocess.run(["tar", "-xf", ARCHIVE, "-C", folder], check=True)
    return Home(folder / "home")


@pytest.fixture
def home(tmp_path):
    return unpack(tmp_path)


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


def old_fields(now, was):
    """Today's JSON, without the fields that were added since."""
    if isinstance(was, dict) and isinstance(now, dict):
        return {key: old_fields(now[key], value) for key, value in was.items() if key in now}
    if isinstance(was, list) and isinstance(now, list) and len(now) == len(was):
        return list(map(old_fields, now, was))
    return now


def assert_contains(now, was):
    assert old_fields(now, was) == was


def run_in(home, run_id):
    return Run.load(home.run_folder(run_id)).model_copy(update={"home": home})


@pytest.mark.parametrize("run_id", WAS["runs"])
def test_a_run_keeps_its_settings_missions_map_and_site(home, run_id):
    run, was = run_in(home, run_id), WAS["runs"][run_id]
    assert_contains(
        run.settings.model_dump(mode="json"),
        json.loads(stored(f"runs/{run_id}/run.json"))["settings"],
    )
    with closing(MissionStore(home.missions, run_id, owner=True)) as store:
        assert_contains(
            [entry.model_dump(mode="json") for entry in store.recent(99)], was["missions"]
        )
    if "keyframes" in was:
        with closing(Slam(run.graph_path)) as slam:
            assert slam.whole_graph().poses == pytest.approx(np.array(was["keyframes"]), abs=1e-4)
    site = json.loads(stored(f"maps/{run_id}/site.json"))
    assert_contains(
        Site.load(run.site_path).model_dump(mode="json"), site | {"version": Site().version}
    )
    snapshot = snapshot_of(run)
    assert len(snapshot.trajectory) == was["scans"]
    assert snapshot.site.zones.keys() == {"stairs", "two rugs"}
    drawn = load_map(run.map_folder)
    known = np.nonzero(drawn.cells >= 0)
    assert np.mean(snapshot.grid.at(drawn.centres(*known)) == drawn.cells[known]) > 0.97


def test_the_journal_folds_to_the_same_braid_and_keeps_its_keys(home):
    with closing(Journal(home.journal, KILLED)) as journal:
        assert journal.state.view().model_dump() == WAS["braid"]
        assert Counter(each.event["event"] for each in journal.since(0, 999)) == WAS["events"]
        assert journal.has("errand/0/opened")


def test_every_run_s_missions_are_listed_with_no_time_made_up(qualia):
    listed = json.loads(qualia("mission", "list", "--all", "--json"))
    was = [(run, each["id"]) for run in WAS["runs"] for each in WAS["runs"][run]["missions"]]
    assert [(each["run_id"], each["id"]) for each in listed] == was
    assert listed[-1]["code"] == "run_ended"
    assert {each[name] for each in listed for name in ("source", "created_at", "ended_at")} == {
        None
    }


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
    assert_contains(site_beside(path).model_dump(mode="json"), site | {"version": Site().version})
    assert len(load_trajectory(path.with_name("trajectory.tum"))) == WAS["runs"][EXPLORED]["scans"]
    assert all(name in qualia("map", "show", "office") for name in ("café door", "two rugs"))
    assert KILLED in qualia("map", "save", "latest")
    assert SavedMaps(home).names() == ["latest", "office"]


def test_the_evidence_verifies_maps_and_is_recovered(home, qualia, tmp_path):
    assert_contains(json.loads(qualia("evidence", "list", "--json")), WAS["segments"])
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


def test_the_model_is_served_approved_and_gives_the_same_scores(home, qualia):
    overview = json.loads(qualia("model", "list", "--json"))
    assert overview["generation"] == 1
    assert_contains(overview["generations"], WAS["generations"])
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
    assert dial.coupling_scale(run) == json.loads(stored("dial.json"))["scale"] != 1
    assert run_in(home, EXPLORED).outcome().succeeded
    assert certificate_of(home, run.settings.agent).fingerprint == WAS["certificate_sha256"]
    for scope in SCOPES:
        assert home.token(scope) == stored(f"tokens/{scope}").decode().strip()


@pytest.fixture(scope="class")
def stack(tmp_path_factory, ros):
    folder = tmp_path_factory.mktemp("old")
    options = {"sim": True, "plan": unpack(folder).run_folder(KILLED) / "truth", "map": "office"}
    settings = {"learning": {"automatic": False}, "fly": {"adapt": True}}
    with LiveStack(folder, ros, options | {"seed": 1, "speed": 3}, settings) as stack:
        stack.up().wait_for_log("ROS domain")
        stack.until_ok(*set(stack.run.nodes) - {"drive"})
        yield stack


class TestStackInTheOldHome:
    def test_it_serves_the_model(self, stack):
        stack.wait_for_log("serving generation 1")

    def test_it_starts_stopped(self, stack):
        assert stack.get("/pulse")["drive"]["stopped"]

    def test_it_keeps_the_dial(self, stack):
        assert stack.get("/dial")["scale"] == json.loads(stored("dial.json"))["scale"]

    def test_it_keeps_the_zones(self, stack):
        assert stack.get("/site")["zones"].keys() == {"stairs", "two rugs"}

    def test_it_interrupts_the_mission_that_was_left_open(self, stack):
        assert stack.get("/missions") == []
        left_open = WAS["runs"][KILLED]["missions"][-1]["id"]
        record = stack.get(f"/missions/{left_open}")
        assert (record["status"], record["code"]) == ("interrupted", "run_ended")

    def test_it_knows_an_old_idempotency_key(self, stack):
        request, key = {"kind": "goto", "place": "desk"}, {"Idempotency-Key": "to the desk"}
        repeat = stack.post("/missions", json=request, headers=key)
        assert repeat.json()["id"] == WAS["runs"][EXPLORED]["missions"][1]["id"]

    def test_it_drives_to_a_place_in_the_saved_map(self, stack):
        stack.command("arm")
        assert "arrived at desk" in stack.command("mission", "goto", "desk", "--wait")
        [newest] = stack.get("/missions?all=true&limit=1")
        assert (newest["source"], newest["ended_near"]) == ("cli", "desk")
        assert newest["created_at"] <= newest["started_at"] < newest["ended_at"]

    def test_river_finds_the_old_missions_and_the_new_by_title(self, stack):
        rows = until(lambda: stack.get("/river?q=completed+desk")["rows"], "the old journal")
        assert rows[-1]["run_id"] == EXPLORED
        until(lambda: stack.get("/river?q=still+stopped")["rows"], "the stop")
        assert stack.get("/river?q=approved")["rows"]

    def test_it_delivers_the_event_that_was_left_in_an_outbox(self, stack):
        event = {"event": "evidence_sealed", "sha256": "ab" * 32}
        until(lambda: event in journal_of(stack), "the outbox")

    def test_it_leaves_the_home_undamaged(self, stack):
        stack.shut_down()
        assert "5 have expired" in stack.command("evidence", "verify")
        assert not list(stack.home.path.rglob("*.damaged-*"))
