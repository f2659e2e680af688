import sqlite3
from contextlib import ExitStack

import pytest

from qualia_core.errors import RefusedError
from qualia_core.geometry.pose import Pose2
from qualia_core.missions import MissionRequest
from qualia_core.state.flags import ArmState
from qualia_runners.missions.battery import WayBack
from qualia_runners.missions.charging import NO_CONTACT_S, PLATEAU_S, REDOCKINGS
from qualia_runners.missions.scheduling import CHARGING, DOCK_DELAYS_S
from support.broker_rig import AWAY, DOCKED, BrokerRig

GOTO = {"kind": "goto", "x": 1, "y": 1}
ON_THE_WAY = ["dock running", "patrol queued"]


def fail(*_):
    raise sqlite3.OperationalError("database or disk is full")


@pytest.fixture
def new_rig(tmp_path):
    with ExitStack() as rigs:

        def make(*arguments, **sections):
            rig = BrokerRig(tmp_path, *arguments, **sections)
            rigs.callback(rig.close)
            return rig

        yield make


@pytest.fixture
def rig(new_rig):
    """A patrol at its fourth waypoint, which a low battery has interrupted."""
    rig = new_rig()
    rig.patrol = rig.submit()
    rig.report(leg=3, progress=0.2)
    assert rig.run(charge=0.19) == ON_THE_WAY
    return rig


@pytest.mark.parametrize("restarts", [False, True])
def test_a_charged_robot_goes_on_where_it_left_off(rig, restarts):
    maybe_restart = rig.restart if restarts else lambda: None
    maybe_restart()
    assert rig.run() == ON_THE_WAY
    assert rig.arrive() == ["patrol queued"]
    maybe_restart()
    assert rig.queue.missions[0].reason == CHARGING
    assert rig.run(300, 5, charge=0.89, pose=None) == ["patrol queued"]  # its lidar is off
    assert rig.run(charge=0.9, pose=DOCKED) == ["patrol running"]
    assert rig.queue.missions[0].leg == 3
    assert [entry.kind for entry in rig.store.recent(9)] == ["patrol", "dock"]


@pytest.mark.parametrize("when", ["on the way", "on the dock"])
def test_a_stop_meanwhile_keeps_the_mission_paused(rig, when):
    if when == "on the way":
        rig.halt()
        assert rig.run() == ["dock paused", "patrol paused"]
        rig.broker.control(rig.queue.missions[0].id, "resume")
    rig.arrive()
    if when == "on the dock":
        rig.halt()
    assert rig.run(charge=1) == ["patrol paused"]


def test_resuming_the_mission_resumes_its_trip_to_charge(rig):
    rig.halt()
    rig.run()
    rig.broker.control(rig.patrol, "resume")
    assert rig.run() == ON_THE_WAY


@pytest.mark.parametrize(("way_m", "leaves_at"), [(5, 0.23), (100, 0.38)])
def test_it_leaves_sooner_from_further_away(new_rig, way_m, leaves_at):
    rig = new_rig()
    rig.submit()
    rig.broker.charging.way_back = WayBack("hall", way_m, way_m / 0.5)
    while rig.run(1, charge=rig.charge - 0.0005, pose=Pose2(3, rig.pose.y + 0.5)) != ON_THE_WAY:
        assert rig.charge > 0
    assert rig.charge == pytest.approx(leaves_at, abs=0.015)


def test_a_battery_that_drains_fast_still_counts_as_charged(new_rig):
    rig = new_rig(battery={"low_charge": 0.85, "resume_charge": 1})
    rig.run(charge=1)
    rig.submit()
    rig.broker.charging.way_back = WayBack("hall", 5, 10)
    while rig.run(1, charge=rig.charge - 0.005, pose=Pose2(3, rig.pose.y + 0.5)) != ON_THE_WAY:
        assert rig.charge > 0.85
    rig.arrive()
    assert rig.run(charge=1) == ["patrol running"]


def test_a_timers_mission_waits_for_the_charge(rig):
    rig.submit(GOTO)
    assert rig.arrive() == ["patrol queued", "goto queued"]


def test_a_failed_trip_is_tried_again_at_each_dock_and_then_the_mission_ends(new_rig):
    rig, tried = new_rig({"far": Pose2(20), "hall": DOCKED}), []
    patrol = rig.submit()
    rig.run(charge=0.1)
    for delay_s in DOCK_DELAYS_S:
        assert rig.run(delay_s + 5, 5) == ON_THE_WAY
        tried.append(rig.queue.missions[0].order.dock)
        rig.report(outcome="failed")
    assert tried[:4] == ["hall", "far", "hall", "far"]
    assert rig.store.find(patrol).code == "low_battery"
    assert rig.run(DOCK_DELAYS_S[-1] + 5, 5) == ["dock running"]


def test_cancelling_the_trip_ends_the_attempts(rig):
    rig.broker.control(rig.queue.missions[0].id, "cancel")
    assert rig.run(60) == []
    rig.submit()
    assert rig.run() == ON_THE_WAY


def test_a_robot_with_no_contact_docks_again_but_not_for_ever(rig):
    rig.arrive()
    for _ in range(REDOCKINGS):
        assert rig.run(NO_CONTACT_S + 2, contact=False) == ON_THE_WAY
        rig.arrive()
    assert rig.run(10 * NO_CONTACT_S, 5, contact=False) == ["patrol queued"]


def test_a_charger_that_stops_early_is_not_waited_for_for_ever(rig):
    rig.arrive()
    assert rig.run(PLATEAU_S - 60, 20, charge=0.8) == ["patrol queued"]
    assert rig.run(200, 20) == ["patrol running"]


def test_a_robot_that_is_taken_off_its_dock_stays_where_it_is_put(rig):
    rig.arrive()
    assert rig.run(60, pose=AWAY, contact=False, charge=0.5) == ["patrol paused"]


@pytest.mark.parametrize(("charge", "status"), [(0.5, "running"), (0.19, "queued")])
def test_an_operator_may_cut_a_charge_short_unless_the_battery_is_low(rig, charge, status):
    rig.arrive()
    rig.run(charge=charge)
    rig.broker.control(rig.patrol, "resume")
    assert rig.run() == [f"patrol {status}"]


def test_a_goal_beyond_the_batterys_range_is_given_up(rig):
    for _ in range(2):
        rig.arrive()
        assert rig.run(charge=1) == ["patrol running"]
        rig.run(charge=0.1, pose=AWAY, contact=False)
    assert rig.run() == ["dock running"]
    assert rig.store.find(rig.patrol).code == "out_of_range"


def test_a_client_is_not_left_waiting_through_a_charge(new_rig):
    rig = new_rig()
    goal = rig.broker.submit_goal(rig.broker.kinds.validate(MissionRequest(**GOTO)), "key", 0)
    assert rig.run(charge=0.1) == ["dock running"]
    assert rig.store.find(goal.id).code == "low_battery"


@pytest.mark.parametrize(
    ("pose", "armed", "missions"),
    [(AWAY, True, ["dock running"]), (AWAY, False, ["dock paused"]), (DOCKED, True, [])],
)
def test_an_idle_robot_goes_to_charge_if_it_is_armed_and_away(new_rig, pose, armed, missions):
    rig = new_rig()
    rig.contact = pose == DOCKED
    assert rig.run(charge=0.1, pose=pose, arming=ArmState(armed, None, 0)) == missions


def test_a_robot_that_wakes_on_a_low_battery_charges_once_it_has_armed_itself(new_rig):
    rig = new_rig(waking={"arm": True})
    assert rig.run(charge=0.1, arming=ArmState(False, None, 0)) == []
    rig.submit()
    assert rig.run(300, 5) == ["patrol queued"]
    assert rig.run(arming=ArmState(True, None, 0)) == ON_THE_WAY


def test_it_goes_to_charge_on_a_full_disk_and_stores_that_later(new_rig):
    rig = new_rig()
    rig.submit()
    write, rig.store.write = rig.store.write, fail
    assert rig.run(charge=0.1) == ON_THE_WAY
    assert rig.arrive() == ["patrol queued"]
    with pytest.raises(sqlite3.OperationalError):
        rig.submit()
    rig.store.write = write
    rig.run()
    assert [entry.status for entry in rig.store.recent(9)] == ["queued", "completed"]


def test_a_battery_that_goes_silent_sends_the_robot_to_its_dock(new_rig):
    rig = new_rig()
    rig.submit()
    rig.broker.charging.on_silence()
    rig.broker.tick(1, rig.arming, rig.now_ns, at_rest=False)
    assert [entry.kind for entry in rig.queue.missions] == ["dock", "patrol"]


def test_with_only_a_percentage_it_is_docked_once_a_trip_says_so(new_rig):
    rig = new_rig()
    rig.submit()
    assert rig.run(charge=0.1, contact=None, pose=DOCKED @ Pose2(-0.12)) == ON_THE_WAY
    rig.report(outcome="completed")
    assert rig.run(100, 5, pose=DOCKED @ Pose2(0, 0.25)) == ["patrol queued"]
    assert rig.run(NO_CONTACT_S + 5, charge=0.04) == ON_THE_WAY


def test_a_stop_pauses_the_interrupted_mission_behind_two_trips(rig):
    rig.submit({"kind": "dock"})
    rig.halt()
    assert rig.run() == ["dock paused", "dock queued", "patrol paused"]


def test_a_charger_that_stops_and_says_so_ends_the_charge(rig):
    rig.arrive()
    assert rig.run(NO_CONTACT_S + 5, charge=0.85, contact=False) == ["patrol running"]


def test_an_idle_robot_that_is_pushed_off_its_dock_while_low_goes_back(new_rig):
    rig = new_rig()
    assert rig.run(charge=0.1, pose=DOCKED, contact=True) == []
    assert rig.run(pose=AWAY, contact=False) == ["dock running"]


def test_a_low_robot_whose_only_dock_is_removed_goes_home(rig):
    rig.arrive()
    rig.site.edit("docks", "hall", "")
    assert rig.run(contact=False) == ["return_home running"]


def test_only_a_click_that_is_accepted_cuts_a_charge_short(new_rig):
    rig = new_rig()
    rig.run(charge=0.1, pose=DOCKED, contact=True)
    rig.run(charge=0.5)
    with pytest.raises(RefusedError):
        rig.submit({"kind": "goto", "place": "nowhere"}, interactive=True)
    assert rig.broker.charging.must_charge
    rig.submit(GOTO, interactive=True)
    assert rig.run() == ["goto running"]


def test_going_home_docks_if_home_is_on_a_dock(new_rig):
    rig = new_rig({"hall": Pose2(0.1)})
    rig.submit({"kind": "return_home"})
    assert rig.run() == ["dock running"]


@pytest.mark.parametrize(
    ("pose", "contact", "trips"), [(AWAY, False, 1), (Pose2(0.1), False, 0), (AWAY, True, 0)]
)
def test_with_no_dock_it_goes_home_once_if_it_is_away(new_rig, pose, contact, trips):
    rig = new_rig({})
    for _ in ("started", "restarted"):
        rig.run(charge=0.1, pose=pose, contact=contact)
        assert [mission.kind for mission in rig.store.recent(9)] == ["return_home"] * trips
        with pytest.raises(RefusedError, match="battery"):
            rig.submit()
        rig.restart()


def test_removing_the_dock_that_the_robot_stands_on_warns(rig):
    rig.run(pose=DOCKED)
    assert "on that dock" in rig.site.edit("docks", "hall", "")[0]
