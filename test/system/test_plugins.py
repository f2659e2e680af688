"""The example package of docs/guide/extending.md, outside the checkout, in a running stack."""

import json
import os
import subprocess

import pytest

from support.extending import write_example_package
from support.live_stack import QUALIA, LiveStack
from support.waiting import until


@pytest.fixture(scope="module")
def stack(tmp_path_factory, ros):
    folder = tmp_path_factory.mktemp("plugins")
    options = {"sim": True, "speed": 4, "config": write_example_package(folder)}
    options["without"] = "recorder,registry,jepa_runtime"
    path = os.pathsep.join(filter(None, (str(folder), ros.get("PYTHONPATH"))))
    with LiveStack(folder, ros | {"PYTHONPATH": path}, options) as stack:
        stack.up().until_ok()
        stack.http.headers["Authorization"] = f"Bearer {stack.home.token('admin')}"
        yield stack
        stack.shut_down()


def test_the_controller_in_the_settings_drives_the_robot(stack):
    def speed_mps():
        return stack.get("/pulse")["drive"]["linear_mps"]

    until(lambda: speed_mps() == pytest.approx(0.25), "the example controller's speed")
    assert max(speed_mps() for _ in range(100)) == pytest.approx(0.25)


def test_an_outside_kind_runs_from_the_command_line(stack):
    words = "mission", "submit", "look_around", "place=home", "turns=2", "--wait", "--json"
    record = json.loads(stack.command(*words).splitlines()[0])
    assert (record["status"], record["reason"]) == ("completed", "looked around home")
    assert (record["leg"], record["order"]["turns"]) == (2, 2)


def test_an_outside_kind_runs_over_http(stack):
    response = stack.http.post("/missions", json={"kind": "look_around", "place": "home"})
    assert (response.status_code, response.json()["title"]) == (202, "Look around")
    route = f"/missions/{response.json()['id']}"
    until(lambda: stack.get(route)["status"] == "completed", "the mission to complete", 120)
    assert stack.get(route)["order"] == response.json()["order"]
    assert "LookAroundRequest" in stack.get("/openapi.json")["components"]["schemas"]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"place": "home", "turns": 0}, "turns"),
        ({"place": "attic"}, "no place 'attic'"),
        ({}, "place"),
    ],
)
def test_an_outside_kind_refuses_bad_fields(stack, fields, named):
    response = stack.http.post("/missions", json={"kind": "look_around", **fields})
    assert (response.status_code, named in response.json()["error"]) == (422, True)


def test_a_class_that_cannot_be_imported_stops_the_launch(stack, ros, tmp_path):
    words = "up", "--sim", "--home", tmp_path, "--config", stack.options["config"]
    done = subprocess.run([*QUALIA, *words], env=ros, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert "cannot import my_robot.look_around.LookAround" in done.stderr
    assert "Traceback" not in done.stderr
