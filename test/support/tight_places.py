"""Tight places as exact polygons at any angle to the grid, and a swept check of paths in them."""

import math
from dataclasses import dataclass

import numpy as np
import shapely
from shapely import affinity

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.grid import FREE, OCCUPIED, Grid
from qualia_core.geometry.pose import Pose2, wrap
from qualia_core.sensors.scans import Scan
from qualia_core.settings import Settings
from qualia_core.state.site import MapPose
from qualia_runners.mapping.keyframes import GraphUpdate
from qualia_runners.mapping.occupancy_mapper import OccupancyMapper
from qualia_runners.navigation.planner_server import PlannerServer, Situation

CART = (0.35, 0.22, -0.35, 0.22, -0.35, -0.22, 0.35, -0.22)
REAR_AXLE_CART = (0.52, 0.22, -0.18, 0.22, -0.18, -0.22, 0.52, -0.22)
FORK = (0.4, 0.26, -0.2, 0.26, -0.2, -0.16, 0.25, -0.16, 0.25, 0.14, 0.4, 0.14)  # and lopsided

CORRIDOR = (0, 0, 6, 1.2)


def door(width_m=0.65):
    return [CORRIDOR, (3 - width_m / 2, 1.2, 3 + width_m / 2, 1.35), (1.5, 1.35, 4.5, 4)]


def aisle(width_m=0.7):
    return [CORRIDOR, (3 - width_m / 2, 1.2, 3 + width_m / 2, 3.7)]


def corner(width_m=0.9):
    return [(0, 0, 3, width_m), (3 - width_m, 0, 3, 3)]


@dataclass
class Place:
    """Floor made of boxes (left, bottom, right, top), placed on the map at a pose."""

    boxes: list
    frame: Pose2

    @classmethod
    def anywhere(cls, boxes, seed):
        return cls(boxes, Pose2(*np.random.default_rng(seed).uniform(-math.pi, math.pi, 3)))

    @property
    def floor(self):
        return placed(shapely.union_all([shapely.box(*box) for box in self.boxes]), self.frame)

    def drawn(self):
        """A cell is occupied if its centre is in a wall."""
        left, bottom, right, top = np.floor(np.array(self.floor.buffer(0.3).bounds) / 0.05)
        x, y = np.meshgrid(np.arange(left, right) + 0.5, np.arange(bottom, top) + 0.5)
        cells = np.where(shapely.contains_xy(self.floor, x * 0.05, y * 0.05), FREE, OCCUPIED)
        return Grid(cells.astype(np.int8), 0.05, (left * 0.05, bottom * 0.05))

    def mapped(self, seed=0):
        """By the real mapper, from noisy scans and poses along the middle of each box."""
        random, angles = np.random.default_rng(seed), np.radians(np.arange(360.0) - 180)
        rings = [shapely.get_coordinates(ring) @ (1, 1j) for ring in shapely.get_rings(self.floor)]
        starts = np.concatenate([ring[:-1] for ring in rings])[:, None]
        walls = np.concatenate([np.diff(ring) for ring in rings])[:, None]
        scans, poses = [], []
        for left, bottom, right, top in self.boxes:
            inset = min(right - left, top - bottom) / 2
            for x, y in np.linspace(
                (left + inset, bottom + inset), (right - inset, top - inset), 8
            ):
                pose = self.frame @ Pose2(x, y, random.uniform(-3, 3))
                rays, to_start = np.exp(-1j * (angles + pose.yaw)), starts - complex(*pose[:2])
                across = (rays * walls).imag
                ranges, along = (to_start.conj() * walls).imag, -(rays * to_start).imag
                hit = (ranges / across > 0) & (abs(along / across - 0.5) <= 0.5 + 1e-9)
                ranges = np.where(hit, ranges / across, np.inf).min(axis=0)
                scans.append(Scan(0, (0.0, 0.0), angles, random.normal(ranges, 0.01), 12.0))
                poses.append(random.normal(pose, (0.007, 0.007, 0.002)))
        mapper = OccupancyMapper(0.05)
        mapper.apply(GraphUpdate(0, tuple(scans), 0, np.array(poses)))
        return mapper.grid()

    def pose(self, x, y, yaw=0.0):
        return self.frame @ Pose2(x, y, yaw)

    def goal(self, x, y, yaw=None):
        pose = self.pose(x, y, yaw or 0.0)
        return MapPose(x=pose.x, y=pose.y, yaw=None if yaw is None else float(wrap(pose.yaw)))

    def gaps_m(self, path, corners):
        """The true gap to the walls, each centimetre along a path; and where it is rotating."""
        poses = np.column_stack((path.points, np.unwrap(path.yaws)))
        at = np.linspace(0, len(poses) - 1, 10 * len(poses) - 9)
        x, y, yaw = (np.interp(at, np.arange(len(poses)), axis)[:, None] for axis in poses.T)
        outlines = x + 1j * y + np.exp(1j * yaw) * (np.reshape(corners, (-1, 2)) @ (1, 1j))
        bodies = shapely.polygons(np.stack((outlines.real, outlines.imag), axis=-1))
        rotating = np.append(np.hypot(*np.diff(path.points, axis=0).T) == 0, False)
        return shapely.distance(bodies, self.floor.boundary), rotating[at.astype(int)]


def placed(shape, pose):
    turned = affinity.rotate(shape, pose.yaw, origin=(0, 0), use_radians=True)
    return affinity.translate(turned, pose.x, pose.y)


def server_for(corners, grid):
    server = PlannerServer(Settings.model_validate({"robot": {"footprint": corners}}))
    server.on_map(grid)
    return server


def plan(server, start, goal, **situation):
    """A path, or a failure."""
    result = server.plan(Situation(start, BeliefRisk(0.5, 0.5), **situation), goal).result()
    return getattr(result, "path", result)


def stops(path):
    """How often it changes between driving forwards, reversing and rotating."""
    moves = np.where(np.diff(path.along_m) > 0, path.directions[:-1], 0)
    return np.count_nonzero(np.diff(moves))
