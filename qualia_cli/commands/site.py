"""`qualia place …`, `qualia dock …`, `qualia zone …` and `qualia slow-zone …`"""

import json
import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from qualia_cli.commands.mission import corners, spot
from qualia_cli.options import (
    HomeOption,
    JsonOption,
    UrlOption,
    connect,
    print_error,
    print_line,
    print_warning,
)
from qualia_core.errors import QualiaError

if TYPE_CHECKING:
    from qualia_cli.agent_client import AgentClient
    from qualia_core.geometry.grid import Grid
    from qualia_core.geometry.polygons import Region

Corners = Annotated[list[str] | None, typer.Argument(metavar="[X,Y X,Y X,Y …]")]
PERCENT_BASE, PERCENT_MULTIPLIER = 100.0, -1.0  # as in Nav2's bringup: darker is slower


def add_place(
    name: str,
    where: Annotated[list[str] | None, typer.Argument(metavar="[X Y [YAW]]")] = None,
    home: HomeOption = None,
    url: UrlOption = None,
) -> None:
    """Name a point or, by default, the robot's pose. The name `home` sets where it returns to."""
    body = spot(" ".join(where)) if where else {}
    if "place" in body:
        raise QualiaError(f"{body['place']!r} is not X Y or X Y YAW; quote a name that has spaces")
    _put(connect(home, url), "places", name, body)


def remove_place(name: str, home: HomeOption = None, url: UrlOption = None) -> None:
    """Remove a place."""
    _edit(connect(home, url), "DELETE", "places", name)


def list_places(
    as_json: JsonOption = False, home: HomeOption = None, url: UrlOption = None
) -> None:
    """List the places."""
    _list(connect(home, url), "places", as_json)


def add_dock(
    name: str,
    backwards: Annotated[
        bool | None,
        typer.Option(
            "--backwards/--forwards", help="How it drives onto it. By default the scan decides."
        ),
    ] = None,
    home: HomeOption = None,
    url: UrlOption = None,
) -> None:
    """Learn the dock that the robot is standing on. Stand clear of it for a few seconds."""
    _put(connect(home, url), "docks", name, {} if backwards is None else {"backwards": backwards})


def remove_dock(name: str, home: HomeOption = None, url: UrlOption = None) -> None:
    """Remove a dock."""
    _edit(connect(home, url), "DELETE", "docks", name)


def list_docks(as_json: JsonOption = False, home: HomeOption = None, url: UrlOption = None) -> None:
    """List the docks."""
    _list(connect(home, url), "docks", as_json)


def add_zone(
    name: str,
    polygon: Corners = None,
    mask: Annotated[
        Path | None, typer.Option(metavar="MASK.yaml", help="A Nav2 keep-out mask instead.")
    ] = None,
    home: HomeOption = None,
    url: UrlOption = None,
) -> None:
    """Keep the robot out of a polygon."""
    if bool(polygon) == bool(mask):
        raise QualiaError("give either the zone's corners or --mask")
    body = _body_of(_keep_out_of(mask)) if mask else {"polygon": corners(polygon or [])}
    _put(connect(home, url), "zones", name, body)


def remove_zone(name: str, home: HomeOption = None, url: UrlOption = None) -> None:
    """Remove a keep-out zone."""
    _edit(connect(home, url), "DELETE", "zones", name)


def list_zones(as_json: JsonOption = False, home: HomeOption = None, url: UrlOption = None) -> None:
    """List the keep-out zones."""
    _list(connect(home, url), "zones", as_json)


def add_slow_zone(
    name: str,
    polygon: Corners = None,
    speed: Annotated[float | None, typer.Option(metavar="M/S", help="The polygon's limit.")] = None,
    mask: Annotated[
        Path | None,
        typer.Option(
            metavar="MASK.yaml",
            help="A Nav2 speed mask instead. A cell's limit is base + multiplier × its value, "
            "in percent of the robot's top speed.",
        ),
    ] = None,
    base: Annotated[float | None, typer.Option(help="The mask's; 100 by default.")] = None,
    multiplier: Annotated[float | None, typer.Option(help="The mask's; -1 by default.")] = None,
    absolute: Annotated[
        bool, typer.Option("--absolute", help="The mask's limits are in m/s.")
    ] = False,
    home: HomeOption = None,
    url: UrlOption = None,
) -> None:
    """Limit the robot's speed in a polygon, or as a mask says."""
    if bool(polygon) == bool(mask) or bool(polygon) == (speed is None):
        raise QualiaError("give either the zone's corners and --speed, or --mask")
    if polygon and (absolute or (base, multiplier) != (None, None)):
        raise QualiaError("--base, --multiplier and --absolute go with --mask")
    if (base is None) != (multiplier is None) or (absolute and base is None):
        raise QualiaError("give both --base and --multiplier, as the mask's filter info has them")
    agent, name = connect(home, url), name.strip()
    if mask:
        if base is None or multiplier is None:
            base, multiplier = PERCENT_BASE, PERCENT_MULTIPLIER
        bodies = _slow_zones_of(agent, name, mask, base, multiplier, absolute=absolute)
    else:
        bodies = {name: {"polygon": corners(polygon or []), "max_speed_mps": speed}}
    for part, body in bodies.items():
        _put(agent, "slow_zones", part, body)
    for part in _parts_of(agent, name):
        if part not in bodies:
            _edit(agent, "DELETE", "slow_zones", part)
            print_error(f"removed the slow zone {part!r}")


def remove_slow_zone(name: str, home: HomeOption = None, url: UrlOption = None) -> None:
    """Remove a slow zone, or all those of a mask."""
    agent = connect(home, url)
    for part in _parts_of(agent, name.strip()) or [name]:
        _edit(agent, "DELETE", "slow_zones", part)


def list_slow_zones(
    as_json: JsonOption = False, home: HomeOption = None, url: UrlOption = None
) -> None:
    """List the slow zones."""
    _list(connect(home, url), "slow_zones", as_json)


def describe(kind: str, name: str, entry: Any) -> str:
    """One line for an entry of `site.json`."""
    if kind == "places":
        return f"{name}: {_pose_text(entry)}"
    if kind == "docks":
        way = "backwards" if entry["backwards"] else "forwards"
        how = f"{way}, by lidar" if entry["shape"] else "by docking.dock_command"
        return f"{name}: {_pose_text(entry['pose'])}; docks {how}"
    xs, ys = ([point[axis] for ring in entry["rings"] for point in ring] for axis in "xy")
    extent = f"({min(xs):.2f}, {min(ys):.2f}) to ({max(xs):.2f}, {max(ys):.2f})"
    limit = f"{entry['max_speed_mps']:g} m/s, " if kind == "slow_zones" else ""
    return f"{name}: {limit}{len(xs)} corners, from {extent}"


def _pose_text(pose: Any) -> str:
    facing = "" if pose["yaw"] is None else f", facing {pose['yaw']:.2f} rad"
    return f"({pose['x']:.2f}, {pose['y']:.2f}){facing}"


def _keep_out_of(mask: Path) -> "Region":
    from qualia_core.geometry.grid import OCCUPIED
    from qualia_core.geometry.polygons import outline_of
    from qualia_core.mapfiles import load_map

    grid = load_map(mask, print_warning)
    if not (marked := grid.cells == OCCUPIED).any():
        raise QualiaError(f"{mask} marks nothing: a keep-out mask's zones are its occupied cells")
    return outline_of(marked, grid)


def _slow_zones_of(
    agent: "AgentClient", name: str, mask: Path, base: float, multiplier: float, *, absolute: bool
) -> dict[str, dict[str, Any]]:
    """The bodies, by name. They are checked together, so that a mask is never added in part."""
    from qualia_agent.http.request_body import MAX_BODY_BYTES
    from qualia_core.missions import refusing_invalid
    from qualia_core.speed_masks import read_speed_mask
    from qualia_core.state.site import Site
    from qualia_runners.missions.site_editor import SlowZoneBody

    if not math.isfinite(base + multiplier):
        raise QualiaError("--base and --multiplier must be finite")
    top_mps = None if absolute else agent.request("GET", "pulse")["drive"]["max_speed_mps"]
    levels = read_speed_mask(mask, base, multiplier, top_mps, print_warning, lambda: _map_of(agent))
    bodies, zones = {}, agent.request("GET", "site")["slow_zones"]
    with refusing_invalid():
        for number, (limit_mps, region) in enumerate(levels, 1):
            part = f"{name} (mask {number})" if levels[1:] else name
            bodies[part] = body = _body_of(region) | {"max_speed_mps": limit_mps}
            if len(text := _as_json(body)) > MAX_BODY_BYTES:
                raise QualiaError(
                    f"{mask} is too intricate: its zone of {limit_mps:g} m/s takes "
                    f"{len(text) >> 10:,} KiB, and the limit is {MAX_BODY_BYTES >> 10} KiB"
                )
            zones[part] = SlowZoneBody.model_validate_json(text).zone
            Site(slow_zones=zones)
    return bodies


def _map_of(agent: "AgentClient") -> "Grid | None":
    from qualia_agent.scene import grid_of
    from qualia_agent.schemas import MapView

    try:
        return grid_of(MapView.model_validate(agent.request("GET", "map")))
    except QualiaError:  # there is none yet
        return None


def _parts_of(agent: "AgentClient", name: str) -> list[str]:
    """The slow zone of that name, and those that a mask with several limits gave."""
    pattern = re.compile(rf"{re.escape(name)}( \(mask \d\))?")
    return list(filter(pattern.fullmatch, agent.request("GET", "site")["slow_zones"]))


def _body_of(region: "Region") -> dict[str, Any]:
    first, *others = (ring.round(3).tolist() for ring in region.rings)
    return {"polygon": first, "more_rings": others}


def _as_json(body: object) -> str:
    return json.dumps(body, separators=(",", ":"))


def _list(agent: "AgentClient", kind: str, as_json: bool) -> None:
    entries = agent.request("GET", "site")[kind]
    for line in [json.dumps(entries)] if as_json else (describe(kind, *e) for e in entries.items()):
        print_line(line)


def _put(agent: "AgentClient", kind: str, name: str, body: object) -> None:
    site = _edit(agent, "PUT", kind, name, body)
    print_line(describe(kind, name.strip(), site[kind][name.strip()]))


def _edit(agent: "AgentClient", method: str, kind: str, name: str, body: object = None) -> Any:
    from pydantic import TypeAdapter, ValidationError

    from qualia_core.state.site import Name, noun_of
    from qualia_core.storage.files import explain

    try:  # checked here too: a slash in the name would select another HTTP route
        TypeAdapter(Name).validate_python(name)
    except ValidationError as error:
        raise QualiaError(explain(error)) from error
    exists = method == "PUT" and name.strip() in agent.request("GET", "site")[kind]
    site = agent.request(method, "site", kind, name, body=_as_json(body))
    if exists:
        print_error(f"replaced the {noun_of(kind)} {name.strip()!r}")
    for warning in site.get("warnings", ()):
        print_warning(warning)
    return site
