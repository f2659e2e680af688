"""A live stack with a camera, a sonar, and a low scanner on the lidar's topic."""

import json
import signal
import subprocess

import numpy as np
import pytest
from scipy.ndimage import binary_dilation, binary_fill_holes

from qualia_core.geometry.pose import Pose2
from qualia_core.mapfiles import save_map
from qualia_ros import topics
from qualia_runners.obstacles.voxels import CELL_M
from qualia_sim.world import World
from support.floor_plans import floor
from support.live_stack import QUALIA
from support.ros_client import RosClient
from support.waiting import until

ROOM = floor(6, 3)
PLINTH = [3.0, 1.3, 3.4, 3.0, 0.0, 0.06]  # between the start and the goal
SOURCES = {"cloud_topics": ["points"], "scan_topics": ["scan"], "range_topics": ["sonar"]}


def room(folder):
    save_map(folder / "room", ROOM)
    return folder / "room/map.yaml"


def points_of(cloud):
    values = np.frombuffer(bytes(cloud["data"]), np.float32)
    return values.reshape(-1, cloud["point_step"] // values.itemsize)[:, :2]


def are_within(points, outline):
    """Inside it, or a cell away. An outline loses its inner points as its holes are filled."""
    corner = np.vstack((points, outline)).min(axis=0)
    points, outline = (((each - corner) / CELL_M).astype(int) for each in (points, outline))
    area = np.zeros(np.vstack((points, outline)).max(axis=0) + 1, bool)
    area[tuple(outline.T)] = True
    return binary_fill_holes(binary_dilation(area, np.ones((3, 3))))[tuple(points.T)]


@pytest.mark.stack(
    sim=True,
    plan=room,
    speed=4,
    without="registry,jepa_runtime",
    settings={"obstacles": SOURCES, "sim_obstacles": {"boxes": PLINTH}},
)
@pytest.mark.usefixtures("all_nodes_ok")
class TestObstacleSources:
    def test_a_goto_goes_round_the_plinth(self, stack):
        x, y, _ = World(ROOM, seed=0).start.inverse() @ Pose2(4.6, 2.2)
        mission = stack.post("/missions", json={"kind": "goto", "x": x, "y": y}).json()
        route = f"/missions/{mission['id']}"
        until(lambda: stack.get(route)["status"] == "completed", "the goto", 120)

    def test_the_guard_holds_until_the_node_is_back_with_its_memory(self, stack):
        client = RosClient(stack.external_node("ros_client.py"))
        everything = client.listen(topics.REMEMBERED_OBSTACLES)
        before = points_of(everything.first("message"))
        assert len(before) > 30
        stack.signal("obstacles", signal.SIGSTOP)
        until(lambda: "has not reported on points" in stack.health("drive")["reason"], "the hold")
        seen = len(everything.events("message"))
        stack.kill("obstacles")
        until(lambda: len(everything.events("message")) > seen, "its first message")
        assert are_within(before, points_of(everything.events("message")[-1])).mean() > 0.95
        stack.until_ok("obstacles", "drive")

        def is_forgotten():
            """A request is lost while the client has found only the killed node's server."""
            client.start("call", topics.FORGET_OBSTACLES, {})
            return any(message["width"] == 0 for message in everything.events("message"))

        until(is_forgotten, "no points")

    def test_the_doctor_names_each_source(self, stack):
        def summary():
            done = subprocess.run(
                [*QUALIA, "doctor", "--json"], env=stack.environment, capture_output=True
            )
            [finding] = [
                f for f in json.loads(done.stdout)["findings"] if f["check"] == "obstacles"
            ]
            return finding["status"] == "ok" and finding["summary"]

        said = until(summary, "the sources to pass", 120)  # a busy machine can make one late
        assert all(f"{topic} (frame" in said for topic in ("points", "scan", "sonar"))

    def test_it_touched_nothing(self, stack):
        stack.shut_down()
        assert json.loads((stack.run.folder / "truth/score.json").read_text())["collisions"] == 0
