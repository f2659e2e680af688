"""A base that docks by itself, and turns its lidar off there. The commands are real programs."""

import shlex
from contextlib import closing

import pytest

from qualia_runners.missions.handover import CONFIRMING_S
from support.broker_rig import AWAY, DOCKED, BrokerRig
from support.waiting import until

SLOW = "trap 'echo cancelled >>calls; exit 1' INT; echo started >>calls; sleep 60"


def rig_with(folder, dock="echo dock >>calls", undock="echo undock >>calls", timeout_s=30):
    def command(script):
        return shlex.join(["sh", "-c", f"cd {shlex.quote(str(folder))}; {script}"])

    (folder / "calls").touch()
    commands = {"dock_command": command(dock), "undock_command": command(undock)}
    return closing(BrokerRig(folder, docking=commands | {"command_timeout_s": timeout_s}))


def calls(folder):
    return (folder / "calls").read_text().split()


def run_until(rig, missions, step_s=0.01):
    until(lambda: rig.run(step_s, step_s) == missions, str(missions))


def hand_over(rig):
    mission = rig.submit({"kind": "dock"})
    rig.report(holding=True)
    return mission


def test_it_docks_and_undocks_for_a_mission_with_no_pose_and_through_a_reboot(tmp_path):
    with rig_with(tmp_path) as rig:
        docking = hand_over(rig)
        until(lambda: rig.run(0.01, 0.01) and calls(tmp_path), "the command")
        rig.pose, rig.contact = None, True
        run_until(rig, [])
        assert rig.store.find(docking).status == "completed"
        rig.restart()
        rig.poses.on_flag(lost=True)
        rig.run(100, 5, contact=None)
        rig.submit()
        assert rig.run(0.01, 0.01) == ["undock running", "patrol queued"]
        run_until(rig, ["patrol queued"])
        rig.poses.on_flag(lost=False)
        assert rig.run(pose=DOCKED) == ["patrol running"]
    assert calls(tmp_path) == ["dock", "undock"]


@pytest.mark.parametrize(
    ("script", "reason"),
    [("echo no beacon; exit 3", "sh exited with 3: 'no beacon'"), ("true", "not charging")],
)
def test_a_docking_that_fails_or_does_not_charge_is_tried_twice(tmp_path, script, reason):
    with rig_with(tmp_path, f"echo dock >>calls; {script}") as rig:
        docking = hand_over(rig)
        run_until(rig, [], CONFIRMING_S)
        ended = rig.store.find(docking)
    assert (ended.status, ended.code) == ("failed", "command_failed")
    assert reason in ended.reason
    assert calls(tmp_path) == ["dock", "dock"]


def test_it_knows_that_it_is_docked_though_it_cannot_store_that(tmp_path):
    (tmp_path / "docked").symlink_to(tmp_path / "missing" / "docked")
    with rig_with(tmp_path) as rig:
        rig.run(pose=None, contact=True)
        rig.submit()
        assert rig.run(0.01, 0.01) == ["undock running", "patrol queued"]


def test_a_stop_interrupts_the_command(tmp_path):
    with rig_with(tmp_path, SLOW) as rig:
        hand_over(rig)
        until(lambda: rig.run(0.01, 0.01) and calls(tmp_path), "the command")
        rig.halt()
        assert rig.run() == ["dock paused"]
        until(lambda: calls(tmp_path) == ["started", "cancelled"], "its end")


def test_a_command_that_hangs_times_out(tmp_path):
    with rig_with(tmp_path, "exec sleep 60", timeout_s=1) as rig:
        docking = hand_over(rig)
        run_until(rig, [])
        assert "took over 1 s" in rig.store.find(docking).reason


def test_a_mission_ends_if_the_robot_cannot_undock(tmp_path):
    with rig_with(tmp_path, undock="exit 1") as rig:
        rig.run(pose=DOCKED, contact=True)  # someone has put it there
        patrol = rig.submit()
        run_until(rig, [])
        assert rig.store.find(patrol).code == "not_undocked"
        rig.run(pose=AWAY, contact=False)  # and taken it off
        rig.submit()
        assert rig.run() == ["patrol running"]
