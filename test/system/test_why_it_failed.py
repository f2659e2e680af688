"""From a failed mission, after a restart, to its cause, its replay and its file, in Chromium."""

import json
import re
from contextlib import ExitStack

import pytest
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from playwright.sync_api import expect

from qualia_core.mapfiles import save_map
from qualia_sim.faults import request_fault
from support.browser import LAPTOP, PHONE
from support.floor_plans import floor
from support.live_stack import LiveStack
from support.operator_page import robot
from support.replay_page import moment, painted_around, press, saved, scrub
from support.waiting import until

PLAN = floor(12, 4.5, (0, 3.7, 1.5, 4.5), (5.2, 0, 6, 1), (3, 4.1, 3.6, 4.5), (8, 3.5, 9, 4.5))
PLACE = "<b>dock & bay"


@pytest.fixture(scope="module")
def stack(browser, tmp_path_factory, ros):
    """In its first run, the robot gets stuck on the way. The second has only what the page needs."""
    folder = tmp_path_factory.mktemp("why")
    save_map(plan := folder / "plan", PLAN)
    options = {"sim": plan, "map": plan, "speed": 2}
    with ExitStack() as stacks:
        with LiveStack(folder, ros, options | {"without": "registry,jepa_runtime"}) as first:
            first.up().until_ok()
            start_x, _ = robot(first)
            token = {"Authorization": f"Bearer {first.home.token('admin')}"}
            goal = {"x": 11 if start_x < 6 else 1, "y": 2}
            first.http.put(f"/site/places/{PLACE}", json=goal, headers=token).raise_for_status()
            order = {"kind": "goto", "place": PLACE, "timeout_s": 14}
            route = f"/missions/{first.post('/missions', json=order).json()['id']}"
            until(lambda: abs(robot(first)[0] - start_x) > 1, "the robot to be under way")
            request_fault(first.run, "stuck")
            until(lambda: first.get(route)["status"] == "failed", "the mission to fail")
            failed = first.get(route)
            first.shut_down()
        without = "registry,jepa_runtime,recorder,explore,belief"
        stack = stacks.enter_context(LiveStack(folder, ros, options | {"without": without}))
        stack.up().until_ok("agent")
        stack.failed, stack.goal = failed, goal
        yield stack
        stack.shut_down()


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
    assert at_cause["plan"][-1] == pytest.approx([*stack.goal.values()], abs=0.1)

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
