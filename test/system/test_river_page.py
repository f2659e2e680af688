"""River in a browser, served by the agent's own routes with no ROS."""

import time
from contextlib import closing

import pytest
from playwright.sync_api import expect

from qualia_agent.river.observer import GuardOutput, Now, Observer
from qualia_braid.events import EvidenceSealed, Unknown
from qualia_core.settings import load_settings
from support.agent_rig import Agent
from support.browser import LAPTOP, PHONE
from support.river_rig import run_mission
from support.waiting import free_port

MARKUP = "<img src=x onerror=alert(1)> & #?"


@pytest.fixture
def agent(run, arena):
    run = run.model_copy(update={"settings": load_settings(flags={"agent.port": free_port()})})
    run.save()
    with closing(Agent(run, arena)) as agent:
        yield agent


@pytest.mark.parametrize("device", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_last_night_s_failure_is_found_by_its_title_behind_hundreds_of_events(
    agent, window, device
):
    earlier = agent.run.model_copy(update={"id": "last-night"})
    failure = {"outcome": "failed", "reason": "timed out after 6 s", "code": "timeout"}
    mission = run_mission(earlier, agent.journal, MARKUP, time.time_ns() - 10**14, **failure)
    for number in range(320):
        event = Unknown(event=f"step_{number}") if number < 70 else EvidenceSealed(sha256="0" * 64)
        agent.report(event)
    observer = Observer(agent.run, agent.river, lambda: Now(time.time_ns(), 0), lambda: None)

    with window(device).new_page() as page:
        page.goto(agent.run.settings.agent.local_address)
        page.get_by_role("button", name="River").click()
        rows, more = page.locator("#events li"), page.get_by_role("button", name="Earlier")
        expect(rows).to_have_count(51)
        expect(rows.first).to_contain_text("250 segments of evidence sealed")
        more.click()
        expect(rows).to_have_count(74)
        expect(more).to_be_hidden()
        assert mission.id not in page.locator("#river").inner_text()

        observer.on_guard(GuardOutput("hazard"))
        expect(rows.first).to_contain_text("The guard stopped the robot")
        expect(rows).to_have_count(75)

        page.get_by_label("Search events").fill("TIMED & #? <img")
        expect(rows).to_contain_text([f"Failed: Go to {MARKUP}Timed out after 6 s"])
        expect(rows).to_have_count(1)
        assert page.locator("#events img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == device["viewport"]["width"]
        page.get_by_label("Search events").fill("nowhere")
        expect(rows).to_have_text(["Nothing matches"])
