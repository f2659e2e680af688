"""HTTP for places, docks and zones. Reads come from disk; changes go to the broker."""

from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Body

from qualia_agent.http.auth import ADMIN, READ
from qualia_agent.http.request_body import schema_of
from qualia_core.missions import refusing_invalid
from qualia_core.state.run import Run
from qualia_core.state.site import Name, Site, SiteKind
from qualia_core.strict_model import Strict
from qualia_runners.missions.site_editor import DockBody, PlaceBody, SlowZoneBody, ZoneBody

BODIES: dict[SiteKind, type[Strict]] = {
    "places": PlaceBody,
    "zones": ZoneBody,
    "slow_zones": SlowZoneBody,
    "docks": DockBody,
}
EntryJson = Annotated[bytes, schema_of(PlaceBody | ZoneBody | SlowZoneBody | DockBody), Body()]


class SiteWithWarnings(Site):
    warnings: list[str]


def site_routes(run: Run, edit: Callable[[str, str, str], list[str]]) -> APIRouter:
    """`edit` takes a kind, a name and JSON, blocks until the broker answers, and gives warnings."""
    router = APIRouter(tags=["site"])

    @router.get("/site", dependencies=READ)
    def get_site() -> Site:
        return Site.load(run.site_path).unanchored()

    def site_with(warnings: list[str]) -> Site:
        return SiteWithWarnings(**dict(get_site()), warnings=warnings) if warnings else get_site()

    @router.put("/site/{kind}/{name}", dependencies=ADMIN)
    def set_entry(kind: SiteKind, name: Name, body: EntryJson) -> Site | SiteWithWarnings:
        """A dock is learned from the scan, while the robot stands on it."""
        with refusing_invalid():
            entry = BODIES[kind].model_validate_json(body)
        return site_with(edit(kind, name, entry.model_dump_json(exclude_none=True)))

    @router.delete("/site/{kind}/{name}", dependencies=ADMIN)
    def remove_entry(kind: SiteKind, name: Name) -> Site | SiteWithWarnings:
        return site_with(edit(kind, name, ""))

    return router
