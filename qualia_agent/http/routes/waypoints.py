"""HTTP for work at waypoints: results, pictures and confirmations."""

from contextlib import closing
from typing import Annotated, Protocol

from fastapi import APIRouter, Path, Query, Response
from pydantic import Field

from qualia_agent.http.auth import ADMIN, READ
from qualia_agent.http.request_body import JsonBody
from qualia_arena_recorder.pictures import find_picture
from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.missions import Mission
from qualia_core.state.run import Run
from qualia_core.strict_model import Strict
from qualia_core.waypoint_results import WaypointResult
from qualia_core.waypoint_tasks import MAX_TASKS, MAX_TEXT
from qualia_runners.missions.store import MissionStore
from qualia_runners.missions.tasks.results import MAX_LEG, MAX_PAGE, PAGE

_PICTURE_TYPES = ("image/jpeg", "image/png")


class Confirmation(Strict):
    """With `leg` and `task`, as a result gives them, it answers only that question."""

    leg: int | None = Field(default=None, ge=0, lt=MAX_LEG, strict=True)
    task: int | None = Field(default=None, ge=0, lt=MAX_TASKS, strict=True)
    note: str = Field(default="", max_length=MAX_TEXT)


class Confirmer(Protocol):
    def confirm(self, mission_id: str, leg: int, task: int, note: str) -> Mission: ...


def waypoint_routes(run: Run, broker: Confirmer) -> APIRouter:
    router = APIRouter()

    @router.get("/missions/{mission_id}/results", dependencies=READ)
    def list_results(
        mission_id: str,
        before: Annotated[int, Query(ge=0, le=MAX_LEG)] = MAX_LEG,
        limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = PAGE,
    ) -> list[WaypointResult]:
        """The newest results of the legs before `before`, oldest first."""
        with closing(MissionStore(run.home.missions, run.id)) as store:
            return store.results.page(store.find(mission_id).id, limit, before)

    @router.post("/missions/{mission_id}/confirm", dependencies=ADMIN)
    def confirm(mission_id: str, body: JsonBody[Confirmation]) -> Mission:
        leg, task = body.leg, body.task
        with closing(MissionStore(run.home.missions, run.id)) as store:
            # The broker is always told which question is meant, since it may be told twice.
            for newest in store.results.page(store.find(mission_id).id, 1):
                leg = newest.leg if leg is None else leg
                task = newest.to_confirm if task is None else task
        if leg is None or task is None:
            raise RefusedError(
                ErrorCode.CONFLICT, f"{mission_id} is not waiting for a confirmation"
            )
        return broker.confirm(mission_id, leg, task, body.note)

    @router.get(
        "/pictures/{sha256}",
        dependencies=READ,
        response_class=Response,
        responses={200: {"content": {kind: {} for kind in _PICTURE_TYPES}}},
    )
    def get_picture(sha256: Annotated[str, Path(pattern="^[0-9a-f]{64}$")]) -> Response:
        picture = find_picture(run.home, sha256)
        if not picture:
            raise RefusedError(
                ErrorCode.NOT_FOUND, "the evidence has no such picture, or no longer"
            )
        headers = {"X-Content-Type-Options": "nosniff"}
        return Response(picture.data, media_type=picture.media_type, headers=headers)

    return router
