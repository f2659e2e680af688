"""Keeps the survey in SQLite as it grows, so that a restarted `pose` carries on with it."""

import sqlite3
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qualia_core.errors import CorruptFileError
from qualia_core.geometry.pose import Pose2
from qualia_core.sensors.scans import Scan
from qualia_core.storage.database import open_database
from qualia_runners.mapping.keyframes import GraphDiffer
from qualia_runners.scan_matching.covariance import PoseWithCovariance
from qualia_runners.scan_matching.point_cloud import cloud_of
from qualia_runners.slam.backend import SlamBackend
from qualia_runners.slam.pose_graph import EDGE
from qualia_runners.slam.trajectory import PIN, STEP

MIGRATIONS = [
    """
    CREATE TABLE keyframes (
        id INTEGER PRIMARY KEY, stamp_ns INTEGER, origin_x REAL, origin_y REAL,
        clear_range_m REAL, bearings BLOB, ranges BLOB, covariance BLOB
    );
    CREATE TABLE poses (id INTEGER PRIMARY KEY, x REAL, y REAL, yaw REAL);
    CREATE TABLE additions (id INTEGER PRIMARY KEY, edges BLOB, steps BLOB, pins BLOB);
    CREATE TABLE newest (
        id INTEGER PRIMARY KEY, anchor INTEGER, pose BLOB, covariance BLOB, odometry BLOB,
        loops_closed INTEGER, adrift_views INTEGER
    )
    """
]


class GraphStore:
    """Fills an empty survey with what `path` holds, and from then on saves what it gains."""

    def __init__(self, path: Path, survey: SlamBackend) -> None:
        self._path, self._survey = path, survey
        self.problem = ""
        self._database = open_database(path, MIGRATIONS, check=True)
        try:
            self._load()
        except (sqlite3.Error, ValueError, TypeError, IndexError) as error:
            self.close()
            raise CorruptFileError(path, str(error)) from error
        self._courier = GraphDiffer()
        self._courier.update(survey.graph.scans, survey.graph.poses)
        self._saved = [len(rows) for rows in self._growing()]

    def save(self) -> None:
        """One transaction, so that the file holds the survey as it was after some whole view.

        A full disk must not stop the robot. The next save that works makes up for this one.
        """
        courier = copy(self._courier)
        try:
            with self._database:
                self._write(courier)
        except sqlite3.Error as error:
            self.problem = f"cannot save the pose graph to {self._path}: {error}"
        else:
            self._courier, self.problem = courier, ""
            self._saved = [len(rows) for rows in self._growing()]

    def close(self) -> None:
        self._database.close()

    def _growing(self) -> list[NDArray[np.void]]:
        return [self._survey.graph.edges, self._survey.trail.steps.all, self._survey.trail.pins.all]

    def _write(self, courier: GraphDiffer) -> None:
        survey, execute = self._survey, self._database.execute
        if update := courier.update(survey.graph.scans, survey.graph.poses):
            for number, scan in enumerate(update.scans, update.first_scan):
                arrays = scan.bearings, scan.ranges, survey.graph.uncertain(number).covariance
                lidar = map(float, (*scan.origin, scan.clear_range_m))
                row = number, int(scan.stamp_ns), *lidar, *map(_blob, arrays)
                execute("INSERT INTO keyframes VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
            for number, pose in enumerate(update.poses.tolist(), update.first_pose):
                execute("REPLACE INTO poses VALUES (?, ?, ?, ?)", (number, *pose))
        growing = zip(self._growing(), self._saved, strict=True)
        added = [rows[saved:].tobytes() for rows, saved in growing]
        execute("INSERT INTO additions VALUES (NULL, ?, ?, ?)", added)
        blobs = map(_blob, (survey.here.pose, survey.here.covariance, survey.odom_from_view or ()))
        counts = survey.loops_closed, survey.adrift_views
        execute(
            "REPLACE INTO newest VALUES (0, ?, ?, ?, ?, ?, ?)", (survey.anchor, *blobs, *counts)
        )

    def _load(self) -> None:
        survey, execute = self._survey, self._database.execute
        for row in execute("SELECT * FROM keyframes JOIN poses USING (id) ORDER BY id"):
            _, stamp_ns, x, y, clear_range_m, bearings, ranges, covariance, *pose = row
            scan = Scan(stamp_ns, (x, y), _floats(bearings), _floats(ranges), clear_range_m)
            place = PoseWithCovariance(Pose2(*pose), _floats(covariance).reshape(3, 3))
            survey.graph.sweep(survey.graph.add_keyframe(scan, cloud_of(scan), place))
        for edges, steps, pins in execute("SELECT edges, steps, pins FROM additions ORDER BY id"):
            for edge in np.frombuffer(edges, EDGE):
                survey.graph.add_edge(edge)
            survey.trail.steps.extend(np.frombuffer(steps, STEP))
            survey.trail.pins.extend(np.frombuffer(pins, PIN))
        for _, anchor, pose, covariance, odometry, *counts in execute("SELECT * FROM newest"):
            survey.anchor, (survey.loops_closed, survey.adrift_views) = anchor, counts
            survey.here = PoseWithCovariance(
                Pose2(*_floats(pose).tolist()), _floats(covariance).reshape(3, 3)
            )
            survey.odom_from_view = Pose2(*_floats(odometry).tolist()) if odometry else None


def _blob(values: ArrayLike) -> bytes:
    return np.asarray(values, "<f8").tobytes()


def _floats(blob: bytes) -> NDArray[Any]:
    return np.frombuffer(blob, "<f8").copy()
