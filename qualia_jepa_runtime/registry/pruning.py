"""Keeps the models' folder bounded, however long the robot goes on training."""

import sqlite3
from collections.abc import Sequence

from qualia_jepa_runtime.registry.paths import ModelFolder
from qualia_jepa_runtime.registry.records import Generation

ROUNDS_KEPT = 1000  # beside those that promoted. A trigger has the same number
FILES_KEPT = 10  # of the newest rounds, and as many of the generations that a rollback could reach
MAX_WAITING = 20


def prune(
    database: sqlite3.Connection,
    folder: ModelFolder,
    generations: Sequence[Generation],
    current: int,
) -> None:
    """Within the caller's transaction."""
    database.execute(
        "DELETE FROM rounds WHERE number <= (SELECT max(number) FROM rounds) - ? "
        "AND json_extract(body, '$.generation') IS NULL",
        (ROUNDS_KEPT,),
    )
    database.execute(
        "DELETE FROM candidates WHERE NOT waiting AND sha256 NOT IN (SELECT candidate FROM rounds)"
    )
    good = [each for each in generations if each.rolled_back is None]
    approved = [each for each in good if each.approved_by]
    rounds = database.execute("SELECT number, candidate FROM rounds ORDER BY number").fetchall()
    kept = {each.candidate for each in (*good[-FILES_KEPT:], *approved[-1:])}
    kept |= {each.candidate for each in generations if each.generation == current}
    kept |= {candidate for _, candidate in rounds[-FILES_KEPT:]}
    kept |= {sha for (sha,) in database.execute("SELECT sha256 FROM candidates WHERE waiting")}
    last_rounds = {candidate: number for number, candidate in rounds if candidate in kept}
    plots = [*last_rounds.values(), *(number for number, _ in rounds[-FILES_KEPT:])]
    files = {*map(folder.candidate_file, kept), *map(folder.plot_file, plots)}
    for pattern in ("candidates/*.safetensors", "plots/round-*.png"):
        for path in set(folder.path.glob(pattern)) - files:
            path.unlink(missing_ok=True)
