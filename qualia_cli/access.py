"""`qualia link` and `qualia token rotate`."""

from __future__ import annotations

from enum import Enum
from typing import TYPE_CHECKING, Annotated

import typer

from qualia_cli.options import HomeOption, find_home, tell

if TYPE_CHECKING:
    from qualia_braid.endpoint import Endpoint
    from qualia_core.run import Run


class ScopeName(str, Enum):
    read = "read"
    peer = "peer"
    admin = "admin"


def link(
    scope: Annotated[ScopeName, typer.Option(help="What the link may do.")] = ScopeName.admin,
    home: HomeOption = None,
) -> None:
    """Print the links to the running stack's page. They hold a token, and also serve as --url."""
    from qualia_core.errors import QualiaError
    from qualia_core.home import Home
    from qualia_core.run import Run

    run = Run.live(Home.find(home))
    if not run.has("agent"):
        raise QualiaError("this stack runs without an agent, so it has no page")
    for endpoint in endpoints_of(run, run.home.token(scope.value)):
        typer.echo(endpoint.link)


def rotate(scope: ScopeName, home: HomeOption = None) -> None:
    """Replace a token. The old one stops working at once."""
    found = find_home(home, prefer_robot=True).existing()
    tell(f"the new token is in {found.rotate_token(scope.value)}")


def endpoints_of(run: Run, token: str = "") -> list[Endpoint]:
    """Loopback, and then the TLS surface if there is one."""
    import socket

    from qualia_agent.certificate import certificate_of
    from qualia_braid.endpoint import Endpoint

    agent = run.settings.agent
    endpoints = [Endpoint(agent.local_address, token)]
    if agent.network_address:
        host, port = agent.network_address
        host = socket.gethostname() if host in ("0.0.0.0", "::") else host
        address = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
        endpoints.append(Endpoint(address, token, certificate_of(run.home, agent).fingerprint))
    return endpoints
