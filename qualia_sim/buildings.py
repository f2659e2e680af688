"""Generates an office floor: two rows of rooms, a corridor that loops round a core, furniture."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN, Grid

CELL_M = 0.05
# Every length below is in cells.
WALL = 3
MIN_DOOR_WIDTH = 14
AISLE = 16  # kept clear around furniture and in front of doors
FURNITURE_MIX = (0.35, 0.35, 0.2, 0.1)


class Box(NamedTuple):
    left: int
    bottom: int
    right: int
    top: int

    def grown(self, by: int) -> "Box":
        return Box(self.left - by, self.bottom - by, self.right + by, self.top + by)

    @property
    def cells(self) -> tuple[slice, slice]:
        return slice(max(self.bottom, 0), self.top), slice(max(self.left, 0), self.right)


def generate(seed: int) -> Grid:
    """About 170 m² in eight to eleven rooms. At least one door is only 0.7 m wide."""
    return _FloorGenerator(np.random.default_rng(seed)).grid


class _FloorGenerator:
    def __init__(self, random: np.random.Generator) -> None:
        self._random = random
        width, corridor = self._between(300, 340), self._between(26, 32)
        south = Box(WALL, WALL, width, WALL + self._between(56, 68))
        hall = Box(WALL, south.top + WALL, width, south.top + 2 * corridor + self._between(52, 62))
        north = Box(WALL, hall.top + WALL, width, hall.top + self._between(56, 68))
        self._cells = np.full((north.top + WALL, width + WALL), OCCUPIED, np.int8)
        self._reserved = np.zeros(self._cells.shape, bool)
        self._has_door = False

        lobby = Box(WALL, hall.bottom, self._between(80, 105), hall.top)
        core = Box(lobby.right, hall.bottom + corridor, width - corridor, hall.top - corridor)
        self._cells[hall.cells] = FREE
        self._cells[core.cells] = OCCUPIED
        rooms = [
            *self._row(south, self._between(3, 4), doors_north=True),
            *self._row(north, self._between(3, 4), doors_north=False),
            *self._row(core.grown(-WALL), self._between(2, 3), doors_north=random.random() < 0.5),
        ]
        for room in rooms:
            self._furnish(room, self._between(2, 4))
        self._reserved[hall._replace(left=core.left - AISLE).cells] = True
        self._furnish(lobby, 4)

        cells = self._cells[::-1, ::-1] if random.random() < 0.5 else self._cells
        self.grid = Grid(np.pad(cells, 4, constant_values=UNKNOWN), CELL_M, (0.0, 0.0))

    def _between(self, low: int, high: int) -> int:
        return int(self._random.integers(low, high, endpoint=True))

    def _row(self, row: Box, count: int, *, doors_north: bool) -> list[Box]:
        """Divide a strip into rooms, each with a door to the corridor and some to the next room."""
        fractions = np.cumsum([0, *self._random.uniform(1, 1.7, count)])
        edges = row.left + (fractions / fractions[-1] * (row.right + WALL - row.left)).round()
        rooms = [Box(int(a), row.bottom, int(b) - WALL, row.top) for a, b in pairwise(edges)]
        for room in rooms:
            self._cells[room.cells] = FREE
            left, right = self._doorway(room.left, room.right)
            bottom = room.top if doors_north else room.bottom - WALL
            self._open(Box(left, bottom, right, bottom + WALL))
            if room is not rooms[-1] and self._random.random() < 0.3:
                bottom, top = self._doorway(room.bottom, room.top)
                self._open(Box(room.right, bottom, room.right + WALL, top))
        return rooms

    def _doorway(self, low: int, high: int) -> tuple[int, int]:
        width = self._between(16, 20) if self._has_door else MIN_DOOR_WIDTH
        self._has_door = True
        start = self._between(low + 4, high - 4 - width)
        return start, start + width

    def _open(self, door: Box) -> None:
        self._cells[door.cells] = FREE
        self._reserved[door.grown(2).cells] = True

    def _furnish(self, room: Box, count: int) -> None:
        """Cupboards and desks stand against a wall; tables and planters stand free."""
        kinds = self._random.choice(["cupboard", "desk", "table", "planter"], 6, p=FURNITURE_MIX)
        for attempt in range(60):
            kind = kinds[attempt // 10]
            long, short = {
                "cupboard": (self._between(18, 36), 8),
                "desk": (self._between(24, 32), 14),
                "table": (self._between(22, 30), 16),
                "planter": (10, 10),
            }[kind]
            piece = self._place(room, long, short, against_wall=kind in ("cupboard", "desk"))
            if piece is None or self._reserved[piece.grown(AISLE).cells].any():
                continue
            self._reserved[piece.cells] = True
            rows, columns = np.indices(self._cells[piece.cells].shape)
            if kind == "table":  # a lidar sees only its legs
                solid = ((rows < 2) | (rows > rows.max() - 2)) & (
                    (columns < 2) | (columns > columns.max() - 2)
                )
            else:
                solid = (kind != "planter") | (np.hypot(rows - 4.5, columns - 4.5) < 5)
            self._cells[piece.cells][solid] = OCCUPIED
            if not (count := count - 1):
                return

    def _place(self, room: Box, long: int, short: int, *, against_wall: bool) -> Box | None:
        along_x = self._random.random() < 0.5
        width, depth = (long, short) if along_x else (short, long)
        area = room if against_wall else room.grown(-AISLE)
        lefts, bottoms = (area.left, area.right - width), (area.bottom, area.top - depth)
        if lefts[0] > lefts[1] or bottoms[0] > bottoms[1]:
            return None
        left, bottom = self._between(*lefts), self._between(*bottoms)
        if against_wall:
            side = self._between(0, 1)
            left, bottom = (left, bottoms[side]) if along_x else (lefts[side], bottom)
        return Box(left, bottom, left + width, bottom + depth)
