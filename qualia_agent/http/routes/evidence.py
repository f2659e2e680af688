"""The recorder's sealed segments."""

from contextlib import closing

from fastapi import APIRouter

from qualia_agent.http.auth import READ
from qualia_agent.schemas import EvidenceView, SegmentView
from qualia_arena_recorder.catalog import NEWEST, Catalog, CatalogEntry
from qualia_core.state.run import Run

MAX_LISTED = 100


def evidence_routes(run: Run) -> APIRouter:
    router = APIRouter(tags=["evidence"])

    @router.get("/evidence", dependencies=READ)
    def list_evidence() -> EvidenceView:
        quota_bytes = round(run.settings.evidence.quota_mb * 1e6)
        if not run.home.catalog.exists():
            return EvidenceView(kept_bytes=0, quota_bytes=quota_bytes, segments=[])
        with closing(Catalog(run.home)) as catalog:
            newest = catalog.entries(NEWEST, MAX_LISTED)
            return EvidenceView(
                kept_bytes=catalog.kept_bytes(),
                quota_bytes=quota_bytes,
                segments=list(map(_view, reversed(newest))),
            )

    return router


def _view(entry: CatalogEntry) -> SegmentView:
    seal = entry.seal.model_dump(include=set(SegmentView.model_fields))
    return SegmentView(**seal, pins=entry.pins, expired=entry.expiry_signature is not None)
