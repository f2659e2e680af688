"""The robot maps a floor one day, and works in that map the next."""

import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np

from qualia_core.geometry.polygons import Region
from qualia_core.geometry.pose import Pose2
from qualia_core.mapfiles import load_trajectory, save_map
from qualia_sim.world import World
from support.live_stack import QUALIA, LiveStack
from support.rooms import floor
from support.scenarios import MISSION, score_of
from support.waiting import until

PLAN = floor(9, 6, (6, 0, 6.15, 3.5), (0, 5, 1.5, 6), (8.3, 0, 9, 1.2), (3, 0, 3.6, 0.4))
PLACES = {"desk": Pose2(1, 2), "café door": Pose2(5.2, 2)}
STAIRS = np.array([[2.5, 0.5], [3.7, 0.5], [3.7, 3.2], [2.5, 3.2]])
SEEDS = 1, 5  # of the two days, which pick their starts
EXAMPLE = Path(__file__).parents[2] / "examples/go_there_and_back.py"


def test_a_robot_wakes_up_in_yesterdays_map_and_does_its_rounds(tmp_path, ros):
    save_map(tmp_path / "plan", PLAN)
    home, elsewhere = (World(PLAN, seed).start for seed in SEEDS)
    assert home.distance_m(elsewhere) > 3

    def day(seed, **options):
        options |= {"sim": tmp_path / "plan", "without": "recorder,registry,jepa_runtime"}
        return LiveStack(tmp_path, ros, {"speed": 6, "seed": seed} | options)

    with day(SEEDS[0]) as stack:
        stack.up().until_ok()
        until(lambda: stack.get(MISSION)["status"] == "completed", "the exploration", 240)
        for name, place in PLACES.items():
            stack.command("place", "add", name, *map(str, (home.inverse() @ place)[:2]))
        stack.command(
            "zone", "add", "stairs", *(f"{x},{y}" for x, y in home.inverse().apply(STAIRS))
        )
        stack.command("map", "save", "office")
        assert stack.interrupt() == 0
    saved = {path: path.read_bytes() for path in (stack.home.saved_maps / "office").iterdir()}

    with day(SEEDS[1], map="office") as stack:
        stack.up().until_ok()
        assert stack.get("/missions") == []
        x, y, _ = home.inverse() @ Pose2(3, 2)
        refused = subprocess.run(
            [*QUALIA, "mission", "goto", str(x), str(y)], env=stack.environment, capture_output=True
        )
        assert (refused.returncode, b"keep-out zone 'stairs'" in refused.stderr) == (1, True)

        patrol = stack.command("mission", "patrol", *PLACES, "--wait", "--json").splitlines()[0]
        assert json.loads(patrol)["reason"] == "visited 2 waypoints"
        there_and_back = subprocess.run(
            [sys.executable, EXAMPLE, "desk"],
            env=stack.ros_environment(),
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert there_and_back.stdout.count("completed") == 2, there_and_back.stderr
        until(lambda: stack.get("/braid")["open_missions"] == 0, "the braid to agree")
        assert stack.interrupt() == 0
        stack.assert_left_nothing()

    path = np.array(
        [pose[:2] for _, pose in load_trajectory(stack.run.folder / "truth/trajectory.tum")]
    )
    for place in PLACES.values():
        assert np.hypot(*(path - place[:2]).T).min() < 0.2
    assert math.dist(path[-1], home[:2]) < 0.2
    assert min(np.hypot(*(path - point).T).min() for point in Region([STAIRS]).rim) > 0.2
    assert score_of(stack.run)["collisions"] == 0
    assert saved == {
        path: path.read_bytes() for path in (stack.home.saved_maps / "office").iterdir()
    }
