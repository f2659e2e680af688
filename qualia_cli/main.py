"""The `qualia` command. Each subcommand imports what it needs only when it runs."""

import atexit
import gc
import sys
from collections.abc import Callable

import typer

from qualia_cli.commands import (
    access,
    audit,
    bench,
    calibrate,
    drive,
    evidence,
    evidence_export,
    evidence_pull,
    findings,
    improve,
    maps,
    mission,
    model,
    node,
    prior,
    rehearse,
    relays,
    site,
    slam,
    up,
    watch,
)
from qualia_cli.doctor.command import doctor
from qualia_cli.options import print_error
from qualia_core.errors import QualiaError

Command = Callable[..., None]
_WITH_DASHES = (
    *(mission.goto, mission.patrol, site.add_place, site.add_zone, site.add_slow_zone),
    *(node.node, relays.deadman, relays.create3_hazards, rehearse.rehearse),
)


def _group(description: str, *commands: Command, **renamed: Command) -> typer.Typer:
    group = typer.Typer(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name, command in ({command.__name__: command for command in commands} | renamed).items():
        # Neither a coordinate such as `-2.5` nor `--ros-args` is a flag of ours.
        lenient = {"ignore_unknown_options": command in _WITH_DASHES}
        parser = up.WithRosArguments if command in (up.up, up.demo) else None
        group.command(name.replace("_", "-"), cls=parser, context_settings=lenient)(command)
    return group


app = _group(
    "Map, explore and keep evidence with a small lidar robot.",
    *(up.demo, up.up, node.node, slam.slam, drive.arm, drive.disarm, drive.stop),
    *(watch.watch, doctor, calibrate.calibrate, access.link, improve.improve, drive.fault),
    *(relays.deadman, relays.create3_hazards, rehearse.rehearse, audit.audit),
)
_GROUPS = {
    "mission": _group(
        "The running stack's missions.",
        *(mission.goto, mission.patrol, mission.explore, mission.return_home),
        *(mission.cover, mission.dock, mission.undock, mission.submit, mission.show),
        *(mission.confirm, mission.pause, mission.resume, mission.cancel),
        list=mission.list_missions,
    ),
    "place": _group(
        "Named places.", add=site.add_place, remove=site.remove_place, list=site.list_places
    ),
    "dock": _group(
        "Charging docks.", add=site.add_dock, remove=site.remove_dock, list=site.list_docks
    ),
    "zone": _group(
        "Keep-out zones.", add=site.add_zone, remove=site.remove_zone, list=site.list_zones
    ),
    "slow-zone": _group(
        "Speed limits.",
        add=site.add_slow_zone,
        remove=site.remove_slow_zone,
        list=site.list_slow_zones,
    ),
    "map": _group("Saved maps.", maps.save, maps.show, list=maps.list_),
    "model": _group(
        "World models.",
        *(model.show, model.approve, model.rollback),
        list=model.list_,
        **{"import": model.import_},
    ),
    "evidence": _group(
        "What was recorded.",
        evidence.show,
        evidence.verify,
        evidence.pin,
        evidence_export.export,
        evidence_pull.pull,
        evidence_pull.key,
        evidence.recover,
        list=evidence.list_segments,
    ),
    "finding": _group("What audits have found.", list=findings.list_findings),
    "baseline": _group("What drift is measured from.", findings.show, findings.reset),
    "token": _group("Tokens for the HTTP API.", access.rotate),
    "prior": _group("The fly prior.", prior.build, prior.show, drive.dial),
    "bench": _group("Closed-loop runs without ROS.", bench.explore),
}
for _name, _commands in _GROUPS.items():
    app.add_typer(_commands, name=_name)


def main() -> None:
    atexit.register(gc.freeze)  # the interpreter's last collection would walk all of numba
    try:
        app(prog_name="qualia")
    except (QualiaError, OSError) as error:
        print_error(str(error))
        sys.exit(1)
    except MemoryError:
        print_error("out of memory: the input is too large for this machine")
        sys.exit(1)
