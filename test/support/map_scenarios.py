"""Launch tests on a saved map, in the manner of `scenarios`."""

import signal
import time

import numpy as np
import pytest

from qualia_core.geometry.grid import FREE, UNKNOWN, Grid
from qualia_core.geometry.pose import Pose2
from qualia_core.mapfiles import load_map, save_map
from qualia_core.state.site import SITE_FILE, MapPose, Site
from qualia_core.state.site_edits import site_of
from qualia_core.storage.files import write_model
from qualia_sim.buildings import generate
from qualia_sim.world import World
from support.scenarios import moving, scenario
from support.waiting import until

CORNER = Pose2(-3.013, 7.021)  # on no multiple of the cell's size


def start():
    return CORNER @ World(generate(0), 0).start


def twin_buildings(folder):
    """The simulator's building twice over, each with a hole in its floor around the start."""
    plan = Grid(generate(0).cells, 0.05, CORNER[:2])
    rows, columns = np.nonzero(plan.cells == FREE)
    gaps_m = np.hypot(*(plan.centres(rows, columns) - start()[:2]).T)
    hole = (gaps_m > 0.2) & (gaps_m < 0.35)
    plan.cells[rows[hole], columns[hole]] = UNKNOWN
    save_map(folder / "twins", Grid(np.tile(plan.cells, 2), 0.05, plan.origin))
    write_model(folder / "twins" / SITE_FILE, Site(places={"dock": MapPose(x=1, y=9)}))
    return folder / "twins"


@scenario(sim=True, only="agent,sim,belief,pose,map", map=twin_buildings, extend=True)
def takes_a_hint_in_an_ambiguous_map_and_extends_it(stack):
    def poses(since_s=0):
        return [Pose2(*line["pose"]) for line in rviz.since(since_s) if "pose" in line]

    rviz = stack.outsider("rviz.py")
    until(lambda: "several places" in stack.health("pose")["reason"], "a search", 240)
    until(lambda: rviz.lines, "the lost flag")
    rviz.tell(initialpose=[-50, 0, 0])
    stack.said("initialpose refused")
    assert [line.get("lost") for line in rviz.lines] == [True]

    rviz.tell(initialpose=start() @ Pose2(0.5, -0.4, 0.3))
    until(lambda: len(poses()) > 5, "poses")
    stack.kill("pose")
    killed_s = time.monotonic()
    until(lambda: len(poses(killed_s)) > 5, "poses from the new node")
    assert max(pose.distance_m(start()) for pose in poses()) < 0.05
    assert [line["lost"] for line in rviz.lines if "lost" in line].count(True) == 1
    stack.command("map", "save", "bigger")
    yield

    assert "dock: (1.00, 9.00)" in stack.command("map", "show", "bigger")
    old = load_map(stack.options["map"])
    everywhere = old.centres(*np.indices(old.cells.shape).reshape(2, -1))
    hole = np.hypot(*(everywhere - start()[:2]).T) < 0.35
    for folder in (stack.home.saved_maps / "bigger", stack.run.map_folder):
        cells = load_map(folder).at(everywhere)
        assert (cells[hole] == FREE).all()
        assert np.mean(cells[~hole] == old.cells.ravel()[~hole]) > 0.998


def outside_robots_building(folder):
    save_map(folder / "plan", generate(1))
    return folder / "plan"


@scenario(
    marks=pytest.mark.humble_executor,
    without="recorder,registry,jepa_runtime",
    map=outside_robots_building,
)
def takes_missions_until_it_is_kidnapped_or_its_battery_runs_low(stack):
    def submit(key="", **order):
        return stack.http.post("/missions", json=order, headers=admin | {"Idempotency-Key": key})

    def becomes(number, status):
        def record():
            records = stack.get("/missions")[number:]
            return records and records[0]["status"] == status and records[0]

        return until(record, f"mission {number} to be {status}")

    def somewhere(seed):
        return dict(zip("xy", World(generate(1), seed).start[:2], strict=True))

    robot = stack.outsider("outside_robot.py", "/", "Twist")
    stack.until_ok()
    admin = {"Authorization": f"Bearer {stack.home.token('admin')}"}
    stack.command("arm")
    assert stack.http.post("/missions", json={"kind": "return_home"}).status_code == 401
    assert submit(kind="goto", place="nowhere").status_code == 422
    first = submit("once", kind="goto", x=500, y=0)
    assert (first.status_code, submit("once", kind="return_home").json()["id"]) == (
        202,
        first.json()["id"],
    )
    assert "not on the map" in becomes(0, "failed")["reason"]

    robot.tell(goal=somewhere(2))
    becomes(1, "running")
    moving(robot)
    robot.tell(goal=somewhere(3))
    assert "replaced" in becomes(1, "cancelled")["reason"]
    moving(robot)
    assert "cancelled" in stack.command("mission", "cancel")
    assert not any(robot.lines[-1]["velocity"])

    submit(kind="patrol", waypoints=[somewhere(2), somewhere(3)], laps=9)
    moving(robot)
    stack.signal("mission_broker", signal.SIGSTOP)  # so that it never sees the robot held
    for switch in ("stop", "arm"):
        stack.http.post(f"/{switch}", headers=admin).raise_for_status()
    stack.kill("mission_broker")
    assert f"{becomes(3, 'paused')['id']} is paused" in stack.command("arm")
    until(lambda: not any(robot.lines[-1]["velocity"]), "rest")
    stack.command("mission", "resume")
    moving(robot)
    robot.tell(kidnap=somewhere(0))  # far from home, so that the trip there is long
    assert becomes(3, "interrupted")["reason"] == "the robot is lost"
    until(lambda: stack.output().count("found at") == 2, "the robot to find itself")

    robot.tell(battery=0.1)
    assert becomes(4, "running")["kind"] == "return_home"
    assert submit(kind="explore").status_code == 409
    moving(robot)
    lost_scan = stack.outsider("lost_scan.py")
    assert until(lambda: lost_scan.lines, "the broker to hear of it")[0]["status"] == "queued"
    becomes(4, "running")
    moving(robot)
    robot.tell(kidnap=somewhere(3))
    assert becomes(5, "running")["kind"] == "return_home"
    moving(robot)

    corners = ("90,0", "91,0", "90,1")
    stack.command("place", "add", "far", "90.2", "0.2")
    assert "covers the place 'far'" in stack.command("zone", "add", "stairs", *corners)
    assert "replaced the zone 'stairs'" in stack.command("zone", "add", "stairs", *corners)
    yield

    assert robot.lines[-1]["hits"] == 0
    assert list(site_of(stack.home, stack.run.map_path).zones) == ["stairs"]
