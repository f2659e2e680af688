"""The Burger learns a box as its dock, and returns to it from three places."""

import math
import shutil
from functools import partial
from xml.etree import ElementTree

import numpy as np

from benchmarks.docking import GOOD_DEG, GOOD_M
from benchmarks.gazebo.jobs import require
from benchmarks.gazebo.session import BURGER, Session
from benchmarks.gazebo.track import BODY_MAX, gap_m
from benchmarks.gazebo.waffle import room_of
from benchmarks.gazebo.world import WORLD, turtlebot
from qualia_core.geometry.pose import Pose2
from qualia_sim.boxes import Box

DOCK = Box(0.0, -0.16, 0.12, 0.16, 0, 0.3)
ROOM = {
    "dock": DOCK,
    "east": Box(0.12, -1.3, 0.22, 1.6, 0, 1),
    "west": Box(-2.5, -1.3, -2.4, 1.6, 0, 1),
    "south": Box(-2.5, -1.3, 0.22, -1.2, 0, 1),
    "north": Box(-2.5, 1.5, 0.22, 1.6, 0, 1),
    "cupboard": Box(-2.4, -1.2, -1.8, -0.7, 0, 1),
}
START = (-float(BODY_MAX[0]) - 0.015, 0.0, 0.0)
AWAY = ((-1.4, 0.7, 2.0), (-0.5, -0.7, -1.0), (-1.5, -0.1, 3.0))


def dock(folder, _home, figures):
    root = ElementTree.fromstring(WORLD)
    root.find("world").extend([room_of(ROOM), turtlebot(BURGER, START)])
    ElementTree.ElementTree(root).write(folder / "world.sdf")
    shutil.rmtree(folder / "home", ignore_errors=True)
    session, good = Session(folder, folder / "home"), []
    track, face = session.track, np.linspace(*DOCK.corners[[0, 3]], 100)
    with session:
        session.wait_until_ready()
        session.wait(lambda: track.has_estimate, "a pose", 60)
        session.qualia("dock", "add", "box")
        track.refresh()
        docked = Pose2(*track.poses[-1])
        figures["learned"] = f"{1000 * gap_m([docked], face):.0f} mm from the dock"
        session.qualia("arm")
        for number, goal in enumerate(AWAY, 1):
            where = ",".join(f"{each:.3f}" for each in track.map_origin.inverse() @ Pose2(*goal))
            for words in (("goto", where), ("dock",)):
                record = session.mission(*words, limit_s=150)
                require(record["status"] == "completed", f"{words[0]}: {record['reason']}")
            session.wait(partial(track.at_completion, record["id"]), "`completed` on `mission`", 5)
            x, y, yaw = docked.between(track.at_completion(record["id"])[0])
            off_m, off_deg = math.hypot(x, y), abs(math.degrees(yaw))
            off = f"truly {1000 * off_m:.0f} mm and {off_deg:.1f}° off"
            figures[f"docking {number}"] = f"{off}, after {record['elapsed_s']:.0f} s"
            good.append(off_m <= GOOD_M and off_deg <= GOOD_DEG)
    require(all(good), f"only {sum(good)} dockings ended within 2 cm and 3°")
