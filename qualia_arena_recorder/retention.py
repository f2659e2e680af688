"""Retention: which evidence is deleted to meet the quota and the minimum of free disk space.

The oldest segments expire first, unless they are pinned. An operator's pin and a model's hold until
they are removed. An incident's is released when the quota needs room, if it is old, if incidents
hold more than their share, or if nothing else can go.
"""

import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass

from qualia_arena_recorder.catalog import Catalog, CatalogEntry
from qualia_arena_recorder.store import BATCH, EvidenceStore
from qualia_core.errors import QualiaError
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.settings.evidence import EvidenceSettings
from qualia_core.storage.locks import folder_lock

MB = 1_000_000
RESERVE_BYTES = 1 * MB
INCIDENT_MARGIN_NS = 30 * NS_PER_S  # pinned on each side of an incident
INCIDENT_SHARE = 0.5  # of the quota
EARLIEST_DATE_NS = 1_600_000_000 * NS_PER_S  # before this, the board's clock had not been set
# Never the newest segment: an incident may be about to pin it.
EXPIRABLE = """sha256 NOT IN (SELECT sha256 FROM pins)
    AND sequence < (SELECT max(sequence) FROM segments)"""


@dataclass(frozen=True)
class Incident:
    at_ns: int
    reason: str


def pin_incident(catalog: Catalog, run_id: str, incident: Incident) -> None:
    from_ns, to_ns = incident.at_ns - INCIDENT_MARGIN_NS, incident.at_ns + INCIDENT_MARGIN_NS
    catalog.pins.add_incident(run_id, from_ns, to_ns, incident.reason)


def check_room_to_pin(catalog: Catalog, entries: Iterable[CatalogEntry], quota_mb: float) -> None:
    """Pins that never expire must fit in the quota, or it would be no bound."""
    sizes = {each.sha256: each.size_bytes for each in catalog.pins.segments(incident=False)}
    sizes |= {entry.seal.sha256: entry.seal.size_bytes for entry in entries}
    if (pinned_mb := sum(sizes.values()) / MB) > quota_mb:
        raise QualiaError(
            f"{pinned_mb:,.1f} MB would be pinned, and evidence.quota_mb is {quota_mb:g}: "
            "remove some pins, or raise it"
        )


def enforce_retention(store: EvidenceStore, limits: EvidenceSettings) -> str:
    """Expire the oldest unpinned segments until the limits are met. Returns the problem, if any."""
    reserve = store.home.path / "reserve"  # deleted on a full disk, so the catalog can be written
    catalog = store.catalog
    with folder_lock(store.home.evidence):
        if is_disk_low(store, limits):
            reserve.unlink(missing_ok=True)
            store.adopt_receipts()
            # Delete nothing for free space if deleting everything would not free enough.
            if _shortfall_bytes(store, limits) <= catalog.kept_bytes(EXPIRABLE):
                while _expire_oldest(store, _shortfall_bytes(store, limits), 0):
                    pass
        if full := max(_excess(catalog, limits)) > 0:
            _release_stale_incidents(catalog, limits)
            while (full := max(excess := _excess(catalog, limits)) > 0) and (
                _expire_oldest(store, *excess) or _release_oldest_incident(catalog)
            ):
                pass
        store.settle_expiries()
        if _shortfall_bytes(store, limits) < -2 * RESERVE_BYTES and not reserve.exists():
            reserve.write_bytes(os.urandom(RESERVE_BYTES))
    if is_disk_low(store, limits):
        return f"the disk has under {limits.min_free_mb:g} MB free"
    return f"pinned evidence fills the quota of {limits.quota_mb:g} MB" if full else ""


def is_disk_low(store: EvidenceStore, limits: EvidenceSettings) -> bool:
    return _shortfall_bytes(store, limits) > 0


def _shortfall_bytes(store: EvidenceStore, limits: EvidenceSettings) -> float:
    return limits.min_free_mb * MB - shutil.disk_usage(store.home.evidence).free


def _excess(catalog: Catalog, limits: EvidenceSettings) -> tuple[float, float]:
    """Over the quota: in bytes, and in segments."""
    return catalog.kept_bytes() - limits.quota_mb * MB, catalog.kept_count() - limits.max_segments


def _expire_oldest(store: EvidenceStore, excess_bytes: float, excess_count: float) -> bool:
    """Returns whether it expired any."""
    chosen: list[int] = []
    for sequence, size_bytes in store.catalog.kept_sizes(EXPIRABLE, BATCH):
        if excess_bytes <= 0 and len(chosen) >= excess_count:
            break
        chosen.append(sequence)
        excess_bytes -= size_bytes
    if chosen:
        store.expire(store.catalog.entries(f"sequence IN ({', '.join(map(str, chosen))})"))
    return bool(chosen)


def _release_stale_incidents(catalog: Catalog, limits: EvidenceSettings) -> None:
    """Ages are counted back from the newest segment, so a home that lay unused loses none early."""
    newest = catalog.newest()
    cutoff_ns = (newest.seal.end_ns if newest else 0) - limits.incident_days * 86_400 * NS_PER_S
    room_bytes, room = INCIDENT_SHARE * limits.quota_mb * MB, INCIDENT_SHARE * limits.max_segments
    stale = []
    for pinned in reversed(catalog.pins.segments(incident=True)):
        room_bytes, room = room_bytes - pinned.size_bytes, room - 1
        if min(room_bytes, room) < 0 or EARLIEST_DATE_NS < pinned.end_ns < cutoff_ns:
            stale.append(pinned.sha256)
    catalog.pins.remove(stale, incidents_only=True)


def _release_oldest_incident(catalog: Catalog) -> bool:
    """Returns whether there was one whose release lets a segment expire."""
    held = {pinned.sha256 for pinned in catalog.pins.segments(incident=False)}
    if newest := catalog.newest():
        held.add(newest.seal.sha256)
    oldest = [p.sha256 for p in catalog.pins.segments(incident=True) if p.sha256 not in held][:1]
    catalog.pins.remove(oldest, incidents_only=True)
    return bool(oldest)
