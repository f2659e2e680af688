import json
import shutil
from functools import partial

import numpy as np
import pytest

from qualia_core.geometry.pose import Pose2
from qualia_core.mapfiles import save_map
from qualia_core.state.site import Dock, MapPose, Site, Zone
from qualia_core.state.site_edits import saving_as, site_of, write_through
from qualia_core.storage.files import write_model
from qualia_runners.missions.site_editor import SiteEditor
from qualia_sim.buildings import generate

SITE = Site(places={"home": MapPose(x=0, y=0), "desk": MapPose(x=10, y=2)})


def square(x, y):
    return json.dumps({"polygon": [[x - 1, y - 1], [x + 1, y - 1], [x + 1, y + 1], [x - 1, y + 1]]})


def a_map(folder, site=SITE):
    save_map(folder, generate(0))
    write_model(folder / "site.json", site)
    return folder / "map.yaml"


def keeper_on(run, map_yaml):
    """The editor of a run that has just started."""
    run = run.model_copy(update={"map_path": map_yaml})
    run.map_folder.mkdir(parents=True, exist_ok=True)
    write_model(run.site_path, site_of(run.home, map_yaml) if map_yaml else SITE)
    return SiteEditor(run.site_path, partial(write_through, run))


def test_edits_go_into_a_saved_map_detached_from_the_runs_keyframes(run):
    office = a_map(run.home.saved_maps / "office")
    editor = keeper_on(run, office)
    editor.follow(np.array([[0, 0, 0], [5, 5, 0.0]]))  # as with --extend
    editor.edit("zones", " stairs ", square(5, 5))
    editor.edit("places", "desk", "")
    assert Site.load(office.with_name("site.json")) == editor.site.unanchored() != editor.site
    assert (list(editor.site.places), list(editor.site.zones)) == (["home"], ["stairs"])


@pytest.mark.parametrize("name", ["map.yaml", "depot.yaml"])
def test_a_map_outside_the_home_is_left_alone_and_the_home_keeps_its_edits(run, tmp_path, name):
    outside = a_map(tmp_path / "other home/saved_maps/depot")
    outside = outside.rename(outside.with_name(name))
    before = {path: path.read_bytes() for path in outside.parent.iterdir()}
    keeper_on(run, outside).edit("zones", "stairs", square(5, 5))
    keeper_on(run, outside).edit("zones", "glass", square(8, 5))
    keeper_on(run, outside).edit("zones", "stairs", "")
    assert {path: path.read_bytes() for path in outside.parent.iterdir()} == before

    (tmp_path / "link").symlink_to(outside.parent)
    assert list(site_of(run.home, tmp_path / "link" / name).zones) == ["glass"]
    assert not site_of(run.home, a_map(tmp_path / "another")).zones


def test_what_its_owner_adds_to_an_outside_map_later_is_not_hidden(run, tmp_path):
    outside = a_map(tmp_path / "depot")
    keeper_on(run, outside).edit("places", "desk", "")
    a_map(outside.parent, Site(places=SITE.places | {"dock": MapPose(x=1, y=1)}))
    assert list(site_of(run.home, outside).places) == ["home", "dock"]


@pytest.mark.parametrize("was_on_the_map", [False, True])
def test_a_removed_zone_does_not_hide_a_new_one_of_its_name(run, tmp_path, was_on_the_map):
    def with_stairs(x):
        corners = [MapPose(x=x, y=5), MapPose(x=x + 1, y=5), MapPose(x=x, y=6)]
        return Site(places=SITE.places, zones={"stairs": Zone(rings=[corners])})

    outside = a_map(tmp_path / "depot", with_stairs(5) if was_on_the_map else SITE)
    keeper_on(run, outside).edit("zones", "stairs", square(5, 5))
    keeper_on(run, outside).edit("zones", "stairs", "")
    assert not site_of(run.home, outside).zones
    a_map(outside.parent, with_stairs(8))
    keeper_on(run, outside).edit("places", "desk", "")
    assert site_of(run.home, outside).zones == with_stairs(8).zones


def test_edits_during_and_after_a_save_reach_each_map_that_the_run_has_saved(run):
    editor, saved = keeper_on(run, None), []
    stranger = a_map(run.home.saved_maps / "stranger")
    for name in ("first", "deleted", "second"):
        with saving_as(run, name):
            snapshot = editor.site
            editor.edit("zones", f"during {name}", square(5, 5))
            saved.append(a_map(run.home.saved_maps / name, snapshot))
    shutil.rmtree(saved.pop(1).parent)
    assert editor.edit("zones", "after", square(5, 8)) == []
    assert [site_of(run.home, path) for path in saved] == [editor.site] * 2
    assert site_of(run.home, stranger) == SITE


def test_a_zone_applies_immediately_even_if_its_map_cannot_take_it(run):
    office = a_map(run.home.saved_maps / "office")
    editor = keeper_on(run, office)
    office.with_name("site.json").write_text('{"version": 99}')
    (warning,) = editor.edit("zones", "stairs", square(5, 5))
    assert "only for the run" in warning
    assert Site.load(run.site_path).zone_at(5, 5) == "stairs"
    assert office.with_name("site.json").read_text() == '{"version": 99}'


def test_a_zone_over_the_robot_or_a_place_brings_a_warning(run):
    editor = keeper_on(run, None)
    editor.robot = Pose2(10.5, 2)
    over_robot, over_place = editor.edit("zones", "wet", square(10, 2))
    assert "covers the robot" in over_robot
    assert "covers the place 'desk'" in over_place


@pytest.mark.parametrize("is_saved", [True, False])
def test_docks_and_slow_zones_follow_keyframes_and_are_kept_with_the_map(run, tmp_path, is_saved):
    office = a_map(run.home.saved_maps / "office" if is_saved else tmp_path / "office")
    office.with_name("site.json").write_text('{"version": 1, "places": {}, "zones": {}}')
    editor = keeper_on(run, office)
    editor.follow(np.array([[5, 5, 0.0]]))
    editor.set_dock("bay", Dock(pose=MapPose(x=6, y=5, yaw=0), shape=[(0.3, 0.1)]))
    editor.edit("slow_zones", "mat", json.dumps(json.loads(square(8, 5)) | {"max_speed_mps": 0.2}))
    assert site_of(run.home, office) == editor.site.unanchored()
    assert editor.site.version == 2

    editor.follow(np.array([[5, 5, np.pi / 2]]))
    dock, zone = editor.site.docks["bay"], editor.site.slow_zones["mat"]
    assert (dock.base_pose, dock.shape) == (pytest.approx((5, 6, np.pi / 2)), [(0.3, 0.1)])
    assert (zone.region.contains(5, 8), zone.max_speed_mps) == (True, 0.2)
    keeper_on(run, office).edit("docks", "bay", "")
    assert (site_of(run.home, office).docks, len(site_of(run.home, office).slow_zones)) == ({}, 1)
