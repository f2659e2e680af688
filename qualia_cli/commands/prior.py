"""`qualia prior build` and `qualia prior show`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from qualia_cli.options import ConfigOption, RobotOption, print_line

if TYPE_CHECKING:
    from qualia_braid.fly_prior.prior import FlyPrior


def build(
    source: Annotated[Path, typer.Argument(help="A types.csv, or its folder.")],
    out: Annotated[Path, typer.Option(help="The prior file to write.")],
    types: Annotated[
        list[str] | None,
        typer.Option("--type", help="A cell type; repeatable. Default: the built-in twelve."),
    ] = None,
) -> None:
    """Make a fly prior from type-level connectome tables."""
    from qualia_braid.fly_prior.connectome import build_prior
    from qualia_braid.fly_prior.file import save_prior
    from qualia_braid.fly_prior.prior import DEFAULT_PRIOR

    prior = build_prior(source, types or [cell.name for cell in DEFAULT_PRIOR.types])
    save_prior(out, prior)
    _print_prior(prior, str(out), scale=1.0)


def show(
    path: Annotated[
        Path | None, typer.Argument(help="A prior file. Default: the one the stack would use.")
    ] = None,
    robot: RobotOption = None,
    config: ConfigOption = None,
) -> None:
    """Show a fly prior: its cell types, and the planner weights that they give."""
    from qualia_braid.fly_prior.file import choose_prior, load_prior
    from qualia_core.settings import load_settings

    fly = load_settings(config, robot=robot).fly
    prior = load_prior(path) if path else choose_prior(fly)
    if prior is None:
        print_line("The fly prior is off: uncertainty_weight and semantic_novelty are both 0.")
    else:
        _print_prior(prior, str(path or fly.prior_path or "built in"), fly.coupling_scale)


def _print_prior(prior: FlyPrior, origin: str, scale: float) -> None:
    from qualia_braid.fly_prior.file import checksum

    print_line(f"Fly prior: {origin}")
    print_line(f"sha256 {checksum(prior)}")
    width = max(len("type"), *(len(cell.name) for cell in prior.types))
    print_line(f"{'type':{width}}  in-strength  factor  dimorphism")
    for cell, factor in zip(prior.types, prior.factors(scale), strict=True):
        print_line(
            f"{cell.name:{width}}  {cell.in_strength:11,.0f}  {factor:6.3f}  {cell.dimorphism}"
        )
    risk = prior.risk(scale)
    print_line(f"At coupling scale {scale:g}:")
    print_line(f"  uncertainty_weight={risk.uncertainty_weight:.6f}, the mean factor, at most 1")
    print_line(f"  semantic_novelty={risk.semantic_novelty:.6f}, the non-isomorphic fraction")
    print_line("The first increases clearance, the second favours new places.")
    print_line("This is a convention for tuning the planner, not a claim about flies.")
