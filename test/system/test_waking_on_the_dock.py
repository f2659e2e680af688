"""A real robot that starts on a dock which turns its lidar off."""

import shlex

from qualia_core.mapfiles import save_map
from support.floor_plans import floor
from support.live_stack import LiveStack
from support.waiting import until


def test_it_arms_itself_once_it_charges_and_undocks_for_a_mission(tmp_path, ros):
    save_map(plan := tmp_path / "plan", floor(5, 4))
    undocked = tmp_path / "undocked"
    docking = {"dock_command": "true", "undock_command": shlex.join(["touch", str(undocked)])}
    options = {"map": plan, "without": "recorder,registry,jepa_runtime"}
    with LiveStack(tmp_path, ros, options, {"waking": {"arm": True}, "docking": docking}) as stack:
        robot = stack.up().external_node("outside_robot.py", "/", "Twist")
        robot.send(scan=False, current=-0.5)
        stack.until_ok("mission_broker")
        until(lambda: "no scan" in stack.health("drive")["reason"], "`drive` to miss the scans")
        stack.post("/missions", json={"kind": "goto", "x": 2, "y": 2}).raise_for_status()
        assert "armed by" not in stack.output()

        robot.send(current=0.5)
        stack.wait_for_log("armed by waking.arm, now that the robot is on its dock")
        until(undocked.exists, "the command that undocks")
        stack.shut_down()
