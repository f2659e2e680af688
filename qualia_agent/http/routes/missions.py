"""HTTP for missions. Reads come from disk; changes go to the broker."""

from functools import reduce
from operator import or_
from typing import Annotated, Literal, Protocol

from fastapi import APIRouter, Body, Query, Request, Response

from qualia_agent.http.auth import ADMIN, READ
from qualia_agent.http.request_body import schema_of
from qualia_agent.http.routes.braid import IdempotencyKey
from qualia_agent.http.routes.waypoints import Confirmer, waypoint_routes
from qualia_agent.mission_history import ListedMission, MissionHistory, MissionRecord
from qualia_core.missions import Mission, MissionRequest, Source, refusing_invalid
from qualia_core.state.run import Run
from qualia_runners.missions.kinds import MissionKinds
from qualia_runners.missions.store import MAX_SEQUENCE
from qualia_runners.missions.tasks.results import MAX_PAGE, PAGE

MAX_LISTED = 200
_SOURCE_OF_CLIENT: dict[str, Source] = {"qualia-cli": "cli", "qualia-demo": "demo"}


class BrokerClient(Confirmer, Protocol):
    """Each call blocks until the broker responds. Raises `RefusedError` if the broker refuses."""

    def submit(
        self, order: MissionRequest, key: str, source: Source, *, interactive: bool
    ) -> Mission: ...
    def control(self, mission_id: str, action: str) -> Mission: ...


def source_of(request: Request) -> Source:
    """Only the admin token may submit, so this takes the client's word for what it is."""
    if request.headers.get("sec-fetch-site") == "same-origin":
        return "page"
    return _SOURCE_OF_CLIENT.get(request.headers.get("user-agent", "").partition("/")[0], "http")


def mission_routes(run: Run, broker: BrokerClient) -> APIRouter:
    router = APIRouter(tags=["missions"])
    router.include_router(waypoint_routes(run, broker))
    kinds = MissionKinds(run.settings)
    any_kind = schema_of(reduce(or_, (kind.request_model for kind in kinds.behaviors.values())))
    history = MissionHistory(run.home, run.id)

    @router.post("/missions", status_code=202, dependencies=ADMIN)
    def submit_mission(
        request: Request,
        body: Annotated[bytes, any_kind, Body()],
        idempotency_key: IdempotencyKey = "",
        interactive: bool = False,
    ) -> Mission:
        """With `interactive`, a duplicate is ignored, and a goto replaces the previous such one."""
        with refusing_invalid():
            order = kinds.validate(MissionRequest.model_validate_json(body)).as_stored()
        return broker.submit(order, idempotency_key, source_of(request), interactive=interactive)

    @router.get("/missions", dependencies=READ)
    def list_missions(
        response: Response,
        every_run: Annotated[bool, Query(alias="all")] = False,
        limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = MAX_LISTED,
        before: Annotated[int, Query(ge=0, le=MAX_SEQUENCE)] = MAX_SEQUENCE,
    ) -> list[ListedMission]:
        """This run's newest missions, oldest first; or with `all` every run's, newest first.

        For the next page, give the lowest `sequence` as `before`, as the `Link` header does.
        """
        page = history.page(limit + 1, before, None if every_run else run.id)
        if len(page) > limit:
            page.pop()
            query = f"all={str(every_run).lower()}&limit={limit}&before={page[-1].sequence}"
            response.headers["Link"] = f'<missions?{query}>; rel="next"'
        return page if every_run else page[::-1]

    @router.get("/missions/{mission_id}", dependencies=READ)
    def get_mission(
        mission_id: str,
        results: Annotated[int, Query(ge=0, le=MAX_PAGE)] = PAGE,
        run_id: Annotated[str | None, Query(alias="run")] = None,
    ) -> MissionRecord:
        """`run` chooses among the runs' `explore-frontier`s. Every other id is unique."""
        return history.record(mission_id, results, run_id)

    @router.post("/missions/{mission_id}/{action}", dependencies=ADMIN)
    def control_mission(mission_id: str, action: Literal["pause", "resume", "cancel"]) -> Mission:
        return broker.control(get_mission(mission_id, 0).id, action)

    return router
