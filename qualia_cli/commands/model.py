"""`qualia model`: the registry. These work with the stack running or not."""

from __future__ import annotations

import time
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from qualia_cli.commands.improve import MoreLogs, exit_with_round, print_round, running_pipeline
from qualia_cli.options import ConfigOption, HomeOption, RobotOption, find_home, print_line

if TYPE_CHECKING:
    from qualia_jepa_runtime.registry.records import Generation
    from qualia_jepa_runtime.registry.registry import Registry

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, as from the HTTP route.")]
GenerationOrCurrent = Annotated[
    int | None, typer.Argument(metavar="[GENERATION]", help="The current one by default.")
]


def list_(as_json: AsJson = False, home: HomeOption = None) -> None:
    """List the generations, and the latest refusals."""
    with _registry(home) as registry:
        overview = registry.overview()
    if as_json:
        typer.echo(overview.model_dump_json(indent=2))
        return
    if not overview.generation:
        print_line("* generation 0: no model")
    for generation in overview.generations:
        mark = "*" if generation.generation == overview.generation else " "
        print_line(f"{mark} {_describe(generation)}")
    for entry in overview.rounds:
        if not entry.generation:
            print_line(f"  round {entry.number}: {entry.candidate[:12]}, {entry.reason}")
    for sha256 in overview.waiting:
        print_line(f"  {sha256[:12]} is waiting for evaluation")
    if overview.improving:
        print_line("a model is being trained or evaluated now")
    elif overview.requested:
        print_line("training is requested, and starts once the robot is at rest")
    if overview.last_word:
        print_line(f"latest: {overview.last_word}")


def show(
    name: Annotated[
        str | None, typer.Argument(help="A generation or a candidate; the current one by default.")
    ] = None,
    as_json: AsJson = False,
    home: HomeOption = None,
) -> None:
    """Show a model's manifest, and its gates in each round."""
    with _registry(home) as registry:
        details = registry.details(name or str(registry.pointer().generation))
    if as_json:
        typer.echo(details.model_dump_json(indent=2))
        return
    if details.generation:
        print_line(_describe(details.generation))
    print_line(f"file: {registry.folder.candidate_file(details.candidate)}")
    if manifest := details.manifest:
        print_line(
            f"trained on {manifest.driving_s:.0f} s of driving in {len(manifest.evidence)} files"
        )
    for entry in details.rounds:
        print_round(entry, registry.folder)


def import_(
    file: Annotated[Path, typer.Argument(help="A candidate, from `qualia improve --out`.")],
    more_logs: MoreLogs = None,
    logs: Annotated[
        list[Path] | None,
        typer.Option("--from", metavar="LOG…", help="Its training logs that this home lacks."),
    ] = None,
    home: HomeOption = None,
    robot: RobotOption = None,
    config: ConfigOption = None,
) -> None:
    """Evaluate a candidate that was trained elsewhere, and promote it if it passes."""
    from qualia_jepa_runtime.model.checkpoint import MAX_BYTES

    with file.open("rb") as opened:
        data = opened.read(MAX_BYTES + 1)
    with running_pipeline(home, robot, config, logs, more_logs) as pipeline:
        entry = pipeline.evaluate_and_promote(pipeline.registry.submit(data))
    exit_with_round(entry, pipeline.registry.folder)


def approve(
    by: Annotated[str, typer.Option(metavar="NAME", help="Who takes responsibility.")],
    generation: GenerationOrCurrent = None,
    home: HomeOption = None,
) -> None:
    """Let a model's alarms slow the robot and start a recovery."""
    from qualia_jepa_runtime.registry.records import Generation

    with _registry(home) as registry:
        number = registry.pointer().generation if generation is None else generation
        if answer := _ask_node(registry, "approve", number, by):
            approved = Generation.model_validate_json(answer)
        else:
            approved = registry.approve(number, by, time.time_ns())
    print_line(_describe(approved))


def rollback(
    generation: GenerationOrCurrent = None,
    reason: Annotated[str, typer.Option(help="Reported to the braid.")] = "asked by the operator",
    by: Annotated[str, typer.Option(metavar="NAME", help="Who decided it.")] = "",
    home: HomeOption = None,
) -> None:
    """Permanently retire the current generation, and return to the last good one."""
    from qualia_jepa_runtime.registry.records import Pointer

    with _registry(home) as registry:
        number = registry.pointer().generation if generation is None else generation
        if answer := _ask_node(registry, "roll_back", number, reason, by):
            pointer = Pointer.model_validate_json(answer)
        else:
            pointer = registry.roll_back(number, reason, time.time_ns(), by)
    print_line(
        f"rolled back from generation {number} to {pointer.generation or '0, which is no model'}"
    )


def _registry(home: Path | None) -> closing[Registry]:
    from qualia_jepa_runtime.registry.registry import Registry

    return closing(Registry(find_home(home, prefer_robot=True).existing()))


def _ask_node(registry: Registry, function: str, number: int, *texts: str) -> str:
    """While the `registry` node runs, it makes the change. Returns its JSON, or else nothing."""
    from qualia_cli.ros_call import call_stack
    from qualia_core.state.run import Run

    home = registry.home
    if 0 <= number < 2**63 and home.live_run_id() and (run := Run.live(home)).pid_of("registry"):
        return str(call_stack(run, function, number, *texts))
    return ""


def _describe(generation: Generation) -> str:
    facts = [generation.candidate[:12], _time(generation.promoted_ns)]
    if generation.approved_ns is not None:
        facts.append(f"approved by {generation.approved_by} at {_time(generation.approved_ns)}")
    if generation.rolled_back_ns is not None:
        who = generation.rolled_back_by and f" by {generation.rolled_back_by}"
        move = f"to {generation.rolled_back_to}{who} at {_time(generation.rolled_back_ns)}"
        facts.append(f"rolled back: {generation.rolled_back} ({move})")
    elif not generation.approved_by:
        facts.append("reports only")
    return f"generation {generation.generation}: {', '.join(facts)}"


def _time(stamp_ns: int) -> str:
    return f"{datetime.fromtimestamp(stamp_ns / 1e9):%Y-%m-%d %H:%M}"
