from dataclasses import replace

import numpy as np
import pytest
import shapely

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.geometry.footprint import Footprint
from qualia_core.geometry.pose import Pose2, Velocity
from qualia_core.missions import MissionRequest
from qualia_core.settings import Settings
from qualia_core.settings.robot import Robot
from qualia_runners.navigation.controllers.mppi import MppiController
from qualia_runners.navigation.controllers.mppi.clearance import ClearanceField, Outline
from qualia_runners.navigation.interfaces import ControlRequest
from qualia_runners.navigation.motion_model import HISTORY_STEPS, KinematicModel
from qualia_runners.navigation.path import Path, no_points
from qualia_runners.navigation.robot_state import MovingObstacle
from qualia_sim.recorded_people import RecordedPeople, Tracks
from support.floor_plans import floor
from support.planning import costmap_of
from support.trips import ARRIVED, PURE_PURSUIT, Trip, bench_in

ELL = (0.5, 0.1, 0.1, 0.1, 0.1, 0.3, -0.2, 0.3, -0.2, -0.2, 0.5, -0.2)
DIAMOND = (0.15, 0.0, 0.0, 0.4, -0.15, 0.0, 0.0, -0.4)  # it reaches furthest sideways


def drive(controller, seconds, plan=None, obstacles=None, drift=0.0, **fields):
    """Along y = 2 on an ideal base, which veers by `drift` radians a metre."""
    costmap = costmap_of(plan or floor(8, 4), (1, 2))
    path = Path.through(np.linspace((1, 2), (7, 2), 61))
    poses, commands, index = [Pose2(1, 2)], [Velocity()], 0
    obstacles = no_points() if obstacles is None else obstacles
    for step in range(round(10 * seconds)):
        index, velocity = path.advance(index, poses[-1]), commands[-1]
        request = ControlRequest(
            path, index, poses[-1], velocity, costmap, obstacles, time_s=step / 10, **fields
        )
        commands.append(controller.compute_velocity(request))
        linear, angular = velocity
        poses.append(poses[-1] @ Velocity(linear, angular + drift * linear).over(0.1))
    return np.array(poses), np.array(commands)


@pytest.mark.parametrize("corners", [(), ELL, DIAMOND])
def test_the_clearance_field_gives_the_true_outlines_gap(corners):
    random, footprint = np.random.default_rng(0), Footprint(Robot(footprint=corners))
    points, poses = random.uniform(-2, 2, (25, 2)), random.uniform(-1.5, 1.5, (300, 3)) * (1, 1, 2)
    field = ClearanceField(Outline(footprint), np.c_[points, np.zeros(25)], 2.0)
    body = shapely.Polygon(footprint.outline()) if corners else shapely.Point(0, 0).buffer(0.2, 64)
    true_m = np.array(
        [body.distance(shapely.MultiPoint(Pose2(*each).inverse().apply(points))) for each in poses]
    )
    errors_m = (field.gaps_m(poses).clip(min=0) - true_m)[true_m < 0.2]
    assert len(errors_m) > 100
    assert np.abs(errors_m).max() < 0.02
    assert np.median(np.abs(errors_m)) < 0.001


def test_the_motion_model_delays_a_command_and_limits_its_acceleration():
    model, sent = KinematicModel(Robot(latency_s=0.2)), np.zeros((HISTORY_STEPS, 2))
    (states,) = model.rollout(Velocity(), sent, np.tile([0.5, 0.0], (1, 10, 1)))
    assert states[:, 3] == pytest.approx([0, 0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.5, 0.5, 0.5])
    assert states[-1, :3] == pytest.approx([0.275, 0, 0])


def test_it_rolls_out_through_the_model_that_it_is_given():
    class Veering(KinematicModel):
        def rollout(self, velocity, sent, commands):
            veer = np.array([[1, 1.5], [0, 1]])
            return super().rollout(velocity @ veer, sent @ veer, commands @ veer)

    unaware, aware = MppiController(Settings()), MppiController(Settings())
    aware.model = Veering(Robot())
    off_m = [abs(drive(each, 5, drift=1.5)[0][-20:, 1] - 2).mean() for each in (unaware, aware)]
    assert off_m[1] < off_m[0] / 2


def test_its_commands_are_smooth_and_within_the_limits():
    trip = Trip(floor(5, 3, (2, 0, 2.3, 1.8)), (1, 1, 0), (3.5, 1))
    assert trip.run() is ARRIVED
    commands = np.array(trip.requests[:-15])
    changes = np.abs(np.diff(commands, axis=0))
    assert (np.abs(commands) <= (0.5, 1.5)).all()
    assert (changes <= (0.11, 0.41)).all()
    assert (np.median(changes, axis=0) < (0.02, 0.08)).all()


@pytest.mark.parametrize("is_seen", [True, False])
def test_it_steers_round_what_only_the_scan_or_only_the_costmap_has(is_seen):
    box, edge = (2.5, 2.1, 2.8, 2.4), np.linspace((2.5, 2.1), (2.8, 2.1), 10)
    where = {"obstacles": edge} if is_seen else {"plan": floor(8, 4, box)}
    poses, _ = drive(MppiController(Settings()), 7, **where)
    assert poses[-1, 0] > 3.3
    assert shapely.LineString(poses[:, :2]).distance(shapely.box(*box)) > 0.2 + 0.04 * is_seen


def test_belief_risk_buys_caution():
    walls = np.vstack([np.linspace((1, y), (7, y), 200) for y in (1.65, 2.35)])
    person = MovingObstacle(1, np.array([2.5, 2.45]), np.zeros(2), 0.2)
    scenes = {"obstacles": walls}, {"moving": (person,)}
    bold, careful = (
        [drive(MppiController(Settings()), 5, belief_risk=risk, **scene)[0] for scene in scenes]
        for risk in (BeliefRisk(), BeliefRisk(uncertainty_weight=1.0))
    )
    assert careful[0][-1, 0] < bold[0][-1, 0] - 0.2
    gaps_m = [np.hypot(*(poses[1][:, :2] - person.position).T).min() for poses in (bold, careful)]
    assert gaps_m[1] > gaps_m[0] + 0.03


@pytest.mark.slow
@pytest.mark.parametrize("legs", [False, True])
@pytest.mark.parametrize(
    "walk",
    [[(0, 7.5, 2.5), (7, 0.5, 2.5)], [(1.2, 2.9, 0.3), (5.6, 2.9, 4.7)]],
    ids=["at", "across"],
)
def test_it_avoids_someone_who_never_gives_way_and_pure_pursuit_does_not(walk, legs):
    contacts = []
    for navigation in ({}, {"controller": PURE_PURSUIT}):
        bench = bench_in(floor(8, 5), (1.3, 2.5, 0), navigation=navigation)
        rows = np.array([(t, 1, x, y) for t, x, y in walk] + [(0, 2, 9, 9), (99, 2, 9, 9)])
        bench.world.scene.people = RecordedPeople(Tracks(rows), 0, legs=legs)
        assert bench.execute(MissionRequest(kind="goto", x=3, y=0), 30).status == "completed"
        contacts.append(bench.world.contacts + bench.world.collisions)
    assert contacts[0] == 0 < contacts[1]


def test_someone_nearby_does_not_keep_it_from_a_narrow_door():
    jambs = np.vstack([np.linspace((2.5, y), (2.5, y + 0.7), 30) for y in (1.0, 2.3)])
    pacing = MovingObstacle(1, np.array([1.8, 0.7]), np.array([0.0, -0.2]), 0.2)
    poses, _ = drive(MppiController(Settings()), 7, obstacles=jambs, moving=(pacing,))
    assert poses[-1, 0] > 3


def test_it_does_not_shy_from_a_goal_that_someone_will_pass_after_it_has_arrived():
    path, costmap = Path.through(np.linspace((1, 2), (1.5, 2), 6)), costmap_of(floor(8, 4), (1, 2))
    later = MovingObstacle(1, np.array([1.5, 4.3]), np.array([0.0, -1.0]), 0.2)
    request = ControlRequest(path, 0, Pose2(1, 2), Velocity(0.4, 0), costmap, no_points())
    alone, among = (
        MppiController(Settings()).compute_velocity(replace(request, moving=moving))
        for moving in ((), (later,))
    )
    assert among == pytest.approx(alone, abs=0.03)
