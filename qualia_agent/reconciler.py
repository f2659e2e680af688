"""Keeps the braid consistent with the authoritative stores, even if events were lost."""

import time
from collections.abc import Callable
from functools import partial

from qualia_agent.journal import Journal
from qualia_arena_recorder.catalog import Catalog
from qualia_braid.events import Event, MissionClosed, MissionOpened
from qualia_core.state.run import Run
from qualia_core.storage.kept_open import KeptOpen
from qualia_jepa_runtime.registry.paths import ModelFolder
from qualia_jepa_runtime.registry.records import MOVE_KEY_PREFIX
from qualia_runners.missions.store import MissionStore, event_key

MAX_MISMATCHES = 5


class Reconciler:
    """Dispatches recovery's quarantines. The other steps matter only after a store was corrupt.

    It uses the strands' own idempotency keys, so an event that was only late is folded once.
    """

    def __init__(self, run: Run, journal: Journal) -> None:
        self._run, self._journal = run, journal
        self._mismatches, home = 0, run.home
        self._catalog = KeptOpen(home.catalog, partial(Catalog, home))
        self._store = KeptOpen(home.missions, partial(MissionStore, home.missions, run.id))

    def steps(self) -> tuple[Callable[[], None], ...]:
        """Separate, so that an error in one store does not block the others."""
        return self._quarantines, self._missions, self._generation

    def _dispatch(self, event: Event, key: str | None) -> None:
        self._journal.dispatch(event, time.time_ns(), key)

    def _quarantines(self) -> None:
        if self._run.home.catalog.exists():
            with self._catalog.use() as catalog:
                catalog.report_quarantines(self._dispatch)

    def _missions(self) -> None:
        run_id, in_braid = self._run.id, self._journal.state.open_mission_ids
        if not self._run.home.missions.exists():
            return
        with self._store.use() as store:
            in_store = {entry.id for entry in store.open_ones() if entry.run_id == run_id}
            for mission_id in in_store - in_braid:
                opened = MissionOpened(mission_id=mission_id)
                self._dispatch(opened, event_key(run_id, mission_id, "opened"))
            for mission_id in in_braid - in_store:
                if self._journal.has(event_key(run_id, mission_id, "opened")):  # by the broker
                    outcome = store.outcome_of(mission_id)
                    closed = MissionClosed(mission_id=mission_id, outcome=outcome)
                    self._dispatch(closed, event_key(run_id, mission_id, "closed"))

    def _generation(self) -> None:
        """The runtime reports each new generation promptly. This repeats a report that was lost."""
        journal, pointer = self._journal, ModelFolder(self._run.home).pointer()
        differs = journal.state.generation != pointer.generation
        is_missed = differs and self._run.pid_of("jepa_runtime")
        has_moved = is_missed and (pointer.move or journal.has(MOVE_KEY_PREFIX, as_prefix=True))
        self._mismatches = self._mismatches + 1 if has_moved else 0
        if self._mismatches > MAX_MISMATCHES:
            event, key = pointer.report()
            self._dispatch(event, None if journal.has(key) else key)
