import math
import subprocess
import sys

import numpy as np
import pytest

from qualia_core.geometry.pose import NS_PER_MS, Pose2, Velocity
from qualia_core.sensors.readings import Odometry
from qualia_core.sensors.scans import Observation, Scan
from qualia_core.settings import Settings
from qualia_runners.safety.guard import Guard

REST, AHEAD, ASTERN, TURN = Velocity(), Velocity(0.5, 0), Velocity(-0.3, 0), Velocity(0, 1.0)
BEARINGS = np.radians(np.arange(-180.0, 180.0))
OPEN_FLOOR = np.full(360, 5.0)


def wall_ahead(distance_m):
    return np.where(np.cos(BEARINGS) > 0.1, distance_m / np.cos(BEARINGS), 5.0)


class Rig:
    """A guard that is fed at 20 Hz, on a base that obeys at once among scenery that never moves."""

    def __init__(self, **sections):
        self.guard = Guard(Settings.model_validate(sections))
        self.guard.armed = True
        self.now_ns, self.skew_ns, self.lag_ms, self.lost = 10**12, 0, 0, False
        self.bearings, self.ranges = BEARINGS, OPEN_FLOOR
        self.odometry = self.matched = Pose2()
        self.velocity = REST
        self.wheels = self.ground = lambda velocity: velocity

    def run(self, seconds, request=None, *, teleop=None, cut=""):
        decisions = [self._tick(request, teleop, cut) for _ in range(round(seconds * 20))]
        self.velocities = [decision.velocity for decision in decisions]
        self.reasons = [decision.reason for decision in decisions]
        return decisions[-1]

    def update(self):
        scan = Scan(self.now_ns, (0.0, 0.0), self.bearings, self.ranges, 3.0)
        self.guard.on_scan(Observation(scan, self.odometry), self.now_ns, self.now_ns)

    def _tick(self, request, teleop, cut):
        self.now_ns += 50 * NS_PER_MS
        guard, now_ns = self.guard, self.now_ns
        self.odometry @= self.wheels(self.velocity).over(0.05)
        self.matched @= self.ground(self.velocity).over(0.05)
        if cut != "odometry":
            stamp_ns = now_ns + self.skew_ns
            guard.on_odometry(
                Odometry(stamp_ns, "", "", self.odometry, self.velocity), now_ns, now_ns
            )
        if cut != "scan":
            self.update()
        if cut != "pose":
            guard.on_pose(now_ns + self.skew_ns, self.matched, now_ns, lost=self.lost)
        if request is not None and cut != "request":
            guard.request(request, now_ns)
        if teleop is not None:
            guard.teleop(teleop, now_ns)
        decision = guard.decide(now_ns, self.lag_ms)
        self.velocity = decision.velocity or REST
        return decision


def test_a_new_guard_is_disarmed():
    assert Guard(Settings()).decide(0, 0).reason == "disarmed"


def test_nothing_moves_before_the_first_scan():
    decision = Rig().run(1, AHEAD, cut="scan")
    assert (decision.velocity, decision.reason) == (REST, "the scan is stale")


@pytest.mark.parametrize("why", ["idle", "disarmed"])
def test_idle_or_disarmed_it_sends_a_few_zeros_and_then_stays_silent(why):
    rig = Rig()
    rig.run(1, AHEAD)
    rig.guard.armed = why == "idle"
    rig.run(2, REST if why == "idle" else AHEAD)
    zeros = rig.velocities.count(REST)
    assert 3 <= zeros <= 12
    assert rig.velocities == [REST] * zeros + [None] * (40 - zeros)


def test_a_stop_overrules_everyone_for_as_long_as_it_lasts():
    rig = Rig()
    rig.run(1, AHEAD)
    rig.guard.stopped = True
    assert rig.run(3, AHEAD, teleop=AHEAD).reason == "stopped"
    assert set(rig.velocities) == {REST}


@pytest.mark.parametrize("cut", ["request", "scan", "odometry"])
def test_a_stale_input_brings_zero_within_350_ms(cut):
    rig = Rig()
    assert rig.run(1, AHEAD).velocity == AHEAD
    decision = rig.run(0.35, AHEAD, cut=cut)
    assert decision.velocity == REST
    assert cut in decision.reason
    assert rig.run(1, AHEAD).velocity == AHEAD


def test_freshness_is_judged_by_arrival_and_not_by_the_stamp():
    rig = Rig()
    rig.skew_ns = -3600 * 10**9
    assert rig.run(1, AHEAD).velocity == AHEAD


def test_limits_hold_and_keep_the_curve():
    rig = Rig()
    rig.run(0.1, REST)
    assert rig.run(2, Velocity(2.0, 2.0)).velocity == pytest.approx((0.5, 0.5))
    linear, angular = np.transpose(rig.velocities)
    assert np.diff(linear, prepend=0).max() == pytest.approx(1.0 * 0.05)
    assert angular == pytest.approx(linear)
    assert rig.run(2, Velocity(0, -9)).velocity == pytest.approx((0, -1.5))


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_request_that_is_not_a_number_moves_nothing(bad):
    rig = Rig()
    assert rig.run(1, Velocity(0.2, bad)).velocity == REST
    assert rig.run(1, AHEAD).velocity == AHEAD


def test_the_nearer_an_obstacle_the_slower():
    speeds = []
    for distance_m in (1.0, 0.45, 0.3, 0.23):
        rig = Rig()
        rig.ranges = wall_ahead(distance_m)
        speeds.append(rig.run(1, AHEAD).velocity.linear_mps)
    assert 0.5 == speeds[0] > speeds[1] > speeds[2] > speeds[3] == 0
    assert rig.reasons[-1] == "obstacle"


def test_inside_the_margin_it_may_still_turn_or_leave():
    rig = Rig()
    rig.ranges = wall_ahead(0.21)
    assert rig.run(1, TURN).velocity == TURN
    assert rig.run(1, ASTERN).velocity == pytest.approx(ASTERN)


def test_a_polygon_may_not_swing_its_corner_into_a_wall():
    rig = Rig(robot={"footprint": [0.4, 0.15, -0.1, 0.15, -0.1, -0.15, 0.4, -0.15]})
    rig.ranges = np.roll(wall_ahead(0.19), 90)  # along the left side
    assert rig.run(1, TURN).velocity.angular_radps < 0.05
    assert rig.run(1, AHEAD).velocity.linear_mps > 0.45


@pytest.mark.parametrize("kind", ["cropped to NaN", "outside the field of view"])
def test_it_never_drives_where_the_lidar_is_blind_but_may_turn(kind):
    rig = Rig()
    seen = np.abs(BEARINGS) <= math.pi / 2
    if kind == "cropped to NaN":
        rig.ranges = np.where(seen, 5.0, np.nan)
    else:
        rig.bearings, rig.ranges = BEARINGS[seen], OPEN_FLOOR[seen]
    decision = rig.run(1, ASTERN)
    assert (decision.velocity, decision.reason) == (REST, "the lidar is blind that way")
    assert rig.run(1, TURN).velocity == TURN
    assert rig.run(1, AHEAD).velocity == AHEAD


def test_a_scan_that_has_no_valid_beam_allows_no_driving():
    rig = Rig()
    rig.ranges = np.full(360, np.nan)
    assert rig.run(1, AHEAD).velocity == REST


def test_a_post_or_a_few_lost_beams_do_not_blind_it():
    rig = Rig()
    rig.ranges = np.where((np.abs(BEARINGS - 0.3) < 0.08) | (np.arange(360) % 7 == 0), np.nan, 5.0)
    assert rig.run(1, AHEAD).velocity == AHEAD


def test_what_slips_into_the_blind_sector_is_remembered():
    rig = Rig(robot={"footprint": [0.1, 0.15, -0.4, 0.15, -0.4, -0.15, 0.1, -0.15]})
    rig.ranges = np.where(np.abs(BEARINGS - 2.55) < 0.02, 0.36, 5.0)  # a post by the left quarter
    rig.run(0.1, REST)
    rig.ranges = np.where(np.abs(BEARINGS) > 2, np.nan, 5.0)
    rig.run(2, Velocity(0, -1.0))
    assert abs(rig.odometry.yaw) < 0.1


def test_a_hazard_holds_the_mission_but_lets_an_operator_back_off_slowly():
    rig = Rig()
    rig.run(1, AHEAD)
    rig.guard.hazard(True, rig.now_ns)
    assert rig.run(5, AHEAD).reason == "hazard"
    assert set(rig.velocities) == {REST}
    assert rig.run(1, teleop=AHEAD).velocity == REST
    assert rig.run(1, teleop=ASTERN).velocity == pytest.approx((-0.15, 0))


def test_the_briefest_hazard_halts_it_and_a_stream_of_all_clears_does_not():
    rig = Rig()
    rig.guard.hazard(False, rig.now_ns)
    assert rig.run(0.6, AHEAD).velocity == AHEAD
    rig.guard.hazard(True, rig.now_ns)
    rig.guard.hazard(False, rig.now_ns)
    assert rig.run(0.5, AHEAD).velocity == REST
    assert rig.run(2, AHEAD).velocity == AHEAD


def test_teleoperation_takes_over_through_the_same_guard():
    rig = Rig()
    decision = rig.run(1, AHEAD, teleop=TURN)
    assert (decision.velocity, decision.teleop) == (TURN, True)
    assert rig.run(0.5, AHEAD).velocity == REST  # the operator's link dropped
    rig.ranges = wall_ahead(0.23)
    assert rig.run(1, teleop=AHEAD).velocity == REST


def test_an_idle_gamepad_does_not_take_over():
    decision = Rig().run(1, AHEAD, teleop=REST)
    assert (decision.velocity, decision.teleop) == (AHEAD, False)


@pytest.mark.parametrize(
    ("pace_ms", "lag_ms", "speed"),
    [(250, 250, 0.5), (250, 500, 0.25), (250, 1e9, 0.15), (0, 1e9, 0.5)],
)
def test_late_belief_slows_it_but_never_stops_it(pace_ms, lag_ms, speed):
    rig = Rig(belief={"pace_ms": pace_ms})
    rig.lag_ms = lag_ms
    decision = rig.run(1, AHEAD)
    assert decision.velocity == pytest.approx((speed, 0))
    assert bool(decision.reason) == (speed < 0.5)


def test_lost_it_creeps_then_holds_until_it_is_found():
    rig = Rig()
    rig.lost = True
    assert rig.run(2, AHEAD).velocity == pytest.approx((0.15, 0))
    assert rig.run(4, AHEAD).reason == "lost"
    assert rig.run(1, teleop=TURN).velocity.angular_radps > 0
    rig.lost = False
    assert rig.run(2, AHEAD).velocity == AHEAD


def still(_):
    return REST


@pytest.mark.parametrize(
    ("request_", "wheels", "ground", "reason"),
    [
        (AHEAD, lambda v: v, still, "odometry and scan matching disagree"),
        (Velocity(0.08, 0), still, still, "odometry does not follow the commands"),
        (TURN, lambda v: Velocity(v.linear_mps, 0), lambda v: v, "car-like base"),
    ],
    ids=["skid", "dead band", "frozen heading"],
)
def test_odometry_that_is_fresh_but_wrong_gets_one_retry_then_a_halt(
    request_, wheels, ground, reason
):
    rig = Rig()
    rig.wheels, rig.ground = wheels, ground
    decision = rig.run(30, request_)
    moving = np.array([velocity != REST for velocity in rig.velocities])
    assert np.count_nonzero(moving[1:] != moving[:-1]) == 3
    assert reason in decision.reason
    assert "arm again" in decision.reason

    rig.wheels = rig.ground = lambda velocity: velocity
    assert rig.run(10, request_).velocity == REST
    rig.guard.armed = False
    rig.guard.armed = True
    assert rig.run(5, request_).velocity == request_


def test_a_base_that_ignores_only_gentle_steering_is_left_to_drive():
    rig = Rig()
    rig.wheels = rig.ground = lambda velocity: Velocity(velocity.linear_mps, 0)
    rig.run(30, Velocity(0.5, 0.15))
    assert set(rig.reasons) == {""}


def test_a_loop_closing_is_not_taken_for_skid():
    rig = Rig()
    for _ in range(3):
        rig.matched @= Pose2(2, 1, 1.5)
        rig.run(4, Velocity(0.5, 1.0))
        assert set(rig.reasons) == {""}


def test_a_guard_with_no_polygon_loads_no_numba_scipy_or_shapely():
    code = "import sys, qualia_runners.safety.guard as g; g.Guard(g.Settings()); "
    code += "print({'numba', 'scipy', 'shapely'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_check_between_requests_keeps_the_velocity_until_a_scan_shows_danger():
    rig = Rig()
    sent = rig.run(0.2, AHEAD).velocity
    assert rig.guard.decide(rig.now_ns + 40 * NS_PER_MS, 0, steer=False).velocity == sent
    faster = rig.run(0.05, AHEAD).velocity
    assert faster.linear_mps == pytest.approx(sent.linear_mps + 0.05), "it lost no acceleration"
    rig.ranges = wall_ahead(0.27)
    rig.update()
    decision = rig.guard.decide(rig.now_ns, 0, steer=False)
    assert decision.velocity.linear_mps < faster.linear_mps / 2
    assert decision.reason == "obstacle"
