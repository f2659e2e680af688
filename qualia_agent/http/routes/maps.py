"""The live map, the trail and what has been swept on it, and saving it."""

import asyncio
import io
import zipfile
from collections.abc import Callable

from fastapi import APIRouter, Response
from fastapi.concurrency import run_in_threadpool

from qualia_agent.http.auth import ADMIN, READ
from qualia_agent.http.request_body import JsonBody
from qualia_agent.scene import SceneCache
from qualia_agent.schemas import CoverageView, MapView, TrailView
from qualia_core.errors import ErrorCode, RefusedError
from qualia_core.mapfiles import map_files
from qualia_core.state.run import Run
from qualia_core.state.saved_maps import SavedMaps
from qualia_core.state.site import SITE_FILE, Site
from qualia_core.strict_model import Strict


class SavedMap(Strict):
    name: str


class SaveMapRequest(SavedMap):
    force: bool = False


class _Zip(Response):
    media_type = "application/zip"


def map_routes(run: Run, scene_cache: SceneCache, save: Callable[[str, bool], object]) -> APIRouter:
    router, maps, save_lock = APIRouter(tags=["maps"]), SavedMaps(run.home), asyncio.Lock()

    @router.get("/map", dependencies=READ, response_model=MapView)
    def get_map() -> Response:
        return Response(scene_cache.map_json(), media_type="application/json")

    @router.get("/trail", dependencies=READ)
    def get_trail() -> TrailView:
        return scene_cache.trail()

    @router.get("/coverage", dependencies=READ, response_model=CoverageView)
    def get_coverage() -> Response:
        return Response(scene_cache.coverage_json(), media_type="application/json")

    @router.get("/map.zip", dependencies=READ, response_class=_Zip)
    def download_map() -> _Zip:
        """The map in map_server's format, with its places, docks and zones."""
        site = Site.load(run.site_path).unanchored().model_dump_json(indent=2).encode()
        with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            for name, contents in (map_files(scene_cache.grid()) | {SITE_FILE: site}).items():
                archive.writestr(zipfile.ZipInfo(name), contents, zipfile.ZIP_DEFLATED)
        disposition = f'attachment; filename="map-{run.id}.zip"'
        return _Zip(data.getvalue(), headers={"Content-Disposition": disposition})

    @router.get("/maps", dependencies=READ)
    def list_maps() -> list[str]:
        return maps.names()

    @router.post("/maps", status_code=201, dependencies=ADMIN)
    async def save_map(body: JsonBody[SaveMapRequest]) -> SavedMap:
        async with save_lock:
            maps.check(body.name, force=body.force)
            if not run.has("map"):
                raise RefusedError(ErrorCode.CONFLICT, "this stack runs without its map node")
            await run_in_threadpool(save, body.name, body.force)
        return SavedMap(name=body.name)

    return router
