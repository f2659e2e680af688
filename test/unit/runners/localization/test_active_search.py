import math

import pytest

from benchmarks.waking import plan_of, settings_of, woken
from benchmarks.wandering import Wanderer
from qualia_core.geometry.pose import NS_PER_S, REST, Pose2
from qualia_core.missions import Mission, MissionRequest
from qualia_core.settings import load_settings
from qualia_core.state.site import Site
from qualia_runners.localization.active_search import SEEKING_S, WAIT_S, ActiveSearch, Seeker
from qualia_sim.world import World
from support.floor_plans import floor
from support.queue_rig import SITE

ROOM = floor(5, 4)
SEEKING = Mission(
    id="m", kind="goto", status="queued", seeking=True, order=MissionRequest(kind="goto")
)


def unguarded(settings, world, seconds, *, field_deg=360):
    """The poses that the search alone takes the robot through."""
    robot, search = (
        Wanderer(world, None, field_deg=field_deg, settings=settings),
        ActiveSearch(settings),
    )
    velocity, poses = REST, []
    while world.now_ns < (1 + WAIT_S + seconds) * NS_PER_S:
        velocity = search.step(world.now_ns, robot.observe(velocity))
        poses.append(world.truth)
    return poses


@pytest.mark.parametrize(
    ("robot", "shape", "backwards"),
    [
        ("pinkie", "cradle", False),
        ("pinkie", "posts", True),
        ("turtlebot3_burger", "box", False),
        ("turtlebot3_waffle", "v", True),
    ],
)
def test_it_leaves_a_dock_straight_before_it_turns(robot, shape, backwards):
    settings = settings_of(robot, people=False, shape=shape, backwards=backwards)
    world = World.from_settings(ROOM, 0, settings)
    offsets = list(map(world.start.between, unguarded(settings, world, 10)))
    assert max(abs(x) for x, _, _ in offsets) > 0.2
    assert world.collisions == 0
    assert all(abs(yaw) < 0.03 for x, y, yaw in offsets if math.hypot(x, y) < 0.1)
    assert all((x if backwards else -x) > -0.002 for x, _, _ in offsets)


def test_it_stays_on_a_dock_that_it_could_only_leave_blind_or_by_a_forbidden_reverse():
    settings = settings_of("pinkie", people=False, shape="v")
    forwards_only = load_settings(None, {"navigation.max_reverse_mps": 0}, "pinkie")
    for own, field_deg in (settings, 180), (forwards_only, 360):
        world = World.from_settings(ROOM, 0, settings)
        assert set(unguarded(own, world, 3, field_deg=field_deg)) == {world.start}


def test_it_stays_where_it_charges_and_sees_no_dock():
    settings, search = load_settings(), ActiveSearch(load_settings())
    observation = Wanderer(World.from_settings(ROOM, 0, settings, Pose2(2, 2)), None).observe(REST)
    commands = {search.step(s * NS_PER_S, observation, charging=True) for s in range(20)}
    assert commands == {REST}


def test_behind_the_guard_it_drives_out_of_an_identical_room_and_is_found():
    settings, plan = settings_of("pinkie", people=False), plan_of("twins")
    result = woken(
        World.from_settings(plan, 0, settings, Pose2(8.5, 4, 2)), settings, plan, seeks=True
    )
    assert WAIT_S < result.found_s < 60
    assert (result.is_wrong, result.collisions) == (False, 0)


def test_it_seeks_only_for_a_mission_when_armed_away_from_zones_and_not_for_ever():
    observation = Wanderer(World(ROOM, 0, start=Pose2(2, 2)), None).observe(REST)
    seeker = Seeker(load_settings())

    def moves(first_s=0, site=None, may_move=True):
        seconds = range(first_s, first_s + 8)
        steps = (
            seeker.step(s * NS_PER_S, observation, site or Site(), may_move=may_move)
            for s in seconds
        )
        return any(step not in (None, REST) for step in list(steps))

    assert not moves()
    seeker.on_mission(SEEKING)
    assert not moves(site=SITE)
    assert not moves(may_move=False)
    seeker.on_mission(SEEKING.model_copy(update={"id": "behind it", "seeking": False}))
    assert moves()
    assert not moves(round(SEEKING_S))
    seeker.on_mission(SEEKING.model_copy(update={"status": "paused", "seeking": False}))
    assert seeker.step(0, observation, Site(), may_move=True) is None
