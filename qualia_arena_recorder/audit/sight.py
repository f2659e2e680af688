"""Signals of what the lidar saw, against the map: a pose that does not fit, beams that are lost."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby, pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from qualia_arena_recorder.audit.motion import Tracks
from qualia_arena_recorder.audit.recording import Recording, View
from qualia_arena_recorder.audit.timeline import STEP_S, Mask
from qualia_core.geometry.grid import FREE, OCCUPIED, Grid
from qualia_core.geometry.pose import Floats

Points = NDArray[np.complex128]
BEAMS, BATCH = 60, 200
REACH_M, RAY_STEP_M, TOLERANCE_M = 6.0, 0.05, 0.15
MIN_HITS = 8
WORTH_CASTING = 0.15  # of the beams, that the map does not explain
SPECKLE_M, WORTH_MATCHING = 0.25, 0.1
RECURS = 0.04  # metres, and as much again for each metre of range


class Walls:
    """A map, with its walls widened by what a good pose may be off."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        faces = (grid.cells == OCCUPIED) & ndimage.maximum_filter(grid.cells == FREE, 3)
        width = 2 * round(TOLERANCE_M / grid.resolution_m) + 1
        self._is_near = np.pad(ndimage.maximum_filter(faces, width), 1)
        self._cells = np.pad(grid.cells, 1, constant_values=-1)

    def cells_at(self, points: Points) -> NDArray[np.int8]:
        return self._cells.ravel()[self._flat(points)]

    def explains(self, points: Points) -> Mask:
        return self._is_near.ravel()[self._flat(points)]

    def _flat(self, points: Points) -> NDArray[np.intp]:
        (height, width), (left, bottom) = self._cells.shape, self.grid.origin
        rows = ((points.imag - bottom) / self.grid.resolution_m + 1).clip(0, height - 1)
        columns = ((points.real - left) / self.grid.resolution_m + 1).clip(0, width - 1)
        flat: NDArray[np.intp] = rows.astype(np.intp) * width + columns.astype(np.intp)
        return flat


class Sight:
    def __init__(self, recording: Recording, tracks: Tracks, count: int) -> None:
        self._recording, self._views, self._count = recording, recording.views, count
        self._poses = np.full((count, 3), np.nan)
        """Where the robot was at each step's scan."""
        taken_s = tracks.scans_s[[view.scan for view in self._views.values()]]
        self._poses[list(self._views)] = tracks.ground.at(taken_s)
        self._wheels = np.full((count, 3), np.nan)
        self._wheels[list(self._views)] = tracks.wheels.at(taken_s)
        self._before = {step: before for before, step in pairwise(self._views)}
        self._walls_of = lru_cache(maxsize=2)(lambda i: Walls(recording.maps.values[i].grid()))
        missions = zip(recording.missions.times_s, recording.missions.values, strict=True)
        ends_s = [at_s for at_s, state in missions if not state.is_open]
        self._flushed_s = max(ends_s, default=0.0)
        """Until then, a change of the map would be on record."""

    def walls(self, step: int) -> Walls | None:
        index = self._recording.maps.index_at((step + 1) * STEP_S)
        return self._walls_of(index) if index >= 0 else None

    def both_maps(self, step: int) -> list[Walls]:
        """Those that must agree before a pose or a plan is blamed; none if that cannot be told.

        A map that grows is recorded only now and then, and a loop closure moves its walls. So it
        is the one before the step, and the one after.
        """
        recording, index = self._recording, self._recording.maps.index_at((step + 1) * STEP_S)
        if index < 0:
            return []
        if not recording.has_fixed_map and index + 1 < len(recording.maps.values):
            return [self._walls_of(index), self._walls_of(index + 1)]
        is_current = recording.has_fixed_map or step * STEP_S < self._flushed_s
        return [self._walls_of(index)] if is_current else []

    def hits(self, step: int) -> Points | None:
        """In the map's frame. None without a scan and a pose."""
        if not (view := self._views.get(step)) or np.isnan(self._poses[step, 0]):
            return None
        hits = _points(view, np.isfinite(view.ranges))
        return _placed(np.append(hits, view.others), self._poses[step])

    def unmapped(self, step: int) -> Points:
        hits, walls = self.hits(step), self.walls(step)
        return np.empty(0, complex) if hits is None or not walls else hits[~walls.explains(hits)]

    def signals(self) -> dict[str, Floats]:
        names = ("scan_returns", "speckle", "scan_repeat", "misfit", "beams_lost")
        signals = {name: np.full(self._count, np.nan) for name in names}
        ever = self._ever_returned()
        for steps, views in self._batches():
            ranges = np.array([view.ranges for view in views])
            signals["scan_returns"][steps] = np.isfinite(ranges).mean(axis=1)
            signals["speckle"][steps] = self._speckle(steps, ranges)
            signals["scan_repeat"][steps] = [view.is_repeat for view in views]
            if walls := self.walls(steps[0]):
                maps = self.both_maps(steps[0])
                shares = [
                    self._against(m, self._poses[steps], views, ever) for m in maps or [walls]
                ]
                misfit, signals["beams_lost"][steps] = np.min(shares, axis=0)
                signals["misfit"][steps] = misfit if maps else np.nan
        return signals

    def _batches(self) -> Iterator[tuple[list[int], list[View]]]:
        """Views that share their maps and a number of beams."""
        maps = self._recording.maps

        def key(step: int) -> tuple[int, bool, int]:
            is_flushed = step * STEP_S < self._flushed_s
            return maps.index_at((step + 1) * STEP_S), is_flushed, step // BATCH

        for _, group in groupby(self._views, key):
            by_beams = sorted(group, key=lambda step: len(self._views[step].ranges))
            for _, same in groupby(by_beams, lambda step: len(self._views[step].ranges)):
                yield (steps := list(same)), [self._views[step] for step in steps]

    def _speckle(self, steps: list[int], ranges: NDArray[np.float32]) -> Floats:
        """The share of beams that stand out from both of their neighbours, and are new.

        Chair legs stand out too, but the scan before had them.
        """
        is_spike, counts = _spikes(ranges)
        for row in np.flatnonzero(is_spike.sum(axis=1) > WORTH_MATCHING * counts).tolist():
            step, before = steps[row], self._before.get(steps[row], steps[row])
            view, earlier = self._views[step], self._views[before]
            spikes = _placed(_points(view, is_spike[row]), self._wheels[step])
            seen = _placed(_points(earlier, np.isfinite(earlier.ranges)), self._wheels[before])
            gaps_m = np.abs(spikes[:, None] - seen).min(axis=1, initial=np.inf)
            is_spike[row, is_spike[row]] = ~(gaps_m < RECURS * (1 + view.ranges[is_spike[row]]))
        shares: Floats = is_spike.sum(axis=1) / counts
        return shares

    def _ever_returned(self) -> Mask:
        """Of the sampled beams. The others are behind a part of the robot."""
        returns = np.zeros(BEAMS)
        for view in list(self._views.values())[:: len(self._views) // 500 + 1]:
            returns += np.isfinite(view.ranges[_sampled(view)])
        ever: Mask = returns > 0.02 * returns.max()
        return ever

    def _against(
        self, walls: Walls, poses: Floats, views: list[View], ever: Mask
    ) -> tuple[Floats, Floats]:
        """The share of hits that lie beyond a wall, and of beams that a wall should have returned.

        What stands in a room only shortens a beam, so neither counts it.
        """
        beams, is_placed = _sampled(views[0]), ~np.isnan(poses[:, 0])
        x, y, yaw = np.nan_to_num(poses).T[:, :, None]
        origins = x + 1j * y + np.exp(1j * yaw) * views[0].origin
        rays = np.exp(1j * (yaw + np.array([view.bearings[beams] for view in views])))
        ranges = np.array([view.ranges[beams] for view in views])
        is_hit, reach_m = np.isfinite(ranges), min(REACH_M, 0.8 * views[0].range_max_m)
        is_stray = is_hit & ~walls.explains(origins + rays * np.where(is_hit, ranges, 0))
        is_doubted = is_stray | (~is_hit & ever)
        is_doubted &= (is_placed & (is_doubted.mean(axis=1) > WORTH_CASTING))[:, None]

        rows, columns = np.nonzero(is_doubted)
        along_m = np.arange(RAY_STEP_M, reach_m, RAY_STEP_M)
        cells = walls.cells_at(origins[rows] + rays[rows, columns, None] * along_m)
        free_m = np.where(is_hit, ranges, np.inf)[rows, columns, None]
        meets_wall = np.zeros(ranges.shape, bool)
        meets_wall[rows, columns] = ((cells == OCCUPIED) & (along_m < free_m)).any(axis=1)

        hits, lost = is_hit.sum(axis=1), (meets_wall & ~is_hit).sum(axis=1)
        misfit = (meets_wall & is_hit).sum(axis=1) / np.maximum(hits, 1)
        is_told = is_placed & (hits + lost >= MIN_HITS)
        return (
            np.where(is_placed & (hits >= MIN_HITS), misfit, np.nan),
            np.where(is_told, lost / np.maximum(hits + lost, 1), np.nan),
        )


def _sampled(view: View) -> NDArray[np.intp]:
    return np.arange(BEAMS) * len(view.ranges) // BEAMS


def _points(view: View, beams: Mask) -> Points:
    """In the base's frame."""
    points: Points = view.origin + view.ranges[beams] * np.exp(1j * view.bearings[beams])
    return points


def _placed(points: Points, pose: Floats) -> Points:
    placed: Points = points * np.exp(1j * pose[2]) + complex(*pose[:2])
    return placed


def _spikes(ranges: NDArray[np.float32]) -> tuple[Mask, NDArray[np.intp]]:
    """The beams that are far nearer or further than both neighbours, and how many could be."""
    hits_m = np.where(np.isinf(ranges), np.float32("nan"), ranges)
    steps_m = np.diff(hits_m, prepend=np.nan, append=np.nan)
    before, after = steps_m[:, :-1], -steps_m[:, 1:]
    is_spike = (np.minimum(before, after) > SPECKLE_M) | (np.maximum(before, after) < -SPECKLE_M)
    return is_spike, np.maximum(np.isfinite(before + after).sum(axis=1), 30)
