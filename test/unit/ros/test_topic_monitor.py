from qualia_agent.health import HealthMonitor
from qualia_braid.belief.arena import BeliefClock
from qualia_core.geometry.pose import NS_PER_S
from qualia_ros.topic_monitor import (
    DEAF_CHECKS,
    MAX_RESTARTS,
    RESTART_CHECKS,
    TopicMonitor,
    Traffic,
    TrafficFiles,
)


def simulate(topic_monitor, seconds, *, receives=0, sends=0, busy_s=0.0, **other):
    """Until it wants a restart, beside another node whose traffic is `other`."""
    for second in range(100, 100 + seconds):
        topic_monitor.received["scan"] += receives(second) if callable(receives) else receives
        if sends:
            topic_monitor.sent["scan"] += sends
        topic_monitor.busy_s = busy_s
        now_ns = second * NS_PER_S
        traffic = topic_monitor.check({"scan"}, [Traffic(**{"at_ns": now_ns} | other)], now_ns)
        if topic_monitor.wants_restart:
            break
    return traffic


def needs_restart(**conditions):
    simulate(topic_monitor := TopicMonitor(Traffic()), 60, **conditions)
    assert topic_monitor.wants_restart == topic_monitor.problem().startswith("not receiving scan")
    return topic_monitor.wants_restart


def test_only_a_topic_that_is_active_for_others_causes_a_restart():
    assert needs_restart(received=["scan"])
    assert needs_restart(sent=["scan"])
    assert not needs_restart(received=["scan"], receives=lambda second: second % 4 == 0)
    assert not needs_restart(received=["odom"])  # the lidar is off
    assert not needs_restart(received=["scan"], at_ns=0)  # a dead node's last report
    assert not needs_restart(received=["scan"], busy_s=1.0)  # it may be in the queue


def test_a_node_that_goes_deaf_is_restarted_sooner_than_one_that_discovery_keeps_waiting():
    def is_restarted(receives, for_s=3, **other):
        simulate(topic_monitor := TopicMonitor(Traffic()), for_s, receives=receives, **other)
        simulate(topic_monitor, DEAF_CHECKS, **other)
        return topic_monitor.wants_restart

    assert is_restarted(10, received=["scan"])
    assert is_restarted(10, for_s=1, received=["scan"])  # it was restarted a moment ago
    assert not is_restarted(0, received=["scan"])  # it has only just started
    assert not is_restarted(1, for_s=1, received=["scan"])  # it is latched, and others start
    assert not is_restarted(10, sent=["scan"])  # the publisher has


def test_a_nodes_own_messages_prove_nothing_either_way():
    assert needs_restart(sent=["scan"], sends=2, receives=lambda second: 3 if second % 2 else 1)
    assert not needs_restart(sent=["scan"], sends=2, receives=3)
    assert not needs_restart(received=["scan"], sends=2, receives=2)


def test_an_occasional_latched_message_to_restarted_peers_is_not_activity():
    topic_monitor = TopicMonitor(Traffic())
    for _ in range(3 * RESTART_CHECKS):
        simulate(topic_monitor, 1, received=["scan"])
        simulate(topic_monitor, 2)
    assert not topic_monitor.wants_restart


def test_nodes_that_start_one_after_another_do_not_stall_one_that_has_their_latched_message():
    newcomer = simulate(TopicMonitor(Traffic()), 1, receives=1).model_dump(exclude={"at_ns"})
    assert not needs_restart(receives=lambda second: second == 100, **newcomer)
    assert needs_restart(**newcomer)  # it never came


def test_restarts_that_do_not_help_end_until_the_topic_is_received_again(tmp_path):
    files, restarts = TrafficFiles(tmp_path / "region", "drive"), []
    for _ in range(MAX_RESTARTS + 1):
        files.write(simulate(topic_monitor := TopicMonitor(files.own()), 60, sent=["scan"]))
        restarts.append(topic_monitor.wants_restart)
    assert restarts == [True] * MAX_RESTARTS + [False]
    assert "restarts did not help" in topic_monitor.problem()
    simulate(topic_monitor, 1, sent=["scan"], receives=1)
    assert not topic_monitor.problem()
    simulate(topic_monitor, 60, sent=["scan"])
    assert topic_monitor.wants_restart


def test_a_running_node_that_never_reports_does_not_stay_starting(run, arena):
    board = HealthMonitor(run, BeliefClock(arena, 0))

    def status(at_s):
        return board.read(at_s * NS_PER_S).nodes["pose"].status

    with run.register_node("pose") as heartbeat:
        assert [status(0), status(100)] == ["degraded", "degraded"]  # it may be compiling
        heartbeat()
        assert [status(101), status(120)] == ["degraded", "stalled"]


def test_nodes_share_traffic_only_within_their_region_and_it_survives_removal(tmp_path):
    drive, pose = (TrafficFiles(tmp_path / "ours", node) for node in ("drive", "pose"))
    TrafficFiles(tmp_path / "theirs", "map").write(Traffic(sent=["map"]))
    for _ in range(2):
        drive.write(Traffic(sent=["cmd_vel"]))
        assert pose.others() == [Traffic(sent=["cmd_vel"])]
        (tmp_path / "ours.drive.traffic").unlink()
