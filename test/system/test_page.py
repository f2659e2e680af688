"""The operator page in Chromium, against one running simulated stack."""

import json
import math
import os
import re
import signal
import zipfile
from contextlib import ExitStack, closing, suppress

import numpy as np
import pytest
import shapely
from playwright.sync_api import expect

from qualia_agent.scene import grid_of
from qualia_agent.schemas import MapView
from qualia_core.geometry.grid import OCCUPIED
from qualia_core.mapfiles import save_map
from qualia_core.state import flags
from qualia_jepa_runtime.registry.records import Gate
from qualia_jepa_runtime.registry.registry import Registry
from qualia_sim.faults import request_fault
from support.browser import LAPTOP, PHONE
from support.floor_plans import floor
from support.live_stack import LiveStack
from support.operator_page import (
    answer,
    camera,
    click_map,
    drive,
    has_moving_painted,
    has_trail_painted,
    is_moving,
    move_camera,
    open_floor,
    open_missions,
    painted_floor_m2,
    park,
    press,
    robot,
    start_long_patrol,
)
from support.waiting import until

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def stack(browser, tmp_path_factory, ros):
    options = {"sim": True, "seed": 1, "speed": 2, "without": "recorder,registry,jepa_runtime"}
    settings = {"sim_battery": {"capacity_wh": 10_000, "start_charge": 0.752}}
    with LiveStack(tmp_path_factory.mktemp("page"), ros, options, settings) as stack:
        stack.home.path.mkdir(exist_ok=True)
        flags.stop(stack.home)  # so that exploration has not started yet
        stack.up().until_ok(*set(stack.run.nodes) - {"drive"})
        until(lambda: stack.health("drive")["reason"] == "stopped", "the guard")
        stack.http.headers["Authorization"] = f"Bearer {stack.home.token('admin')}"
        yield stack


def test_walkers_are_drawn_while_the_robot_is_stopped(window, tmp_path, ros):
    options = {"sim": True, "seed": 1, "speed": 2, "without": "recorder,registry,jepa_runtime"}
    with LiveStack(tmp_path, ros, options, {"sim": {"people": True}}) as stack:
        stack.home.path.mkdir(exist_ok=True)
        flags.stop(stack.home)
        stack.up()
        with window(LAPTOP).new_page() as page:
            stack.until_ok("agent", "pose", "explore")
            page.goto(str(stack.http.base_url))
            expect(page.locator("#legend")).to_contain_text("Moving")
            until(lambda: has_moving_painted(page), "a walker on the map")
            page.wait_for_timeout(1250)
            until(lambda: has_moving_painted(page), "a walker later on")


def test_the_map_grows_and_stop_stops_the_robot_without_a_token(stack, visit):
    page = visit()
    assert "token" not in page.url
    at_first_m2 = painted_floor_m2(page)
    page.locator("#map").click()
    expect(page.locator("#notice")).to_contain_text("Arm the robot first")
    press(page, "Arm")
    assert not page.locator("#notice").text_content()
    press(page, "Resume")
    expect(page.locator("#status")).to_contain_text("Running")
    expect(page.locator("#status")).to_contain_text("Explore")
    before = camera(page)
    press(page, "Zoom out")
    page.locator("#map").press("ArrowLeft")
    assert [camera(page)[part] < before[part] for part in ("scale", "x")] == [True, True]
    move_camera(page, x=-600, scale=1)  # while mapping, only a goal 500 m off is refused
    page.locator("#map").click(position={"x": 10, "y": 300})
    press(page, "Fit the map")
    expect(page.locator("#notice")).to_contain_text("not on the map")
    assert [(m["status"], m["stopping"]) for m in stack.get("/missions")] == [
        ("running", False),
        ("failed", False),
    ]
    until(lambda: painted_floor_m2(page) > at_first_m2 + 10, "the painted map to grow")
    page.close()

    anonymous = visit(admin=False)
    press(anonymous, "Explore")
    expect(anonymous.get_by_role("dialog")).to_contain_text("qualia link")
    until(lambda: is_moving(stack), "the robot to move")
    press(anonymous, "STOP")  # with the dialog still open
    expect(anonymous.locator("#status")).to_contain_text(
        re.compile(r"Stopped.*:\d\d · An operator")
    )
    until(lambda: drive(stack)["code"] == "stopped" and not is_moving(stack), "the robot to stop")

    answer(anonymous, "Link or token", f"{stack.http.base_url}/#token={stack.home.token('admin')}")
    press(anonymous, "Arm")
    expect(anonymous.locator("#status")).to_contain_text("Paused")
    assert not is_moving(stack)
    press(anonymous, "Resume")
    until(lambda: is_moving(stack), "the robot to go on")


def test_a_click_sends_the_robot_there_and_its_trail_has_the_way_there_and_back(stack, visit):
    def trail():
        return shapely.MultiLineString([s for s in stack.get("/trail")["stretches"] if len(s) > 1])

    park(stack)
    page, start, goal, before_m = visit(), robot(stack), open_floor(stack), trail().length
    click_map(page, goal)
    expect(page.locator("#current")).to_contain_text(re.compile("Go to.*(completed|failed)"))
    assert stack.get("/missions")[-1]["status"] == "completed"
    until(lambda: math.dist(robot(stack), goal) < 0.3, "the robot to be at the click")

    stack.http.post("/missions", json={"kind": "goto", "x": start[0], "y": start[1]})
    wanted_m = before_m + 1.7 * math.dist(
        start, goal
    )  # though no keyframe is added on the way back
    until(lambda: trail().length > wanted_m, "the trail to lead back")
    points = shapely.get_coordinates(trail().segmentize(0.02))
    assert not (grid_of(MapView(**stack.get("/map"))).at(points) == OCCUPIED).any()
    near_goal = points[np.hypot(*(points - goal).T).argmin()]
    until(lambda: has_trail_painted(page, near_goal.tolist()), "the trail on the page")


def test_a_click_while_a_patrol_is_paused_leaves_nothing_for_cancel_to_start(stack, visit):
    park(stack)
    page, patrol = visit(expected=r"409 .*/drive$"), start_long_patrol(stack)
    page.get_by_role("button", name="Turn left").hover()
    page.mouse.down()
    until(lambda: stack.get(f"/missions/{patrol}")["status"] == "paused", "the pad to pause it")
    page.mouse.up()
    click_map(page, open_floor(stack))
    until(lambda: stack.get(f"/missions/{patrol}")["status"] == "interrupted", "its displacement")
    assert stack.get("/missions")[-1]["status"] != "queued"


def test_a_patrol_is_given_a_task_which_is_confirmed_on_a_phone(stack, visit):
    park(stack)
    stack.http.put("/site/places/here", json={})
    page = visit(PHONE)
    page.get_by_role("button", name="Console").tap()
    press(page, "Patrol")
    press(page, "here")
    page.get_by_label("Add a task at here").select_option("confirm")
    answer(page, "Confirm: prompt", MARKUP)
    expect(page.locator("#confirmation")).to_contain_text(MARKUP)
    press(page, "Confirm")
    expect(page.locator("#confirmation")).to_be_hidden()
    page.locator("#current").get_by_role("button", name="Results").click()
    expect(page.locator("#results .tasks")).to_contain_text(f"{MARKUP}completed")
    stack.http.delete("/site/places/here")


def test_the_queue_is_visible_and_a_double_press_does_one_thing(stack, visit):
    def double_tap(button):
        box = button.bounding_box()
        for _ in range(2):
            page.touchscreen.tap(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
            page.wait_for_timeout(250)

    park(stack)
    patrol, page = start_long_patrol(stack), visit(PHONE)
    page.get_by_role("button", name="Console").tap()
    page.get_by_role("button", name="Go there").evaluate("(b) => { b.click(); b.click(); }")
    expect(page.locator("#notice")).to_contain_text("queued behind “Patrol")
    expect(page.locator("#current li")).to_contain_text(["Patrol", "Go to home"])
    assert len(open_missions(stack)) == 2

    page.reload()
    page.get_by_role("button", name="Atlas").tap()
    expect(page.locator("#mapped")).to_contain_text("m²")
    expect(page.locator("#queue li")).to_have_count(2)
    press(page, "Follow the robot")  # which brings it out from under the queue
    click_map(page, open_floor(stack))
    expect(page.locator("#queue")).not_to_contain_text("Go to home")
    for _ in range(2):
        stack.http.post("/missions", json={"kind": "return_home"})
    expect(page.locator("#queue li")).to_contain_text(["Patrol", "Go to", "Return", "Return"])

    page.get_by_role("button", name="Workbench").tap()
    expect(page.locator("#missions").get_by_role("button", name="Cancel")).to_have_count(4)
    double_tap(page.locator("#missions").get_by_role("button", name="Cancel").nth(1))
    expect(page.locator("#missions").get_by_role("button", name="Cancel")).to_have_count(3)
    double_tap(page.locator("#missions").get_by_role("button", name="Pause").first)
    expect(page.locator("#status")).to_contain_text("Paused")
    assert [(m["id"] == patrol, m["status"]) for m in open_missions(stack)] == [
        (True, "paused"),
        (False, "queued"),
        (False, "queued"),
    ]
    ids = re.compile("|".join(mission["id"] for mission in stack.get("/missions")))
    for part, content in {"Console": "#current", "River": "#events"}.items():
        page.get_by_role("button", name=part).tap()
        expect(page.locator(content)).to_contain_text("Patrol")
        assert not ids.search(page.locator("body").inner_text()), "titles, and never ids"


def test_a_place_and_a_zone_are_drawn_and_their_names_stay_text(stack, visit):
    park(stack)
    page, (x, y) = visit(), open_floor(stack)
    page.get_by_role("radio", name="Keep out").check()
    corners = [(x - 0.3, y - 0.3), (x + 0.3, y - 0.3), (x, y + 0.3)]
    for corner in corners:
        click_map(page, corner)
    press(page, "Finish")
    answer(page, "Name", "<b>stairs?")
    expect(page.locator("#legend .zone")).to_be_visible()
    (ring,) = stack.get("/site")["zones"]["<b>stairs?"]["rings"]
    assert np.allclose([(mark["x"], mark["y"]) for mark in ring], corners, atol=0.1)

    page.get_by_role("radio", name="Keep out").check()
    stack.http.put("/site/places/spot", json={"x": x, "y": y + 0.4})
    for corner in ((x, y + 0.7), *corners[:2]):
        click_map(page, corner)
    press(page, "Finish")
    page.get_by_role("dialog").get_by_label("Name").fill("<b>stairs?")
    press(page, "Add zone")
    expect(page.get_by_role("dialog")).to_contain_text("Replace the zone “<b>stairs?”")
    assert stack.get("/site")["zones"]["<b>stairs?"]["rings"][0][0]["y"] < y
    page.get_by_role("button", name="Replace").dblclick()
    expect(page.locator("#notice")).to_contain_text("covers the place 'spot'")
    assert not open_missions(stack), "the second click fell on the map"
    stack.http.delete("/site/places/spot")
    press(page, "Workbench")
    page.locator("#site li", has_text="<b>stairs?").get_by_role("button").click()
    page.get_by_role("dialog").get_by_role("button", name="Remove").click()
    expect(page.locator("#site")).not_to_contain_text("stairs")

    page.get_by_role("radio", name="Place").check()
    click_map(page, (x, y))
    answer(page, "Name", MARKUP)
    place = stack.get("/site")["places"][MARKUP]
    assert math.dist((place["x"], place["y"]), (x, y)) < 0.1
    expect(page.locator("#site")).to_contain_text(MARKUP)
    press(page, "Console")
    page.get_by_role("combobox", name="Place").select_option(MARKUP)
    press(page, "Go there")
    expect(page.locator("#current")).to_contain_text(f"Go to {MARKUP}")
    assert page.locator("img:not(h1 img), b").count() == 0


def test_a_phone_draws_a_slow_zone_sweeps_an_area_and_is_advised_about_a_dock(stack, visit):
    def draw(tool):
        page.get_by_role("radio", name=tool).check()
        for corner in corners:
            click_map(page, corner)
        press(page, "Finish")

    park(stack)
    page, (x, y) = visit(PHONE, expected=r"(409|422) .*/site/docks/bay$"), robot(stack)
    corners = [(x - 1, y - 0.8), (x + 1, y - 0.8), (x + 1, y + 0.8), (x - 1, y + 0.8)]
    expect(page.locator("#battery")).to_contain_text("75%")
    press(page, "Follow the robot")
    draw("Slow")
    page.get_by_label("Speed limit").fill("0.3")
    answer(page, "Name", "mat")
    zone = stack.get("/site")["slow_zones"]["mat"]
    assert np.allclose([(mark["x"], mark["y"]) for mark in zone["rings"][0]], corners, atol=0.1)
    assert zone["max_speed_mps"] == 0.3
    expect(page.locator("#legend .slow")).to_be_visible()
    stack.http.delete("/site/slow_zones/mat")

    draw("Cover")
    answer(page, "Tool width", "0.35")
    order = stack.get("/missions")[-1]["order"]
    assert (order["kind"], order["width_m"]) == ("cover", 0.35)
    assert np.allclose(order["area"], corners, atol=0.1)
    expect(page.locator("#swept")).to_contain_text(re.compile(r"\d+% of [1-3] m² swept"))
    park(stack)
    press(page, "Hide")
    expect(page.locator("#swept")).to_be_hidden()

    press(page, "Console")
    expect(page.locator("#dock")).to_be_disabled()
    press(page, "Add dock")
    page.get_by_role("dialog").get_by_label("Name").fill("bay")
    page.get_by_label("It drives onto the dock").select_option("Backwards")
    with page.expect_response("**/site/docks/bay") as answered:
        page.keyboard.press("Enter")
    assert answered.value.request.post_data_json == {"backwards": True}
    expect(page.locator("#question-error")).to_contain_text(answered.value.json()["error"][1:])


def test_a_mission_of_an_unknown_kind_is_shown_by_its_title(stack, visit):
    park(stack)
    page, order = visit(), {"kind": "mop", "timeout_s": None}
    mission = {"id": "m", "kind": "mop", "title": MARKUP, "status": "running", "order": order}
    mission |= {"reason": "", "stopping": False, "progress": 0, "elapsed_s": 3}
    pulse = stack.get("/pulse") | {"mission": mission}
    pulse["drive"] |= {"armed": True, "stopped": False, "teleop": False, "code": ""}
    stream = f"event: pulse\ndata: {json.dumps(pulse)}\n\n"
    page.route("**/events?*", lambda route: route.fulfill(body=stream))
    page.reload()
    for part in ("#status", "#current"):
        expect(page.locator(part)).to_contain_text(MARKUP)
    assert page.locator("img:not(h1 img), #current progress").count() == 0


def test_the_pad_turns_the_robot_only_while_it_is_held(stack, visit):
    park(stack)
    page = visit(expected=r"409 .*/drive$")  # a busy machine may make a command late
    left = page.get_by_role("button", name="Turn left")
    left.hover()
    page.mouse.down()
    until(lambda: drive(stack)["angular_radps"] > 0, "a turn to the left")
    page.mouse.up()
    until(lambda: not is_moving(stack), "rest after letting go")

    page.keyboard.down("ArrowRight")
    until(lambda: drive(stack)["angular_radps"] < 0, "a turn to the right")
    page.locator("#map").focus()  # with the key still down
    until(lambda: not is_moving(stack), "rest after losing the focus")


def test_a_model_is_approved_and_rolled_back_and_the_fly_prior_scale_is_set(stack, visit):
    with closing(Registry(stack.home)) as registry:
        gate = Gate(name="skill", passed=True, figure=0.5, wanted="under 1")
        registry.conclude(registry.submit(b"nothing here serves it"), 0, [gate], 1)
    page = visit()
    press(page, "Workbench")
    page.get_by_text("Round 1: promoted to 1").click()
    expect(page.get_by_text("0.5, and must be under 1")).to_be_visible()
    press(page, "Approve")
    answer(page, "Your name", MARKUP)
    expect(page.locator("#generations")).to_contain_text(f"approved by {MARKUP}")
    press(page, "Roll back")
    answer(page, "Reason", "it drifts")
    expect(page.locator("#generations")).to_contain_text("rolled back")
    assert stack.get("/models")["generations"][0]["rolled_back"] == "it drifts"

    page.get_by_label("Fly prior scale").fill("1")
    until(lambda: stack.get("/dial")["scale"] == 2, "the scale to change")

    with page.expect_download() as download:
        press(page, "Download the map")
    assert "map.yaml" in zipfile.ZipFile(download.value.path()).namelist()


def test_saving_a_map_under_a_used_name_asks_first(stack, visit):
    page = visit(expected=r"409 .*/maps$")
    save_map(stack.home.saved_maps / "lab", floor(1, 1))
    press(page, "Save")
    page.get_by_role("dialog").get_by_label("Name").fill("lab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("Replace the map “lab”?")


def test_a_phone_pinches_the_map_and_has_stop_in_view_in_every_part(stack, visit):
    page, missions = visit(PHONE), len(stack.get("/missions"))
    touch, before = page.context.new_cdp_session(page), camera(page)
    for kind, spread in (("touchStart", 30), ("touchMove", 60), ("touchEnd", 60)):
        fingers = [{"x": 195 + side * spread, "y": 400} for side in (-1, 1)]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    until(lambda: camera(page)["scale"] > 1.9 * before["scale"], "the map to zoom")

    parts = {"Console": "#pad", "Pulse": "#belief", "River": "#events", "Workbench": "#missions"}
    for part, content in parts.items():
        page.get_by_role("button", name=part).tap()
        expect(page.locator(content)).to_be_in_viewport()
        expect(page.locator("#stop")).to_be_in_viewport(ratio=1)
        assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.locator("#stop").tap()
    expect(page.locator("#status")).to_contain_text("Stopped")
    assert len(stack.get("/missions")) == missions, "a pinch is no tap"


def test_stop_finds_a_connection_with_more_windows_open_than_a_browser_has_them(stack, visit):
    park(stack)
    first = visit({"viewport": {"width": 320, "height": 400}})
    with ExitStack() as pages:
        for _ in range(6):
            (page := pages.enter_context(first.context.new_page())).goto(first.url)
        expect(page.locator("#status")).to_contain_text("Idle")
        press(page, "STOP")
        until(lambda: drive(stack)["stopped"], "the stop")


def test_the_page_keeps_its_last_state_while_the_connection_is_lost_and_then_recovers(stack, visit):
    park(stack)
    page = visit(expected="net::ERR_")
    press(page, "River")
    page.get_by_label("Search events").fill("beacon")
    beacons = page.locator("#events li")
    stack.http.post("/braid", json={"event": "evidence_sealed", "sha256": "beacon 1"})
    expect(beacons).to_contain_text(["beacon 1"])

    with page.expect_request(lambda request: "last-event-id" in request.headers, timeout=60_000):
        pid = stack.signal("agent", signal.SIGSTOP)  # its connections stay open, and send nothing
        try:
            press(page, "STOP")
            expect(page.locator("#banner")).to_contain_text("STOP is not confirmed")
            expect(page.locator("#banner")).to_contain_text(re.compile(r"last state, \d+ s old"))
            assert painted_floor_m2(page) > 5
        finally:
            with suppress(ProcessLookupError):  # the supervisor may have found it frozen first
                os.kill(pid, signal.SIGKILL)
    expect(page.locator("#banner")).to_be_hidden()
    expect(page.locator("#status")).to_contain_text("Stopped")
    stack.http.post("/braid", json={"event": "evidence_sealed", "sha256": "beacon 2"})
    expect(beacons).to_have_text([re.compile("beacon 2"), re.compile("beacon 1")])
    expect(page.locator("#alerts")).to_contain_text("Restarted: agent (1 time)")
    expect(page.locator("#nodes")).to_contain_text("restarted once")


def test_the_guards_own_stop_stays_visible_until_arming_which_starts_nothing(stack, visit):
    """Last, since wheels that spin may leave the pose wrong."""
    park(stack)
    start_long_patrol(stack)
    request_fault(stack.run, "stuck")
    until(lambda: drive(stack)["stopped"], "the guard to stop the robot")
    page = visit()
    expect(page.locator("#status")).to_contain_text(re.compile(r"Stopped.*:\d\d · Odometry"))
    press(page, "Arm")
    expect(page.locator("#status")).to_contain_text("Paused")
