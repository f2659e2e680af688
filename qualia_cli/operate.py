"""Commands that govern a running stack."""

from pathlib import Path
from typing import Annotated

import typer

from qualia_cli.options import HomeOption, UrlOption, tell
from qualia_core.errors import QualiaError

_WARNING = "warning: to a 2D lidar, stairs and glass look like open floor"


def arm(home: HomeOption = None, url: UrlOption = None) -> None:
    """Release the stop, and let the robot move for the rest of this run."""
    from qualia_core import controls
    from qualia_core.home import Home
    from qualia_core.run import Run

    if url:
        _post(home, url, "arm")
        tell(_WARNING)
    else:
        run = Run.live(Home.find(home))
        if run.source == "player":
            raise QualiaError("a replay has no robot to arm")
        if not controls.is_armed(run):
            tell(_WARNING)
        controls.arm(run)
    tell("armed")


def disarm(home: HomeOption = None, url: UrlOption = None) -> None:
    """Bring the robot to rest and leave its base to others, until `qualia arm`."""
    from qualia_core import controls
    from qualia_core.home import Home
    from qualia_core.run import Run

    if url:
        _post(home, url, "disarm")
    else:
        controls.disarm(Run.live(Home.find(home)))
    tell("disarmed")


def stop(home: HomeOption = None, url: UrlOption = None) -> None:
    """Stop the robot, and keep it stopped through restarts, until `qualia arm`."""
    try:
        if url:
            _post(home, url, "stop")
        else:
            stop_here(home)
    except (QualiaError, OSError) as error:
        raise QualiaError(f"NOTHING WAS STOPPED: {error}") from error
    tell("stopped")


def _post(home: Path | None, url: str, route: str) -> None:
    from qualia_cli.agent_client import AgentClient

    AgentClient(home, url).ask("POST", route)


def stop_here(home: Path | None) -> None:
    from qualia_core import controls
    from qualia_core.home import Home

    found = Home.existing(home)
    controls.stop(found)
    if not found.live_run_id():
        raise QualiaError(
            f"no stack is running in {found.path}, so pass --home if one is running elsewhere. "
            "The next stack here will start stopped"
        )


def dial(
    scale: Annotated[float | None, typer.Argument(help="From 0.25 to 4.")] = None,
    home: HomeOption = None,
) -> None:
    """Show or set the coupling scale of the running stack."""
    from qualia_core import controls
    from qualia_core.home import Home
    from qualia_core.run import Run

    run = Run.live(Home.find(home))
    if scale is not None:
        try:
            controls.turn_dial(run, scale)
        except ValueError as error:
            raise QualiaError(str(error)) from error
    typer.echo(f"{controls.dial(run):g}")
