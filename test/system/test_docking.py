"""A simulated robot leaves its dock and returns, on orders from the page and from a Nav2 client."""

import pytest
from playwright.sync_api import expect

from qualia_core.mapfiles import save_map
from qualia_ros import topics
from support.floor_plans import floor
from support.live_stack import LiveStack
from support.nav2_robot import Robot
from support.operator_page import answer, press
from support.ros_client import SUCCEEDED
from support.scenarios import score_of
from support.waiting import until

SETTINGS = {
    "sim_dock": {"shape": "v", "pose": [0.35, 1.5, 3.1416]},
    "sim_battery": {"capacity_wh": 10_000, "start_charge": 0.7},
}


@pytest.fixture(scope="module")
def stack(browser, tmp_path_factory, ros):
    folder = tmp_path_factory.mktemp("docking")
    save_map(plan := folder / "plan", floor(4, 3.5, (0, 2.8, 1.2, 3.5), (3.4, 0, 4, 1)))
    options = {"sim": plan, "map": plan, "speed": 4, "initial_pose": "0.35,1.5,3.14"}
    options["without"] = "recorder,registry,jepa_runtime"
    with LiveStack(folder, ros, options, SETTINGS) as stack:
        stack.up().until_ok()
        yield stack
        stack.shut_down()
        assert score_of(stack.run)["collisions"] == 0


def endings(stack):
    return [f"{mission['kind']} {mission['status']}" for mission in stack.get("/missions")]


def test_the_page_adds_the_dock_and_undocks_and_docks(stack, visit):
    page = visit()
    press(page, "Add dock")
    answer(page, "Name", "bay")
    expect(page.locator("#dock")).to_be_enabled()
    for kind in ("undock", "dock"):
        press(page, kind.title())
        until(lambda kind=kind: f"{kind} completed" in endings(stack), f"it to {kind}")
    assert stack.get("/missions")[-1]["reason"] == "docked at bay, charging"


def test_a_nav2_client_undocks_and_docks(stack):
    robot = Robot(stack)
    robot.until_ready()
    assert robot.goal(topics.UNDOCK_ROBOT).ends(SUCCEEDED)["success"]
    robot.go_to((2.0, 1.0))
    docking = robot.goal(topics.DOCK_ROBOT, dock_id="bay")
    assert docking.ends(SUCCEEDED)["success"]
    states = [feedback["state"] for feedback in docking.events("feedback")]
    assert states == sorted(states)
    assert len(set(states)) > 1
    assert stack.get("/missions")[-1]["reason"] == "docked at bay, charging"
