"""The history, the replay's controls and River, on recorded evidence and an agent with no ROS."""

import math
import shutil
import time
from contextlib import closing

import pytest
from playwright.sync_api import expect

from benchmarks.audit import trial
from qualia_agent.river.observer import GuardOutput, Now, Observer
from qualia_arena_recorder.store import EvidenceStore
from qualia_braid.events import EvidenceSealed, Unknown
from qualia_runners.missions.store import MissionStore
from support.browser import PHONE
from support.operator_page import camera
from support.recorded_run import recorded_run
from support.replay_page import moment, painted_around, press, saved, scrub
from support.river_rig import run_mission
from support.waiting import until

MARKUP = "<img src=x onerror=alert(1)>"
DRAWN_MS = "import('/page/store.js').then(({ state }) => state.replay.picture.ms)"
NO_AUDIT = r"/audit\b"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(trial.PLUG_INS, "evidence.segment_s", 5)
        return recorded_run(tmp_path_factory.mktemp("replay"), "stuck", limit_s=22)


@pytest.fixture
def mission(stack, recorded):
    """Of an earlier run in the agent's home."""
    for name in ("evidence", "keys"):
        shutil.copytree(recorded.home.path / name, stack.home.path / name, dirs_exist_ok=True)
    with closing(EvidenceStore(stack.home)) as store:
        store.recover()
    with closing(MissionStore(recorded.home.missions, recorded.stack.run.id)) as store:
        mission = store.find(recorded.mission_id).changed(title=MARKUP)
    with closing(MissionStore(stack.home.missions, stack.run.id)) as store:
        store.write([mission])
    return mission


def open_replay(page):
    press(page, "Workbench")
    press(page.locator("#missions"), "Replay")
    return page.get_by_role("region", name="Replay"), moment(page)


def test_the_history_pages_through_every_run(stack, mission, visit):
    ids = ["explore-frontier", *(f"goto-{number}" for number in range(1, 30))]
    with closing(MissionStore(stack.home.missions, stack.run.id)) as store:
        store.write([mission.changed(title="")])  # as in an old record
        store.write(
            mission.changed(id=ids[n % 29 and n], run_id=f"run-{n // 10}", title=f"Trip {n}")
            for n in range(30)
        )
    page = visit(PHONE, expected="404")
    press(page, "Workbench")
    titles, listing = page.locator("#missions bdi"), page.locator("#missions")
    expect(titles).to_have_text([f"Trip {n}" for n in range(29, 24, -1)])
    press(listing, "Earlier")
    expect(titles).to_have_text([f"Trip {n}" for n in range(24, 4, -1)])
    press(listing, "Earlier")
    expect(titles).to_have_text([*(f"Trip {n}" for n in range(4, -1, -1)), "Patrol"])
    expect(listing.get_by_role("button", name="Earlier")).to_have_count(0)
    press(listing.locator("li", has_text="Trip 0"), "Replay")
    expect(page.locator("#replay h2 bdi")).to_have_text("Trip 0")
    expect(page.locator("#replay .note")).to_contain_text("No replay: its run has no evidence")
    press(page, "Close the replay")
    press(listing, "Newest")
    expect(titles.first).to_have_text("Trip 29")


def test_the_keyboard_scrubs_and_stop_stays_live(stack, mission, visit):
    page = visit(expected=NO_AUDIT)
    before = camera(page)
    replay, _ = open_replay(page)
    expect(replay.locator("h2 bdi")).to_have_text(MARKUP)
    page.keyboard.press("Home")
    first_ms = moment(page)["ms"]
    for key in ("PageUp", "ArrowLeft", "ArrowLeft", "Shift+ArrowRight"):
        page.keyboard.press(key)
    driving = moment(page)
    assert driving["ms"] - first_ms == 8100
    assert "good" in painted_around(page, driving["pose"], 6)
    here = driving["pose"]["x"], driving["pose"]["y"]
    x, y = min(driving["scan"], key=lambda hit: math.dist(hit, here))
    assert "warn" in painted_around(page, {"x": x, "y": y}, 3)

    page.keyboard.press(" ")
    press(replay, "1×")
    expect(replay.get_by_role("button", name="2×")).to_be_visible()
    until(lambda: page.evaluate(DRAWN_MS) > first_ms + 10_500, "playback to reach the next window")
    page.keyboard.press("End")
    expect(replay.get_by_role("button", name="Play", exact=True)).to_be_visible()
    assert moment(page)["mission"]["status"] == "failed"

    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    page.locator("#replay-map").click()
    page.keyboard.press("x")
    expect(page.locator("#status")).to_contain_text("Stopped")
    assert {url.rpartition("/")[2] for url in posts} == {"stop"}
    page.keyboard.press("Escape")
    expect(page.locator("#map")).to_be_visible()
    until(lambda: camera(page) == pytest.approx(before, abs=5), "the Atlas's own view")


def test_a_changed_segment_is_a_gap_and_a_link_opens_the_replay(stack, mission, visit):
    changed = stack.home.evidence / mission.run_id / f"{mission.run_id}_2.mcap"
    changed.write_bytes(changed.read_bytes()[::-1])
    page = visit(PHONE, expected=NO_AUDIT)
    tokens = []
    page.on(
        "request", lambda r: "/evidence?" in r.url and tokens.append(r.headers["authorization"])
    )
    page.goto(f"{stack.http.base_url}/?#replay={mission.id}")
    replay = page.get_by_role("region", name="Replay")
    press(replay.get_by_role("listitem").filter(has_text="No evidence"), None)
    expect(replay.locator(".note")).to_contain_text(f"{changed.name}: changed after it was sealed")
    assert not {"pose", "scan", "guard"} & moment(page).keys()
    scrub(page, 0.9)
    until(lambda: moment(page).get("scan"), "the evidence after the gap")

    assert saved(page, replay, "Download").read_bytes().endswith(b"\x89MCAP0\r\n")
    assert tokens == [f"Bearer {stack.home.token('admin')}"]
    expect(page.locator("#notice")).to_contain_text("lacks part of the mission")
    press(page, "Close the replay")
    expect(page.locator("#map")).to_be_visible()


def test_river_finds_an_old_failure_by_its_title_behind_hundreds_of_events(stack, visit):
    agent = stack.agent
    place = f"{MARKUP} & #?"
    earlier = agent.run.model_copy(update={"id": "last-night"})
    failure = {"outcome": "failed", "reason": "timed out after 6 s", "code": "timeout"}
    mission = run_mission(earlier, agent.journal, place, time.time_ns() - 10**14, **failure)
    for number in range(320):
        event = Unknown(event=f"step_{number}") if number < 70 else EvidenceSealed(sha256="0" * 64)
        agent.report(event)
    observer = Observer(agent.run, agent.river, lambda: Now(time.time_ns(), 0), lambda: None)

    page = visit(PHONE, expected="404")  # that run has no evidence
    press(page, "River")
    rows, more = page.locator("#events li"), page.get_by_role("button", name="Earlier")
    expect(rows).to_have_count(51)
    expect(rows.first).to_contain_text("250 segments of evidence sealed")
    more.click()
    expect(rows).to_have_count(74)
    expect(more).to_be_hidden()
    assert mission.id not in page.locator("#river").inner_text()

    observer.on_guard(GuardOutput("hazard"))
    expect(rows.first).to_contain_text("The guard stopped the robot")
    expect(rows).to_have_count(75)

    page.get_by_label("Search events").fill("TIMED & #? <img")
    found = [f"Failed: Go to {place}", f"Timed out after 6 s · near {place}"]
    expect(rows.locator("bdi")).to_have_text(found)
    assert page.locator("#events img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    press(rows, "Replay")
    expect(page.locator("#replay h2 bdi")).to_have_text(f"Go to {place}")
    page.go_back()
    page.get_by_label("Search events").fill("nowhere")
    expect(rows).to_have_text(["Nothing matches"])
