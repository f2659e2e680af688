"""Saves the pose graph in SQLite as it grows, so that a restarted `pose` continues with it."""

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
from qualia_runners.slam.trajectory import ANCHOR, STEP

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
    """Loads `path` into an empty back end, and then saves each addition to it."""

    def __init__(self, path: Path, backend: SlamBackend) -> None:
        self._path, self._backend = path, backend
        self.problem = ""
        self._database = open_database(path, MIGRATIONS, check=True)
        try:
            self._load()
        except (sqlite3.Error, ValueError, TypeError, IndexError) as error:
            self.close()
            raise CorruptFileError(path, str(error)) from error
        self._differ = GraphDiffer()
        self._differ.update(backend.graph.scans, backend.graph.poses)
        self._saved = [len(rows) for rows in self._appended_arrays()]

    def save(self) -> None:
        """One transaction, so that the file always holds the state after a whole candidate.

        A full disk must not stop the robot. The next successful save includes what this one missed.
        """
        differ = copy(self._differ)
        try:
            with self._database:
                self._write(differ)
        except sqlite3.Error as error:
            self.problem = f"cannot save the pose graph to {self._path}: {error}"
        else:
            self._differ, self.problem = differ, ""
            self._saved = [len(rows) for rows in self._appended_arrays()]

    def close(self) -> None:
        self._database.close()

    def _appended_arrays(self) -> list[NDArray[np.void]]:
        trajectory = self._backend.trajectory
        return [self._backend.graph.edges, trajectory.steps.all, trajectory.anchors.all]

    def _write(self, differ: GraphDiffer) -> None:
        backend, graph, execute = self._backend, self._backend.graph, self._database.execute
        if update := differ.update(graph.scans, graph.poses):
            for number, scan in enumerate(update.scans, update.first_scan):
                arrays = scan.bearings, scan.ranges, graph.pose_with_covariance(number).covariance
                lidar = map(float, (*scan.origin, scan.clear_range_m))
                row = number, int(scan.stamp_ns), *lidar, *map(_blob, arrays)
                execute("INSERT INTO keyframes VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
            for number, pose in enumerate(update.poses.tolist(), update.first_pose):
                execute("REPLACE INTO poses VALUES (?, ?, ?, ?)", (number, *pose))
        appended = zip(self._appended_arrays(), self._saved, strict=True)
        added = [rows[saved:].tobytes() for rows, saved in appended]
        execute("INSERT INTO additions VALUES (NULL, ?, ?, ?)", added)
        base = backend.anchor_from_base
        blobs = map(_blob, (base.pose, base.covariance, backend.odom_from_base or ()))
        newest = backend.anchor, *blobs, backend.loops_closed, backend.relocalizing_for
        execute("REPLACE INTO newest VALUES (0, ?, ?, ?, ?, ?, ?)", newest)

    def _load(self) -> None:
        backend, graph, execute = self._backend, self._backend.graph, self._database.execute
        for row in execute("SELECT * FROM keyframes JOIN poses USING (id) ORDER BY id"):
            _, stamp_ns, x, y, clear_range_m, bearings, ranges, covariance, *pose = row
            scan = Scan(stamp_ns, (x, y), _floats(bearings), _floats(ranges), clear_range_m)
            estimate = PoseWithCovariance(Pose2(*pose), _floats(covariance).reshape(3, 3))
            graph.remove_dynamic_points(graph.add_keyframe(scan, cloud_of(scan), estimate))
        additions = execute("SELECT edges, steps, pins FROM additions ORDER BY id")
        for edges, steps, anchors in additions:
            for edge in np.frombuffer(edges, EDGE):
                graph.add_edge(edge)
            backend.trajectory.steps.extend(np.frombuffer(steps, STEP))
            backend.trajectory.anchors.extend(np.frombuffer(anchors, ANCHOR))
        for _, anchor, pose, covariance, odometry, *counts in execute("SELECT * FROM newest"):
            backend.anchor, (backend.loops_closed, backend.relocalizing_for) = anchor, counts
            backend.anchor_from_base = PoseWithCovariance(
                Pose2(*_floats(pose).tolist()), _floats(covariance).reshape(3, 3)
            )
            backend.odom_from_base = Pose2(*_floats(odometry).tolist()) if odometry else None


def _blob(values: ArrayLike) -> bytes:
    return np.asarray(values, "<f8").tobytes()


def _floats(blob: bytes) -> NDArray[Any]:
    return np.frombuffer(blob, "<f8").copy()
