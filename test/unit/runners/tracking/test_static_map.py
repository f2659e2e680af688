"""What moves stays out of the map, and what has come to rest gets into it."""

import numpy as np

from qualia_core.geometry.grid import OCCUPIED
from qualia_core.geometry.pose import Pose2
from qualia_runners.mapping.keyframes import GraphUpdate
from qualia_runners.mapping.occupancy_mapper import OccupancyMapper
from qualia_runners.slam.slam import Slam
from support.walkers import hall, observe


def on_the_floor(mapper):
    """The occupied cells that are clear of the hall's walls."""
    grid = mapper.grid()
    points = Pose2(2, 4, 0).apply(grid.centres(*np.nonzero(grid.cells == OCCUPIED)))
    return points[(np.abs(points - (6, 4)) < (5.7, 3.7)).all(axis=1)]


def maps(world, seconds, velocity=(0, 0)):
    slam, mapper = Slam(), OccupancyMapper(0.05)
    for observation in observe(world, seconds, velocity):
        slam.track(observation)
        if update := slam.take_update():
            mapper.apply(update)
            yield on_the_floor(mapper)


def test_people_who_walk_ahead_of_the_robot_leave_no_trail():
    world = hall(*([(0, 4, y), (10, 10, y)] for y in (3, 4, 5)))
    counts = [len(points) for points in maps(world, 6, (0.6, 0))]
    assert counts == sorted(counts, reverse=True)  # the first scan cannot tell that they move
    assert set(counts[3:]) == {0}


def test_a_box_that_is_carried_in_and_put_down_is_mapped():
    world = hall([(0, 4, 1), (3, 4, 4), (60, 4, 4)])
    *_, points = maps(world, 18)
    assert len(points) > 4
    assert np.hypot(*(points - (4, 4)).T).max() < 0.3


def test_a_railing_is_not_erased_by_the_beams_that_pass_between_its_bars():
    world = hall()
    bars = np.array([(4 + 0.11 * i, y) for i in range(18) for y in (2.5, 6)])
    for x, y in bars:
        world.scene.add_post(x, y, 0.02)
    scans = tuple(each.scan for each in observe(world, 8.5, (1, 0)))[::4]
    poses = np.array([(0.4 * i, 0, 0) for i in range(len(scans))])
    mapped = []
    for erases in (False, True):
        mapper = OccupancyMapper(0.05, erases_ghosts=erases)
        mapper.apply(GraphUpdate(0, scans, 0, poses))
        gaps_m = np.linalg.norm(bars[:, None] - on_the_floor(mapper), axis=2).min(axis=1)
        mapped.append(np.count_nonzero(gaps_m < 0.08))
    assert mapped[1] >= mapped[0] - 1 > 25


def test_one_keyframe_erases_someone_who_has_left_but_not_a_post_between_its_beams():
    world = hall([(0, 7, 5), (0.25, 7, 5), (0.3, 50, 50), (9, 50, 50)])
    world.scene.add_post(8, 4, 0.03)
    scans = [each.scan for each in observe(world, 0.4)]
    world.scene.posts = []  # as when the beams pass on both sides
    scans = (*scans[:2], next(observe(world, 0.1)).scan)
    mapper = OccupancyMapper(0.05)
    mapper.apply(GraphUpdate(0, scans[:2], 0, np.zeros((2, 3))))
    assert len(on_the_floor(mapper)) > 4
    mapper.apply(GraphUpdate(2, scans[2:], 2, np.zeros((1, 3))))
    points = on_the_floor(mapper)
    assert len(points)
    assert np.hypot(*(points - (8, 4)).T).max() < 0.1
