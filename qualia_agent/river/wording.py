"""Puts the braid's events into words, with what the mission store and the registry know of them."""

import sqlite3
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from qualia_agent.river.entries import Entry, Tone
from qualia_agent.schemas import JournalEvent
from qualia_core.errors import QualiaError
from qualia_core.missions import SOURCES, Mission
from qualia_core.rfc3339 import unix_ns_of
from qualia_core.state.home import Home
from qualia_core.state.private_paths import PrivatePaths
from qualia_core.storage.kept_open import KeptOpen
from qualia_jepa_runtime.registry.paths import ModelFolder
from qualia_jepa_runtime.registry.records import Approval, Generation
from qualia_jepa_runtime.registry.registry import Registry
from qualia_runners.missions.store import MissionStore

_OUTCOME_TONES: dict[str, Tone] = {"completed": "good", "failed": "bad", "interrupted": "warn"}


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


class Wording:
    """A store that is missing or damaged costs only the details: its own node reports it."""

    def __init__(self, home: Home) -> None:
        self._home, self._paths = home, PrivatePaths.of(home)
        self._missions = KeptOpen(home.missions, partial(MissionStore, home.missions, ""))
        self._registry_path = ModelFolder(home).path / "registry.sqlite"
        self._registry = KeptOpen(self._registry_path, partial(Registry, home))

    def entry_of(self, event: JournalEvent, key: str | None) -> Entry:
        fields = event.event
        kind = fields["event"]
        entry: Callable[..., Entry] = partial(Entry, event.session_id, event.stamp_ns, kind)
        match kind:
            case "evidence_sealed":
                return entry("idle", "Evidence sealed", fields["sha256"][:12], fields["sha256"])
            case "mission_opened":
                mission = self._mission(fields["mission_id"], key)
                return _opened(entry("idle", "", subject=fields["mission_id"]), mission)
            case "mission_closed":
                mission = self._mission(fields["mission_id"], key)
                closed = entry("idle", "", subject=fields["mission_id"])
                return _closed(closed, fields["outcome"], mission)
            case "promotion_accepted":
                return entry("good", f"Generation {fields['generation']} promoted")
            case "promotion_rolled_back":
                return self._rolled_back(entry("warn", "", fields["reason"]), event, key or "")
            case "quarantined":
                detail = self._paths.hide(f"{fields['path']}: {fields['reason']}")
                return entry("bad", "Evidence quarantined", detail)
        return entry("idle", sentence(kind.replace("_", " ")))

    def approvals(self) -> list[Approval]:
        with suppress(QualiaError, sqlite3.Error, OSError):
            if self._registry_path.exists():
                with self._registry.use() as registry:
                    return registry.approvals()
        return []

    def close(self) -> None:
        self._missions.close()
        self._registry.close()

    def _mission(self, mission_id: str, key: str | None) -> Mission | None:
        """The broker's key names the mission's run, which the next run's event does not."""
        match (key or "").split("/"):
            case ["mission", run_id, _, _] if self._home.missions.exists():
                with suppress(QualiaError, sqlite3.Error), self._missions.use() as store:
                    row = store.row(mission_id, run_id)
                    return row[1] if row else None
        return None

    def _rolled_back(self, entry: Entry, event: JournalEvent, key: str) -> Entry:
        """The event has only the generation that is served now. Its key ends with the time."""
        target = event.event["generation"]
        for model in self._generations():
            if model.rolled_back_ns and key.endswith(f"/{model.rolled_back_ns}"):
                who = f" by {model.rolled_back_by}" if model.rolled_back_by else ""
                title = f"Generation {model.generation} rolled back to {target}{who}"
                return replace(entry, stamp_ns=model.rolled_back_ns, title=title)
        return replace(entry, title=f"Rolled back to generation {target}")

    def _generations(self) -> list[Generation]:
        with suppress(QualiaError, sqlite3.Error, OSError):
            if self._registry_path.exists():
                with self._registry.use() as registry:
                    return registry.generations()
        return []


def _opened(entry: Entry, mission: Mission | None) -> Entry:
    if not mission:
        return replace(entry, title=f"Opened: {entry.subject}")
    return replace(
        entry,
        run_id=mission.run_id,
        stamp_ns=unix_ns_of(mission.created_at) or entry.stamp_ns,
        title=f"Sent: {mission.title or mission.kind}",
        detail=f"By {SOURCES[mission.source]}" if mission.source else "",
    )


def _closed(entry: Entry, outcome: str, mission: Mission | None) -> Entry:
    entry = replace(entry, tone=_OUTCOME_TONES.get(outcome, "idle"))
    if not mission:
        return replace(entry, title=f"{sentence(outcome)}: {entry.subject}")
    near = f"near {mission.ended_near}" if mission.ended_near and mission.code else ""
    skipped = f"{mission.skipped} skipped" if mission.skipped else ""
    return replace(
        entry,
        run_id=mission.run_id,
        stamp_ns=unix_ns_of(mission.ended_at) or entry.stamp_ns,
        tone="warn" if skipped and entry.tone == "good" else entry.tone,
        title=f"{sentence(outcome)}: {mission.title or mission.kind}",
        detail=" · ".join(filter(None, (sentence(mission.reason), skipped, near))),
        keywords=mission.code,
    )
