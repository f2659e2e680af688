"""In one run, a model is trained, promoted, replaced, rolled back and approved."""

import math
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest

from qualia_cli.commands.demo_patrol import patrol_of
from qualia_core.mapfiles import load_map
from qualia_jepa_runtime.registry.paths import ModelFolder
from qualia_sim.faults import request_fault
from support.learning import promote
from support.scenarios import MISSION, evidence_of, journal_of, score_of
from support.waiting import until

QUICK = {"learning": {"min_driving_s": 50, "iterations": 600}, "evidence": {"segment_s": 3}}
QUICK |= {"ros": {"park_after_s": 1}}  # which leaves the CPU to the training


def stamp_of(time):
    return time.sec, time.nanosec


def until_generation(stack, generation):
    """Wait until the braid shows a generation, and return the time of the last promotion."""
    until(lambda: stack.get("/braid")["generation"] == generation, f"generation {generation}", 300)
    return stack.get("/braid")["last_promotion_ns"]


def call(client, service, **fields):
    count = len(client.lines)
    client.send(service=service, **fields)
    return until(lambda: client.lines[count:], service)[0]


@pytest.mark.stack(sim=True, speed=6, settings=QUICK)
class TestModelLifecycle:
    """Each fixture takes the run one stage further, so a test that runs alone takes as long."""

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def client(cls, stack):
        return stack.external_node("model_client.py")

    @pytest.fixture(scope="class")
    @classmethod
    def driven(cls, stack):
        stack.until_ok()
        until(lambda: stack.get(MISSION)["elapsed_s"] > 70, "some driving", 240)

    @pytest.fixture(scope="class")
    @classmethod
    def first_promotion_ns(cls, stack, driven):
        stack.post(f"{MISSION}/pause")
        return until_generation(stack, 1)

    @pytest.fixture(scope="class")
    @classmethod
    def trained(cls, stack, client, first_promotion_ns):
        return ModelFolder(stack.home).candidate(call(client, "SHOW_MODEL", name="1")["candidate"])

    @pytest.fixture(scope="class")
    @classmethod
    def patrol(cls, stack, first_promotion_ns):
        """The route of a patrol that is under way."""
        request = patrol_of(load_map(stack.run.map_folder), np.random.default_rng(0))
        mission = stack.post("/missions", json=request.model_dump() | {"laps": 1000}).json()
        route = f"/missions/{mission['id']}"
        until(lambda: stack.get(route)["elapsed_s"] > 2, "the patrol")
        return route

    @pytest.fixture(scope="class")
    @classmethod
    def second_promotion_ns(cls, stack, trained, patrol):
        """Promotes a copy of the model, with a fault in the robot that makes it drift."""
        copy = replace(trained, manifest=trained.manifest.model_copy(update={"seed": 1}))
        promote(stack.home, copy.to_bytes())
        request_fault(stack.run, "loose")
        return until_generation(stack, 2)

    @pytest.fixture(scope="class")
    @classmethod
    def rolled_back(cls, stack, second_promotion_ns):
        until_generation(stack, 1)
        request_fault(stack.run, "none")

    @pytest.fixture(scope="class")
    @classmethod
    def approval(cls, stack, rolled_back):
        return stack.post("/models/1/approve", json={"by": "Ada"}).json()

    @pytest.fixture(scope="class")
    @classmethod
    def alarmed(cls, stack, approval, patrol):
        stack.command("fault", "slipping")
        stack.wait_for_log("model alarm: slipping.*the alarm takes effect")
        alarmed_s = stack.get(patrol)["elapsed_s"]
        until(lambda: stack.get(patrol)["elapsed_s"] > alarmed_s + 2, "the patrol to go on")

    @pytest.fixture(scope="class")
    @classmethod
    def evidence(cls, stack, alarmed):
        stack.shut_down()
        return evidence_of(stack.run, "/drive_status", "/model_tick", "/scan")

    def test_nothing_is_trained_while_the_robot_drives(self, stack, driven):
        assert not stack.get("/models")["improving"]

    def test_a_model_is_promoted_once_the_robot_rests(self, first_promotion_ns):
        assert first_promotion_ns > 0

    def test_a_truncated_import_is_refused(self, stack, client, trained):
        name = stack.post("/models", content=trained.to_bytes()[:-9]).json()["candidate"]
        [refusal] = until(lambda: stack.get(f"/models/{name}")["rounds"], "the import's round", 180)
        assert "truncated" in refusal["reason"]
        assert call(client, "LIST_MODELS")["generation"] == 1

    def test_a_rollback_needs_a_token(self, stack, first_promotion_ns):
        assert stack.http.post("/models/1/rollback").status_code == 401

    def test_an_unknown_generation_is_refused(self, stack, first_promotion_ns):
        assert stack.post("/models/2/rollback").status_code == 409
        assert stack.http.get("/models/2").status_code == 404

    def test_a_second_model_replaces_the_first(self, first_promotion_ns, second_promotion_ns):
        assert second_promotion_ns > first_promotion_ns

    def test_a_model_that_drifts_is_rolled_back(self, stack, second_promotion_ns, rolled_back):
        assert until_generation(stack, 1) == second_promotion_ns

    def test_a_rolled_back_model_cannot_be_approved(self, client, rolled_back):
        refusal = call(client, "APPROVE_MODEL", generation=2, by="Ada")
        assert "has been rolled back" in refusal["error"]

    def test_an_approval_names_who_gave_it(self, approval):
        assert approval["approved_by"] == "Ada"

    def test_an_approved_models_alarm_slows_the_robot(self, evidence):
        reasons = {status.reason for status in evidence["/drive_status"]}
        assert "slowed: the model says slipping" in reasons

    def test_the_journal_holds_each_change_of_generation(self, stack, evidence):
        events = [event for event in journal_of(stack) if "generation" in event]
        assert [(event["event"], event["generation"]) for event in events] == [
            ("promotion_accepted", 1),
            ("promotion_accepted", 2),
            ("promotion_rolled_back", 1),
        ]
        assert events[-1]["reason"].startswith("drift")

    def test_the_model_is_recalibrated_once(self, stack, evidence):
        assert stack.output().count("recalibrated\n") == 1

    def test_the_robot_hits_nothing(self, stack, evidence):
        assert score_of(stack.run)["collisions"] == 0

    def test_a_change_of_generation_skips_no_scan(self, evidence):
        ticks = evidence["/model_tick"]
        scans = [stamp_of(scan.header.stamp) for scan in evidence["/scan"]]
        assert [generation for generation, _ in groupby(t.generation for t in ticks)] == [
            0,
            1,
            2,
            1,
        ]
        for at in range(1, len(ticks)):
            if ticks[at].generation != ticks[at - 1].generation != 0:  # the first came while parked
                around = [stamp_of(tick.stamp) for tick in ticks[at - 2 : at + 2]]
                assert around == scans[scans.index(around[0]) :][:4]
                assert math.isfinite(ticks[at].surprise)
