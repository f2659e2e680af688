"""HTTP for missions. Reads come from disk; changes go to the broker."""

from contextlib import closing
from functools import reduce
from operator import or_
from typing import Annotated, Literal, Protocol

from fastapi import APIRouter, Body, Query

from qualia_agent.http.auth import ADMIN, READ
from qualia_agent.http.request_body import schema_of
from qualia_agent.http.routes.braid import IdempotencyKey
from qualia_agent.http.routes.waypoints import Confirmer, waypoint_routes
from qualia_core.missions import Mission, MissionRequest, refusing_invalid
from qualia_core.state.run import Run
from qualia_runners.missions.kinds import MissionKinds
from qualia_runners.missions.store import MissionStore
from qualia_runners.missions.tasks.records import MAX_PAGE, PAGE, MissionRecord, record_of

MAX_LISTED = 200


class BrokerClient(Confirmer, Protocol):
    """Each call blocks until the broker responds. Raises `RefusedError` if the broker refuses."""

    def submit(self, order: MissionRequest, key: str, *, interactive: bool) -> Mission: ...
    def control(self, mission_id: str, action: str) -> Mission: ...


def mission_routes(run: Run, broker: BrokerClient) -> APIRouter:
    router = APIRouter(tags=["missions"])
    router.include_router(waypoint_routes(run, broker))
    kinds = MissionKinds(run.settings)
    any_kind = schema_of(reduce(or_, (kind.request_model for kind in kinds.behaviors.values())))

    def open_store() -> "closing[MissionStore]":
        return closing(MissionStore(run.home.missions, run.id))

    @router.post("/missions", status_code=202, dependencies=ADMIN)
    def submit_mission(
        body: Annotated[bytes, any_kind, Body()],
        idempotency_key: IdempotencyKey = "",
        interactive: bool = False,
    ) -> Mission:
        """With `interactive`, a duplicate is ignored, and a goto replaces the previous such one."""
        with refusing_invalid():
            request = kinds.validate(MissionRequest.model_validate_json(body))
        return broker.submit(request.as_stored(), idempotency_key, interactive=interactive)

    @router.get("/missions", dependencies=READ)
    def list_missions() -> list[Mission]:
        with open_store() as store:
            return list(store.recent(MAX_LISTED))

    @router.get("/missions/{mission_id}", dependencies=READ)
    def get_mission(
        mission_id: str, results: Annotated[int, Query(ge=0, le=MAX_PAGE)] = PAGE
    ) -> MissionRecord:
        with open_store() as store:
            return record_of(store, mission_id, results)

    @router.post("/missions/{mission_id}/{action}", dependencies=ADMIN)
    def control_mission(mission_id: str, action: Literal["pause", "resume", "cancel"]) -> Mission:
        return broker.control(get_mission(mission_id, 0).id, action)

    return router
