"""BARN worlds in Gazebo: the live stack, with no map, on a skid-steered Jackal."""

import json
import math
import shutil
from itertools import pairwise

import numpy as np

from benchmarks.gazebo.jackal import LIDAR_XYZ, write_course
from benchmarks.gazebo.jobs import require, returns
from benchmarks.gazebo.session import JobError, Session
from benchmarks.gazebo.simulator import TICK_S, Simulator
from benchmarks.gazebo.track import things
from benchmarks.navigation.barn import JACKAL, MOVED_M, ROOM, barn_score, cylinders, dataset
from benchmarks.navigation.referee import Referee
from qualia_core.geometry.pose import NS_PER_S, Pose2, wrap


def barn(folder, _home, figures, *, worlds):
    check_model(folder, figures)
    scores, touches = [], 0
    for number in worlds:
        world, place = dataset()["worlds"][number], folder / str(number)
        ticks, ending = drive(place, world)
        time_s, touched = judge(ticks, dataset())
        scores.append(0.0 if time_s is None else barn_score(world["path_m"], time_s))
        touches += bool(touched)
        referee = referee_of(world)
        for before, after in pairwise(ticks):
            referee.drive(before["pose"], after["pose"])
        ending = ending if time_s is None else f"arrived in {time_s:.1f} s"
        line = f"score {scores[-1]:.3f}, least gap {100 * referee.least_gap_m:.1f} cm, {ending}"
        figures[f"world {number}"] = line
        print(f"  world {number}: {line}")
    figures["arrived"] = f"{np.count_nonzero(scores)} of {len(scores)}, and {touches} touched"
    figures["score"] = f"{np.mean(scores):.4f}"
    require(all(scores), "did not arrive untouched in every world")


def drive(folder, world):
    """One goto. Returns the ground truth's ticks, and how the mission ended."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    write_course(folder / "world.sdf", cylinders(world), dataset()["radius_m"], dataset()["start"])
    settings = {key: value for key, value in JACKAL.items() if key.startswith("robot.")}
    (folder / "settings.yaml").write_text(json.dumps({"/**": {"ros__parameters": settings}}))
    with Session(folder, folder / "home", robot="jackal") as session:
        track = session.track
        session.wait_until_ready()
        session.wait(lambda: track.has_estimate, "a pose", 60)
        session.qualia("arm")
        x, y, _ = track.map_origin.inverse() @ Pose2(*dataset()["goal"])
        try:
            record = session.mission("goto", f"{x:.3f},{y:.3f}", limit_s=dataset()["limit_s"] + 20)
            ending = f"{record['status']}: {record['reason']}"
        except JobError as error:
            ending = str(error)
    return track.ticks, ending


def judge(ticks, rules):
    """By BARN's rules: the time taken, or None for a failure; and what was touched on the way."""
    moved_ns = None
    for tick in ticks:
        if touched := things(tick["touched"]):
            return None, touched
        if moved_ns is None and math.dist(tick["pose"][:2], rules["start"][:2]) >= MOVED_M:
            moved_ns = tick["stamp_ns"]
        if math.dist(tick["pose"][:2], rules["goal"]) <= rules["goal_tolerance_m"]:
            time_s = (tick["stamp_ns"] - moved_ns) / NS_PER_S
            return time_s if time_s <= rules["limit_s"] else None, set()
    return None, set()


def referee_of(world):
    walls = ROOM.buffer(1) - ROOM
    return Referee(JACKAL["robot.footprint"], 0, walls, cylinders(world), dataset()["radius_m"])


def check_model(folder, figures):
    """With no stack: the scan must lie on the cylinders, and driving into one must be reported."""
    world, radius_m = dataset()["worlds"][0], dataset()["radius_m"]
    write_course(folder / "world.sdf", cylinders(world), radius_m, dataset()["start"])
    with Simulator(folder) as simulator:
        points = returns([simulator.tick() for _ in range(6)], Pose2(*LIDAR_XYZ[:2]))
        turning = [simulator.tick((0.0, 1.5)) for _ in range(20)]
        ticks = [simulator.tick((1.0, 0.0))]
        while not ticks[-1]["touched"] and len(ticks) * TICK_S < 5:
            ticks.append(simulator.tick())
    turn = wrap(turning[-1]["truth"]["pose"][2] - turning[-11]["truth"]["pose"][2])
    figures["true turn, of that commanded"] = f"{turn / (10 * TICK_S * 1.5):.0%}"
    centres_m = np.linalg.norm(points[:, None] - cylinders(world), axis=2).min(axis=1)
    misfit_m = np.median(np.abs(centres_m - radius_m))
    figures["scan from the cylinders, median"] = f"{100 * misfit_m:.1f} cm"
    require(misfit_m < 0.02, "the ground truth is not what Gazebo's lidar sees")
    require(things(ticks[-1]["touched"]), "driving into the cylinders was not reported")
    gap_m = referee_of(world).gap_m(ticks[-1]["truth"]["pose"])
    figures["a contact is reported at a true gap of"] = f"{1000 * gap_m:.0f} mm"
    require(abs(gap_m) < 0.02, "the contact is not where the ground truth puts it")
