"""Neither new evidence nor an export of old evidence gives away the home's path or a secret."""

import json
import subprocess
from pathlib import Path, PurePath

import pytest
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory

from qualia_arena_recorder.export import exported_messages
from qualia_arena_recorder.redaction import HIDDEN, SECRET_SETTINGS, Redactor, run_info
from qualia_arena_recorder.segment import Channel, McapWriter, Message, messages_in
from qualia_core.settings import Settings, load_settings
from qualia_core.state.home import SCOPES, Home
from qualia_core.state.private_paths import PrivatePaths
from support import ROOT
from support.evidence import EPOCH_S, message, qualia, texts


@pytest.mark.parametrize(
    ("home", "text", "hidden"),
    [
        ("/home/ana/.qualia", "saved in /home/ana/.qualia/maps/1.", "saved in HOME/maps/1."),
        ("/home/ana/.qualia", "'/home/ana/logs/a.mcap'", "'~/logs/a.mcap'"),
        ("/home/ana/.qualia/sim", "/home/ana/.qualia/saved_maps/a", "HOME/../saved_maps/a"),
        ("/srv/acme/robot", "/srv/acme/robot2/map.yaml", "HOME/../robot2/map.yaml"),
        ("/home/zoë/q", json.dumps("/home/zoë/q/x"), '"HOME/x"'),
        ("/home/ana/my robot", r"line\n/home/ana/my robot/x", r"line\nHOME/x"),
        ("/data", "/imu/data /database /data/x", "/imu/data /database HOME/x"),
        ("/home/ana/q", "/home/lights/on /home/anatol", "/home/lights/on /home/anatol"),
        ("/", "/scan", "/scan"),
    ],
)
def test_a_path_is_hidden_and_a_ros_name_is_not(home, text, hidden):
    assert PrivatePaths([PurePath(home)]).hide(text) == hidden


def test_run_info_has_the_settings_without_paths_or_secrets(run):
    secrets = {
        "docking.dock_command": "curl -u admin:hunter2 base/dock",
        "docking.undock_command": "curl -u admin:hunter2 base/undock",
        "agent.private_key": "/etc/hunter2.pem",
    }
    map_path = run.home.saved_maps / "office/map.yaml"
    run = run.model_copy(update={"settings": load_settings(flags=secrets), "map_path": map_path})
    tokens = [run.home.token(scope) for scope in SCOPES]
    text = run_info(run)
    assert not any(word in text for word in ("hunter2", str(run.home.path.parent), *tokens))
    about = json.loads(text)["run"]
    assert about["map_path"] == "HOME/saved_maps/office/map.yaml"
    assert Settings.model_validate(about["settings"]).docking.dock_command == HIDDEN


def test_a_setting_that_is_named_like_a_secret_is_hidden():
    words = {"token", "password", "secret", "key", "command"}
    sections = Settings().model_dump()
    named = {(s, key) for s in sections for key in sections[s] if key.split("_")[-1] in words}
    assert named - {("sim", "holds_command")} == set(SECRET_SETTINGS)  # that one is a boolean


def test_an_export_hides_the_path_that_the_home_had_when_it_recorded(store, tmp_path):
    settings = {"docking": {"dock_command": "hunter2"}}
    about = {"run": {"home": {"path": "/mnt/acme/robot"}, "settings": settings}}
    segment = store.begin("run")
    segment.write(message("before run_info, in /mnt/acme/robot/maps", 0))
    segment.write(message(json.dumps(about), 1, "/pinkie/run_info", latched=True))
    segment.write(message(f"now in {store.home.path}/maps", 2))
    store.seal(segment)
    qualia(store, "export", "--around", EPOCH_S, "--out", tmp_path / "out.mcap")
    before, info, after = texts(tmp_path / "out.mcap")
    assert (before, after) == ("before run_info, in HOME/maps", "now in HOME/maps")
    assert json.loads(info)["run"] == {
        "home": {"path": "HOME"},
        "settings": {"docking": {"dock_command": HIDDEN}},
    }


def test_a_message_that_cannot_be_decoded_is_masked():
    channel = Channel(topic="/own", type_name="own/msg/Own", latched=False)
    broken = Message(channel, "no such schema !", 0, b"\0\1\0\0in /srv/acme/robot/x\0\7")
    assert Redactor(Home(Path("/srv/acme/robot")))(broken).cdr == b"\0\1\0\0in %b\0\7" % (b"*" * 17)


def test_an_older_release_s_evidence_is_exported_whole_and_clean(tmp_path):
    archive = ROOT / "test/system/upgrade/home-04af086.tar.xz"
    subprocess.run(["tar", "-xf", archive, "-C", tmp_path, "home/evidence"], check=True)
    home = Home(tmp_path / "home")
    paths = sorted(home.evidence.glob("*/*.mcap"))
    originals = [each for path in paths for each in messages_in(path)]
    info = next(each for each in originals if each.channel.topic == "/run_info")
    recorded = json.loads(info.cdr[8:].rstrip(b"\0"))["run"]["home"]["path"].encode()
    exported = list(exported_messages(home, paths, 0, 2**63))
    assert not any(recorded in each.cdr for each in exported)
    changed = [new for old, new in zip(originals, exported, strict=True) if old != new]
    assert {each.channel.topic for each in changed} == {"/run_info", "/rosout"}
    with (tmp_path / "changed.mcap").open("w+b") as file:
        writer = McapWriter(file)
        for each in changed:
            writer.write(each)
        writer.finish()
        file.seek(0)
        read = make_reader(file, decoder_factories=[DecoderFactory()]).iter_decoded_messages()
        lines = [getattr(each.decoded_message, "msg", "") for each in read]
    assert any("map saved in HOME/maps/" in line for line in lines)
