"""`qualia map`: the saved maps in a home."""

from __future__ import annotations

import math
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from qualia_cli.commands.site import describe
from qualia_cli.options import HomeOption, find_home, print_error, print_line, print_warning
from qualia_core.errors import QualiaError

if TYPE_CHECKING:
    from qualia_core.geometry.grid import Grid
    from qualia_core.state.home import Home
    from qualia_core.state.run import Run

Name = Annotated[str, typer.Argument(metavar="NAME")]
Force = Annotated[
    bool, typer.Option("--force", help="Replace a map of this name, and back the old one up.")
]


def save(name: Name, force: Force = False, home: HomeOption = None) -> None:
    """Save the map of the running stack, or else of the latest run, with its places and zones."""
    from qualia_core.state.saved_maps import SavedMaps

    found = find_home(home)
    maps = SavedMaps(found)
    maps.check(name, force=force)
    run = _latest_run(found)

    if found.live_run_id() and run.pid_of("map"):
        from qualia_cli.ros_call import call_stack
        from qualia_core.mapfiles import load_map

        backup, grid = call_stack(run, "save_map", name, force), load_map(maps.find(name))
    else:
        from qualia_runners.localization.map_saver import keep_snapshot

        grid, backup = keep_snapshot(run.model_copy(update={"home": found}), name, force=force)
    print_line(f"saved {name} from run {run.id} in {maps.folder(name)}: {_size_of(grid)}")
    if backup:
        print_line(f"the previous map is now in {backup}")


def list_(home: HomeOption = None) -> None:
    """List the saved maps."""
    from qualia_core.mapfiles import load_map
    from qualia_core.state.saved_maps import SavedMaps

    maps = SavedMaps(find_home(home))
    names = maps.names()
    for name in names:
        path = maps.find(name)
        try:
            size = _size_of(load_map(path, print_warning))
        except QualiaError as error:
            size = str(error)
        saved = datetime.fromtimestamp(path.stat().st_mtime)
        print_line(f"{name:{max(map(len, names))}}  {saved:%Y-%m-%d %H:%M}  {size}")
    if not names:
        print_error(f"there are no saved maps in {maps.path}")


def show(name: Name, home: HomeOption = None) -> None:
    """Show a saved map's size, places, docks and zones."""
    from qualia_core.mapfiles import load_map
    from qualia_core.state.saved_maps import SavedMaps, site_beside

    path = SavedMaps(find_home(home)).folder(name) / "map.yaml"
    grid, site = load_map(path, print_warning), site_beside(path)
    print_line(f"{name}: {_size_of(grid)}, in cells of {100 * grid.resolution_m:g} cm")
    print_line(f"picture: {path.with_suffix('.png')}")
    print_line(f"places: {len(site.places)}")
    for label, pose in site.places.items():
        facing = "" if pose.yaw is None else f", facing {math.degrees(pose.yaw):.0f}°"
        print_line(f"  {label}: ({pose.x:.2f}, {pose.y:.2f}){facing}")
    print_line(f"zones: {len(site.zones)}")
    for label, zone in site.zones.items():
        xs, ys = zip(*((pose.x, pose.y) for ring in zone.rings for pose in ring), strict=True)
        extent = f"({min(xs):.2f}, {min(ys):.2f}) to ({max(xs):.2f}, {max(ys):.2f})"
        print_line(f"  {label}: {len(xs)} corners, within {extent}")
    entries = site.model_dump()
    for kind in ("slow_zones", "docks"):
        if entries[kind]:
            print_line(f"{kind.replace('_', ' ')}: {len(entries[kind])}")
        for label, entry in entries[kind].items():
            print_line(f"  {describe(kind, label, entry)}")


def _latest_run(home: Home) -> Run:
    from qualia_core.state.run import Run

    if home.live_run_id():
        return Run.live(home)
    latest = home.path / "maps" / "latest"
    if not latest.exists():
        raise QualiaError(f"no run in {home.path} has made a map: start one, or pass --home")
    return Run.load(home.run_folder(latest.resolve().name))


def _size_of(grid: Grid) -> str:
    from qualia_core.geometry.grid import FREE

    height_m, width_m = (cells * grid.resolution_m for cells in grid.cells.shape)
    floor_m2 = (grid.cells == FREE).sum() * grid.resolution_m**2
    return f"{width_m:.1f} × {height_m:.1f} m, with {floor_m2:.0f} m² of floor"
