"""`qualia link` and `qualia token rotate`."""

from enum import Enum
from typing import Annotated

import typer

from qualia_cli.options import HomeOption, find_home, print_error


class ScopeName(str, Enum):
    read = "read"
    peer = "peer"
    admin = "admin"


def link(
    scope: Annotated[ScopeName, typer.Option(help="What the link may do.")] = ScopeName.admin,
    home: HomeOption = None,
) -> None:
    """Print the links to the running stack's page. They hold a token, and also serve as --url."""
    from qualia_bringup.stack import endpoints_of
    from qualia_core.errors import QualiaError
    from qualia_core.state.home import Home
    from qualia_core.state.run import Run

    run = Run.live(Home.find(home))
    if not run.has("agent"):
        raise QualiaError("this stack runs without an agent, so it has no page")
    for endpoint in endpoints_of(run, run.home.token(scope.value)):
        typer.echo(endpoint.link)


def rotate(scope: ScopeName, home: HomeOption = None) -> None:
    """Replace a token. The old one stops working at once."""
    found = find_home(home, prefer_robot=True).existing()
    print_error(f"the new token is in {found.rotate_token(scope.value)}")
