from dataclasses import replace

import numpy as np
import pytest

from benchmarks.tracking_crowds import drive
from qualia_core.geometry.pose import Pose2, Velocity
from qualia_core.sensors.scans import Observation, Scan
from qualia_runners.tracking.moving_obstacles import MovingObstacleTracker
from support.walkers import hall, observe

CROSSING = [(0, 6, 1), (6, 6, 7)]


def follow(world, observations):
    """Yields each scan's hits and tracks, in the hall's frame."""
    tracker = MovingObstacleTracker()
    for observation in observations:
        tracker.update(observation)
        odom_from_base = observation.odom_from_base or Pose2()
        hits = world.truth.apply(observation.scan.hits)
        yield hits, tracker.obstacles(world.truth @ odom_from_base.inverse())


def centre(world, person=0):
    at = world.scene.people.centres[person]
    return np.array([at.real, at.imag])


@pytest.mark.parametrize(
    ("legs", "lidar"),
    [
        (False, {}),
        (True, {}),
        (True, {"rate_hz": 5, "beams": 720}),
        (True, {"rate_hz": 20, "beams": 720, "view_deg": 270}),
        (False, {"faults": {"speckle": 0.02, "dropouts": 0.05, "skid": True}}),
    ],
)
def test_a_walker_is_one_steady_track_that_covers_its_hits(legs, lidar):
    world, ids = hall(CROSSING, legs=legs, **lidar), set()
    for hits, moving in follow(world, observe(world, 4, (0.5, 0.1))):
        ids.update(each.id for each in moving)
        if world.scene.people.time_s > 1.5:
            (walker,) = moving
            assert walker.position == pytest.approx(centre(world), abs=0.12)
            assert walker.velocity == pytest.approx((0, 1), abs=0.25)
            own = hits[np.hypot(*(hits - centre(world)).T) < 0.25]
            assert (np.hypot(*(own - walker.position).T) < walker.radius_m + 0.08).all()
            assert walker.radius_m < 0.45
            assert np.linalg.eigvalsh(walker.covariance).min() > 0
    assert len(ids) == 1


@pytest.mark.parametrize("velocity", [(0, 1), (-1, 0), (1, 0)])
def test_a_walker_is_found_within_four_scans_whichever_way_they_go(velocity):
    world = hall([(0, 5, 4), (2, *np.add((5, 4), np.multiply(2, velocity)))])
    assert [len(moving) for _, moving in follow(world, observe(world, 0.4))][-1] == 1


@pytest.mark.parametrize("legs", [False, True])
def test_people_side_by_side_keep_a_track_each(legs):
    world = hall(*([(0, 7, y), (5, 2, y)] for y in (3.5, 4, 4.5)), legs=legs, beams=720)
    *_, (_, moving) = follow(world, observe(world, 3))
    found = sorted((*each.position[::-1], *each.velocity) for each in moving)
    assert np.array(found) == pytest.approx(
        np.array([(y, 4, -1, 0) for y in (3.5, 4, 4.5)]), abs=0.2
    )


def test_a_track_survives_a_pillar_and_grows_uncertain_behind_it():
    world = hall(CROSSING, boxes=[(4, 3.75, 4.4, 4.25)])
    tracks = [moving for _, moving in follow(world, observe(world, 5))][10:]
    assert {len(moving) for moving in tracks} == {1}
    assert len({moving[0].id for moving in tracks}) == 1
    variances = [moving[0].covariance[0, 0] for moving in tracks]
    assert max(variances) > 10 * variances[-1]


@pytest.mark.parametrize("legs", [False, True])
def test_a_pause_is_tracked_for_a_few_seconds_and_then_is_static(legs):
    world = hall([(0, 5, 2), (2.5, 5, 4.5), (20, 5, 4.5)], legs=legs)
    tracks = [moving for _, moving in follow(world, observe(world, 11))]
    (walking,), (paused,) = tracks[20], tracks[60]
    assert paused.id == walking.id
    assert paused.velocity == pytest.approx((0, 0), abs=0.1)
    assert tracks[-1] == ()


def test_a_trolley_is_one_track():
    side = np.linspace(-0.5, 0.5, 21)
    outline = [(x, y) for x in (-0.25, 0.25) for y in side]
    outline += [(x / 2, y) for x in side for y in (-0.5, 0.5)]
    world = hall()

    def pushed(time_s):
        world.scene.posts = [(5 + x, 1.5 + 0.7 * time_s + y, 0.04) for x, y in outline]
        return Velocity()

    *_, (_, moving) = follow(world, drive(world, pushed, 3.5))
    (trolley,) = moving
    assert trolley.position == pytest.approx((5, 3.95), abs=0.2)
    assert trolley.velocity == pytest.approx((0, 0.7), abs=0.2)
    assert 0.5 < trolley.radius_m < 0.75


@pytest.mark.parametrize(
    "lidar",
    [
        {"beams": 720, "view_deg": 270, "sweep": "forward", "faults": {"skid": True}},
        {"rate_hz": 5, "sweep": "reversed", "faults": {"skid": True}},
        {"rate_hz": 40, "noise_m": 0.03},
        {"faults": {"speckle": 0.03, "dropouts": 0.5}},
        {"range_max_m": 3.5, "faults": {"dark_surfaces": 0.5, "vanishing_surfaces": 0.2}},
    ],
)
def test_nothing_static_is_tracked_from_a_robot_that_dashes_and_spins(lidar):
    world = hall(boxes=[(3, 4.6, 9, 4.8)], **lidar)
    for index, (x, y) in enumerate(np.random.default_rng(0).uniform((1, 0.5), (11, 3.2), (70, 2))):
        world.scene.add_post(x, y, 0.15 if index % 2 else 0.03)

    def command(time_s):
        return Velocity(2, 0) if time_s < 2.5 else Velocity(0, 0 if time_s < 3 else 4)

    assert not any(moving for _, moving in follow(world, drive(world, command, 5)))
    assert world.distance_m > 4


@pytest.mark.parametrize("after", [lambda pose: Pose2(40, -7, 2) @ pose, lambda _: None])
def test_odometry_that_jumps_or_ends_is_not_motion(after):
    world = hall(CROSSING)
    observations = (
        replace(each, odom_from_base=after(each.odom_from_base)) if count > 20 else each
        for count, each in enumerate(observe(world, 4, (0.5, 0.2)))
    )
    for _, moving in list(follow(world, observations))[15:]:
        (walker,) = moving
        assert walker.velocity == pytest.approx((0, 1), abs=0.2)


def test_tracks_end_when_the_clock_jumps():
    world, tracker = hall(CROSSING), MovingObstacleTracker()
    for observation in observe(world, 1):
        tracker.update(observation)
    assert tracker.obstacles(Pose2())
    tracker.update(replace(observation, scan=replace(observation.scan, stamp_ns=0)))
    assert not tracker.obstacles(Pose2())


@pytest.mark.parametrize("beams", [1, 12, 5000])
@pytest.mark.parametrize("range_m", [np.nan, np.inf, 1e-3, 14.0, 150.0])
def test_degenerate_scans_give_no_tracks(beams, range_m):
    tracker, bearings = MovingObstacleTracker(), np.linspace(-3, 3, beams)
    for count in range(4):
        scan = Scan(count * 10**8, (0.0, 0.0), bearings, np.full(beams, range_m), 3.0)
        tracker.update(Observation(scan, Pose2()))
    assert tracker.obstacles(Pose2()) == ()
