"""A simulated world that is a saved map, with its site's docks."""

import numpy as np
from scipy import ndimage

from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN, Grid
from qualia_core.geometry.pose import Pose2
from qualia_core.sensors.readings import Reading
from qualia_core.settings import Settings
from qualia_core.state.site import Site
from qualia_sim.body import Body
from qualia_sim.dock import SimulatedDock
from qualia_sim.raycast import Walls
from qualia_sim.rehearsal import docks
from qualia_sim.world import World

LIVELY_CELLS = 1600
"""People and doors keep to a square of this side round the start, which bounds their cost."""


def floor_plan(grid: Grid, site: Site, body: Body) -> Grid:
    """The map as a true plan, in which unknown cells are walls.

    A speck of unknown in open floor is only a cell that no beam crossed, so it becomes floor.
    """
    closed = ndimage.minimum_filter(ndimage.maximum_filter(grid.cells == FREE, 3), 3)
    closed &= ~ndimage.maximum_filter(grid.cells == OCCUPIED, 3)
    plan = Grid(np.where(closed, np.int8(FREE), grid.cells), grid.resolution_m, grid.origin)
    for dock in site.docks.values():
        docks.clear_bay(plan, dock, body)
    return plan


class SiteWorld(World):
    _docks: tuple[SimulatedDock, ...] = ()

    @classmethod
    def of(cls, plan: Grid, site: Site, seed: int, settings: Settings, start: Pose2) -> "SiteWorld":
        undocked = settings.sim_dock.model_copy(update={"shape": "none"})
        lively, window = _floor_around(plan, start)
        world = cls.from_settings(
            lively, seed, settings.model_copy(update={"sim_dock": undocked}), start
        )
        whole = Walls(plan)
        world.walls.solid = whole.solid[window]  # a view, so that a door shuts in both
        world.walls = world.scene.walls = whole

        pins = np.random.default_rng([seed, 3])
        world._docks = tuple(
            docks.simulated(dock, settings.sim_dock, world.body, pins)
            for dock in site.docks.values()
        )
        for dock in world._docks:
            dock.update(start, by_hand=True)
        return world

    def step(self) -> list[Reading]:
        """The scene has one dock at a time: the nearest."""
        if self._docks:
            self.scene.dock = min(self._docks, key=lambda dock: dock.docked.distance_m(self.truth))
        return super().step()


def _floor_around(plan: Grid, start: Pose2) -> tuple[Grid, tuple[slice, slice]]:
    """The floor that joins the start. Some maps show more outside the building than in it."""
    row, column = (int(each[0]) for each in plan.index(np.array([start[:2]])))
    bottom, left = (
        max(min(at - LIVELY_CELLS // 2, size - LIVELY_CELLS), 0)
        for at, size in zip((row, column), plan.cells.shape, strict=True)
    )
    window = slice(bottom, bottom + LIVELY_CELLS), slice(left, left + LIVELY_CELLS)
    labels, _ = ndimage.label(plan.cells[window] == FREE)
    cells = np.where(labels == labels[row - bottom, column - left], np.int8(FREE), np.int8(UNKNOWN))
    x, y = np.add(plan.origin, np.multiply((left, bottom), plan.resolution_m)).tolist()
    return Grid(cells, plan.resolution_m, (x, y)), window
