"""A small forward camera, for picture tasks: walls in stripes of colour, over a tiled floor."""

import math

import numpy as np
from numpy.typing import NDArray

from qualia_core.geometry.pose import NS_PER_S, Floats, Pose2
from qualia_runners.missions.tasks.devices import Frame
from qualia_sim.scene import RAY_M, SimScene
from qualia_sim.world import World

WIDTH, HEIGHT, VIEW_RAD = 320, 240, math.radians(70)
MOUNT_M, WALL_M, TILE_M = 0.4, 2.0, 0.5
FRAME_ID, PERIOD_NS = "camera", NS_PER_S // 4
_CEILING, _FLOOR, _OTHERS = (214, 220, 226), (150, 140, 128), (200, 70, 110)
_WALLS = np.array([(96, 150, 200), (120, 180, 130), (220, 190, 110), (170, 140, 200)])


class SimulatedCamera:
    """Each frame comes out as the next is taken, so the first after a stop may show motion."""

    def __init__(self) -> None:
        self._taken: Frame | None = None

    def step(self, world: World) -> Frame | None:
        """Call it at each tick in which anyone is watching."""
        earlier = self._taken
        if earlier and world.now_ns - earlier.stamp_ns < PERIOD_NS:
            return None
        self._taken = render(world.scene, world.truth, world.now_ns)
        return earlier


def render(scene: SimScene, pose: Pose2, stamp_ns: int) -> Frame:
    """What the lidar would see from a pose, drawn as tall as the walls. People are red."""
    focal_px = WIDTH / 2 / math.tan(VIEW_RAD / 2)
    left = (WIDTH / 2 - 0.5 - np.arange(WIDTH)) / focal_px
    down = (np.arange(HEIGHT)[:, None] + 0.5 - HEIGHT / 2) / focal_px
    angles, stretch = pose.yaw + np.arctan(left), np.hypot(1, left)
    walls_m = np.minimum(scene.walls.cast(pose.x, pose.y, angles, RAY_M), RAY_M)
    ranges_m = np.minimum(scene.cast(pose.x, pose.y, angles, RAY_M), walls_m)

    def squares(along_m: Floats, side_m: float) -> NDArray[np.int_]:
        x, y = pose.x + along_m * np.cos(angles), pose.y + along_m * np.sin(angles)
        return np.asarray((x + 0.013) // side_m + (y + 0.013) // side_m, int)

    colours = _WALLS[squares(ranges_m, 1.0) % len(_WALLS)]
    colours[ranges_m < walls_m - 0.01] = _OTHERS
    upright = colours / (1 + ranges_m[:, None] / RAY_M)
    floor = (1 - 0.12 * (squares(MOUNT_M / down * stretch, TILE_M) % 2))[..., None] * _FLOOR
    height_m = (MOUNT_M - down * ranges_m / stretch)[..., None]
    pixels = np.where(height_m < 0, floor, np.where(height_m > WALL_M, _CEILING, upright))
    data = pixels.astype(np.uint8).tobytes()
    return Frame(stamp_ns, FRAME_ID, data, "rgb8", WIDTH, HEIGHT, 3 * WIDTH)
