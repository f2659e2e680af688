"""Writes a run's edits to the site through to its maps, so they persist after it.

A run's maps are the one that it was given and those that it has saved. A saved map takes an edit
in its own `site.json`. A map outside the home is never written to: the home keeps its edits.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import Field, ValidationError

from qualia_core.errors import QualiaError
from qualia_core.state.home import Home
from qualia_core.state.run import Run
from qualia_core.state.saved_maps import site_beside
from qualia_core.state.site import (
    KINDS,
    SITE_FILE,
    Dock,
    MapPose,
    Name,
    Site,
    SlowZone,
    Version,
    Zone,
)
from qualia_core.storage.files import explain, read_model, write_model
from qualia_core.storage.locks import folder_lock
from qualia_core.strict_model import Strict


class SiteEdits(Strict):
    """What was set, by name. Null means removed."""

    version: Version = 2
    places: dict[Name, MapPose | None] = Field(default={})
    zones: dict[Name, Zone | None] = Field(default={})
    slow_zones: dict[Name, SlowZone | None] = Field(default={})
    docks: dict[Name, Dock | None] = Field(default={})

    @classmethod
    def between(cls, before: Site, after: Site) -> "SiteEdits":
        before, after, changes = before.unanchored(), after.unanchored(), {}
        for kind in KINDS:
            old, new = getattr(before, kind), getattr(after, kind)
            changes[kind] = {n: new.get(n) for n in old | new if old.get(n) != new.get(n)}
        return cls.model_validate(changes)

    def then(self, later: "SiteEdits") -> "SiteEdits":
        return SiteEdits.model_validate({k: getattr(self, k) | getattr(later, k) for k in KINDS})

    def applied_to(self, site: Site) -> Site:
        kept = {}
        for kind in KINDS:
            entries = getattr(site, kind) | getattr(self, kind)
            kept[kind] = {name: entry for name, entry in entries.items() if entry}
        try:
            return Site.model_validate(kept)
        except ValidationError as error:
            raise QualiaError(f"the map cannot hold all its edits: {explain(error)}") from error


class _ExternalEdits(SiteEdits):
    """The edits to a map outside the home, whose owner may change it."""

    removed: Site = Site()
    """The entries that were removed. A removal does not hide a new entry of the same name."""

    @classmethod
    def of(cls, edits: SiteEdits, own: Site) -> "_ExternalEdits":
        left, removed = edits.applied_to(own), {}
        for kind in KINDS:
            entries, kept = getattr(own, kind), getattr(left, kind)
            removed[kind] = {name: entry for name, entry in entries.items() if name not in kept}
        return cls.model_validate(dict(edits) | {"removed": removed})

    def still_valid_for(self, own: Site) -> SiteEdits:
        changes, valid = SiteEdits.between(self.removed, own), {}
        for kind in KINDS:
            edits, changed = getattr(self, kind), getattr(changes, kind)
            valid[kind] = {n: entry for n, entry in edits.items() if entry or n not in changed}
        return SiteEdits.model_validate(valid)


def site_of(home: Home, map_yaml: Path) -> Site:
    """A map's site, with the edits that runs in this home have made."""
    site = site_beside(map_yaml)
    return site if _is_saved(home, map_yaml) else _edits_of(home, map_yaml, site).applied_to(site)


def write_through(run: Run, edits: SiteEdits) -> list[str]:
    """Returns a warning for each of the run's maps that could not take the edits."""
    warnings = []
    with folder_lock(run.folder):
        saved = (run.home.saved_maps / link.name / "map.yaml" for link in _saved_as(run).glob("*"))
        for map_yaml in dict.fromkeys((run.map_path, *saved)):
            try:
                if map_yaml:
                    _write(run.home, map_yaml, edits)
            except (QualiaError, OSError) as error:
                warnings.append(f"this lasts only for the run, and not in {map_yaml}: {error}")
    return warnings


@contextmanager
def saving_as(run: Run, name: str) -> Iterator[None]:
    """Wraps saving a run's map. The saved map gets the edits made meanwhile, and later ones."""
    before = Site.load(run.site_path)
    yield
    with folder_lock(run.folder):
        _saved_as(run).mkdir(exist_ok=True)
        (_saved_as(run) / name).touch()
        missed = SiteEdits.between(before, Site.load(run.site_path))
        _write(run.home, run.home.saved_maps / name / "map.yaml", missed)


def _write(home: Home, map_yaml: Path, edits: SiteEdits) -> None:
    if not _is_saved(home, map_yaml):
        own = site_beside(map_yaml)
        kept = _ExternalEdits.of(_edits_of(home, map_yaml, own).then(edits), own)
        _edits_path(home, map_yaml).parent.mkdir(exist_ok=True)
        write_model(_edits_path(home, map_yaml), kept)
    elif map_yaml.exists():  # else its user has deleted it
        write_model(map_yaml.with_name(SITE_FILE), edits.applied_to(site_beside(map_yaml)))


def _is_saved(home: Home, map_yaml: Path) -> bool:
    parents = map_yaml.parent.parent.resolve(), map_yaml.resolve().parent.parent
    return map_yaml.name == "map.yaml" and home.saved_maps.resolve() in parents


def _saved_as(run: Run) -> Path:
    return run.folder / "saved_as"


def _edits_path(home: Home, map_yaml: Path) -> Path:
    digest = hashlib.sha256(os.fsencode(map_yaml.resolve())).hexdigest()[:16]
    return home.path / "site_edits" / f"{digest}.json"


def _edits_of(home: Home, map_yaml: Path, own: Site) -> SiteEdits:
    path = _edits_path(home, map_yaml)
    return read_model(path, _ExternalEdits).still_valid_for(own) if path.exists() else SiteEdits()
