"""`qualia rehearse`, as a user runs it. It lowers its own priority, so it gets its own process."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from PIL import Image

from qualia_cli.rehearsal_orders import order_of
from qualia_core.errors import QualiaError
from qualia_core.mapfiles import save_map
from qualia_core.state.site import SITE_FILE
from qualia_core.storage.files import write_model
from support.rehearsals import SITE, flat
from support.waiting import until

WITHOUT_ROS = "import sys; sys.modules['rclpy'] = None; from qualia_cli.main import main; main()"
NO_TASKS = [], None, None


@pytest.fixture
def rehearse(tmp_path):
    save_map(folder := tmp_path / "home/saved_maps/flat", flat())
    write_model(folder / SITE_FILE, SITE)
    (tmp_path / "scratch").mkdir()
    variables = {"QUALIA_HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "scratch")}

    def start(*words):
        return psutil.Popen(
            [sys.executable, "-c", WITHOUT_ROS, "rehearse", *map(str, words)],
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    return start


def files_in(folder):
    return {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}


@pytest.mark.slow
def test_a_comparison_repeats_itself_exactly_and_leaves_the_home_alone(rehearse, tmp_path):
    (same := tmp_path / "same.yaml").write_text("/**: {ros__parameters: {agent: {port: 9000}}}")
    before, picture = files_in(tmp_path / "home"), tmp_path / "spots.png"
    flags = "--variants", 2, "--against", same, "--json", "--picture", picture
    process = rehearse("goto", "desk", *flags)
    output, progress = process.communicate()
    assert process.returncode == 0, progress
    report = json.loads(output)
    assert report["success"]["count"] == 2
    assert report["variants"] == report["against"]["variants"]
    assert report["variants"][0]["conditions"] != report["variants"][1]["conditions"]
    assert report["comparison"]["time"]["faster"] is None
    assert "4 of 4" in progress
    with Image.open(picture) as image:
        assert (0, 0x72, 0xB2) in {colour for _, colour in image.getcolors(1 << 16)}
    assert files_in(tmp_path / "home") == before
    assert not list((tmp_path / "scratch").iterdir())


@pytest.mark.slow
def test_ctrl_c_even_twice_ends_the_workers_and_removes_their_files(rehearse, tmp_path):
    process = rehearse("patrol", "desk", "home", "--laps", 100)
    until(lambda: list(tmp_path.glob("scratch/*/*/missions.sqlite")), "a variant", 300)
    workers = process.children()
    assert {worker.nice() for worker in workers} == {19}
    os.killpg(process.pid, signal.SIGINT)
    time.sleep(0.01)  # or the two are delivered as one
    os.killpg(process.pid, signal.SIGINT)
    output, errors = process.communicate()
    assert (process.returncode != 0, output, "Traceback" in errors) == (True, "", False)
    assert not any(worker.is_running() for worker in workers)
    assert not list((tmp_path / "scratch").iterdir())


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        (("--picture", "spots.jpg"), "--picture needs the name of a PNG file"),
        (("--limit", "nan"), "--limit must be above 0"),
        (("--start", "attic"), "it has home, desk, safe"),
    ],
)
def test_bad_flags_are_refused_before_anything_runs(rehearse, flags, error):
    process = rehearse("goto", "desk", *flags)
    [line] = process.communicate()[1].splitlines()
    assert error in line
    assert process.returncode == 1


@pytest.mark.parametrize(
    ("words", "order"),
    [
        ("goto 1.5 -2", {"kind": "goto", "x": 1.5, "y": -2}),
        ("goto living room", {"kind": "goto", "place": "living room"}),
        ("patrol a -1,2", {"kind": "patrol", "waypoints": [{"place": "a"}, {"x": -1, "y": 2}]}),
        ("return-home", {"kind": "return_home"}),
        ("dock north", {"kind": "dock", "dock": "north"}),
        ("submit turn_in_place angle_rad=1", {"kind": "turn_in_place", "angle_rad": 1}),
    ],
)
def test_a_mission_is_read_as_qualia_mission_reads_it(words, order):
    assert order_of(words.split(), None, {}, None, NO_TASKS) == order


def test_words_and_flags_override_a_file(tmp_path):
    (path := tmp_path / "night.yaml").write_text("kind: patrol\nwaypoints: [a]\nlaps: 9")
    order = order_of(["on_blocked=wait"], path, {"laps": 2, "timeout_s": None}, None, NO_TASKS)
    assert order == {"kind": "patrol", "waypoints": ["a"], "laps": 2, "on_blocked": "wait"}


def test_a_task_goes_to_its_waypoint():
    order = order_of(["patrol", "a", "b"], None, {}, None, (["b:picture"], None, None))
    assert order["waypoints"] == [{"place": "a"}, {"place": "b", "tasks": [{"kind": "picture"}]}]


@pytest.mark.parametrize("words", ["", "goto a --wait", "undock now"])
def test_words_that_mean_nothing_are_refused(words):
    with pytest.raises(QualiaError):
        order_of(words.split(), None, {}, None, NO_TASKS)
