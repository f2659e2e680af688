"""HTTP for missions, places and zones. Reads come from disk; changes go to the broker."""

from contextlib import closing
from typing import Literal, Protocol

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool

from qualia_agent.http.auth import ADMIN, READ
from qualia_agent.http.bodies import body_of, takes
from qualia_agent.http.routes.braid import IdempotencyKey
from qualia_core.missions import Mission, MissionRequest
from qualia_core.state.run import Run
from qualia_core.state.site import Name, Site
from qualia_runners.missions.site_editor import PlaceBody, ZoneBody
from qualia_runners.missions.store import MissionStore

LISTED = 200


class SiteWithWarnings(Site):
    warnings: list[str]


class BrokerClient(Protocol):
    """Each call blocks for the broker's answer, and raises its refusal."""

    def submit(self, order: MissionRequest, key: str, *, interactive: bool) -> Mission: ...
    def control(self, mission_id: str, action: str) -> Mission: ...
    def edit(self, kind: str, name: str, json: str) -> list[str]: ...


def mission_routes(run: Run, broker: BrokerClient) -> APIRouter:
    router = APIRouter(tags=["missions"])

    def book() -> "closing[MissionStore]":
        return closing(MissionStore(run.home.missions, run.id))

    @router.post(
        "/missions", status_code=202, dependencies=ADMIN, openapi_extra=takes(MissionRequest)
    )
    async def submit_mission(
        request: Request, idempotency_key: IdempotencyKey = "", interactive: bool = False
    ) -> Mission:
        """With `interactive`, a repeat adds nothing, and a goto replaces the last such goto."""
        order = await body_of(request, MissionRequest)
        return await run_in_threadpool(
            broker.submit, order, idempotency_key, interactive=interactive
        )

    @router.get("/missions", dependencies=READ)
    def list_missions() -> list[Mission]:
        with book() as missions:
            return list(missions.recent(LISTED))

    @router.get("/missions/{mission_id}", dependencies=READ)
    def get_mission(mission_id: str) -> Mission:
        with book() as missions:
            return missions.find(mission_id)

    @router.post("/missions/{mission_id}/{action}", dependencies=ADMIN)
    def control_mission(mission_id: str, action: Literal["pause", "resume", "cancel"]) -> Mission:
        return broker.control(get_mission(mission_id).id, action)

    @router.get("/site", dependencies=READ)
    def get_site() -> Site:
        return Site.load(run.site_path).released()

    def edited(warnings: list[str]) -> Site:
        return SiteWithWarnings(**dict(get_site()), warnings=warnings) if warnings else get_site()

    @router.put("/site/{kind}/{name}", dependencies=ADMIN, openapi_extra=takes(PlaceBody, ZoneBody))
    async def set_place_or_zone(
        kind: Literal["places", "zones"], name: Name, request: Request
    ) -> Site | SiteWithWarnings:
        body = await body_of(request, PlaceBody if kind == "places" else ZoneBody)
        warnings = await run_in_threadpool(broker.edit, kind, name, body.model_dump_json())
        return edited(warnings)

    @router.delete("/site/{kind}/{name}", dependencies=ADMIN)
    def remove_place_or_zone(
        kind: Literal["places", "zones"], name: Name
    ) -> Site | SiteWithWarnings:
        warnings = broker.edit(kind, name, "")
        return edited(warnings)

    return router
