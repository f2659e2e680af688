"""`qualia improve`: the whole training pipeline, from sealed evidence to a promoted model."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from qualia_cli.options import (
    ConfigOption,
    HomeOption,
    RobotOption,
    find_home,
    print_error,
    print_line,
    print_warning,
)
from qualia_cli.progress import progress_bar
from qualia_core.errors import QualiaError

if TYPE_CHECKING:
    from qualia_jepa_runtime.registry.paths import ModelFolder
    from qualia_jepa_runtime.registry.records import Round
    from qualia_jepa_runtime.training.pipeline import TrainingPipeline
    from qualia_jepa_runtime.training.sources import Stage

MoreLogs = Annotated[list[Path] | None, typer.Argument(metavar="LOG", help="More logs for --from.")]


def improve(
    more_logs: MoreLogs = None,
    logs: Annotated[
        list[Path] | None,
        typer.Option("--from", metavar="LOG…", help="Train on these logs too, from now on."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Copy the candidate here, for a robot.")
    ] = None,
    home: HomeOption = None,
    robot: RobotOption = None,
    config: ConfigOption = None,
) -> None:
    """Train a world model on the sealed evidence, evaluate it, and promote it if it passes."""
    from qualia_core.storage.files import write_atomically

    if out and (out.is_dir() or not out.parent.is_dir()):
        raise QualiaError(f"--out needs a file in a folder that exists, not {out}")
    with running_pipeline(home, robot, config, logs, more_logs) as pipeline:
        sha256, folder = pipeline.train(), pipeline.registry.folder
        entry = pipeline.evaluate_and_promote(sha256)
    if out:
        write_atomically(out, folder.candidate_file(sha256).read_bytes())
    exit_with_round(entry, folder)


@contextmanager
def running_pipeline(
    home: Path | None,
    robot: str | None,
    config: Path | None,
    logs: list[Path] | None,
    more_logs: list[Path] | None,
) -> Iterator[TrainingPipeline]:
    """The pipeline at the lowest priority, with progress. `--from A B` puts B in `more_logs`."""
    from qualia_core.settings import load_settings
    from qualia_core.state.run import Run
    from qualia_jepa_runtime.training.pipeline import open_pipeline
    from qualia_jepa_runtime.training.scheduler import LOWEST_PRIORITY

    if more_logs and not logs:
        raise QualiaError(f"a log needs --from: try --from {more_logs[0]}")
    found = find_home(home, prefer_robot=True)
    is_live = not (config or robot) and found.live_run_id()
    settings = Run.live(found).settings if is_live else load_settings(config, robot=robot)
    os.nice(LOWEST_PRIORITY)
    stages: set[Stage] = set()
    with progress_bar() as show:

        def progress(stage: Stage, fraction: float) -> None:
            show(stage.value, fraction)
            if stage not in stages and not sys.stderr.isatty():
                print_error(stage.value.lower())
            stages.add(stage)

        with open_pipeline(found, settings, progress, print_warning) as pipeline:
            for log in [*(logs or ()), *(more_logs or ())]:
                pipeline.sources.seal_log(log)
            yield pipeline


def exit_with_round(entry: Round, folder: ModelFolder) -> None:
    print_round(entry, folder)
    if not entry.generation:
        raise typer.Exit(1)


def print_round(entry: Round, folder: ModelFolder) -> None:
    against = f", against generation {entry.incumbent}" if entry.incumbent else ""
    print_line(f"round {entry.number}: candidate {entry.candidate[:12]}{against}")
    for gate in entry.gates:
        figure = "" if gate.figure is None else f"{gate.figure:7.3f}  {gate.wanted}"
        print_line(f"  {'pass' if gate.passed else 'FAIL'}  {gate.name:<30}{figure or gate.detail}")
    print_line(entry.verdict)
    if (plot := folder.plot_file(entry.number)).exists():
        print_line(f"plot: {plot}")
