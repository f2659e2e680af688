"""The TUI's HTTP client. It keeps the latest state, and reconnects after any failure."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import httpx

from qualia_agent.river.entries import RiverPage, RiverRow
from qualia_agent.schemas import ArmStatus, CoverageView, MapView, Pulse, SceneView
from qualia_agent.tui.braille_map import BrailleMap, Overlay
from qualia_braid.endpoint import is_certificate_error
from qualia_braid.fold import BraidView
from qualia_core.errors import QualiaError
from qualia_core.state.site import Site

OptionsSource = Callable[[], dict[str, Any]]
"""Returns an httpx client's options. Called at each attempt, since a new run may change them."""

MAX_HISTORY, RIVER_ROWS = 300, 30
SITE_POLLS = 4  # the site is read at every fourth poll
_FAILURES = (httpx.HTTPError, httpx.InvalidURL, QualiaError, OSError, ValueError)


@dataclass
class FeedState:
    braid: BraidView | None = None
    pulse: Pulse | None = None
    scene: SceneView | None = None
    braille_map: BrailleMap | None = None
    overlay: Overlay = field(default_factory=Overlay)
    events: list[RiverRow] = field(default_factory=list)
    """River's newest rows, newest first."""
    energies: dict[str, deque[float | None]] = field(
        default_factory=lambda: defaultdict(lambda: deque(maxlen=MAX_HISTORY))
    )
    """Each layer's free energy, one entry per `pulse` event."""
    received_s: float = 0.0
    """When the last `pulse` event arrived, on the monotonic clock."""
    problem: str = "connecting"
    """Why this is not live. Empty while it is."""


class Feed:
    def __init__(
        self, options: OptionsSource, *, timeout_s: float = 3.0, period_s: float = 1.0
    ) -> None:
        self.state = FeedState()
        self._options, self._timeout_s, self._period_s = options, timeout_s, period_s

    async def run(self) -> None:
        """Runs until it is cancelled."""
        while True:
            try:
                async with await self._client() as http:
                    await self._run_session(http)
            except _FAILURES as error:
                self.state.problem = _describe(error)
            await asyncio.sleep(self._period_s)

    async def stop_robot(self) -> None:
        """Uses its own connection, so that no other request can delay it."""
        try:
            async with await self._client() as http:
                response = await _raise_for_status(await http.post("stop"))
            if not ArmStatus.model_validate_json(response.content).stopped:
                raise QualiaError("the agent did not latch the stop")
        except _FAILURES as error:
            raise QualiaError(_describe(error)) from error

    async def _client(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(**await asyncio.to_thread(self._options), timeout=self._timeout_s)

    async def _run_session(self, http: httpx.AsyncClient) -> None:
        await self._read_braid(http)
        tasks = [asyncio.create_task(job(http)) for job in (self._read_stream, self._poll)]
        try:
            await next(asyncio.as_completed(tasks))
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _read_braid(self, http: httpx.AsyncClient) -> None:
        response = await _raise_for_status(await http.get("braid"))
        braid = BraidView.model_validate_json(response.content)
        if self.state.braid and self.state.braid.session_id != braid.session_id:
            self.state = FeedState()  # another run, and perhaps another journal
        self.state.braid = braid

    async def _poll(self, http: httpx.AsyncClient) -> None:
        for poll in count():
            await asyncio.sleep(self._period_s)
            await self._read_braid(http)
            scene, braille_map = self.state.scene, self.state.braille_map
            if scene and scene.map_revision not in ("", braille_map and braille_map.revision):
                with suppress(*_FAILURES):  # keep the old map until the next attempt
                    view = MapView.model_validate_json((await http.get("map")).content)
                    self.state.braille_map = await asyncio.to_thread(BrailleMap, view)
            with suppress(*_FAILURES):
                await self._read_overlay(http, with_site=poll % SITE_POLLS == 0)
            with suppress(*_FAILURES):
                response = await http.get("river", params={"limit": RIVER_ROWS})
                self.state.events = RiverPage.model_validate_json(response.content).rows

    async def _read_overlay(self, http: httpx.AsyncClient, *, with_site: bool) -> None:
        scene, overlay = self.state.scene, self.state.overlay
        if scene and scene.coverage_revision not in ("", overlay.coverage_revision):
            view = CoverageView.model_validate_json((await http.get("coverage")).content)
            await asyncio.to_thread(overlay.on_coverage, view)
        if with_site:
            site = await asyncio.to_thread(Site.model_validate_json, (await http.get("site")).text)
            if site != overlay.site:
                await asyncio.to_thread(overlay.on_site, site)

    async def _read_stream(self, http: httpx.AsyncClient) -> None:
        also = {"also": ["pulse", "scene"]}
        async with http.stream("GET", "events", params=also) as response:
            async for kind, data in _messages(await _raise_for_status(response)):
                self._on_message(kind, data)
        raise QualiaError("the agent closed the stream")

    def _on_message(self, kind: str, data: str) -> None:
        state = self.state
        if kind == "scene":
            state.scene = SceneView.model_validate_json(data)
        elif kind == "pulse":
            state.pulse = Pulse.model_validate_json(data)
            for layer in state.pulse.layers:
                if state.problem and state.received_s:
                    state.energies[layer.name].append(None)  # draw the outage as a gap
                state.energies[layer.name].append(layer.free_energy)
            state.received_s, state.problem = time.monotonic(), ""


async def _messages(response: httpx.Response) -> AsyncIterator[tuple[str, str]]:
    """Server-sent events. `aiter_lines` would also break at a U+2028 within a name."""
    rest, fields = b"", dict[bytes, bytes]()
    async for chunk in response.aiter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            name, _, value = line.rstrip(b"\r").partition(b":")
            if name:
                fields[name] = value.strip()
            elif b"data" in fields:
                yield fields.get(b"event", b"").decode(), fields[b"data"].decode()
                fields = {}


async def _raise_for_status(response: httpx.Response) -> httpx.Response:
    if response.is_success:
        return response
    await response.aread()
    why = f"the agent returned HTTP {response.status_code}"
    with suppress(ValueError, KeyError, TypeError):
        why += f": {response.json()['error']}"
    raise QualiaError(why)


def _describe(error: Exception) -> str:
    if isinstance(error, httpx.TimeoutException):
        return "the agent does not answer"
    if is_certificate_error(error):
        return f"the agent is not trusted: {error}"
    if isinstance(error, httpx.HTTPError):
        return "cannot reach the agent"
    if isinstance(error, ValueError):
        return "unexpected response: the server is not an agent of this version"
    return str(error)
