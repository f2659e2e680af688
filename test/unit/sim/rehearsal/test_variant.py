import math
from dataclasses import replace

import numpy as np
import pytest

from qualia_core.errors import QualiaError
from qualia_core.geometry.grid import FREE, OCCUPIED, UNKNOWN, Grid
from qualia_core.geometry.pose import Pose2
from qualia_core.settings import Settings, load_settings
from qualia_core.state.site import Dock, MapPose, Site, Zone
from qualia_sim.body import Body
from qualia_sim.rehearsal import site_world
from qualia_sim.rehearsal.conditions import Conditions
from qualia_sim.rehearsal.site_world import SiteWorld, floor_plan
from qualia_sim.rehearsal.variant import run_variant
from qualia_sim.world import World
from support.rehearsals import SITE, START, flat, scenario

TO_DESK = {"kind": "goto", "place": "desk"}
RUG = Zone(rings=[[MapPose(x=x, y=y) for x, y in ((1.5, 0.5), (2.2, 0.5), (2.2, 1.5), (1.5, 1.5))]])


@pytest.fixture
def run(tmp_path):
    return lambda rehearsed, seed=1: run_variant(rehearsed, seed, tmp_path, lambda _: None)


def codes(variant):
    assert variant.succeeded == (not variant.troubles)
    return [trouble.code for trouble in variant.troubles]


def test_a_patrol_that_skips_a_place_is_no_success_and_the_spot_is_that_place(run):
    variant = run(scenario({"kind": "patrol", "waypoints": ["safe", "home"]}))
    assert codes(variant) == ["no_path"]
    assert (variant.troubles[0].x, variant.troubles[0].y) == (4.3, 2.5)


def test_a_failure_that_ends_the_mission_is_noted_once(run):
    assert codes(run(scenario({"kind": "goto", "place": "safe"}))) == ["no_path"]


def test_a_collision_is_no_success(run, monkeypatch):
    def step(world):  # lower than the lidar sees
        world.scene.posts = [(1.5, 1.0, 0.05)]
        world.scene.cast = lambda x, y, angles, range_m: world.walls.cast(x, y, angles, range_m)
        return World.step(world)

    monkeypatch.setattr(SiteWorld, "step", step)
    variant = run(scenario(TO_DESK))
    assert codes(variant) == ["collision"]
    assert variant.troubles[0].x == pytest.approx(1.25, abs=0.05)


def test_a_variant_ends_at_the_limit(run):
    variant = run(scenario(TO_DESK, limit_s=2.0))
    assert (codes(variant), variant.time_s) == (["unfinished"], 2.0)


def test_a_timeout_has_the_missions_own_code(run):
    assert codes(run(scenario(TO_DESK | {"timeout_s": 0.5}))) == ["timeout"]


def test_tasks_are_done_and_take_their_time(run):
    tasks = [{"kind": kind} for kind in ("confirm", "picture")] + [{"kind": "wait", "seconds": 2}]
    rehearsed = scenario({"kind": "goto", "x": 1.0, "y": 1.0, "tasks": tasks})
    variant = run(rehearsed)
    assert codes(variant) == []
    assert 2 < variant.time_s < 10
    assert rehearsed.notes == ["Each confirmation is given at once."]


def test_a_docking_command_is_never_run_and_the_robot_docks_by_lidar(run, tmp_path):
    commands = {f"docking.{kind}_command": f"touch {tmp_path}/ran" for kind in ("dock", "undock")}
    site = Site(docks={"dock": Dock(pose=MapPose(x=0.4, y=1.0, yaw=math.pi))})
    start = MapPose(x=1.2, y=1.0, yaw=math.pi)
    variant = run(scenario({"kind": "dock"}, commands, site=site, start=start))
    assert codes(variant) == []
    assert variant.track[-1] == pytest.approx((0.4, 1.0), abs=0.03)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("order", "given", "error"),
    [
        ({"kind": "goto", "place": "attic"}, {}, "there is no place 'attic'"),
        ({"kind": "goto", "x": 1}, {}, "give either a place, or x and y"),
        ({"kind": "fly"}, {}, "unknown kind"),
        ({"kind": "explore"}, {}, "qualia bench explore"),
        ({"kind": "dock"}, {}, "the map has no dock"),
        (TO_DESK, {"site": SITE.model_copy(update={"zones": {"rug": RUG}})}, "zone 'rug'"),
        (TO_DESK, {"start": MapPose(x=3.55, y=2.5)}, "does not fit at the start"),
        (TO_DESK, {"start": MapPose(x=-1, y=1)}, "does not fit at the start"),
        (TO_DESK | {"tasks": [{"kind": "wait", "seconds": 90}]}, {}, "takes at least 92 s"),
        (TO_DESK, {"flags": {"navigation.planner": "no.Such"}}, "no.Such"),
    ],
)
def test_what_could_not_run_is_refused(order, given, error):
    with pytest.raises(QualiaError, match=error):
        scenario(order, **given)


@pytest.mark.parametrize(("laps", "rehearsed_laps"), [(20, 20), (1_000_000, 3)])
def test_only_a_patrol_that_may_not_fit_is_cut_short(laps, rehearsed_laps):
    order = {"kind": "patrol", "waypoints": ["desk", "home"], "laps": laps}
    rehearsed = scenario(order, limit_s=3600)
    assert rehearsed.request.laps == rehearsed_laps
    assert bool(rehearsed.notes) == (laps != rehearsed_laps)


def test_a_start_that_the_map_draws_too_near_a_wall_is_moved_off_it():
    rehearsed = scenario(TO_DESK, start=MapPose(x=1.0, y=0.27, yaw=0.0))
    assert rehearsed.place_robot(Pose2(0, -0.05), 0.0) == pytest.approx((1.0, 0.32, 0), abs=0.015)


def test_a_seed_has_the_same_conditions_under_any_settings_and_only_the_simulator_changes():
    pinkie = load_settings(robot="pinkie")
    drawn = [Conditions.draw(seed, None, Settings()) for seed in range(1, 9)]
    assert drawn == [Conditions.draw(seed, None, pinkie) for seed in range(1, 9)]
    assert [each.people for each in drawn] == [False, True] * 4
    changed = {
        name for name, section in drawn[1].applied_to(pinkie) if section != getattr(pinkie, name)
    }
    assert changed == {"sim", "sim_lidar"}
    assert Conditions.draw(1, None, load_settings(flags={"sim.people": True})).people


def test_a_speck_of_unknown_is_floor_and_an_unknown_room_is_not():
    grid = flat()
    grid.cells[20, 20] = grid.cells[10:20, 50:60] = UNKNOWN
    plan = floor_plan(grid, Site(), Body(Settings().robot))
    assert np.argwhere(plan.cells != grid.cells).tolist() == [[20, 20]]


def test_on_a_large_map_people_keep_near_the_start_and_every_wall_is_seen(monkeypatch):
    monkeypatch.setattr(site_world, "LIVELY_CELLS", 100)
    cells = np.full((60, 600), OCCUPIED, np.int8)
    cells[2:-2, 2:-2] = FREE
    settings = load_settings(flags={"sim.people": True})
    world = SiteWorld.of(Grid(cells, 0.05, (0, 0)), Site(), 1, settings, Pose2(20.0, 1.5))
    assert [17.5 < pose.x < 22.5 for pose in world.scene.people.poses] == [True]
    assert world.scene.walls.cast(20.0, 1.5, np.zeros(1), 12.0) == pytest.approx(9.9)


def test_arriving_somewhere_else_is_no_success(run):
    """The true room is the map's, moved along by 0.7 m."""
    rehearsed = scenario(
        {"kind": "turn_in_place", "angle_rad": 0.3}, start=START.model_copy(update={"x": 2.0})
    )
    moved = Grid(rehearsed.plan.cells, 0.05, (0.7, 0.0))
    assert codes(run(replace(rehearsed, plan=moved))) == ["mislocalized"]
