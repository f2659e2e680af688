"""The robot maps a floor one day, and works in that map the next."""

import json
import math
import subprocess
import sys

import numpy as np
import pytest

from qualia_core.geometry.polygons import Region
from qualia_core.geometry.pose import Pose2
from qualia_core.mapfiles import load_trajectory, save_map
from qualia_sim.world import World
from support import ROOT
from support.floor_plans import floor
from support.live_stack import QUALIA, LiveStack
from support.scenarios import MISSION, score_of
from support.waiting import until

PLAN = floor(9, 6, (6, 0, 6.15, 3.5), (0, 5, 1.5, 6), (8.3, 0, 9, 1.2), (3, 0, 3.6, 0.4))
PLACES = {"desk": Pose2(1, 2), "café door": Pose2(5.2, 2)}
STAIRS = np.array([[2.5, 0.5], [3.7, 0.5], [3.7, 3.2], [2.5, 3.2]])
SEEDS = 1, 5  # of the two days, which pick their starts
EXAMPLE = ROOT / "examples/go_there_and_back.py"


def stack_of_day(folder, ros, seed, **options):
    options |= {"sim": folder / "plan", "without": "recorder,registry,jepa_runtime"}
    return LiveStack(folder, ros, {"speed": 6, "seed": seed} | options)


def files_of_map(stack):
    return {path: path.read_bytes() for path in (stack.home.saved_maps / "office").iterdir()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("days")


@pytest.fixture(scope="module")
def start():
    """Where the first day begins, which is the map's origin and the robot's home."""
    first, second = (World(PLAN, seed).start for seed in SEEDS)
    assert first.distance_m(second) > 3
    return first


@pytest.fixture(scope="module")
def saved_files(folder, ros, start):
    """The first day: explore, add places and a zone, and save the map."""
    save_map(folder / "plan", PLAN)
    with stack_of_day(folder, ros, SEEDS[0]) as stack:
        stack.up().until_ok()
        until(lambda: stack.get(MISSION)["status"] == "completed", "the exploration", 240)
        for name, place in PLACES.items():
            stack.command("place", "add", name, *map(str, (start.inverse() @ place)[:2]))
        corners = (f"{x},{y}" for x, y in start.inverse().apply(STAIRS))
        stack.command("zone", "add", "stairs", *corners)
        stack.command("map", "save", "office")
        assert stack.interrupt() == 0
    return files_of_map(stack)


@pytest.fixture(scope="module")
def stack(folder, ros, saved_files):
    """The second day, which starts elsewhere in the saved map."""
    with stack_of_day(folder, ros, SEEDS[1], map="office") as stack:
        stack.up().until_ok()
        yield stack


@pytest.fixture(scope="module")
def patrol(stack):
    lines = stack.command("mission", "patrol", *PLACES, "--wait", "--json").splitlines()
    return json.loads(lines[0])


@pytest.fixture(scope="module")
def example(stack, patrol):
    """The result of the example that goes to a place and then home."""
    return subprocess.run(
        [sys.executable, EXAMPLE, "desk"],
        env=stack.ros_environment(),
        capture_output=True,
        text=True,
        timeout=120,
    )


@pytest.fixture(scope="module")
def true_path(stack, example):
    stack.shut_down()
    trajectory = load_trajectory(stack.run.folder / "truth/trajectory.tum")
    return np.array([pose[:2] for _, pose in trajectory])


def test_a_run_in_a_saved_map_starts_with_no_mission(stack):
    assert stack.get("/missions") == []


def test_a_goal_in_a_saved_zone_is_refused(stack, start):
    x, y, _ = start.inverse() @ Pose2(3, 2)
    refused = subprocess.run(
        [*QUALIA, "mission", "goto", str(x), str(y)], env=stack.environment, capture_output=True
    )
    assert (refused.returncode, b"keep-out zone 'stairs'" in refused.stderr) == (1, True)


def test_a_patrol_takes_the_saved_places(patrol):
    assert patrol["reason"] == "visited 2 waypoints"


def test_the_example_completes_both_of_its_missions(stack, example):
    assert example.stdout.count("completed") == 2, example.stderr
    until(lambda: stack.get("/braid")["open_missions"] == 0, "the braid to agree")


def test_the_robot_reaches_each_place(true_path):
    for place in PLACES.values():
        assert np.hypot(*(true_path - place[:2]).T).min() < 0.2


def test_the_robot_returns_to_the_first_days_start(true_path, start):
    assert math.dist(true_path[-1], start[:2]) < 0.2


def test_the_robot_keeps_out_of_the_zone(true_path):
    assert min(np.hypot(*(true_path - point).T).min() for point in Region([STAIRS]).rim) > 0.2


def test_the_robot_hits_nothing(stack, true_path):
    assert score_of(stack.run)["collisions"] == 0


def test_the_saved_map_is_unchanged(stack, saved_files, true_path):
    assert files_of_map(stack) == saved_files
