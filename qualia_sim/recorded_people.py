"""People who follow recorded tracks, and so never give way."""

import csv
from pathlib import Path

import numpy as np

from qualia_core.errors import QualiaError
from qualia_core.geometry.pose import Floats, Pose2
from qualia_sim.people import PERSON_RADIUS_M, Centres, People

COLUMNS = ("t_s", "id", "x_m", "y_m")


class Tracks:
    """Each person exists from their first row to their last, and walks straight between rows."""

    def __init__(self, rows: Floats) -> None:
        """`rows` has the `COLUMNS`."""
        self.rows = rows = rows[np.lexsort((rows[:, 0], rows[:, 1]))]
        times_s, ids, points = rows[:, 0], rows[:, 1].astype(int), rows[:, 2] + 1j * rows[:, 3]
        self.first_s, self.last_s = float(times_s.min()), float(times_s.max())
        steps = np.flatnonzero((np.diff(ids) == 0) & (np.diff(times_s) > 0))
        self._ids, self._from_s, self._to_s = ids[steps], times_s[steps], times_s[steps + 1]
        self._points = points[steps]
        self._velocities = np.diff(points)[steps] / np.diff(times_s)[steps]

    @classmethod
    def load(cls, path: Path) -> "Tracks":
        try:
            with path.open(encoding="utf-8-sig", newline="") as file:
                lines = csv.DictReader(file, restval="", skipinitialspace=True)
                rows = np.array([[float(line[name]) for name in COLUMNS] for line in lines])
        except (OSError, ValueError, KeyError, csv.Error) as error:
            raise QualiaError(
                f"cannot read {path} as tracks, with the header {','.join(COLUMNS)}: {error}"
            ) from error
        if not (len(rows) and np.isfinite(rows).all() and not (rows[:, 1] % 1).any()):
            raise QualiaError(f"{path} needs rows of finite numbers, with a whole number as the id")
        return cls(rows)

    def at(self, time_s: float) -> Centres:
        now = np.flatnonzero((self._from_s - 1e-6 <= time_s) & (time_s <= self._to_s + 1e-6))
        points = self._points[now] + self._velocities[now] * (time_s - self._from_s[now])
        return dict(zip(self._ids[now].tolist(), points.tolist(), strict=True))


class RecordedPeople(People):
    """Plays tracks from a time. At their end, they start again."""

    def __init__(
        self, tracks: Tracks, from_s: float, *, legs: bool, radius_m: float = PERSON_RADIUS_M
    ) -> None:
        super().__init__(legs=legs, radius_m=radius_m)
        self.tracks, self.time_s = tracks, from_s

    def walk(self, robot: Pose2, speed_mps: float, duration_s: float) -> Centres:
        self.time_s += duration_s
        if self.time_s > self.tracks.last_s + 1e-6:
            self.time_s = self.tracks.first_s
            return {}
        return self.tracks.at(self.time_s)
