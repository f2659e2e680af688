"""The world model's launch test, in the manner of `scenarios`."""

import math
from dataclasses import replace
from itertools import groupby

import numpy as np

from qualia_cli.commands.demo_patrol import patrol_of
from qualia_core.mapfiles import load_map
from qualia_core.state.run import EXPLORE_FRONTIER
from qualia_jepa_runtime.registry.paths import ModelFolder
from qualia_sim.faults import order_fault
from support.learning import promote
from support.scenarios import evidence_of, journal_of, scenario, score_of
from support.waiting import until

QUICK = {"learning": {"min_driving_s": 50, "iterations": 600}, "evidence": {"segment_s": 3}}


def stamp_of(time):
    return time.sec, time.nanosec


@scenario(sim=True, speed=3, settings=QUICK)
def trains_promotes_swaps_and_rolls_back_a_model(stack):
    def post(route, **options):
        token = {"Authorization": f"Bearer {stack.home.token('admin')}"}
        return stack.http.post(route, headers=token, **options)

    def serves(generation, timeout_s=300):
        until(lambda: stack.get("/braid")["generation"] == generation, "a generation", timeout_s)
        return stack.get("/braid")["last_promotion_ns"]

    def driven_s(mission):
        return stack.get(f"/missions/{mission}")["elapsed_s"]

    def call(service, **fields):
        answers = len(client.lines)
        client.tell(service=service, **fields)
        return until(lambda: client.lines[answers:], service)[0]

    client = stack.outsider("model_client.py")
    stack.until_ok()
    until(lambda: driven_s(EXPLORE_FRONTIER) > 70, "some driving", 240)
    assert not stack.get("/models")["improving"]
    post(f"/missions/{EXPLORE_FRONTIER}/pause")
    first_ns = serves(1)

    trained = ModelFolder(stack.home).candidate(call("SHOW_MODEL", name="1")["candidate"])
    cut = post("/models", content=trained.to_bytes()[:-9]).json()["candidate"]
    [refusal] = until(lambda: stack.get(f"/models/{cut}")["rounds"], "the import's round", 180)
    assert stack.http.post("/models/1/rollback").status_code == 401
    assert post("/models/2/rollback").status_code == 409
    assert stack.http.get("/models/2").status_code == 404
    assert "truncated" in refusal["reason"]
    assert call("LIST_MODELS")["generation"] == 1

    order = patrol_of(load_map(stack.run.map_folder), np.random.default_rng(0))
    patrol = post("/missions", json=order.model_dump() | {"laps": 1000}).json()["id"]
    until(lambda: driven_s(patrol) > 2, "the patrol")
    sibling = replace(trained, manifest=trained.manifest.model_copy(update={"seed": 1}))
    promote(stack.home, sibling.to_bytes())
    order_fault(stack.run, "loose")
    second_ns = serves(2)
    assert second_ns > first_ns > 0
    assert serves(1) == second_ns

    order_fault(stack.run, "none")
    assert "has been rolled back" in call("APPROVE_MODEL", generation=2, by="Ada")["error"]
    assert post("/models/1/approve", json={"by": "Ada"}).json()["approved_by"] == "Ada"
    stack.command("fault", "slipping")
    stack.said("the model says slipping.*its alarm acts")
    alarmed_s = driven_s(patrol)
    until(lambda: driven_s(patrol) > alarmed_s + 2, "the patrol to go on")
    yield

    events = [event for event in journal_of(stack) if "generation" in event]
    assert [(event["event"], event["generation"]) for event in events] == [
        ("promotion_accepted", 1),
        ("promotion_accepted", 2),
        ("promotion_rolled_back", 1),
    ]
    assert events[-1]["reason"].startswith("drift")
    assert stack.output().count("recalibrated\n") == 1
    assert score_of(stack.run)["collisions"] == 0

    evidence = evidence_of(stack.run)
    ticks, scans = evidence["/model_tick"], [stamp_of(s.header.stamp) for s in evidence["/scan"]]
    assert [generation for generation, _ in groupby(t.generation for t in ticks)] == [0, 1, 2, 1]
    for at in range(1, len(ticks)):
        if ticks[at].generation != ticks[at - 1].generation:
            around = [stamp_of(tick.stamp) for tick in ticks[at - 2 : at + 2]]
            assert around == scans[scans.index(around[0]) :][:4]
            assert math.isfinite(ticks[at].surprise)
    assert "slowed: the model says slipping" in {
        status.reason for status in evidence["/drive_status"]
    }
