"""Missions in a saved map, on a robot that runs in real time outside the stack."""

import json
import signal

import pytest

from qualia_core.mapfiles import save_map
from qualia_core.state.site_edits import site_of
from qualia_sim.buildings import generate
from qualia_sim.world import World
from support.scenarios import moving
from support.waiting import until

STAIRS = ("90,0", "91,0", "90,1")


def outside_robots_building(folder):
    save_map(folder / "plan", generate(1))
    return folder / "plan"


def free_spot(seed):
    return dict(zip("xy", World(generate(1), seed).start[:2], strict=True))


def submit(stack, key="", **request):
    return stack.post("/missions", json=request, headers={"Idempotency-Key": key})


def until_status(stack, index, status):
    """Wait for a status of the run's mission at `index`, and return the mission."""

    def mission():
        missions = stack.get("/missions")[index:]
        return missions and missions[0]["status"] == status and missions[0]

    return until(mission, f"mission {index} to be {status}")


def clear_queue(stack):
    """Cancel what earlier tests left open. Returns the index that the next mission will have."""

    def open_missions():
        return [m for m in stack.get("/missions") if m["status"] in ("queued", "running", "paused")]

    for mission in open_missions():
        stack.post(f"/missions/{mission['id']}/cancel")
    until(lambda: not open_missions(), "an empty queue")
    return len(stack.get("/missions"))


def start_patrol(stack, robot):
    index = clear_queue(stack)
    submit(stack, kind="patrol", waypoints=[free_spot(2), free_spot(3)], laps=9)
    moving(robot)
    return index


def until_relocalized(stack):
    until(lambda: stack.output().count("found at") == 2, "the robot to relocalize")


def until_dozing(stack):
    until(lambda: 0 < stack.health("pose")["rate_hz"] < 2, "one pose a second")


@pytest.mark.humble_executor
@pytest.mark.stack(
    without="recorder,registry,jepa_runtime",
    map=outside_robots_building,
    settings={"ros": {"park_after_s": 1}},
)
class TestMissions:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def robot(cls, stack):
        robot = stack.external_node("outside_robot.py", "/", "Twist")
        stack.until_ok()
        stack.command("arm")
        return robot

    @pytest.fixture(scope="class")
    @classmethod
    def kidnapped_patrol(cls, stack, robot):
        """The index of a patrol during which the robot is moved far from home."""
        index = start_patrol(stack, robot)
        robot.send(kidnap=free_spot(0))
        return index

    @pytest.fixture(scope="class")
    @classmethod
    def trip_home(cls, stack, robot, kidnapped_patrol):
        """The index of the mission that a low battery starts. It is long enough for three tests."""
        until_relocalized(stack)
        robot.send(battery=0.1)
        until_status(stack, kidnapped_patrol + 1, "running")
        return kidnapped_patrol + 1

    @pytest.fixture(scope="class")
    @classmethod
    def zone_output(cls, stack, robot):
        """What `qualia zone add` prints for a zone over a place."""
        stack.command("place", "add", "far", "90.2", "0.2")
        return stack.command("zone", "add", "stairs", *STAIRS)

    def test_a_parked_stack_misses_neither_a_dead_lidar_nor_a_hazard(self, stack, robot):
        until_dozing(stack)
        robot.send(scan=False)
        for node in ("drive", "belief", "pose", "explore"):
            until(lambda n=node: "no scan" in stack.health(n)["reason"], f"{node} to say so")
        robot.send(scan=True, hazard=True)
        until(lambda: stack.health("drive")["reason"] == "hazard", "the hazard")
        robot.send(teleop=[0.2, 0])
        until(lambda: stack.health("pose")["rate_hz"] > 5, "the command to wake the nodes")
        assert not any(any(line["velocity"]) for line in robot.lines)
        until(lambda: stack.get("/pulse")["drive"]["teleop"], "the operator to have the robot")
        robot.send(teleop=None)
        # Until then, a mission that starts would be taken over.
        until(lambda: not stack.get("/pulse")["drive"]["teleop"], "the operator's priority to end")
        robot.send(hazard=False)

    def test_a_mission_needs_a_token(self, stack):
        assert stack.http.post("/missions", json={"kind": "return_home"}).status_code == 401

    def test_an_unknown_place_is_refused(self, stack):
        assert submit(stack, kind="goto", place="nowhere").status_code == 422

    def test_a_repeated_idempotency_key_returns_the_first_mission(self, stack):
        first = submit(stack, "once", kind="goto", x=500, y=0)
        assert first.status_code == 202
        assert submit(stack, "once", kind="return_home").json()["id"] == first.json()["id"]

    def test_a_goal_outside_the_map_fails(self, stack):
        index = clear_queue(stack)
        submit(stack, kind="goto", x=500, y=0)
        assert until_status(stack, index, "failed")["code"] == "goal_off_map"

    def test_the_command_and_the_schema_give_the_code(self, stack):
        assert "goal_off_map" in [
            m["code"] for m in json.loads(stack.command("mission", "list", "--json"))
        ]
        assert (
            "code" in stack.get("/openapi.json")["components"]["schemas"]["Mission"]["properties"]
        )

    def test_a_goal_from_rviz_replaces_the_last_one(self, stack, robot):
        index = clear_queue(stack)
        robot.send(goal=free_spot(2))
        until_status(stack, index, "running")
        moving(robot)
        robot.send(goal=free_spot(3))
        assert until_status(stack, index, "cancelled")["code"] == "replaced"
        moving(robot)

    def test_cancel_returns_once_the_robot_has_stopped(self, stack, robot):
        robot.send(goal=free_spot(3))
        moving(robot)
        assert "cancelled" in stack.command("mission", "cancel")
        assert not any(robot.lines[-1]["velocity"])

    def test_a_stop_that_the_broker_missed_still_pauses_the_mission(self, stack, robot):
        index = start_patrol(stack, robot)
        stack.signal("mission_broker", signal.SIGSTOP)
        for switch in ("stop", "arm"):
            stack.post(f"/{switch}").raise_for_status()
        stack.kill("mission_broker")
        assert f"{until_status(stack, index, 'paused')['id']} is paused" in stack.command("arm")
        until(lambda: not any(robot.lines[-1]["velocity"]), "a zero")
        stack.command("mission", "resume")
        moving(robot)

    def test_a_kidnapping_interrupts_the_mission(self, stack, kidnapped_patrol):
        assert until_status(stack, kidnapped_patrol, "interrupted")["code"] == "lost"
        until_relocalized(stack)

    def test_a_low_battery_allows_only_the_trip_home(self, stack, robot, trip_home):
        assert until_status(stack, trip_home, "running")["kind"] == "return_home"
        assert submit(stack, kind="explore").status_code == 409
        moving(robot)

    def test_one_bad_scan_only_delays_the_trip_home(self, stack, robot, trip_home):
        lost_scan = stack.external_node("lost_scan.py")
        assert until(lambda: lost_scan.lines, "the broker to react")[0]["status"] == "queued"
        until_status(stack, trip_home, "running")
        moving(robot)

    def test_the_trip_home_is_retried_after_a_kidnapping(self, stack, robot, trip_home):
        robot.send(kidnap=free_spot(3))
        assert until_status(stack, trip_home + 1, "running")["kind"] == "return_home"
        moving(robot)

    def test_a_zone_over_a_place_gets_a_warning(self, zone_output):
        assert "covers the place 'far'" in zone_output

    def test_a_zone_replaces_the_one_with_its_name(self, stack, zone_output):
        assert "replaced the zone 'stairs'" in stack.command("zone", "add", "stairs", *STAIRS)

    def test_a_zone_stays_with_the_map_after_the_run(self, stack, zone_output):
        stack.shut_down()
        assert list(site_of(stack.home, stack.run.map_path).zones) == ["stairs"]

    def test_the_robot_hits_nothing(self, stack, robot):
        stack.shut_down()
        assert not any(line["hits"] for line in robot.lines)
