"""A day alone, in miniature: a patrol, a cover, a charge, a person and a power cut."""

import json
import signal

import pytest

from qualia_core.mapfiles import save_map
from support.floor_plans import floor
from support.live_stack import LiveStack
from support.scenarios import score_of
from support.waiting import until

PLAN = floor(6, 4.5, (0, 3.7, 1.5, 4.5), (5.2, 0, 6, 1.2), (3, 4.1, 3.6, 4.5))
SETTINGS = {
    "sim": {"people": True, "people_unyielding": 0.0, "camera": True},
    "sim_dock": {"shape": "v", "pose": [0.35, 1.5, 3.1416]},
    "sim_battery": {"capacity_wh": 1.5, "start_charge": 1.0, "charge_w": 200.0},
    "battery": {"low_charge": 0.75, "resume_charge": 0.97},  # too little for all the work
}
PATROL = "2,1", "2.6,2", "--laps", "2", "--on-blocked", "wait"
AREA = [[1.5, 1.2], [2.7, 1.2], [2.7, 1.8], [1.5, 1.8]]


def stack_of(folder, ros, **options):
    plan = folder / "plan"
    options |= {"sim": plan, "map": plan, "speed": 8, "without": "registry,jepa_runtime"}
    return LiveStack(folder, ros, options, SETTINGS)


def ended(stack, mission):
    def record():
        found = stack.get(f"/missions/{mission['id']}")
        return found["status"] not in ("queued", "running") and found

    return until(record, mission["title"], 300)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("day")


@pytest.fixture(scope="module")
def morning(folder, ros):
    """A timer's missions, which need a charge. The power is cut once the robot is on its dock."""
    save_map(folder / "plan", PLAN)
    with stack_of(folder, ros, initial_pose="0.35,1.5,3.14") as stack:
        stack.up().until_ok()
        stack.command("dock", "add", "corner")
        tasks = "--task", "wait=1", "--task", "picture"
        missions = [
            json.loads(
                stack.command("mission", "patrol", *PATROL, *tasks, "--json").split("\n")[0]
            ),
            stack.post("/missions", json={"kind": "cover", "area": AREA}).json(),
            stack.post("/missions", json={"kind": "dock"}).json(),
        ]
        patrol, cover, _ = (ended(stack, mission) for mission in missions)
        pictures = [stack.http.get(f"/pictures/{r['picture']}") for r in patrol["results"]]
        everything, run = stack.get("/missions"), stack.run
        stack.launcher.kill()
        for node in filter(run.pid_of, run.nodes):
            stack.signal(node, signal.SIGKILL)
        until(lambda: not any(map(run.pid_of, run.nodes)), "the nodes to die")
    return {"patrol": patrol, "cover": cover, "pictures": pictures, "missions": everything}


@pytest.fixture(scope="module")
def evening(folder, ros, morning):
    with stack_of(folder, ros) as stack:
        stack.up().until_ok()
        goto = ended(
            stack, stack.post("/missions", json={"kind": "goto", "x": 1.3, "y": 1.5}).json()
        )
        stack.shut_down()
        yield stack, goto


def test_the_patrol_has_a_result_and_a_picture_for_each_waypoint(morning):
    assert [result["status"] for result in morning["patrol"]["results"]] == ["completed"] * 4
    assert {each.headers["content-type"] for each in morning["pictures"]} == {"image/jpeg"}


def test_the_work_is_finished_across_a_charge(morning):
    done = [each["title"] for each in morning["missions"] if each["status"] == "completed"]
    assert "Go and charge" in done
    assert morning["patrol"]["status"] == morning["cover"]["status"] == "completed"


def test_after_the_power_cut_it_wakes_on_its_dock_and_undocks_for_a_mission(evening):
    stack, goto = evening
    assert "where it last stood" in stack.output() or "on a dock" in stack.output()
    assert goto["status"] == "completed"


def test_nothing_is_hit_and_the_battery_is_never_flat(evening):
    stack, _ = evening
    assert "collision at" not in stack.output()
    assert "the battery is flat" not in stack.output()
    assert score_of(stack.run)["collisions"] == 0
