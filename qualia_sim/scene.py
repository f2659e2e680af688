"""The obstacles for beams and for the robot: walls, posts, boxes, people and a dock."""

import math

import numpy as np

from qualia_core.geometry.grid import Grid
from qualia_core.geometry.pose import Floats, Pose2
from qualia_core.settings.robot import Disturbances
from qualia_sim.body import Body
from qualia_sim.boxes import Box, cast_at_boxes
from qualia_sim.dock import SimulatedDock
from qualia_sim.people import People
from qualia_sim.raycast import Walls, cast_at_discs

Bounds = tuple[float, float, float, float]
"""Left, bottom, right, top."""

DARK_M = (0.0, 1.0)
VANISHING_M = (0.7, math.inf)
"""The ranges between which each kind of surface returns a beam."""
PATCH_M = 1.0
LIDAR_HEIGHT_M = 0.18
RAY_M = 12.0


class SimScene:
    def __init__(self, plan: Grid) -> None:
        self.walls = Walls(plan)
        self.people: People | None = None
        self.dock: SimulatedDock | None = None
        self.posts: list[tuple[float, float, float]] = []
        """Each is x, y and radius."""
        self.boxes: list[Box] = []
        self.robot_height_m = math.inf
        self._posts_seen: list[tuple[float, float, float]] = []
        self._post_rows, self._dark_patches = np.empty((0, 3)), np.empty((0, 6))

    def add_post(self, x: float, y: float, diameter_m: float = 0.025) -> None:
        """An exact disc, which may be much thinner than the plan's cells."""
        self.posts.append((x, y, diameter_m / 2))

    def darken(self, box: Bounds, returns_m: tuple[float, float]) -> None:
        """Whatever is in a box returns a beam only between two ranges. It still blocks the beam."""
        self._dark_patches = np.vstack((self._dark_patches, (*box, *returns_m)))

    def darken_at_random(self, disturbances: Disturbances, random: np.random.Generator) -> None:
        """Tile the plan with square patches, and darken the configured fractions of them."""
        if not (disturbances.dark_surfaces or disturbances.vanishing_surfaces):
            return
        faces = self.walls.plan.centres(*np.nonzero(self.walls.faces()))
        for x, y in np.unique(faces // PATCH_M, axis=0) * PATCH_M:
            draw = random.random()
            if draw < disturbances.dark_surfaces:
                self.darken((x, y, x + PATCH_M, y + PATCH_M), DARK_M)
            elif 1 - draw <= disturbances.vanishing_surfaces:
                self.darken((x, y, x + PATCH_M, y + PATCH_M), VANISHING_M)

    def cast(self, x: float | Floats, y: float | Floats, angles: Floats, range_m: float) -> Floats:
        """The true range of each of the lidar's beams; +inf if it has no return."""
        ranges = self._cast_at_uprights(x, y, angles, range_m)
        if boxes := [box for box in self.boxes if box.underside_m < LIDAR_HEIGHT_M < box.height_m]:
            origin = np.array([np.mean(x), np.mean(y), LIDAR_HEIGHT_M])
            rays = np.column_stack((np.cos(angles), np.sin(angles), np.zeros(len(angles))))
            return np.minimum(ranges, cast_at_boxes(boxes, origin, rays))
        return ranges

    def cast_3d(self, origin: Floats, rays: Floats) -> Floats:
        """The same for (n, 3) unit rays. Walls, posts and people are taller than any sensor."""
        level = np.maximum(np.hypot(rays[:, 0], rays[:, 1]), 1e-9)
        angles = np.arctan2(rays[:, 1], rays[:, 0])
        uprights_m = self._cast_at_uprights(origin[0], origin[1], angles, RAY_M) / level
        nearest_m: Floats = np.minimum(uprights_m, cast_at_boxes(self.boxes, origin, rays))
        return nearest_m

    def _cast_at_uprights(
        self, x: float | Floats, y: float | Floats, angles: Floats, range_m: float
    ) -> Floats:
        ranges = self.walls.cast(x, y, angles, range_m)
        discs = np.vstack((self._posts(), self.people.discs)) if self.people else self._posts()
        if len(discs):
            ranges = np.minimum(ranges, cast_at_discs(discs, x, y, angles))
        if self.dock:
            ranges = np.minimum(ranges, self.dock.cast(x, y, angles))
        if len(self._dark_patches):
            left, bottom, right, top, near_m, far_m = self._dark_patches.T[:, :, None]
            within_m = np.minimum(ranges, range_m) + 1e-6  # just under the surface
            hit_x, hit_y = x + within_m * np.cos(angles), y + within_m * np.sin(angles)
            on_patch = (left <= hit_x) & (hit_x <= right) & (bottom <= hit_y) & (hit_y <= top)
            ranges[(on_patch & ((ranges < near_m) | (ranges > far_m))).any(axis=0)] = np.inf
        return ranges

    def gap_m(self, body: Body, pose: Pose2, limit_m: float) -> float:
        """From a body to the nearest wall, post, box or pit, up to a limit. Zero is contact."""
        gap_m = self.walls.clearance_m(pose.x, pose.y, body.reach_m + limit_m) - body.reach_m
        if gap_m < limit_m and not body.is_disc:
            gap_m = self.walls.polygon_clearance_m(pose.apply(body.outline()), limit_m)
        if self.posts:
            gap_m = min(gap_m, float(body.gaps_to_discs_m(pose, self._posts()).min()))
        for box in self.boxes:
            if box.underside_m < self.robot_height_m:
                gap_m = min(gap_m, body.gap_to_polygon_m(pose, box.corners))
        return gap_m

    def _posts(self) -> Floats:
        """`posts` as an array, which is rebuilt only when the list has changed."""
        if self.posts != self._posts_seen:
            self._posts_seen = list(self.posts)
            self._post_rows = np.array(self.posts, float).reshape(-1, 3)
        return self._post_rows
