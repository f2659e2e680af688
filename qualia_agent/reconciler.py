"""Keeps the braid true to the stores that know best, whatever was lost on the way to it."""

import time
from collections.abc import Callable
from contextlib import closing

from qualia_agent.journal import Journal
from qualia_arena_recorder.catalog import Catalog
from qualia_braid.events import (
    Event,
    MissionClosed,
    MissionOpened,
)
from qualia_core.state.run import Run
from qualia_jepa_runtime.registry.paths import ModelFolder
from qualia_jepa_runtime.registry.records import MOVE_KEYS
from qualia_runners.missions.store import MissionStore, event_key

SETTLING_ROUNDS = 5


class Reconciler:
    """Dispatches recovery's quarantines. The rest only matters once a store has been set aside.

    It uses the strands' own keys, so an event that was merely late still folds once.
    """

    def __init__(self, run: Run, journal: Journal) -> None:
        self._run, self._journal = run, journal
        self._disagreed = 0

    def steps(self) -> tuple[Callable[[], None], ...]:
        """Separate, so that trouble with one store does not hold up the others."""
        return self._quarantines, self._missions, self._generation

    def _dispatch(self, event: Event, key: str | None) -> None:
        self._journal.dispatch(event, time.time_ns(), key)

    def _quarantines(self) -> None:
        if self._run.home.catalog.exists():
            with closing(Catalog(self._run.home)) as catalog:
                catalog.report_quarantines(self._dispatch)

    def _missions(self) -> None:
        run_id, believed = self._run.id, self._journal.state.open_mission_ids
        if not self._run.home.missions.exists():
            return
        with closing(MissionStore(self._run.home.missions, run_id)) as book:
            actual = {entry.id for entry in book.open_ones() if entry.run_id == run_id}
            for mission_id in actual - believed:
                self._dispatch(
                    MissionOpened(mission_id=mission_id), event_key(run_id, mission_id, "opened")
                )
            for mission_id in believed - actual:
                if self._journal.has(
                    event_key(run_id, mission_id, "opened")
                ):  # else not the broker's
                    closed = MissionClosed(
                        mission_id=mission_id, outcome=book.outcome_of(mission_id)
                    )
                    self._dispatch(closed, event_key(run_id, mission_id, "closed"))

    def _generation(self) -> None:
        """The runtime reports what it serves within moments. This is for a report that was lost."""
        journal, pointer = self._journal, ModelFolder(self._run.home).pointer()
        differs = journal.state.generation != pointer.generation and self._run.pid_of(
            "jepa_runtime"
        )
        has_moved = differs and (pointer.move or journal.has(MOVE_KEYS, or_longer=True))
        self._disagreed = self._disagreed + 1 if has_moved else 0
        if self._disagreed > SETTLING_ROUNDS:
            event, key = pointer.report()
            self._dispatch(event, None if journal.has(key) else key)
