"""`drive` without ROS, on a simulated robot and its clock."""

import pytest

from qualia_core.geometry.pose import NS_PER_S, Pose2, Velocity
from qualia_core.state import flags
from qualia_runners.safety.drive_core import DriveCore
from qualia_runners.safety.reasons import GuardReason
from qualia_sim.world import TICK_NS, World
from support.floor_plans import floor

REST, AHEAD, BACK, TURN = Velocity(), Velocity(0.1, 0), Velocity(-0.1, 0), Velocity(0, 0.3)


class Rig:
    """The core's node and its base. A mission is running, and the robot is armed."""

    connected = True

    def __init__(self, run, arena):
        self.world = World.from_settings(floor(30, 3), 0, run.settings, Pose2(5, 1.5))
        self.sent, self.statuses, self.warnings, self.wheels_turn = [], [], [], True
        run = run.model_copy(update={"nodes": ("drive",)})
        self.core = DriveCore(run, arena, self, self, self.now_ns)
        self.core.switch.arm()
        self.core.on_reading(self.world.mount)
        self.core.on_mission("patrol", "running", stopping=False)

    def now_ns(self):
        return self.world.now_ns

    stamp_ns = now_ns

    def warn(self, text):
        self.warnings.append(text)

    def publish_status(self, status, *, armed):
        self.statuses.append(status)

    def send(self, velocity):
        self.sent.append(velocity)
        self.world.command(velocity if self.wheels_turn else REST)

    def run(self, seconds, **commands):
        """Send `request`, `page` and `gamepad` at each tick. Returns the last command sent."""
        for _ in range(round(seconds * NS_PER_S / TICK_NS)):
            for reading in self.world.step():
                self.core.on_reading(reading)
            for source, command in commands.items():
                getattr(self.core.commands, f"on_{source}")(command, self.now_ns())
            self.core.tick()
        return self.sent[-1]


@pytest.fixture
def rig(run, arena):
    rig = Rig(run, arena)
    assert rig.run(1, request=AHEAD) == AHEAD
    return rig


def test_an_idle_gamepad_gives_way_to_the_page_and_an_active_one_overrides_it(rig):
    assert rig.run(1, page=TURN, gamepad=REST) == TURN
    assert rig.run(1, page=TURN, gamepad=BACK) == BACK
    assert rig.run(0.05, gamepad=REST) == REST


def test_an_idle_gamepad_does_not_interrupt_a_mission(rig):
    assert rig.run(1, request=AHEAD, gamepad=REST) == AHEAD


def test_a_mission_that_was_taken_over_stays_blocked_until_it_is_paused_and_resumed(rig):
    rig.run(0.5, request=AHEAD, gamepad=TURN)
    assert rig.core.commands.hold.taken_over
    rig.core.on_mission("patrol", "queued", stopping=False)
    assert rig.run(2, request=AHEAD) == REST
    rig.core.on_mission("patrol", "paused", stopping=False)
    rig.core.on_mission("patrol", "running", stopping=False)
    assert rig.run(1, request=AHEAD) == AHEAD


@pytest.mark.parametrize("halt", ["stop", "disarm"])
def test_a_halt_that_is_released_between_two_ticks_still_blocks_the_mission(rig, halt):
    getattr(rig.core.switch, halt)()
    rig.core.switch.arm()
    assert rig.run(0.05, request=AHEAD) == REST
    assert rig.run(1, request=AHEAD) == REST


def test_a_halt_is_applied_before_the_pause_and_resume_that_follow_it(rig):
    rig.core.switch.disarm()
    rig.core.on_mission("patrol", "paused", stopping=False)
    rig.core.switch.arm()
    rig.core.on_mission("patrol", "running", stopping=False)
    assert rig.run(1, request=AHEAD) == AHEAD


def test_only_the_onset_of_a_hazard_sends_zero_so_an_operator_can_back_off(rig):
    rig.core.on_hazard(True)
    assert rig.sent[-1] == REST
    assert rig.run(0.5, request=AHEAD) == REST
    assert rig.statuses[-1].code is GuardReason.HAZARD
    assert rig.run(0.5, gamepad=BACK) == BACK
    rig.core.on_hazard(True)
    assert rig.sent[-1] == BACK


def test_a_stop_sends_zero_before_it_is_stored_and_holds_if_it_cannot_be(rig, monkeypatch):
    def full_disk():
        assert rig.sent[-1] == REST
        raise OSError("no space")

    monkeypatch.setattr(rig.core.switch, "store_stop", full_disk)
    assert [rig.core.stop("a test")] == rig.warnings
    assert rig.run(1, gamepad=AHEAD) == REST
    assert rig.statuses[-1].code is GuardReason.STOPPED


def test_an_odometry_fault_latches_a_stop(rig, run):
    rig.wheels_turn = False
    assert rig.run(25, request=AHEAD) == REST
    assert flags.stop_of(run.home).reason == GuardReason.ODOM_COMMAND_MISMATCH.value


def test_status_is_published_at_10_hz_when_driving_at_1_hz_when_idle_and_at_each_change(rig):
    def count(seconds, **commands):
        rig.statuses.clear()
        rig.run(seconds, **commands)
        return len(rig.statuses)

    assert count(1, request=AHEAD) == 10
    rig.run(1, request=REST)
    assert count(2.1) == 2
    rig.core.switch.disarm()
    assert count(0.05) == 1


def test_sideways_motion_is_logged_once_and_reported_for_two_seconds(rig):
    status, now_ns = rig.core.status, rig.now_ns()
    assert [status.on_sideways(speed, now_ns) for speed in (0.0, 0.2, -0.2)] == [False, True, False]
    rig.run(1.9, request=REST)
    assert rig.statuses[-1].code is GuardReason.SIDEWAYS_IGNORED
    rig.run(0.2)
    assert not status.problem(rig.core.loop.decision, rig.now_ns())


def test_shutting_down_sends_zero_only_if_the_guard_was_commanding_the_base(rig):
    rig.core.shut_down()
    assert (rig.sent[-1], rig.statuses[-1].code) == (REST, GuardReason.SHUTTING_DOWN)
    rig.run(2)
    rig.sent.clear()
    rig.core.shut_down()
    assert not rig.sent


def test_a_required_hazard_source_that_is_silent_halts_a_mission_but_not_an_operator(run, arena):
    robot = run.settings.robot.model_copy(update={"hazard_timeout_s": 1.0})
    settings = run.settings.model_copy(update={"robot": robot})
    rig = Rig(run.model_copy(update={"settings": settings, "source": "robot"}), arena)
    assert rig.run(1, request=AHEAD) == REST
    rig.core.on_hazard_heard()
    assert rig.run(0.9, request=AHEAD) == AHEAD
    assert rig.run(0.2, request=AHEAD) == REST
    assert rig.statuses[-1].code is GuardReason.HAZARD_SILENT
    assert rig.run(1, page=BACK) == BACK
