"""`qualia watch`, against the agent's own server and routes, fed by the test in place of ROS."""

import asyncio
import os
import pty
import select
import subprocess
import time
from contextlib import ExitStack, asynccontextmanager, closing

import numpy as np
import pytest

from qualia_agent.http.routes import live
from qualia_agent.http.tls import certificate_of
from qualia_agent.schemas import CoverageView
from qualia_agent.tui import palette
from qualia_agent.tui.app import Panel, Watch
from qualia_agent.tui.feed import Feed
from qualia_agent.tui.panels import sparkline
from qualia_braid.belief.arena import Belief, Layer, LedgerRow
from qualia_braid.endpoint import Endpoint
from qualia_braid.events import MissionOpened, PromotionAccepted
from qualia_core.battery import BatteryReading
from qualia_core.geometry.grid import FREE, OCCUPIED, Grid
from qualia_core.geometry.pose import NS_PER_MS, Pose2, Velocity
from qualia_core.missions import Mission, MissionRequest
from qualia_core.settings import load_settings
from qualia_core.state import flags
from qualia_core.state.site import Dock, MapPose, Site
from qualia_ros.health import NodeHealth
from qualia_runners.missions.behaviors.goto import GotoRequest
from qualia_runners.missions.queue import Conditions, MissionQueue
from qualia_runners.missions.site_editor import SiteEditor
from qualia_runners.missions.store import MissionStore
from support.agent_rig import Agent
from support.live_stack import QUALIA
from support.waiting import free_port, until

HOSTILE = "\x1b]0;owned\x07\x9b2J\u2028[/][@click=app.quit]x"
ESCAPED = r"\x1b]0;owned\x07\x9b2J\u2028[/][@click=app.quit]x"


@pytest.fixture
def run(run, monkeypatch):
    monkeypatch.setattr(live, "PULSE_S", 0.2)
    monkeypatch.setattr("qualia_agent.tui.app.FRAME_S", 0.1)
    flags = {"agent.port": free_port(), "agent.listen": f"127.0.0.1:{free_port()}"}
    run = run.model_copy(update={"settings": load_settings(flags=flags)})
    run.save()
    return run


@pytest.fixture
def agent(run, arena):
    with closing(Agent(run, arena)) as agent:
        yield agent


class Viewer:
    def __init__(self, pilot):
        self.press, self.resize, self._app = pilot.press, pilot.resize_terminal, pilot.app

    def text(self):
        panels = self._app.query(Panel)
        return "\n".join(p.render_line(y).text for p in panels for y in range(p.size.height))

    def has_background(self, colour):
        lines = self._app.query_one("#live_map").render()
        return any(f"on {colour}" in str(span.style) for span in lines.spans)

    async def wait_for(self, *phrases):
        deadline_s = time.monotonic() + 60
        while missing := [phrase for phrase in phrases if phrase not in self.text()]:
            assert time.monotonic() < deadline_s, f"no {missing} in\n{self.text()}"
            await asyncio.sleep(0.05)
        return self.text()


@asynccontextmanager
async def watching(endpoint, size=(80, 24), timeout_s=30):
    feed = Feed(endpoint.options, timeout_s=timeout_s, period_s=0.1)
    async with Watch(feed).run_test(size=size) as pilot:
        yield Viewer(pilot)


def plug_in_mission(title, **fields):
    order = MissionRequest(kind="mop", passes=2)
    return Mission(id="m", kind="mop", title=title, order=order, **fields)


def local(run):
    return Endpoint(run.settings.agent.local_address)


def test_every_part_fits_in_80_by_24_and_a_key_stops_the_robot_over_tls(agent, run):
    now_ns, cells = time.monotonic_ns(), np.full((80, 120), OCCUPIED, np.int8)
    cells[1:-1, 1:-1] = FREE
    agent.scene_cache.on_map(lambda: Grid(cells, 0.05, (0.0, 0.0)))
    agent.scene_cache.poses.append((0, Pose2(1, 3, np.pi / 2)))
    agent.arena.commit(Layer.SCAN, Belief(now_ns, *np.ones((4, 1)), free_energy=1.25))
    agent.arena.append_row(LedgerRow(now_ns - 42 * NS_PER_MS, now_ns, Velocity()))
    agent.report(PromotionAccepted(generation=3))
    agent.status.mission = plug_in_mission("Mop the hall", status="running", progress=0.4)
    fingerprint = certificate_of(run.home, run.settings.agent).fingerprint
    remote = Endpoint(f"https://{run.settings.agent.listen}", run.home.token("read"), fingerprint)

    async def watch():
        async with watching(remote) as viewer:
            await viewer.wait_for("belief lag: –")  # since neither node has reported
            nodes.enter_context(agent.running("belief", "drive"))
            text = await viewer.wait_for(
                "braid gen 3 · belief lag: 42 ms", "6 × 4 m", "at 1.0, 3.0", "promoted"
            )
            parts = (
                "▁    1.25",
                "pace gate",
                "pose down",
                "Mop the hall",
                "Generation 3 promoted",
                "↑",
            )
            assert [p for p in (*parts, *(x.name.lower() for x in Layer)) if p not in text] == []
            await viewer.press("s")
            await viewer.wait_for("STOPPED", "an operator stopped it", "stop latched")
            assert flags.stop_of(run.home)
            flags.ArmSwitch(run).arm()
            assert "stop latched" not in await viewer.wait_for("armed")
            for size in ((1, 1), (30, 9), (200, 60)):
                await viewer.resize(*size)
            await viewer.wait_for(f"run {run.id}", "↑")

    with ExitStack() as nodes:
        asyncio.run(watch())


def test_being_lost_a_held_mission_a_skip_and_a_restart_are_said(agent, run):
    agent.status.lost = True
    agent.status.mission = plug_in_mission("Mop the hall", status="running")
    flags.stop(run.home)

    async def watch():
        async with watching(local(run), (100, 40)) as viewer:
            await viewer.wait_for("The robot is lost. Drive", "held  Mop", "STOP holds", "pose ↻1")
            agent.status.mission = plug_in_mission("Mop the hall", status="completed", skipped=2)
            assert "completed" not in await viewer.wait_for("2 skipped  Mop the hall")

    with agent.running("pose"):
        pass
    with agent.running("agent", "pose"):
        asyncio.run(watch())


def test_the_battery_a_dock_and_the_swept_floor_are_shown(agent, run):
    cells = np.kron([[OCCUPIED, FREE, FREE, FREE]], np.ones((32, 8))).astype(np.int8)
    grid = Grid(cells, 0.125, (0, 0))
    agent.scene_cache.on_map(lambda: grid)
    agent.scene_cache.on_coverage(lambda: grid)
    SiteEditor(run.site_path).set_dock("bay", Dock(pose=MapPose(x=2, y=2, yaw=0)))
    view = CoverageView.model_validate_json(agent.scene_cache.coverage_json())
    assert (view.swept_m2, view.total_m2) == (4, 16)

    async def watch():
        async with watching(local(run)) as viewer:
            for reading, shown in (
                (BatteryReading(0.0, 11.84, np.nan, 0), "battery 11.8 V  "),
                (BatteryReading(15.0, np.nan, -1.0, 0), "battery 15% low"),
                (BatteryReading(16.0, np.nan, 2.0, 0), "battery 16% charging"),
            ):
                agent.status.on_battery(reading)
                await viewer.wait_for(shown, " D ")
            assert viewer.has_background(palette.SWEPT)

    asyncio.run(watch())


def test_queued_missions_are_counted_until_they_end(agent, run):
    async def watch(broker):
        first, *waiting = (
            broker.submit(GotoRequest(kind="goto", x=x, y=0), Site()) for x in range(3)
        )
        agent.status.mission = first
        async with watching(local(run)) as viewer:
            await viewer.wait_for("+2 queued")
            for entry in waiting:
                broker.control(entry.id, "cancel")
            agent.status.mission = broker.control(first.id, "pause")
            assert "queued" not in await viewer.wait_for("paused")

    with closing(MissionStore(run.home.missions, run.id)) as store:
        asyncio.run(watch(MissionQueue(store, lambda *_: None, Conditions())))


def test_escape_sequences_and_markup_in_names_stay_text(agent, run):
    agent.report(MissionOpened(mission_id=HOSTILE))
    agent.status.mission = plug_in_mission("Mop [bold red]dock", status="failed", reason=HOSTILE)
    health = NodeHealth(status="degraded", reason=HOSTILE, pid=os.getpid())
    agent.health.on_report("pose", health, time.monotonic_ns() + 10**12)

    async def watch():
        async with watching(local(run), (200, 40)) as viewer:
            return await viewer.wait_for("● live", "Opened", "Mop [bold red]dock")

    with run.register_node("pose"):
        text = asyncio.run(watch())
    assert text.count(ESCAPED) == 3
    assert text.replace("\n", "").isprintable()


def test_it_survives_an_unreachable_a_frozen_and_a_restarted_agent(run, arena):
    async def watch():
        async with watching(local(run), timeout_s=0.6) as viewer:
            await viewer.wait_for("Waiting: cannot reach the agent")
            with closing(Agent(run, arena)) as agent:
                agent.report(MissionOpened(mission_id="first"))
                await viewer.wait_for("● live", "first")
                agent.awake.clear()
                await asyncio.to_thread(until, lambda: agent.is_frozen, "the freeze")
                await viewer.wait_for("CONNECTION LOST · ", "does not answer", "first")
                await viewer.press("s")
                await viewer.wait_for("STOP NOT CONFIRMED")
            await viewer.wait_for("CONNECTION LOST", "cannot reach", "first")
            with closing(Agent(run, arena)) as agent:
                agent.report(MissionOpened(mission_id="second"))
                assert (await viewer.wait_for("● live", "second")).count("first") == 1

    asyncio.run(watch())


def test_a_wrong_token_or_certificate_is_named(agent, run):
    address = f"https://{run.settings.agent.listen}"
    fingerprint = certificate_of(run.home, run.settings.agent).fingerprint

    async def watch(endpoint, words):
        async with watching(endpoint) as viewer:
            assert "● live" not in await viewer.wait_for(words)

    asyncio.run(watch(Endpoint(address, "wrong", fingerprint), "needs the read token"))
    asyncio.run(watch(Endpoint(address, run.home.token("read"), "0" * 64), "not trusted"))


def test_in_a_terminal_on_the_robot_stop_needs_no_agent(run):
    ours, theirs = pty.openpty()
    shown = bytearray()

    def shows(words):
        while select.select([ours], [], [], 0)[0]:
            shown.extend(os.read(ours, 1 << 16))
        return words in shown

    command = [*QUALIA, "watch", "--home", run.home.path]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with run.home.locked(run.id), subprocess.Popen(command, **streams) as watch:
        try:
            until(lambda: shows(b"cannot reach"), "the screen")
            os.write(ours, b"s")
            until(lambda: shows(b"stop latched"), "the stop")
            os.write(ours, b"q")
            until(lambda: not shows(b"Traceback") and watch.poll() is not None, "the end")
        finally:
            watch.kill()
            os.close(ours)
            os.close(theirs)
    assert watch.returncode == 0
    assert flags.stop_of(run.home)


def test_a_sparkline_spans_its_own_range_and_keeps_its_gaps():
    assert sparkline([99, 0, 3, None, 6, float("nan")], 5) == "▁▄ ▇ "
    assert sparkline([5, 5.01], 4) == "  ▁▁"
