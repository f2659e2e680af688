"""The commands' HTTP client, for the agent of the stack in a home or the one at `--url`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx

from qualia_braid.endpoint import Endpoint, raise_if_untrusted
from qualia_core import __version__
from qualia_core.errors import QualiaError
from qualia_core.state.home import Home
from qualia_core.state.run import Run


class UnavailableError(QualiaError):
    """The same request may work later."""


class AgentUnreachableError(UnavailableError):
    pass


def find_agent(home: Path | None, url: str | None = None) -> Endpoint:
    """The agent's address. For a local agent, this adds the home's admin token."""
    if url and home:
        raise QualiaError("--home and --url both select a stack: give only one")
    if url:
        return Endpoint.parse(url)
    run = Run.live(Home.find(home))
    if not run.has("agent") and run.settings.agent.url:
        return Endpoint.parse(run.settings.agent.url)
    return Endpoint(run.settings.agent.local_address, run.home.token("admin"))


class AgentClient:
    def __init__(self, home: Path | None, url: str | None = None, name: str = "cli") -> None:
        """The agent records the client's `name` as the source of its missions."""
        self.run = None if url else Run.live(Home.find(home))
        """The live run, or None for an agent on another machine."""
        self._endpoint = find_agent(home, url)
        self._http = httpx.Client(**self._endpoint.options(), timeout=20)
        self._http.headers["User-Agent"] = f"qualia-{name}/{__version__}"

    def request(
        self,
        method: str,
        *path: str,
        body: str | None = None,
        key: str = "",
        query: dict[str, Any] | None = None,
    ) -> Any:
        headers = {"Idempotency-Key": quote(key)} if key else {}
        return self._send(
            method, path, httpx.Response.json, content=body, headers=headers, params=query
        )

    def download(self, *path: str) -> bytes:
        return bytes(self._send("GET", path, httpx.Response.read))

    def _send(
        self,
        method: str,
        path: tuple[str, ...],
        read: Callable[[httpx.Response], Any],
        **options: Any,
    ) -> Any:
        route = "/".join(quote(part, safe="") for part in path)
        agent = f"the agent at {self._endpoint.address}"
        try:
            response = self._http.request(method, route, **options)
            if response.is_error:
                is_passing = response.status_code == httpx.codes.SERVICE_UNAVAILABLE
                raise (UnavailableError if is_passing else QualiaError)(response.json()["error"])
            return read(response)
        except httpx.HTTPError as error:
            raise_if_untrusted(error, self._endpoint.address)
            raise AgentUnreachableError(f"{agent} does not answer") from error
        except (ValueError, KeyError, TypeError) as error:
            raise AgentUnreachableError(
                f"{self._endpoint.address} is not a Qualia agent"
            ) from error
