"""The recorder's sealed segments."""

from functools import partial

from fastapi import APIRouter

from qualia_agent.http.auth import READ
from qualia_agent.http.routes.evidence_pull import evidence_pull_routes
from qualia_agent.schemas import EvidenceView, SegmentView
from qualia_arena_recorder.catalog import NEWEST, Catalog, CatalogEntry
from qualia_core.state.run import Run
from qualia_core.storage.kept_open import KeptOpen

MAX_LISTED = 100


def evidence_routes(run: Run) -> APIRouter:
    router = APIRouter(tags=["evidence"])
    kept_open = KeptOpen(run.home.catalog, partial(Catalog, run.home))

    @router.get("/evidence", dependencies=READ)
    def list_evidence() -> EvidenceView:
        quota_bytes = round(run.settings.evidence.quota_mb * 1e6)
        if not run.home.catalog.exists():
            return EvidenceView(kept_bytes=0, quota_bytes=quota_bytes, segments=[])
        with kept_open.use() as catalog:
            newest = catalog.entries(NEWEST, MAX_LISTED)
            return EvidenceView(
                kept_bytes=catalog.kept_bytes(),
                quota_bytes=quota_bytes,
                segments=list(map(_view, reversed(newest))),
            )

    router.include_router(evidence_pull_routes(run.home))
    return router


def _view(entry: CatalogEntry) -> SegmentView:
    seal = entry.seal.model_dump(include=set(SegmentView.model_fields))
    return SegmentView(**seal, pins=entry.pins, expired=entry.expiry_signature is not None)
