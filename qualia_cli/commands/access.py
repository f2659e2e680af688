"""`qualia link` and `qualia token rotate`."""

from enum import Enum
from typing import Annotated

import typer

from qualia_cli.options import HomeOption, find_home, live_run, print_error
from qualia_core.errors import QualiaError

LOOPBACK_NOTE = (
    "a reader on loopback (this computer, or an SSH tunnel to it) needs no token to watch or to "
    "stop the robot, so rotating a token does not shut them out"
)


class ScopeName(str, Enum):
    read = "read"
    peer = "peer"
    admin = "admin"


def link(
    scope: Annotated[ScopeName, typer.Option(help="The link's access level.")] = ScopeName.admin,
    home: HomeOption = None,
) -> None:
    """Print the links to the running stack's page. They contain a token, and work as --url."""
    from qualia_bringup.stack import endpoints_of

    run = live_run(home)
    if not run.has("agent"):
        raise QualiaError("this stack runs without an agent, so it has no page")
    for endpoint in endpoints_of(run, run.home.token(scope.value)):
        typer.echo(endpoint.link)
    print_error(LOOPBACK_NOTE)


def rotate(scope: ScopeName, home: HomeOption = None) -> None:
    """Replace a token. The old one stops working immediately. Readers on loopback need none."""
    found = find_home(home, prefer_robot=True).existing()
    print_error(f"the new token is in {found.rotate_token(scope.value)}")
    print_error(LOOPBACK_NOTE)
