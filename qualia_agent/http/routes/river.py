"""River over HTTP: what has happened in every run, paged and searched."""

from typing import Annotated

from fastapi import APIRouter, Query

from qualia_agent.http.auth import READ
from qualia_agent.river.entries import RiverPage
from qualia_agent.river.river import River
from qualia_agent.river.store import MAX_SEQUENCE

MAX_QUERY, MAX_ROWS = 200, 500


def river_routes(river: River) -> APIRouter:
    router = APIRouter(tags=["braid"])

    @router.get("/river", dependencies=READ)
    def get_river(
        q: Annotated[str, Query(max_length=MAX_QUERY)] = "",
        limit: Annotated[int, Query(ge=1, le=MAX_ROWS)] = 100,
        before: Annotated[int, Query(ge=0, le=MAX_SEQUENCE)] = MAX_SEQUENCE,
    ) -> RiverPage:
        """The rows that have each word of `q`. With no `q`, seals are folded and not counted."""
        return river.page(q, limit, before)

    return router
