"""Options and helpers that several commands share."""

import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from qualia_core.text import printable

if TYPE_CHECKING:
    from qualia_cli.agent_client import AgentClient
    from qualia_core.state.home import Home
    from qualia_core.state.run import Run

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
    """Parse numbers separated by spaces or commas, ignoring brackets. None for any other text."""
    try:
        return [float(word) for word in re.split(r"[\s,()\[\]]+", text) if word]
    except ValueError:
        return None


def find_home(given: Path | None, *, prefer_robot: bool = False) -> "Home":
    """The home for a command that needs no running stack. Prints which one, if both are in use.

    With no stack running, `prefer_robot` selects the real robot's even if a simulation ran later.
    """
    from qualia_core.state.home import Home

    home, used = Home.find(given), list(filter(Home.is_used, Home.candidates(given)))
    if len(used) > 1:
        robot, simulation = used
        home = robot if prefer_robot and not home.live_run_id() else home
        owners = {robot.path: "the real robot's", simulation.path: "the simulation's"}
        other = simulation.path if home == robot else robot.path
        print_error(f"using {owners[home.path]} home; for {owners[other]}, pass --home {other}")
    return home


def live_run(home: Path | None) -> "Run":
    """The run of the stack that is running in the home. Raises if there is none."""
    from qualia_core.state.home import Home
    from qualia_core.state.run import Run

    return Run.live(Home.find(home))


def connect(home: Path | None, url: str | None) -> "AgentClient":
    from qualia_cli.agent_client import AgentClient

    return AgentClient(home, url)


def print_line(text: str) -> None:
    """One line on stdout. Control characters, as from a user's files, are escaped."""
    print(printable(text))


def print_warning(text: str) -> None:
    print(f"warning: {printable(text)}", file=sys.stderr)


def print_error(text: str) -> None:
    """One line on stderr."""
    with suppress(OSError):  # a closed terminal must not keep the stack from stopping properly
        typer.echo(f"qualia: {printable(text)}", err=True)
