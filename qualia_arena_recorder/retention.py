"""Retention: which evidence is deleted to meet the quota and the minimum of free disk space.

The oldest segments expire first. A pinned segment never expires: an operator, a model that cites
it or an incident can pin it. An expired segment keeps its receipt in the catalog.
"""

import os
import shutil
from dataclasses import dataclass

from qualia_arena_recorder.catalog import KEPT, Catalog
from qualia_arena_recorder.store import EvidenceStore
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.settings.schema import EvidenceSettings
from qualia_core.storage.locks import folder_lock

MB = 1_000_000
RESERVE_BYTES = 1 * MB
INCIDENT_MARGIN_NS = 30 * NS_PER_S  # pinned on each side of an incident
# Never the newest segment: an incident may be about to pin it.
EXPIRABLE = f"""{KEPT} AND sha256 NOT IN (SELECT sha256 FROM pins)
    AND sequence < (SELECT max(sequence) FROM segments)"""


@dataclass(frozen=True)
class Incident:
    at_ns: int
    reason: str


def pin_incident(catalog: Catalog, run_id: str, incident: Incident) -> None:
    from_ns, to_ns = incident.at_ns - INCIDENT_MARGIN_NS, incident.at_ns + INCIDENT_MARGIN_NS
    catalog.pin_around(run_id, from_ns, to_ns, incident.reason)


def enforce_retention(store: EvidenceStore, limits: EvidenceSettings) -> str:
    """Expire the oldest unpinned segments until the limits are met. Returns the problem, if any."""
    reserve = store.home.path / "reserve"  # deleted on a full disk, so the catalog can be written
    with folder_lock(store.home.evidence):
        if is_disk_low(store, limits):
            reserve.unlink(missing_ok=True)
            store.adopt_receipts()
        # Delete nothing for free space if deleting everything would not free enough.
        achievable = _shortfall_bytes(store, limits) <= store.catalog.kept_bytes(EXPIRABLE)
        changed_folders = set()
        while _is_over_quota(store, limits) or (achievable and is_disk_low(store, limits)):
            if not (oldest := store.catalog.entries(EXPIRABLE, limit=1)):
                break
            store.expire(oldest[0])
            changed_folders.add(oldest[0].path.parent)
        for folder in changed_folders:
            store.update_metadata(folder)
        if _shortfall_bytes(store, limits) < -2 * RESERVE_BYTES and not reserve.exists():
            reserve.write_bytes(os.urandom(RESERVE_BYTES))
    if is_disk_low(store, limits):
        return f"the disk has under {limits.min_free_mb:g} MB free"
    full = _is_over_quota(store, limits)
    return f"pinned evidence fills the quota of {limits.quota_mb:g} MB" if full else ""


def is_disk_low(store: EvidenceStore, limits: EvidenceSettings) -> bool:
    return _shortfall_bytes(store, limits) > 0


def _shortfall_bytes(store: EvidenceStore, limits: EvidenceSettings) -> float:
    return limits.min_free_mb * MB - shutil.disk_usage(store.home.evidence).free


def _is_over_quota(store: EvidenceStore, limits: EvidenceSettings) -> bool:
    return store.catalog.kept_bytes() > limits.quota_mb * MB
