"""`qualia rehearse`: a mission on a saved map, as seeded variants in the simulator."""

import math
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from qualia_cli.commands.mission import OnTaskFailure, Tasks, TaskTimeout, Timeout
from qualia_cli.options import (
    ConfigOption,
    HomeOption,
    JsonOption,
    RobotOption,
    find_home,
    print_error,
    print_line,
    print_warning,
)
from qualia_cli.progress import progress_bar
from qualia_cli.rehearsal_orders import order_of
from qualia_core.errors import QualiaError

if TYPE_CHECKING:
    from qualia_core.geometry.grid import Grid
    from qualia_core.state.site import MapPose, Site
    from qualia_sim.rehearsal.report import Summary
    from qualia_sim.rehearsal.scenario import Scenario
    from qualia_sim.rehearsal.variant import Variant

MAX_VARIANTS, MAX_LIMIT_S = 200, 86_400


def rehearse(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KIND [WHERE …] [FIELD=VALUE …]]",
            help="The mission, as `qualia mission` takes it: goto kitchen, patrol hall 2,1.5.",
        ),
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option("--file", metavar="FILE", help="The mission, as YAML or JSON; - for stdin."),
    ] = None,
    saved_map: Annotated[
        str | None,
        typer.Option(
            "--map",
            metavar="MAP",
            help="A saved name, a folder or a map.yaml. By default, the home's only saved map.",
        ),
    ] = None,
    start: Annotated[
        str | None,
        typer.Option(
            "--start",
            "--initial-pose",
            metavar="POSE",
            help="X,Y,YAW, a place or a dock. By default home, or else the first dock.",
        ),
    ] = None,
    robot: RobotOption = None,
    config: ConfigOption = None,
    against: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Compare with these settings in place of --config's."),
    ] = None,
    variants: Annotated[int, typer.Option(metavar="N", min=2, max=MAX_VARIANTS)] = 8,
    seed: Annotated[
        int, typer.Option(metavar="N", min=0, help="The first variant's. The others count up.")
    ] = 1,
    people: Annotated[
        bool | None,
        typer.Option(
            "--people/--no-people",
            show_default=False,
            help="People walk about in every variant, or in none. By default, in every second.",
        ),
    ] = None,
    limit: Annotated[
        float, typer.Option(metavar="S", help="The most simulated time that a variant gets.")
    ] = 3600,
    jobs: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, help="Variants at a time. By default up to 4, as memory allows."
        ),
    ] = None,
    picture: Annotated[
        Path | None,
        typer.Option(metavar="FILE.png", help="Draw the tracks and failures on the map."),
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    laps: Annotated[int | None, typer.Option(metavar="N", help="Of a patrol.")] = None,
    on_blocked: Annotated[
        str | None, typer.Option(metavar="skip|wait|fail", help="Of a patrol.")
    ] = None,
    width: Annotated[float | None, typer.Option(metavar="M", help="Of cover's tool.")] = None,
    area: Annotated[
        str | None, typer.Option(metavar="'X,Y X,Y …'", help="A polygon to cover.")
    ] = None,
    task: Tasks = None,
    task_timeout: TaskTimeout = None,
    on_task_failure: OnTaskFailure = None,
    timeout: Timeout = None,
) -> None:
    """Simulate a mission on a saved map: its chance of success, its time, and where it fails."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:  # `nohup` has made SIGHUP harmless
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    flags = {"laps": laps, "on_blocked": on_blocked, "width_m": width, "timeout_s": timeout}
    order = order_of(words or [], file, flags, area, (task or [], task_timeout, on_task_failure))
    if not (math.isfinite(limit) and 0 < limit <= MAX_LIMIT_S):
        raise QualiaError(f"--limit must be above 0 and at most {MAX_LIMIT_S:,} s, not {limit:g}")
    if picture:
        _check_picture(picture)

    from qualia_core.settings import load_settings

    files = [config, *filter(None, [against])]
    settings = [load_settings(each, robot=robot) for each in files]
    map_yaml, grid, site = _read_map(saved_map, home)
    start_pose = _start_in(grid, site, start)

    from qualia_core.storage.files import write_atomically
    from qualia_sim.rehearsal import text, workers
    from qualia_sim.rehearsal.report import report_of
    from qualia_sim.rehearsal.scenario import prepare_all

    workers.give_way()
    scenarios = prepare_all(order, settings, grid, site, start_pose, people, limit)
    names = [" and ".join(map(str, filter(None, (robot, each)))) or "defaults" for each in files]
    sides = _run(scenarios, names, range(seed, seed + variants), jobs)
    report = report_of(str(map_yaml), scenarios, sides)
    if as_json:
        print(report.model_dump_json())
    else:
        for line in text.lines(report):
            print_line(line)
    if picture:
        from qualia_sim.rehearsal.picture import draw

        write_atomically(picture, draw(report, scenarios[0]))


def _check_picture(path: Path) -> None:
    if path.suffix.lower() != ".png" or path.is_dir():
        raise QualiaError(f"--picture needs the name of a PNG file, such as spots.png, not {path}")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise QualiaError(f"cannot write {path}: {path.parent} is no folder that you may write in")


def _read_map(name: str | None, given: Path | None) -> "tuple[Path, Grid, Site]":
    """A name is looked for in the real robot's home first. The home is only read."""
    from qualia_core.mapfiles import load_map
    from qualia_core.state.home import Home
    from qualia_core.state.saved_maps import SavedMaps
    from qualia_core.state.site_edits import site_of

    homes = Home.candidates(given)
    saved = {each: home for home in reversed(homes) for each in SavedMaps(home).names()}
    if name is None and len(saved) != 1:
        raise QualiaError(f"give the --map; the saved ones are: {', '.join(saved) or 'none'}")
    name = next(iter(saved)) if name is None else name
    home = saved.get(name) or find_home(given, prefer_robot=True)
    map_yaml = SavedMaps(home).find(name)
    return map_yaml, load_map(map_yaml, print_warning), site_of(home, map_yaml)


def _start_in(grid: "Grid", site: "Site", given: str | None) -> "MapPose":
    from qualia_bringup.initial_pose import initial_pose_of

    if given is not None:
        return initial_pose_of(given, grid, site)
    if pose := site.home or next((dock.pose for dock in site.docks.values()), None):
        return pose
    raise QualiaError("the map has no home and no dock: give --start X,Y,YAW")


def _run(
    scenarios: "Sequence[Scenario]", names: Sequence[str], seeds: range, at_once: int | None
) -> "list[Summary]":
    from qualia_sim.rehearsal import text, workers
    from qualia_sim.rehearsal.report import Summary

    jobs = [(scenario, seed) for seed in seeds for scenario in scenarios]
    sides, ended = len(scenarios), []

    def on_end(index: int, variant: "Variant") -> None:
        ended.append(index)
        if not sys.stderr.isatty():
            which = f"seed {variant.seed}" + f" with {names[index % sides]}" * (sides > 1)
            print_error(f"{len(ended)} of {len(jobs)}, {which}: {text.outcome(variant)}")

    print_error(f"rehearsing {scenarios[0].request.title!r}, {len(jobs)} times")
    for scenario in scenarios:
        workers.warm_up(scenario)
    at_once = at_once or workers.affordable_jobs(scenarios[0])
    with progress_bar() as show:
        variants = workers.run_all(jobs, at_once, lambda done: show("Rehearsing", done), on_end)
    return [Summary.of(names[i], scenarios[i], variants[i::sides]) for i in range(sides)]
