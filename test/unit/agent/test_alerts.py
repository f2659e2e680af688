import os
from datetime import datetime, timedelta, timezone

from qualia_agent.alerts import lost_alert, mission_alerts, node_alerts
from qualia_agent.health import HealthMonitor
from qualia_agent.schemas import ArmStatus
from qualia_braid.belief.arena import BeliefClock
from qualia_core.missions import Mission, MissionRequest
from qualia_ros.health import NodeHealth


def test_a_restart_is_counted_for_the_run_and_is_news_for_two_minutes(run, arena):
    def nodes():  # from a new agent each time
        return HealthMonitor(run, BeliefClock(arena, 0)).read(0).nodes

    def texts(now):
        return [alert.text for alert in node_alerts(nodes(), now)]

    for restarts in range(3):
        with run.register_node("pose"):
            assert (nodes()["pose"].restarts, run.pid_of("pose")) == (restarts, os.getpid())
    now = datetime.now(timezone.utc)
    assert texts(now) == ["Nodes agent, pose are down", "Restarted: pose (2 times)"]
    with run.register_node("agent"):
        assert texts(now + timedelta(minutes=3)) == ["Node pose is down"]


def test_a_node_on_another_computer_keeps_its_count_while_out_of_reach(run, arena):
    monitor = HealthMonitor(run, BeliefClock(arena, 0))
    monitor.on_report("drive", NodeHealth(status="ok", rate_hz=20, restarts=4), 0)
    drive = monitor.read(10**10).nodes["drive"]
    assert (drive.status, drive.rate_hz, drive.restarts) == ("down", None, 4)


def test_only_an_open_mission_is_held():
    def codes(status, **arm):
        mission = Mission(id="m", kind="mop", status=status, order=MissionRequest(kind="mop"))
        return [alert.code for alert in mission_alerts(mission, ArmStatus(**arm))]

    assert codes("running", armed=True, stopped=True) == ["mission_held"]
    assert codes("queued", armed=False, stopped=False) == ["mission_held"]
    assert codes("paused", armed=True, stopped=False) == []
    assert codes("failed", armed=True, stopped=True) == []


def test_a_lost_robot_is_offered_a_mission_only_where_it_would_move():
    assert "mission" in lost_alert(on_saved_map=True, has_zones=False).text
    assert "mission" not in lost_alert(on_saved_map=True, has_zones=True).text
    assert "initial-pose" not in lost_alert(on_saved_map=False, has_zones=False).text
