"""A simulated charging dock.

Its frame is at the middle of its face, with x pointing into it. The contacts are spring pins on a
bar below the lidar's plane, so the lidar sees only the shape round them.
"""

import itertools
import math

import numpy as np

from qualia_core.errors import QualiaError
from qualia_core.geometry.pose import Floats, Pose2, wrap
from qualia_core.settings.simulation import SimDock
from qualia_sim.body import Body
from qualia_sim.raycast import Mask, Walls, cast_at_polygons, random_pose

DEPTH_M, PLATE_M = 0.12, 0.004
PIN_M = 0.025  # how far the pins reach from the face
RESTING_GAP_M = 0.008  # of a robot that has been put on the dock
CONTACT_ASIDE_M, CONTACT_RAD = 0.025, math.radians(6)
MAX_CONTACT_MPS = 0.12
WING_M, WING_GAP_M = 0.1, 0.035
ROOM_M, STRAIGHT_WALL_M, PLACING_TRIES = 1.0, 0.6, 60


class SimulatedDock:
    def __init__(
        self,
        model: SimDock,
        body: Body,
        docked: Pose2,
        random: np.random.Generator,
        outlines: list[Floats] | None = None,
    ) -> None:
        """`outlines`, in its own frame, replace those of the model's shape."""
        self.model, self._body, self._random = model, body, random
        self._base_from_dock = base_from_face(body, backwards=model.backwards)
        self.docked = docked
        """The robot's pose on it, in the plan's frame. Set it to move the dock."""
        self.is_live = True
        """False for a dock that is unplugged."""
        self._outlines = outlines or _outlines(model.shape, body)
        self._solids = [*self._outlines, _rectangle(0, PLATE_M, -0.08, 0.08)]
        self._is_seated = self._conducts = False

    @property
    def pose(self) -> Pose2:
        return self.docked @ self._base_from_dock

    @property
    def outlines(self) -> list[Floats]:
        """What the lidar can hit, in the plan's frame."""
        return list(map(self.pose.apply, self._outlines))

    @property
    def has_contact(self) -> bool:
        return self._is_seated and self._conducts and self.is_live

    def update(self, robot: Pose2, *, by_hand: bool = False) -> None:
        """Each time that the robot arrives by itself, the contacts may fail."""
        was_seated, self._is_seated = self._is_seated, self.seats(robot)
        if self._is_seated and (by_hand or not was_seated):
            self._conducts = by_hand or self._random.random() >= self.model.contact_failures

    def seats(self, robot: Pose2) -> bool:
        """Whether the robot's contacts are on the pins."""
        if not robot.is_near(self.docked, 0.1, CONTACT_RAD):
            return False
        x, y, _ = self.pose.between(robot @ self._base_from_dock)
        return abs(y) <= CONTACT_ASIDE_M and abs(x - RESTING_GAP_M) <= PIN_M

    def cast(self, x: float | Floats, y: float | Floats, angles: Floats) -> Floats:
        return cast_at_polygons(self.outlines, x, y, angles)

    def gap_m(self, robot: Pose2, limit_m: float) -> float:
        if robot.distance_m(self.docked) > 3 * self._body.reach_m + 3 * DEPTH_M + limit_m:
            return limit_m
        local = self.pose.between(robot)
        return min(self._body.gap_to_polygon_m(local, solid) for solid in self._solids)


def place_by_a_wall(
    model: SimDock, body: Body, walls: Walls, floor: Mask, near: Pose2, random: np.random.Generator
) -> Pose2:
    """The docked pose, for a dock with its back to a straight wall, and open floor in front."""
    depth_m = PLATE_M if model.shape == "flat" else DEPTH_M
    base_from_wall = base_from_face(body, backwards=model.backwards) @ Pose2(depth_m)
    room_m = ROOM_M + 2 * body.reach_m + depth_m
    tries = [near, *(random_pose(walls.plan, floor, random) for _ in range(PLACING_TRIES))]
    aside_m = np.linspace(-1, 1, 25) * max(STRAIGHT_WALL_M, body.reach_m + 0.2)
    tries.sort(key=near.distance_m)
    for uneven_m, (x, y, _) in itertools.product((PLATE_M, 1.5 * walls.plan.resolution_m), tries):
        for yaw in np.radians([*range(0, 360, 90), *range(0, 360, 3)]).tolist():
            (range_m,) = walls.cast(x, y, np.array([yaw]), 4.0).tolist()
            if math.isinf(range_m):
                continue
            front = Pose2(x, y, wrap(yaw)) @ Pose2(range_m - room_m)
            xs, ys = front.apply(np.column_stack((0 * aside_m, aside_m))).T
            ranges_m = walls.cast(xs, ys, np.full(len(xs), yaw), room_m + 1)
            if np.abs(ranges_m - room_m).max() < uneven_m:
                return front @ Pose2(float(ranges_m.min())) @ base_from_wall.inverse()
    raise QualiaError("the plan has no straight wall with room for a dock: give sim_dock.pose")


def base_from_face(body: Body, *, backwards: bool) -> Pose2:
    """The dock's frame, for a robot that has been put on it."""
    sign = -1 if backwards else 1
    end_m = float((sign * body.outline()[:, 0]).max())
    return Pose2(sign * (end_m + RESTING_GAP_M), 0.0, math.pi * backwards)


def _rectangle(front: float, back: float, right: float, left: float) -> Floats:
    return np.array([(front, right), (back, right), (back, left), (front, left)], float)


def _outlines(shape: str, body: Body) -> list[Floats]:
    if shape == "box":
        return [_rectangle(0, DEPTH_M, -0.16, 0.16)]
    if shape == "v":
        left = [(0.07, 0.0), (0.0, 0.12), (0.0, 0.2), (DEPTH_M, 0.2)]
        return [np.array([*left, *((x, -y) for x, y in left[:0:-1])])]
    if shape == "posts":
        post = 0.035 * np.exp(1j * np.linspace(0, math.tau, 12, endpoint=False))
        return [np.column_stack((post.real + 0.035, post.imag + y)) for y in (-0.15, 0.15)]
    if shape == "cradle":
        inner_m = body.half_width_m + WING_GAP_M
        wings = [_rectangle(-WING_M, DEPTH_M, y, y + 0.04) for y in (inner_m, -inner_m - 0.04)]
        return [_rectangle(0, DEPTH_M, -inner_m, inner_m), *wings]
    return [_rectangle(0, PLATE_M, -0.16, 0.16)]
