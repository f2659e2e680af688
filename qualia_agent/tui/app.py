"""The terminal UI. It draws only the feed's cached state, so a slow agent cannot block it."""

import asyncio
from collections.abc import Callable
from datetime import datetime
from typing import ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.widget import Widget

from qualia_agent.tui import palette, panels
from qualia_agent.tui.feed import Feed, FeedState
from qualia_core.errors import QualiaError

Painter = Callable[[FeedState, int, int], list[Text]]
FRAME_S = 0.5
MAX_ALERTS = 3
_NO_NOTICE = "", palette.TEXT


class Panel(Widget):
    ALLOW_SELECT = False

    def __init__(self, feed: Feed, paint: Painter, name: str) -> None:
        super().__init__(id=name)
        self._feed, self._paint = feed, paint
        self._lines: list[Text] = []

    def render(self) -> Text:
        return Text("\n", no_wrap=True).join(self._lines)

    def on_resize(self) -> None:
        self.repaint()

    def repaint(self) -> None:
        """Redraws only on a change, to save bandwidth over SSH."""
        width, height = self.size
        lines = self._paint(self._feed.state, width, height)[:height] if width else []
        for line in lines:
            line.truncate(width, overflow="ellipsis")
        if lines != self._lines:
            self._lines = lines
            self.refresh()


class Watch(App[None]):
    """On the robot itself, `stop_locally` stops it without going through the agent."""

    TITLE = "qualia watch"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("s,S,space", "stop_robot", priority=True),
        Binding("q,Q,ctrl+c", "quit", priority=True),
    ]
    CSS = f"""
    Screen {{ background: {palette.BACKGROUND}; color: {palette.TEXT}; overflow: hidden hidden; }}
    #header, #keys {{ height: 1; background: {palette.BAR}; }}
    #keys {{ dock: bottom; }}
    #robot {{ height: 2; padding: 0 1; }}
    #alerts {{ height: 0; padding: 0 1; }}
    #middle {{ height: 1fr; padding: 0 1; }}
    #sidebar {{ width: 42; margin-right: 2; }}
    #belief {{ height: 9; }}
    #nodes, #live_map {{ height: 1fr; width: 1fr; }}
    #events {{ height: 4; padding: 0 1; }}
    .wide #sidebar {{ width: 40%; max-width: 72; margin-right: 3; }}
    .tall #robot {{ height: 4; padding: 1 1; }}
    .tall #belief {{ height: 10; }}
    .tall #events {{ height: 20%; margin-top: 1; }}
    .disconnected #middle, .disconnected #events {{ opacity: 55%; }}
    """

    def __init__(self, feed: Feed, stop_locally: Callable[[], None] | None = None) -> None:
        super().__init__()
        self._feed, self._stop_locally = feed, stop_locally
        self._notice, self._was_stopped = _NO_NOTICE, False

    def compose(self) -> ComposeResult:
        def panel(paint: Painter) -> Panel:
            return Panel(self._feed, paint, paint.__name__)

        yield panel(panels.header)
        yield panel(panels.alerts)
        yield panel(panels.robot)
        with Horizontal(id="middle"):
            yield Vertical(panel(panels.belief), panel(panels.nodes), id="sidebar")
            yield panel(panels.live_map)
        yield panel(panels.events)
        yield Panel(self._feed, lambda *_: [panels.keys(self._notice)], "keys")

    def on_mount(self) -> None:
        self.run_worker(self._feed.run())
        self.set_interval(FRAME_S, self._repaint)
        self._repaint()

    def action_stop_robot(self) -> None:
        self._notice = "stopping…", palette.WARN
        self.run_worker(self._stop_robot())
        self._repaint()

    async def _stop_robot(self) -> None:
        local = self._stop_locally
        try:
            await (asyncio.to_thread(local) if local else self._feed.stop_robot())
        except (QualiaError, OSError) as error:
            self._notice = f"STOP NOT CONFIRMED: {error}", f"bold {palette.BAD}"
            self.bell()
        else:
            self._notice = f"stop latched at {datetime.now():%H:%M:%S}", palette.DIM
        self._repaint()

    def _repaint(self) -> None:
        pulse = self._feed.state.pulse
        stopped = bool(pulse and pulse.drive.stopped)
        if self._was_stopped and not stopped:  # armed again, so the notice is out of date
            self._notice = _NO_NOTICE
        self._was_stopped = stopped
        self.query_one("#alerts").styles.height = min(len(pulse.alerts), MAX_ALERTS) if pulse else 0
        self.set_class(self.size.width >= 110, "wide")
        self.set_class(self.size.height >= 34, "tall")
        self.set_class(bool(self._feed.state.problem), "disconnected")
        for panel in self.query(Panel):
            panel.repaint()
