"""Follows an agent, through its absences, and keeps the last of what it said."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import httpx

from qualia_agent.schemas import JournalEvent, MapView, Pulse, Scene, Switches
from qualia_agent.tui.chart import Chart
from qualia_braid.endpoint import is_certificate_error
from qualia_braid.fold import BraidView
from qualia_core.errors import QualiaError

Finder = Callable[[], dict[str, Any]]
"""Gives an httpx client's options. It is asked at each attempt, since a new run may differ."""

HISTORY = 300
_FAILURES = (httpx.HTTPError, httpx.InvalidURL, QualiaError, OSError, ValueError)


@dataclass
class State:
    braid: BraidView | None = None
    pulse: Pulse | None = None
    scene: Scene | None = None
    chart: Chart | None = None
    events: deque[JournalEvent] = field(default_factory=lambda: deque(maxlen=HISTORY))
    energies: dict[str, deque[float | None]] = field(
        default_factory=lambda: defaultdict(lambda: deque(maxlen=HISTORY))
    )
    """Each layer's free energy, one entry a pulse."""
    heard_s: float = 0.0
    """When the last pulse came, on the steady clock."""
    problem: str = "connecting"
    """Why this is not live. Empty while it is."""


class Feed:
    def __init__(self, find: Finder, *, patience_s: float = 3.0, period_s: float = 1.0) -> None:
        self.state = State()
        self._find, self._patience_s, self._period_s = find, patience_s, period_s

    async def follow(self) -> None:
        """Runs until it is cancelled."""
        while True:
            try:
                async with await self._client() as http:
                    await self._attend(http)
            except _FAILURES as error:
                self.state.problem = _explain(error)
            await asyncio.sleep(self._period_s)

    async def stop_robot(self) -> None:
        """On a connection of its own, so that it waits behind nothing."""
        try:
            async with await self._client() as http:
                answer = await _checked(await http.post("stop"))
            if not Switches.model_validate_json(answer.content).stopped:
                raise QualiaError("the agent did not latch the stop")
        except _FAILURES as error:
            raise QualiaError(_explain(error)) from error

    async def _client(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(**await asyncio.to_thread(self._find), timeout=self._patience_s)

    async def _attend(self, http: httpx.AsyncClient) -> None:
        await self._read_braid(http)
        tasks = [asyncio.create_task(job(http)) for job in (self._listen, self._poll)]
        try:
            await next(asyncio.as_completed(tasks))
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _read_braid(self, http: httpx.AsyncClient) -> None:
        braid = BraidView.model_validate_json((await _checked(await http.get("braid"))).content)
        if self.state.braid and self.state.braid.session_id != braid.session_id:
            self.state = State()  # another run, and perhaps another journal
        self.state.braid = braid

    async def _poll(self, http: httpx.AsyncClient) -> None:
        while True:
            await asyncio.sleep(self._period_s)
            await self._read_braid(http)
            scene, chart = self.state.scene, self.state.chart
            if scene and scene.map_revision not in ("", chart and chart.revision):
                with suppress(*_FAILURES):  # the old map will do until the next try
                    view = MapView.model_validate_json((await http.get("map")).content)
                    self.state.chart = await asyncio.to_thread(Chart, view)

    async def _listen(self, http: httpx.AsyncClient) -> None:
        events = self.state.events
        resume = {"Last-Event-ID": str(events[-1].sequence)} if events else {}
        also = {"also": ["pulse", "scene"]}
        async with http.stream("GET", "events", params=also, headers=resume) as response:
            async for kind, data in _messages(await _checked(response)):
                self._take(kind, data)
        raise QualiaError("the agent closed the stream")

    def _take(self, kind: str, data: str) -> None:
        state = self.state
        if kind == "braid":
            state.events.append(JournalEvent.model_validate_json(data))
        elif kind == "scene":
            state.scene = Scene.model_validate_json(data)
        elif kind == "pulse":
            state.pulse = Pulse.model_validate_json(data)
            for layer in state.pulse.layers:
                if state.problem and state.heard_s:
                    state.energies[layer.name].append(None)  # a gap shows the absence
                state.energies[layer.name].append(layer.free_energy)
            state.heard_s, state.problem = time.monotonic(), ""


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


async def _checked(response: httpx.Response) -> httpx.Response:
    if response.is_success:
        return response
    await response.aread()
    why = f"the agent answers {response.status_code}"
    with suppress(ValueError, KeyError, TypeError):
        why += f": {response.json()['error']}"
    raise QualiaError(why)


def _explain(error: Exception) -> str:
    if isinstance(error, httpx.TimeoutException):
        return "the agent does not answer"
    if is_certificate_error(error):
        return f"the agent is not trusted: {error}"
    if isinstance(error, httpx.HTTPError):
        return "the agent is out of reach"
    if isinstance(error, ValueError):
        return "what answers is not this version's agent"
    return str(error)
