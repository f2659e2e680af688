"""False tracks among BARN's cylinders and on real logs, and a picture of real legs."""

import colorsys
import json
from collections import defaultdict

import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial import KDTree

from benchmarks import DATA
from benchmarks.tracking_crowds import drive
from qualia_core.geometry.grid import FREE, OCCUPIED, Grid
from qualia_core.geometry.pose import NS_PER_S, Pose2, Velocity, wrap
from qualia_core.logs import open_log
from qualia_core.sensors.synchronizer import ScanOdomSynchronizer
from qualia_core.settings import Settings
from qualia_core.settings.robot import Disturbances, Robot
from qualia_core.settings.simulation import SimLidar
from qualia_runners.mapping.occupancy_mapper import OccupancyMapper
from qualia_runners.slam.slam import Slam
from qualia_runners.tracking.moving_obstacles import MovingObstacleTracker
from qualia_sim.world import World

FAST = Robot(max_speed_mps=2, max_turn_radps=4, max_accel_mps2=4, max_turn_accel_radps2=20)
JACKAL = {"beams": 720, "view_deg": 270}
CASES = {
    "720 beams over 270°": ({}, JACKAL),
    "Skid, and a swept scan": ({"skid": True}, JACKAL | {"sweep": "forward"}),
    "5 Hz, 360 beams, skid, swept backwards": ({"skid": True}, {"rate_hz": 5, "sweep": "reversed"}),
    "40 Hz, 3 cm of noise": ({}, JACKAL | {"rate_hz": 40, "noise_m": 0.03}),
    "3% speckle, 10% dropouts": ({"speckle": 0.03, "dropouts": 0.1}, {}),
    "50% dropouts": ({"dropouts": 0.5}, {}),
}
LOGS = ("logs/mit-csail.clf", "logs/fr079.clf.bz2", "bags/scan_tools_demo.bag")
LANE_X = -2.25
ON_WALL_M = 0.15


def cylinders():
    """Those of ten BARN worlds, without a lane through the middle."""
    for world in json.loads((DATA / "barn/worlds.json").read_text())["worlds"][29::30]:
        rows = [int(row, 16) for row in world["rows"].split()]
        cells = [(k, j) for j, row in enumerate(rows) for k in range(30) if row >> k & 1]
        centres = np.array(cells) * 0.15 + (-4.425, 0.075)
        yield centres[np.abs(centres[:, 0] - LANE_X) > 0.5].tolist()


def dash_and_spin(world):
    """Up the lane at 2 m/s, spinning each way at 4 rad/s among the cylinders, and on again."""

    def command(time_s):
        if 2.2 < time_s < 6:
            return Velocity(0, 0 if time_s < 2.7 else 4 if time_s < 4.5 else -4)
        error = wrap(np.pi / 2 + world.truth.x - LANE_X - world.truth.yaw)
        return Velocity(2 * (abs(error) < 0.3), 4 * error)

    return drive(world, command, 9)


def print_clutter(_pictures):
    print("| Lidar and base | Scans | False tracks |\n|---|---|---|")
    cells = np.pad(np.full((258, 198), FREE, np.int8), 1, constant_values=OCCUPIED)
    plan, start = Grid(cells, 0.1, (-12.0, -6.0)), Pose2(LANE_X, 3, np.pi / 2)
    for name, (faults, lidar) in CASES.items():
        scans = false = 0
        for seed, centres in enumerate(cylinders()):
            world = World(
                plan, seed, Disturbances(**faults), start=start, robot=FAST, lidar=SimLidar(**lidar)
            )
            for x, y in centres:
                world.scene.add_post(x, y, 0.15)
            tracker, ids = MovingObstacleTracker(), set()
            for observation in dash_and_spin(world):
                tracker.update(observation)
                ids.update(track.id for track in tracker.obstacles(Pose2()))
                scans += 1
            false += len(ids)
        print(f"| {name} | {scans} | {false} |", flush=True)


def follow(path):
    """A log's map, each track as rows of x, y and time in it, and the number of scans."""
    log, slam, tracker, steps = open_log(path), Slam(), MovingObstacleTracker(), []
    synchronizer = ScanOdomSynchronizer(Settings(), with_odometry=log.has_odometry)
    for observation in synchronizer.observe(log.readings()):
        slam.track(observation)
        tracker.update(observation)
        steps.append(tracker.obstacles((observation.odom_from_base or Pose2()).inverse()))
    trajectory, mapper, paths = slam.finish(), OccupancyMapper(0.05), defaultdict(list)
    mapper.apply(slam.take_update())
    for (stamp_ns, pose), moving in zip(trajectory, steps, strict=True):
        for track in moving:
            paths[track.id].append((*pose.apply(track.position), stamp_ns / NS_PER_S))
    return mapper.grid(), [np.array(path) for path in paths.values()], len(steps)


def print_row(name, pictures, pixels_per_m):
    """People walk through some of the logs, so a track is false only if it keeps to a wall."""
    grid, paths, scans = follow(DATA / name)
    walls = KDTree(grid.centres(*np.nonzero(grid.cells == OCCUPIED)))
    on_wall = [np.median(walls.query(path[:, :2])[0]) < ON_WALL_M for path in paths]
    seconds = np.array([np.ptp(path[:, 2]) for path in paths])
    stem = name.split("/")[1].split(".")[0]
    counts = f"{len(paths)}, {seconds.sum():.0f} s | {sum(on_wall)}, {seconds[on_wall].sum():.0f} s"
    print(f"| `{stem}` | {scans} | {counts} |", flush=True)
    if pictures:
        picture_of(grid, paths, pixels_per_m).save(pictures / f"{stem}.png")


def picture_of(grid, paths, pixels_per_m):
    """Each track in a color of its own, with a ring where it began."""
    shades = np.select([grid.cells == OCCUPIED, grid.cells == FREE], [0, 255], 205).astype(np.uint8)
    size = np.round(np.array(shades.shape[::-1]) * grid.resolution_m * pixels_per_m).astype(int)
    image = Image.fromarray(shades[::-1]).resize(tuple(size), Image.NEAREST).convert("RGB")
    pen = ImageDraw.Draw(image)
    for number, path in enumerate(paths):
        color = tuple(
            round(255 * part) for part in colorsys.hsv_to_rgb(number * 0.618 % 1, 1, 0.85)
        )
        pixels = (path[:, :2] - grid.origin) * pixels_per_m * (1, -1) + (0, size[1])
        pen.line(pixels.ravel().tolist(), color, 2)
        pen.ellipse([*(pixels[0] - 4), *(pixels[0] + 4)], outline=color, width=2)
    return image


def print_logs(pictures, names=LOGS, pixels_per_m=25):
    print("| Log | Scans | Tracks, and their time | Of those, on a wall |\n" + "|---" * 4 + "|")
    for name in names:
        print_row(name, pictures, pixels_per_m)


def print_legs(pictures):
    print_logs(pictures, ["bags/leg_tracker_people.bag"], 80)
