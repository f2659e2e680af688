"""The waypoints' results, in a table of the mission store. Each is written when it changes."""

import sqlite3
from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from qualia_core.errors import CorruptFileError
from qualia_core.storage.files import explain
from qualia_core.waypoint_results import WaypointResult

RESULTS_MIGRATION = """
    CREATE TABLE waypoint_results (
        sequence INTEGER PRIMARY KEY,
        mission TEXT NOT NULL,
        leg INTEGER NOT NULL,
        is_open INTEGER NOT NULL,
        failures INTEGER NOT NULL,  -- how many tasks of the mission have failed, up to this leg
        record TEXT NOT NULL,
        UNIQUE (mission, leg)
    );
    CREATE INDEX open_results ON waypoint_results (sequence) WHERE is_open;
    CREATE TRIGGER prune_results AFTER DELETE ON missions BEGIN
        DELETE FROM waypoint_results WHERE mission = old.id;
    END
"""
PAGE = 200  # a lap of the longest patrol
MAX_PAGE = 1000
KEPT_PER_MISSION, KEPT_IN_ALL = 5_000, 20_000
MAX_LEG = 2**32


class ResultStore:
    def __init__(self, database: sqlite3.Connection, path: Path) -> None:
        self._database, self._path = database, path

    def page(self, mission_id: str, limit: int, before: int = MAX_LEG) -> list[WaypointResult]:
        """The newest results of the legs before one, oldest first."""
        condition = "mission = ? AND leg < ? ORDER BY leg DESC LIMIT ?"
        return self._select(condition, mission_id, before, limit)[::-1]

    def find(self, mission_id: str, leg: int) -> WaypointResult | None:
        return next(iter(self._select("mission = ? AND leg = ?", mission_id, leg)), None)

    def open_ones(self) -> list[WaypointResult]:
        return self._select("is_open")

    def failures(self, mission_id: str, before: int = MAX_LEG) -> int:
        """How many of a mission's tasks have failed, in results that are gone too."""
        query = "SELECT failures FROM waypoint_results WHERE mission = ? AND leg < ? "
        rows = self._database.execute(f"{query} ORDER BY leg DESC LIMIT 1", (mission_id, before))
        return sum(failures for (failures,) in rows)

    def write(self, results: Iterable[WaypointResult]) -> None:
        """Store all of them or none, and remove the oldest beyond the limits."""
        with self._database as database:
            for each in results:
                failures = self.failures(each.mission, each.leg) + len(each.failed_tasks)
                database.execute(
                    "INSERT INTO waypoint_results VALUES (NULL, ?, ?, ?, ?, ?) "
                    "ON CONFLICT (mission, leg) DO UPDATE SET is_open = excluded.is_open, "
                    "failures = excluded.failures, record = excluded.record",
                    (each.mission, each.leg, each.is_open, failures, each.model_dump_json()),
                )
                database.execute(
                    "DELETE FROM waypoint_results WHERE mission = ? AND leg <= ?",
                    (each.mission, each.leg - KEPT_PER_MISSION),
                )
            database.execute(
                "DELETE FROM waypoint_results WHERE sequence IN (SELECT sequence FROM "
                "waypoint_results WHERE NOT is_open ORDER BY sequence "
                "LIMIT max((SELECT count(*) FROM waypoint_results) - ?, 0))",
                (KEPT_IN_ALL,),
            )

    def _select(self, condition: str, *values: str | int) -> list[WaypointResult]:
        query = f"SELECT record FROM waypoint_results WHERE {condition}"
        rows = self._database.execute(query, values).fetchall()
        try:
            return [WaypointResult.model_validate_json(record) for (record,) in rows]
        except ValidationError as error:
            raise CorruptFileError(self._path, explain(error)) from error
