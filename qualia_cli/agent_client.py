"""How a command talks to an agent: that of the stack in a home, or the one at `--url`."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx

from qualia_braid.endpoint import Endpoint, is_certificate_error
from qualia_core.errors import QualiaError
from qualia_core.state.home import Home
from qualia_core.state.run import Run


class AgentAwayError(QualiaError):
    pass


def find_agent(home: Path | None, url: str | None = None) -> Endpoint:
    """A home's admin token is used without being asked."""
    if url and home:
        raise QualiaError("--home and --url each name a stack: give one")
    if url:
        return Endpoint.parse(url)
    run = Run.live(Home.find(home))
    if not run.has("agent") and run.settings.agent.url:
        return Endpoint.parse(run.settings.agent.url)
    return Endpoint(run.settings.agent.local_address, run.home.token("admin"))


class AgentClient:
    def __init__(self, home: Path | None, url: str | None = None) -> None:
        self.run = None if url else Run.live(Home.find(home))
        """Known only on the stack's own machine."""
        self._endpoint = find_agent(home, url)
        self._http = httpx.Client(**self._endpoint.options(), timeout=20)

    def ask(self, method: str, *path: str, body: str | None = None, key: str = "") -> Any:
        route = "/".join(quote(part, safe="") for part in path)
        headers = {"Idempotency-Key": quote(key)} if key else {}
        agent = f"the agent at {self._endpoint.address}"
        try:
            response = self._http.request(method, route, content=body, headers=headers)
            answer = response.json()
            if response.is_error:
                raise QualiaError(answer["error"])
        except httpx.HTTPError as error:
            if is_certificate_error(error):
                raise QualiaError(
                    f"{agent} is not trusted ({error}): give --url the whole link that "
                    "`qualia link` prints on the robot"
                ) from error
            raise AgentAwayError(f"{agent} does not answer") from error
        except (ValueError, KeyError, TypeError) as error:
            raise AgentAwayError(f"what answers at {self._endpoint.address} is no agent") from error
        return answer
