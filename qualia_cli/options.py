"""What several commands share."""

import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from qualia_core.text import printable

if TYPE_CHECKING:
    from qualia_core.state.home import Home

HomeOption = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        help="Where state is kept. By default QUALIA_HOME or ~/.qualia for the real robot, and "
        "sim/ within that for a simulation or a replay.",
    ),
]
ConfigOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Settings, as in config/qualia.yaml.")
]
RobotOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="A known robot's profile, such as turtlebot4. Other settings override it.",
    ),
]
UrlOption = Annotated[
    str | None,
    typer.Option(metavar="LINK", help="Another machine's agent, from `qualia link`."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def numbers(text: str) -> list[float] | None:
    """Numbers parted by spaces or commas, with any brackets. None if it is something else."""
    try:
        return [float(word) for word in re.split(r"[\s,()\[\]]+", text) if word]
    except ValueError:
        return None


def find_home(given: Path | None, *, prefer_robot: bool = False) -> "Home":
    """For a command that also works with no stack running. Says which home, if there is a choice.

    With none running, `prefer_robot` takes the real robot's even if a simulation ran later.
    """
    from qualia_core.state.home import Home

    home, used = Home.find(given), list(filter(Home.is_used, Home.candidates(given)))
    if len(used) > 1:
        robot, simulation = used
        home = robot if prefer_robot and not home.live_run_id() else home
        if home == robot:
            print_error(
                f"using the real robot's home; for the simulation's, pass --home {simulation.path}"
            )
        else:
            print_error(
                f"using the simulation's home; for the real robot's, pass --home {robot.path}"
            )
    return home


def print_error(text: str) -> None:
    """One line on stderr."""
    with suppress(OSError):  # a closed terminal must not keep the stack from stopping properly
        typer.echo(f"qualia: {printable(text)}", err=True)
