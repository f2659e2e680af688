"""The missions of every run: from the broker's core, through a real agent, to the commands."""

import json
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import httpx
import pytest
from typer.testing import CliRunner

from qualia_agent.http.app import create_app
from qualia_agent.http.routes.missions import mission_routes
from qualia_agent.http.server import Server
from qualia_agent.mission_history import MissionHistory
from qualia_arena_recorder.audit import verdicts
from qualia_cli.main import app
from qualia_core.geometry.pose import Pose2
from qualia_core.settings import load_settings
from qualia_core.state.flags import ArmState
from qualia_runners.missions.behaviors.goto import GotoRequest
from qualia_runners.missions.store import MissionStore
from support.broker_rig import BrokerRig
from support.waiting import free_port, until

GOTO = {"kind": "goto", "x": 5, "y": 0}


def at(seconds):
    return f"2027-01-15T08:{seconds // 60:02}:{seconds % 60:02}.000Z"


@pytest.fixture
def rig(run):
    """Its run is called `run`, and its clock starts at `at(3)`."""
    with closing(BrokerRig(run.home.path)) as rig:
        yield rig


def next_run(rig, run, run_id):
    rig.store.close()
    rig.store = MissionStore(run.home.missions, run_id)
    rig.now_ns += 600 * 10**9
    rig.restart()
    rig.run(1)


@pytest.fixture
def http(run, rig):
    run = run.model_copy(update={"settings": load_settings(flags={"agent.port": free_port()})})
    broker = SimpleNamespace(
        submit=lambda order, key, source, interactive: rig.broker.submit(order, source=source)
    )
    server = Server(create_app(run.home, [mission_routes(run, broker)]), run)
    token = {"Authorization": f"Bearer {run.home.token('admin')}"}
    with httpx.Client(base_url=run.settings.agent.local_address, headers=token) as http:
        yield http
    server.stop()
    until(lambda: not server.is_serving, "the server to stop")


def qualia(*words):
    result = CliRunner().invoke(app, ["mission", *map(str, words)])
    return str(result.exception) if result.exception else result.stdout


def test_a_record_says_who_sent_it_when_it_ran_and_where_it_ended(rig):
    rig.arming = ArmState(False, None, 0)
    rig.run(1)
    sent = rig.submit(GOTO | {"timeout_s": 6}, source="cli")
    rig.run(2)
    assert rig.store.find(sent).started_at is rig.store.find(sent).ended_at is None
    rig.run(20, arming=ArmState(True, None, 0), pose=Pose2(0.5, 0.25, 1))
    record = rig.store.find(sent)
    assert (record.source, record.code, record.run_id) == ("cli", "timeout", "run")
    assert (record.created_at, record.started_at, record.ended_at) == (at(4), at(7), at(15))
    assert (dict(record.ended_pose), record.ended_near) == ({"x": 0.5, "y": 0.25, "yaw": 1}, "home")


def test_a_pause_does_not_move_the_start_and_a_lost_robot_has_no_pose(rig):
    sent = rig.submit(GOTO)
    rig.broker.control(sent, "pause")
    rig.run(5)
    rig.broker.control(sent, "resume")
    rig.run(1)
    rig.poses.on_flag(lost=True)
    rig.run(15)
    record = rig.store.find(sent)
    assert (record.code, record.started_at, record.ended_pose) == ("lost", at(3), None)


def test_the_robot_sends_its_own_missions_and_nav2_its_goals(rig):
    rig.queue.open_frontier(paused=False)
    rig.broker.submit_goal(GotoRequest(**GOTO), "key", 0)
    rig.run(10, charge=0.05)
    sources = [(entry.kind, entry.source) for entry in rig.store.recent(9)]
    assert sources == [("explore", "robot"), ("goto", "nav2"), ("dock", "robot")]


def test_a_power_cut_ends_missions_at_the_last_sign_of_life_not_at_the_next_start(rig, run):
    rig.submit(GOTO)
    rig.submit(GOTO | {"y": 1})
    rig.run(30, pose=Pose2(4, 1))
    while_down = MissionHistory(run.home, None).page(9)
    next_run(rig, run, "next")
    assert MissionHistory(run.home, "next").page(9) == while_down
    assert not rig.store.open_ones()
    assert [entry.started_at for entry in while_down] == [None, at(3)]
    for entry in while_down:
        assert (entry.status, entry.code, entry.ended_at) == ("interrupted", "run_ended", at(33))
        assert (entry.ended_pose.x, entry.ended_near) == (4, None)


def test_a_record_that_was_stored_without_the_fields_gets_none_made_up(rig, run):
    sent = rig.submit(GOTO, source="cli")
    paths = ", ".join(f"'$.{n}'" for n in ("source", "created_at", "started_at", "seen_at"))
    with closing(sqlite3.connect(run.home.missions)) as database, database:
        database.execute(
            f"UPDATE missions SET record = json_remove(record, {paths}, '$.seen_pose')"
        )
    next_run(rig, run, "next")
    record = rig.store.find(sent)
    assert record.status == "interrupted"
    assert {record.source, record.created_at, record.ended_at, record.ended_pose} == {None}
    assert qualia("list", "--all", "--home", run.home.path).splitlines()[2].split()[:4] == [
        *("-", sent, "-", "-")
    ]


def test_pages_cover_every_run_once_while_missions_arrive(rig, run, http):
    old = [rig.submit(GOTO | {"y": y}) for y in range(5)]
    next_run(rig, run, run.id)
    new = [rig.submit(GOTO | {"y": y}) for y in range(4)]
    assert [each["id"] for each in http.get("/missions").json()] == new
    assert [each["id"] for each in http.get("/missions?limit=2").json()] == new[2:]
    seen, url = [], "/missions?all=true&limit=3"
    while url:
        response = http.get(url)
        seen.append([each["id"] for each in response.json()])
        url = response.links.get("next", {}).get("url")
        rig.submit(GOTO)
    assert [each for page in seen for each in page] == (old + new)[::-1]
    assert list(map(len, seen)) == [3, 3, 3]
    for query in ("limit=0", "limit=1001", "before=-1", f"before={2**63}", "all=perhaps"):
        assert http.get(f"/missions?{query}").status_code == 422


def test_each_run_s_exploration_can_be_looked_up(rig, run, http):
    rig.queue.open_frontier(paused=False)
    next_run(rig, run, run.id)
    assert http.get("/missions/explore-frontier").status_code == 404
    assert http.get("/missions/explore-frontier?run=run").json()["code"] == "run_ended"
    assert "in the run 'other'" in http.get("/missions/explore-frontier?run=other").json()["error"]


def test_the_agent_tells_its_clients_apart_and_stores_no_token(rig, run, http):
    next_run(rig, run, run.id)
    assert http.post("/missions", json=GOTO).json()["source"] == "http"
    from_page = http.post("/missions", json=GOTO, headers={"Sec-Fetch-Site": "same-origin"})
    assert from_page.json()["source"] == "page"
    link = f"{http.base_url}/#token={run.home.token('admin')}"
    assert json.loads(qualia("goto", 1, 2, "--json", "--url", link))["source"] == "cli"
    assert run.home.token("admin") not in str(rig.store.recent(9))


def test_the_commands_give_the_same_history_from_the_disk_as_from_an_agent(
    rig, run, http, monkeypatch
):
    monkeypatch.setattr("qualia_cli.mission_history.PAGE", 2)
    sent = [rig.submit(GOTO | {"y": y}, source="page") for y in range(5)]
    down, up = ("--home", run.home.path), ("--url", http.base_url)
    for where in (down, up):
        listed = json.loads(qualia("list", "--all", "--json", *where))
        assert [each["id"] for each in listed] == sent
        page = qualia("list", "--all", "--json", "--limit", 3, "--before", 5, *where)
        assert json.loads(page) == listed[1:4]
    assert qualia("list", "--all", *down) == qualia("list", "--all", *up)
    assert qualia("show", sent[0], *down) == qualia("show", sent[0], *up)
    assert qualia("show", *down).startswith(f"{sent[-1]} interrupted")
    assert "by the page" in qualia("show", sent[0], *down)
    assert qualia("show", "nothing", *down) == "there is no mission 'nothing'"
    assert "--all lists" in qualia("list", *down)
    assert "go with --all" in qualia("list", "--limit", 1, *up)


def test_a_row_has_the_verdict_of_its_own_run_s_mission(rig, run, http):
    for run_id in ("second", run.id):
        rig.queue.open_frontier(paused=False)
        next_run(rig, run, run_id)
    verdict = verdicts.Verdict(outcome="cause", text="Sensors: the scan \x1b[2Jcame late.")
    with closing(verdicts.VerdictStore(run.home, owner=True)) as store:
        stored = verdicts.StoredVerdict(verdict=verdict), verdicts.StoredReport(b"", b"")
        store.write(("run", "explore-frontier"), *stored)
    newer, older = http.get("/missions?all=true").json()
    assert (newer["verdict"], older["verdict"]["text"]) == (None, verdict.text)
    for words in (("list", "--all"), ("show", "explore-frontier", "--run", "run")):
        assert qualia(*words, "--home", run.home.path).count(r"the scan \x1b[2Jcame late") == 1


def test_an_unused_home_has_no_missions_and_is_left_alone(tmp_path):
    assert qualia("list", "--all", "--json", "--home", tmp_path) == "[]\n"
    assert "no past missions" in qualia("show", "--home", tmp_path)
    assert "there is no home" in qualia("list", "--all", "--home", tmp_path / "typo")
    assert not list(tmp_path.iterdir())
