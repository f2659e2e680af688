from contextlib import closing

import numpy as np
import pytest
from typer.testing import CliRunner

from benchmarks.wandering import Wanderer
from qualia_bringup.stack import Request, open_run
from qualia_cli.main import app
from qualia_core.errors import QualiaError
from qualia_core.geometry.grid import FREE
from qualia_core.geometry.pose import Pose2, Velocity
from qualia_core.mapfiles import load_map, load_trajectory, save_map
from qualia_core.state.saved_maps import SavedMaps
from qualia_core.state.site import MapPose, Site, Zone
from qualia_core.state.site_edits import SiteEdits, write_through
from qualia_core.storage.files import write_model
from qualia_runners.localization.map_saver import Snapshot
from qualia_runners.slam.slam import Slam
from qualia_sim.world import World
from support.floor_plans import floor

PLAN = floor(9, 3, (2, 0, 3, 1), (4, 0, 4.2, 1.2), (4, 2.2, 4.2, 3))
STAIRS = Zone(rings=[[MapPose(x=1, y=0), MapPose(x=2, y=0), MapPose(x=2, y=1)]])
SITE = Site(places={"küche [b]": MapPose(x=0.5, y=0.25, yaw=1.5708)}, zones={"stairs": STAIRS})


@pytest.fixture
def qualia(run):
    def invoke(*words):
        words = "map", words[0], "--home", str(run.home.path), *words[1:]
        return CliRunner().invoke(app, words, catch_exceptions=False).output

    return invoke


@pytest.fixture
def robot(run):
    """A run that is mapping."""
    with run.home.locked(run.id), closing(Slam(run.graph_path)) as slam:
        robot = Wanderer(World(PLAN, 0, start=Pose2(1, 1.7, 0)), slam)
        robot.stand(1)
        run.map_folder.mkdir(parents=True)
        write_model(run.site_path, SITE.follow(slam.whole_graph().poses))
        yield robot


def floor_cells(folder):
    return np.count_nonzero(load_map(folder).cells == FREE)


def test_saving_a_running_stack_includes_its_newest_scans(run, robot, qualia):
    qualia("save", "early")
    robot.go(100, Velocity(0.5, 0))
    qualia("save", "später")
    early, later = run.home.saved_maps / "early", run.home.saved_maps / "später"
    assert floor_cells(later) > 1.2 * floor_cells(early)
    assert len(load_trajectory(later / "trajectory.tum")) > 90
    assert Site.load(later / "site.json") == SITE
    assert [line.split()[0] for line in qualia("list").splitlines()] == ["early", "später"]
    shown = qualia("show", "später")
    assert "küche [b]: (0.50, 0.25), facing 90°" in shown
    assert "stairs: 3 corners" in shown


def test_a_map_is_replaced_only_by_force_and_the_old_one_is_kept(run, robot, qualia):
    qualia("save", "office")
    folder = run.home.saved_maps / "office"
    first = (folder / "map.pgm").read_bytes()
    robot.go(100, Velocity(0.5, 0))
    with pytest.raises(QualiaError, match="--force"):
        qualia("save", "office")
    assert (folder / "map.pgm").read_bytes() == first

    output = qualia("save", "office", "--force")
    [backup] = run.home.saved_maps.glob(".replaced/office-*")
    assert str(backup) in output
    assert (backup / "map.pgm").read_bytes() == first != (folder / "map.pgm").read_bytes()
    assert SavedMaps(run.home).names() == ["office"]


def test_a_save_that_fails_leaves_everything_as_it_was(run, robot, qualia, monkeypatch):
    def fill_the_disk(snapshot, folder):
        save_map(folder, snapshot.grid)
        raise OSError("No space left on device")

    qualia("save", "office")
    before = sorted(run.home.saved_maps.rglob("*"))
    monkeypatch.setattr(Snapshot, "save", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        qualia("save", "office", "--force")
    assert sorted(run.home.saved_maps.rglob("*")) == before


@pytest.mark.parametrize(
    "name", ["", "..", "../x", "a/b", ".hid", "-x", "a\x1b[2J", "a\n", "x" * 61]
)
def test_a_bad_name_is_refused(name, qualia):
    with pytest.raises(QualiaError, match="cannot name a map"):
        qualia("save", "--", name)
    with pytest.raises(QualiaError, match="no saved map"):
        qualia("show", "--", name)


def test_there_must_be_something_to_save(run, qualia):
    with pytest.raises(QualiaError, match="has made a map"):
        qualia("save", "office")
    with run.home.locked(run.id), pytest.raises(QualiaError, match="mapped nothing"):
        qualia("save", "office")
    assert "no saved maps" in qualia("list")


@pytest.mark.parametrize("given", ["office", "{}", "{}/map.yaml"])
def test_a_run_on_a_map_starts_with_its_site_and_saves_its_grid(given, run, qualia, ros):
    folder = run.home.saved_maps / "office"
    Snapshot(PLAN, [], SITE).save(folder)
    request = Request(saved_map=given.format(folder), home=run.home.path, only="map")
    with open_run(request, print) as stack:
        assert Site.load(stack.run.site_path) == SITE
        write_model(stack.run.site_path, changed := Site(places={"dock": MapPose(x=1, y=2)}))
        save_map(folder, floor(1, 1))
        (stack.run.map_folder.parent / "latest").symlink_to(stack.run.id)
    qualia("save", "copy")
    assert np.array_equal(load_map(folder.with_name("copy")).cells, PLAN.cells)
    assert Site.load(folder.with_name("copy") / "site.json") == changed
    write_through(stack.run, SiteEdits(places={"dock": None}))
    assert not Site.load(folder.with_name("copy") / "site.json").places


def test_every_command_that_loads_a_map_says_when_its_image_has_moved(run, qualia, ros):
    save_map(folder := run.home.saved_maps / "office", PLAN)
    (path := folder / "map.yaml").write_text(path.read_text().replace("map.pgm", "/gone/map.pgm"))
    said = [qualia("list"), qualia("show", "office")]
    request = Request(sim=True, plan=path, saved_map="office", home=run.home.path, only="map")
    with open_run(request, said.append):
        assert sum("warning: " in text and "/gone/map.pgm" in text for text in said) == 4


def test_a_zone_drawn_on_a_map_outside_the_home_is_there_at_the_next_start(tmp_path, ros):
    save_map(tmp_path / "depot", PLAN)
    request = Request(saved_map=str(tmp_path / "depot"), home=tmp_path / "home", only="map")
    with open_run(request, print) as stack:
        write_through(stack.run, SiteEdits(zones={"stairs": STAIRS}))
    with open_run(request, print) as stack:
        assert Site.load(stack.run.site_path).zones == {"stairs": STAIRS}


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ({"saved_map": "ofice"}, "has bare, newer"),
        ({"extend": True}, "give --map"),
        ({"saved_map": "bare"}, "floor and walls"),
        ({"saved_map": "newer"}, "newer Qualia"),
    ],
)
def test_a_map_that_cannot_be_used_is_refused_before_anything_starts(flags, named, run):
    bare = floor(1, 1)
    bare.cells[:] = FREE
    save_map(run.home.saved_maps / "bare", bare)
    save_map(run.home.saved_maps / "newer", PLAN)
    (run.home.saved_maps / "newer/site.json").write_text('{"version": 99}')
    with (
        pytest.raises(QualiaError, match=named),
        open_run(Request(home=run.home.path, **flags), print),
    ):
        pass
    assert list(run.folder.parent.iterdir()) == [run.folder]
