"""Generated drives with a known true path, through buildings that are hard to map."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from qualia_core.geometry.grid import FREE, OCCUPIED, Grid
from qualia_core.geometry.pose import NS_PER_S, Pose2, wrap
from qualia_core.sensors.scans import Observation, Scan
from qualia_sim.people import PERSON_RADIUS_M
from qualia_sim.raycast import Walls, cast_at_discs
from qualia_sim.walkers import Walkers

CELL_M = 0.05
TURN_RADPS = 0.6
COMPANIONS = 6

Point = tuple[float, float]
Box = tuple[float, float, float, float]
"""Left, bottom, right, top."""


@dataclass(frozen=True)
class Rig:
    """A robot's lidar, and how it is driven."""

    beams: int
    field_deg: float
    range_m: float
    period_s: float
    speed_mps: float


SPARSE = Rig(beams=180, field_deg=180, range_m=30, period_s=0.5, speed_mps=1.0)
PINKIE = Rig(beams=360, field_deg=360, range_m=12, period_s=0.1, speed_mps=0.5)


@dataclass(frozen=True)
class Drive:
    observations: list[Observation]
    truth: list[Pose2]


def building(floors: Sequence[Box], solids: Iterable[Box] = ()) -> Walls:
    """Rock, with `floors` cut out of it and `solids` put back."""
    origin = np.floor(np.min(floors, axis=0)[:2]) - 1
    columns, rows = ((np.max(floors, axis=0)[2:] + 1 - origin) / CELL_M).astype(int)
    cells = np.full((rows, columns), OCCUPIED, np.int8)
    for boxes, value in ((floors, FREE), (solids, OCCUPIED)):
        for box in boxes:
            left, bottom, right, top = np.rint((box - np.tile(origin, 2)) / CELL_M).astype(int)
            cells[bottom:top, left:right] = value
    return Walls(Grid(cells, CELL_M, (origin[0], origin[1])))


def path_through(route: Sequence[Point], rig: Rig) -> list[Pose2]:
    """The pose at each scan: turn on the spot, then weave a little on the way to the next point."""
    path: list[Pose2] = []
    for (x, y), (to_x, to_y) in pairwise(route):
        start = Pose2(x, y, math.atan2(to_y - y, to_x - x))
        if path:
            turn = wrap(start.yaw - path[-1].yaw)
            steps = math.ceil(abs(turn) / (TURN_RADPS * rig.period_s))
            path += [start @ Pose2(yaw=-turn * (1 - step / steps)) for step in range(steps)]
        length_m = math.hypot(to_x - x, to_y - y)
        weave = math.pi * math.ceil(length_m / 7) / length_m
        for along in np.arange(0, length_m, rig.speed_mps * rig.period_s).tolist():
            slope = 0.1 * weave * math.sin(2 * weave * along) * (length_m > 4)
            aside = 0.1 * math.sin(weave * along) ** 2 * (length_m > 4)
            path.append(start @ Pose2(along, aside, math.atan(slope)))
    return path


def drive(walls: Walls, path: list[Pose2], rig: Rig, seed: int, *, crowded: bool = False) -> Drive:
    """Scans with 1 cm of noise, and odometry whose wheels are neither true nor alike."""
    random = np.random.default_rng(seed)
    scale = 1 + random.choice([-1, 1]) * random.uniform(0.01, 0.02)
    veer = random.choice([-1, 1]) * random.uniform(0.0005, 0.001)
    bearings = np.radians((np.arange(rig.beams) / rig.beams - 0.5) * rig.field_deg)
    people = _people_in(walls, path[0], random) if crowded else None
    everyone = np.reshape(people.poses if people else [], (-1, 3))
    starts, paces = random.uniform(0, len(path), COMPANIONS), random.uniform(0.8, 1.3, COMPANIONS)
    starts[0], paces[0] = 3 / (rig.speed_mps * rig.period_s), 1.02  # just ahead, and in step

    observations, odometry = [], Pose2()
    for index, pose in enumerate(path):
        step = path[max(index - 1, 0)].inverse() @ pose
        metres = math.hypot(step.x, step.y)
        slip = random.normal(0, [0.01, 0.003, 0.003]) * math.sqrt(metres + abs(step.yaw))
        yaw = step.yaw * scale + veer * metres + slip[2]
        odometry @= Pose2(step.x * scale + slip[0], step.y * scale + slip[1], yaw)

        ranges = walls.cast(pose.x, pose.y, pose.yaw + bearings, rig.range_m)
        if people:
            for person, place in enumerate((starts + paces * index)[: len(everyone)]):
                everyone[person] = path[int(place) % len(path)] @ Pose2(y=0.5)
            near = np.flatnonzero(np.hypot(*(everyone[:, :2] - pose[:2]).T) < rig.range_m)
            people.poses = list(map(Pose2._make, everyone[near].tolist()))
            discs = np.column_stack((everyone[near, :2], np.full(len(near), PERSON_RADIUS_M)))
            bodies = cast_at_discs(discs, pose.x, pose.y, pose.yaw + bearings)
            people.walk(pose, metres / rig.period_s, rig.period_s)  # out of sight, they wait
            everyone[near] = np.reshape(people.poses, (-1, 3))
            ranges = np.minimum(ranges, np.where(bodies < rig.range_m, bodies, np.inf))
        ranges += random.normal(0, 0.01, rig.beams)
        scan = Scan(round(index * rig.period_s * NS_PER_S), (0.0, 0.0), bearings, ranges, 3.0)
        observations.append(Observation(scan, odometry))
    return Drive(observations, path)


def _people_in(walls: Walls, robot: Pose2, random: np.random.Generator) -> Walkers:
    """They walk a coarser plan, since placing each one reads the whole of it."""
    coarse = Walls(Grid(walls.plan.cells[2::5, 2::5].copy(), 5 * CELL_M, walls.plan.origin))
    return Walkers(coarse, ~coarse.solid, robot, random)


def corridors(
    stops: Sequence[tuple[int, int]], side_m: float, seed: int
) -> tuple[Walls, list[Point]]:
    """Corridors between the corners of a lattice, bare but for a shallow door every 10 to 40 m."""
    random = np.random.default_rng(seed)
    xs, ys = np.cumsum(side_m * random.uniform(1, 1.25, (2, np.max(stops) + 1)), axis=1)
    route = [(float(xs[column]), float(ys[row])) for column, row in stops]
    floors: list[Box] = []
    for (left, bottom), (right, top) in sorted({tuple(sorted(leg)) for leg in pairwise(route)}):
        half = random.uniform(1.0, 1.4)
        floors.append((left - half, bottom - half, right + half, top + half))
        along = random.uniform(5, 40)
        while along < right - left + top - bottom - 5:
            near, far = sorted((0, random.choice([-1, 1]) * (half + 0.15)))
            if right > left:
                floors.append((left + along, bottom + near, left + along + 0.9, bottom + far))
            else:
                floors.append((left + near, bottom + along, left + far, bottom + along + 0.9))
            along += random.uniform(10, 40)
    return building(floors), route


def twin_rooms(rooms: int, approach_m: float) -> tuple[Walls, list[Point]]:
    """Rooms furnished alike, 4 m apart along a corridor, which is one side of a bare ring.

    The route enters the first half of them, goes back and right round the ring, and comes at the
    rest from the far end, when it is least sure where it is.
    """
    length = 4.0 * rooms + 2 * approach_m
    floors = [(-1, y - 1, length + 1, y + 1) for y in (0, approach_m)]
    floors += [(x - 1, -1, x + 1, approach_m + 1) for x in (0, length)]
    solids, visits = [], []
    for x in approach_m + 4.0 * np.arange(rooms):
        floors += [(x - 0.5, 0, x + 0.5, 2), (x - 1.2, 1.2, x + 2.6, 5.2)]
        solids += [(x + 1.4, 3.6, x + 2.6, 4.4), (x - 1.2, 4.7, x - 0.4, 5.2)]
        visits.append([(x, 0), (x, 3), (x + 0.8, 2.4), (x, 2), (x, 0)])
    route = [(0, 0), *(point for visit in visits[: rooms // 2] for point in visit)]
    route += [(0, 0), (0, approach_m), (length, approach_m), (length, 0)]
    route += [point for visit in reversed(visits) for point in visit]
    return building(floors, solids), [*route, (0, 0)]
