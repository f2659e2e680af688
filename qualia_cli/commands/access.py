"""`qualia link` and `qualia token rotate`."""

from enum import Enum
from typing import Annotated

import typer

from qualia_cli.options import HomeOption, find_home, live_run, print_error
from qualia_core.errors import QualiaError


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


def rotate(scope: ScopeName, home: HomeOption = None) -> None:
    """Replace a token. The old one stops working immediately."""
    found = find_home(home, prefer_robot=True).existing()
    print_error(f"the new token is in {found.rotate_token(scope.value)}")
