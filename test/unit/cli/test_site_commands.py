"""The commands, through a real agent's routes, to the broker's editor."""

import json
from functools import partial

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from qualia_agent.http.app import create_app
from qualia_agent.http.routes.site import site_routes
from qualia_agent.http.server import Server
from qualia_cli.main import app
from qualia_core.settings import load_settings
from qualia_core.state.site import Dock, MapPose
from qualia_runners.missions.site_editor import SiteEditor
from support.waiting import free_port, until

IN_MPS = "--absolute", "--base", "0", "--multiplier", "0.005"


@pytest.fixture
def editor(run):
    return SiteEditor(run.site_path)


@pytest.fixture
def qualia(run, editor):
    run = run.model_copy(update={"settings": load_settings(flags={"agent.port": free_port()})})
    server = Server(create_app(run.home, [site_routes(run, editor.edit)]), run)
    link = f"{run.settings.agent.local_address}/#token={run.home.token('admin')}"

    def qualia(*words):
        result = CliRunner().invoke(app, [*map(str, words), "--url", link])
        return str(result.exception) if result.exception else result.output

    yield qualia
    server.stop()
    until(lambda: not server.is_serving, "the server to stop")


def mask_of(folder, values):
    Image.fromarray(np.asarray(values, np.uint8)).save(folder / "mask.pgm")
    (folder / "mask.yaml").write_text(
        "{image: mask.pgm, mode: raw, resolution: 1, origin: [0,0,0]}"
    )
    return folder / "mask.yaml"


def test_a_slow_zone_is_added_listed_and_removed(qualia, editor):
    add = partial(qualia, "slow-zone", "add", "lobby", "-1,-1", "2,-1", "2,1.5")
    line = "lobby: 0.2 m/s, 3 corners, from (-1.00, -1.00) to (2.00, 1.50)\n"
    assert add("--speed", 0.2) == qualia("slow-zone", "list") == line
    assert "and --speed" in add()
    assert "go with --mask" in add("--speed", 0.3, "--absolute")
    assert "max_speed_mps: Input should be greater than or equal to 0.05" in add("--speed", 0)
    assert editor.site.slow_zones["lobby"].max_speed_mps == 0.2
    assert not qualia("slow-zone", "remove", "lobby")
    assert qualia("slow-zone", "remove", "lobby") == "there is no slow zone 'lobby'"


def test_a_mask_is_replaced_and_removed_as_a_whole(qualia, editor, tmp_path):
    def add(values, *options):
        said = qualia("slow-zone", "add", "hall", "--mask", mask_of(tmp_path, values), *options)
        return said, {name: zone.max_speed_mps for name, zone in editor.site.slow_zones.items()}

    qualia("slow-zone", "add", "hall 2", "0,0", "1,0", "1,1", "--speed", 1)
    three = {"hall 2": 1, "hall (mask 1)": 0.1, "hall (mask 2)": 0.2, "hall (mask 3)": 0.3}
    assert add([[60, 20, 40]], *IN_MPS)[1] == three
    said, zones = add(
        np.pad(np.indices((90, 90)).sum(axis=0) % 2 * 40, 1, constant_values=10), *IN_MPS
    )
    assert ("too intricate" in said, zones) == (True, three)
    assert "give both --base and --multiplier" in add([[20]], "--absolute")[0]
    assert add([[0, 80]], *IN_MPS)[1] == {"hall 2": 1, "hall": 0.4}
    assert len(add([[20, 80]], *IN_MPS)[1]) == 3
    qualia("slow-zone", "remove", "hall")
    assert list(editor.site.slow_zones) == ["hall 2"]


def test_docks_are_listed_and_removed(qualia, editor):
    pose = MapPose(x=1, y=2, yaw=0.5)
    editor.set_dock("bay", Dock(pose=pose, backwards=True, shape=[(-0.3, 0)]))
    assert (
        qualia("dock", "list") == "bay: (1.00, 2.00), facing 0.50 rad; docks backwards, by lidar\n"
    )
    assert json.loads(qualia("dock", "list", "--json"))["bay"]["shape"] == [[-0.3, 0]]
    assert "covers the dock 'bay'" in qualia("zone", "add", "wet", "0,0", "3,0", "0,9")
    qualia("dock", "remove", "bay")
    assert not editor.site.docks
