import pytest

from qualia_cli.mission_orders import add_tasks, read_order
from qualia_core.errors import QualiaError
from qualia_core.missions import MissionRequest
from support import ROOT
from support.queue_rig import KINDS


def tasks_of(*words, timeout_s=None):
    route = [{"place": "lab: east"}, {"x": 1.0, "y": 2.0}, {"place": "wait"}]
    add_tasks(route, list(words), timeout_s, None)
    patrol = KINDS.validate(MissionRequest(kind="patrol", waypoints=route))
    return [list(map(str, waypoint.tasks)) for waypoint in patrol.waypoints]


def test_a_task_goes_to_every_waypoint_or_to_a_place_or_a_number():
    words = "lab: east:trigger=lamp/on", "2:wait=1.5", "wait:picture=/cam", "confirm=Hi:picture=a"
    ask = "confirm: Hi:picture=a"
    assert tasks_of(*words, timeout_s=5.0) == [
        ["call lamp/on", ask],
        ["wait 1.5 s", ask],
        ["take a picture from /cam", ask],
    ]


@pytest.mark.parametrize(
    ("word", "why"),
    [
        ("photo", "not a task"),
        ("wait", "wait=SECONDS"),
        ("wait=5s", "not a number"),
        ("hall:picture", "from 1 to 3"),
    ],
)
def test_a_bad_task_is_explained(word, why):
    with pytest.raises(QualiaError, match=why):
        tasks_of(word)


@pytest.mark.parametrize(
    "text", ["\ufeffkind: goto\r\nplace: café\r\n", '{\n\t"kind": "goto",\n\t"place": "café"\n}']
)
def test_a_mission_file_is_read_as_editors_save_it(tmp_path, text):
    (tmp_path / "mission").write_bytes(text.encode())
    assert read_order(tmp_path / "mission") == {"kind": "goto", "place": "café"}


@pytest.mark.parametrize("text", ["", "- kitchen", "place: 2027-01-01", "a: ["])
def test_a_bad_mission_file_is_named(tmp_path, text):
    (tmp_path / "night.yaml").write_text(text)
    with pytest.raises(QualiaError, match=r"night\.yaml"):
        read_order(tmp_path / "night.yaml")


def test_the_example_is_a_valid_mission():
    patrol = KINDS.validate(MissionRequest(**read_order(ROOT / "examples/night_round.yaml")))
    assert [len(waypoint.tasks) for waypoint in patrol.waypoints] == [4, 0, 1]
