"""The tracker, SLAM and the map, on a robot that circles through a recorded crowd."""

import time
from collections import Counter
from itertools import product

import numpy as np
from scipy.ndimage import distance_transform_edt

from benchmarks import DATA
from qualia_core.geometry.grid import FREE, OCCUPIED, Grid
from qualia_core.geometry.pose import NS_PER_S, Pose2, Velocity
from qualia_core.mapfiles import encode_picture
from qualia_core.sensors.synchronizer import ScanOdomSynchronizer
from qualia_core.settings import Settings
from qualia_core.settings.robot import Robot
from qualia_core.settings.simulation import SimLidar
from qualia_runners.mapping.occupancy_mapper import OccupancyMapper
from qualia_runners.slam.slam import Slam
from qualia_runners.tracking.moving_obstacles import MovingObstacleTracker
from qualia_sim.recorded_people import RecordedPeople, Tracks
from qualia_sim.world import World

SCENES = {"zara02": Pose2(-2, -6, 0), "students03": Pose2(8, 4, 0)}
CIRCLE = Velocity(1.0, 1 / 3)
LIDAR = SimLidar(beams=720, range_max_m=25)
STARTS, DRIVE_S = 4, 20
NEAR_M, MATCH_M, MIN_HITS, WALKING_MPS = 5.0, 0.4, 3, 0.4
CHI2_95 = 5.99


def room_around(tracks):
    """Walls 5 m beyond the tracks, and four pillars between."""
    low, high = tracks.rows[:, 2:].min(axis=0) - 5, tracks.rows[:, 2:].max(axis=0) + 5
    cells = np.full(np.ceil((high - low) / 0.05).astype(int)[::-1], OCCUPIED, np.int8)
    cells[2:-2, 2:-2] = FREE
    for row, column in ((40, 70), (60, -50), (-45, 40), (-70, -65)):
        cells[row : row + 8, column : column + 8] = OCCUPIED
    return Grid(cells, 0.05, tuple(low.tolist()))


def drive(world, command, seconds, settings=None):
    """The observations of a drive. `command` gives the velocity at each time."""
    synchronizer, start_ns = ScanOdomSynchronizer(settings or Settings()), world.now_ns
    synchronizer.add(world.mount)
    while (elapsed_s := (world.now_ns - start_ns) / NS_PER_S) < seconds:
        world.command(command(elapsed_s))
        for reading in world.step():
            yield from synchronizer.add(reading)


def crowded_worlds(scene, legs, lidar=LIDAR):
    tracks = Tracks.load(DATA / f"crowds/ucy_{scene}.csv")
    plan, robot = room_around(tracks), Robot(max_speed_mps=1.2)
    for seed, from_s in enumerate(np.linspace(10, tracks.last_s - 2 * DRIVE_S, STARTS)):
        world = World(plan, seed, start=SCENES[scene], robot=robot, lidar=lidar)
        world.scene.people = RecordedPeople(tracks, from_s, legs=legs, radius_m=0.2)
        yield world


class Score:
    """Of the walkers within `NEAR_M` that at least `MIN_HITS` beams hit."""

    def __init__(self):
        self.forecasts_m, self.ideal_m, self.positions_m, self.inside = [], [], [], []
        self.tracked, self.delays, self.false, self.step_ms = [], [], [], []

    def add_drive(self, world):
        tracker, waited, found = MovingObstacleTracker(), Counter(), set()
        for observation in drive(world, lambda _: CIRCLE, DRIVE_S):
            start_s = time.process_time()
            tracker.update(observation)
            moving = tracker.obstacles(world.truth @ observation.odom_from_base.inverse())
            self.step_ms.append(1e3 * (time.process_time() - start_s))

            people, robot = world.scene.people, complex(*world.truth[:2])
            before, now, later = (people.tracks.at(people.time_s + s) for s in (-0.1, 0, 1))
            at = np.array([complex(*each.position) for each in moving] + [np.inf])
            gaps_m = np.abs(at[:, None] - [*now.values(), 1e9])
            self.false += list(gaps_m.min(axis=1)[np.abs(at - robot) < NEAR_M] > MATCH_M)
            hits = world.truth.apply(observation.scan.hits) @ [1, 1j]
            for column, (person, centre) in enumerate(now.items()):
                nearest, gap_m = gaps_m[:, column].argmin(), gaps_m[:, column].min()
                is_tracked = gap_m < MATCH_M and gaps_m[nearest].argmin() == column
                velocity = (centre - before.get(person, centre)) / 0.1
                is_seen = np.count_nonzero(np.abs(hits - centre) < 0.3) >= MIN_HITS
                if is_seen and abs(velocity) > WALKING_MPS and person not in found:
                    waited[person] += 1
                    self.delays += [waited[person]] * bool(is_tracked)
                if is_tracked:
                    found.add(person)
                if is_seen and abs(velocity) > WALKING_MPS and abs(centre - robot) < NEAR_M:
                    self.tracked.append(is_tracked)
                    if is_tracked and person in later:
                        self._add_forecast(moving[nearest], centre, velocity, later[person])

    def _add_forecast(self, track, centre, velocity, later):
        error_m = abs(complex(*(track.position + track.velocity)) - later)
        self.positions_m.append(abs(complex(*track.position) - centre))
        self.forecasts_m.append(error_m)
        self.ideal_m.append(abs(centre + velocity - later))
        variance = track.covariance[::2, ::2].sum()  # of x + 1 s × its velocity
        self.inside.append(error_m**2 < CHI2_95 * variance)

    def __str__(self):
        return (
            f"{np.mean(self.tracked):.1%} | {np.mean(self.false):.1%} "
            f"| {np.median(self.delays):.0f}, {np.percentile(self.delays, 90):.0f} "
            f"| {np.mean(self.positions_m):.3f} m "
            f"| {np.mean(self.forecasts_m):.2f} m ({np.mean(self.ideal_m):.2f}) "
            f"| {np.mean(self.inside):.0%} | {np.median(self.step_ms):.2f} ms"
        )


def print_tracking(_pictures, lidar=LIDAR):
    print(
        "| Crowd | Tracked | Tracks on nobody | Scans to detect: median, 90% | Position error ",
        end="",
    )
    print("| Error at 1 s (from the true velocity) | Inside the 95% ellipse | A scan |")
    print("|---" * 8 + "|")
    for scene, legs in product(SCENES, (False, True)):
        score = Score()
        for world in crowded_worlds(scene, legs, lidar):
            score.add_drive(world)
        print(f"| `{scene}`, {'legs' if legs else 'discs'} | {score} |", flush=True)


def print_mapping(pictures, lidar=LIDAR):
    """A ghost is an occupied cell over 0.3 m from any wall. The map is drawn once a second."""
    print("| Crowd | Worst pose error | Scans lost | Ghost cells: mean, and at the end |")
    print("|---" * 4 + "|")
    for scene, legs in product(SCENES, (False, True)):
        errors_m, ghosts, last, lost = [], [], [], 0
        for world in crowded_worlds(scene, legs, lidar):
            slam, mapper, plan, origin = Slam(), OccupancyMapper(0.05), world.walls.plan, None
            is_floor = distance_transform_edt(plan.cells == FREE) * plan.resolution_m > 0.3
            for count, observation in enumerate(drive(world, lambda _: CIRCLE, DRIVE_S)):
                estimate, origin = slam.track(observation), origin or world.truth
                errors_m.append((origin @ estimate.map_from_base).distance_m(world.truth))
                lost += estimate.lost
                if count % 10 == 9 and (update := slam.take_update()) and mapper.apply(update):
                    grid = mapper.grid()
                    points = origin.apply(grid.centres(*np.nonzero(grid.cells == OCCUPIED)))
                    rows, columns = plan.index(points)
                    at = rows.clip(0, len(is_floor) - 1), columns.clip(0, is_floor.shape[1] - 1)
                    ghosts.append(is_floor[at].sum())
            last.append(ghosts[-1])
        shape = "legs" if legs else "discs"
        if pictures:
            (pictures / f"{scene}-{shape}.png").write_bytes(encode_picture(grid, "PNG"))
        figures = f"{max(errors_m):.2f} m | {lost} | {np.mean(ghosts):.0f}, {np.mean(last):.0f}"
        print(f"| `{scene}`, {shape} | {figures} |", flush=True)
