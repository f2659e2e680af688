"""From a failed mission, after a restart, to its cause, its replay and its file, in Chromium."""

import json
import math
import re
from itertools import chain

import pytest
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from playwright.sync_api import expect

from qualia_core.mapfiles import save_map
from qualia_sim.faults import request_fault
from support.browser import LAPTOP, PHONE
from support.floor_plans import floor
from support.live_stack import LiveStack
from support.operator_page import has_trail_painted, robot
from support.replay_page import moment, painted_around, press, saved, scrub
from support.waiting import until

PLAN = floor(12, 4.5, (0, 3.7, 1.5, 4.5), (5.2, 0, 6, 1), (3, 4.1, 3.6, 4.5), (8, 3.5, 9, 4.5))
PLACE = "<b>dock & bay"
WALKER_X, GOAL = 7, {"x": 11, "y": 2}


@pytest.fixture(scope="module")
def first(browser, tmp_path_factory, ros):
    """The robot gets stuck, well before it meets someone who paces across its way."""
    folder = tmp_path_factory.mktemp("why")
    save_map(plan := folder / "plan", PLAN)
    turns = (f"{3 * turn},1,{WALKER_X},{3.5 if turn % 2 else 1}" for turn in range(999))
    (tracks := folder / "walker.csv").write_text("\n".join(("t_s,id,x_m,y_m", *turns)))
    options = {"sim": plan, "map": plan, "speed": 2, "without": "registry,jepa_runtime"}
    with LiveStack(folder, ros, options, {"sim": {"people_tracks": str(tracks)}}) as first:
        first.up().until_ok()
        first.start = robot(first)
        token = {"Authorization": f"Bearer {first.home.token('admin')}"}
        first.http.put(f"/site/places/{PLACE}", json=GOAL, headers=token).raise_for_status()
        order = {"kind": "goto", "place": PLACE, "timeout_s": 14}
        first.route = f"/missions/{first.post('/missions', json=order).json()['id']}"
        until(lambda: math.dist(robot(first), first.start) > 1, "the robot to be under way")
        request_fault(first.run, "stuck")
        yield first


@pytest.fixture(scope="module")
def stack(first, ros):
    """The next run, with only the nodes that the page needs."""
    until(lambda: first.get(first.route)["status"] == "failed", "the mission to fail")
    failed = first.get(first.route)
    first.shut_down()
    options = {name: first.options[name] for name in ("sim", "map")}
    with LiveStack(first.log.parent, ros, options | {"only": "agent,mission_broker,map"}) as stack:
        stack.up().until_ok("agent")
        stack.failed = failed
        yield stack
        stack.shut_down()


def trail_beyond(first, distance_m):
    points = chain(*first.get("/trail")["stretches"])
    return next((point for point in points if math.dist(point, first.start) > distance_m), None)


def a_second_later(page):
    page.keyboard.press("ArrowRight")
    return moment(page)


def test_a_saved_map_shows_the_path_driven(first, window):
    """First, since the others end that run."""
    on_its_way = until(lambda: trail_beyond(first, 0.5), "a trail that is clear of the home's mark")
    with window(LAPTOP).new_page() as page:
        page.goto(str(first.http.base_url))
        until(lambda: has_trail_painted(page, on_its_way), "the trail")


@pytest.mark.parametrize("device", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_from_a_failed_mission_to_its_cause_its_replay_and_its_file(stack, visit, device):
    page, failed = visit(device, admin=False), stack.failed
    assert stack.get("/missions") == []
    press(page, "Workbench")
    row = page.locator("#missions li", has_text=f"Go to {PLACE}")
    expect(row).to_contain_text(re.compile(r"\d\d:\d\d:\d\d to .*failed.*Sent by an HTTP client"))
    expect(row.locator("code")).to_have_text(failed["code"])
    expect(row).to_contain_text(f"ended at {failed['ended_pose']['x']:.1f},")
    expect(row.locator(".verdict")).to_contain_text(re.compile("base", re.IGNORECASE))
    verdict = stack.get(f"/missions/{failed['id']}")["verdict"]
    assert verdict["stage"] == "base"
    report = saved(page, row, "Report").read_text()
    assert ("<b>dock" not in report, "&lt;b&gt;dock" in report) == (True, True)

    press(row, "Replay")
    replay = page.get_by_role("region", name="Replay")
    expect(replay.locator(".verdict")).to_have_text(row.locator(".verdict").text_content())
    at_cause = moment(page)
    assert abs(at_cause["ms"] - verdict["at_ns"] / 1e6) < 1
    assert abs(at_cause["pose"]["x"] - failed["ended_pose"]["x"]) < 1
    assert {"good", "bad"} <= painted_around(page, at_cause["pose"])  # the robot, and the mark
    assert len(at_cause["scan"]) > 100
    assert at_cause["plan"][-1] == pytest.approx([*GOAL.values()], abs=0.1)
    tracks = until(lambda: a_second_later(page).get("moving"), "the walker")  # a turn may hide them
    x, y = tracks[0]["position"]
    assert abs(x - WALKER_X) < 0.5
    assert "moving" in painted_around(page, {"x": x, "y": y})

    scrub(page, 0.02)
    until(lambda: moment(page)["ms"] < at_cause["ms"] - 1000, "an earlier moment")
    press(replay.get_by_role("listitem").filter(has_text="Guard: odometry").last, None)
    expect(replay.locator(".note")).to_contain_text("Guard: odometry")
    expect(replay.locator("dt:text('Sent') + dd").first).to_contain_text("0.00 m/s")
    press(replay, "Play")
    expect(replay.locator("dt:text('Mission') + dd")).to_contain_text("failed")

    with saved(page, replay, "Download").open("rb") as file:
        mcap = make_reader(file, validate_crcs=True, decoder_factories=[DecoderFactory()])
        about = next(mcap.iter_metadata()).metadata
        *_, last = mcap.iter_decoded_messages("/mission")
        counts = mcap.get_summary().statistics.channel_message_counts
        counts = {mcap.get_summary().channels[n].topic: count for n, count in counts.items()}
    assert (about["mission"], about["run"], json.loads(about["gaps"])) == (
        *(failed["id"], failed["run_id"]),
        [],
    )
    assert (last.decoded_message.id, last.decoded_message.status) == (failed["id"], "failed")
    assert min(counts["/scan"], counts["/drive_status"], counts["/pose"]) > 50
    assert counts["/map"] >= 1
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.locator("b").count() == 0
    page.go_back()
    expect(row).to_be_visible()
